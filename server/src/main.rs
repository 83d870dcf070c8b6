//! The `quayside` command.

mod allocator;
mod configuration;
mod load;
mod names;
mod shell;
mod terminal;

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use quayside::{BackendProcess, CheckReport, Engine, Error, Result, Settings};
use quayside_server::Server;

use crate::configuration::{Configuration, Serving, Task};
use crate::load::Destination;
use crate::shell::Link;

fn main() -> ExitCode {
    let run = || {
        let (configuration, runtime) = (Configuration::read()?, quayside_server::runtime()?);
        allocator::limit_to(configuration.settings.mem_limit);
        let logs = tracing_subscriber::fmt()
            .with_writer(std::io::stderr)
            .with_target(false)
            .with_max_level(configuration.log_level);
        if configuration.logs_json {
            logs.json().flatten_event(true).init()
        } else {
            logs.fmt_fields(terminal::log_fields()).init()
        }
        // On a worker, which has the deep stack that planning needs.
        let outcome = runtime.block_on(runtime.spawn(run(configuration)));
        // A thread may still be waiting for a line of input.
        runtime.shutdown_background();
        outcome.map_err(|cause| quayside_types::error!(Internal, "{cause}"))?
    };
    match run() {
        Ok(code) => code,
        Err(error) => {
            eprintln!("quayside: {}", terminal::escaped_lines(&error.to_string()));
            ExitCode::FAILURE
        }
    }
}

async fn run(configuration: Configuration) -> Result<ExitCode> {
    let Configuration { data_dir, settings, task, .. } = configuration;
    let scratch = data_dir.clone().unwrap_or_else(std::env::temp_dir);
    let data_dir = data_dir.ok_or_else(|| {
        quayside_types::error!(Invalid, "give --data-dir DIR, the folder to keep the data in")
    });
    let (open, succeeded) =
        (async || Engine::open(data_dir.clone()?, settings.clone()).await, |()| ExitCode::SUCCESS);
    let (outcome, engine) = match task {
        Task::Check => return check(&data_dir.clone()?, &settings).map(succeeded),
        Task::Restore { uri, properties } => {
            return restored(quayside::restore(&uri, properties, &data_dir.clone()?, &settings)?)
                .map(succeeded);
        }
        Task::Backend { address, tls } => {
            return work(BackendProcess::bind(address, tls, &scratch, &settings)?).await.map(succeeded);
        }
        Task::Load(request, Some(remote)) => {
            return load::run(&Destination::Server(remote.log_in().await?), request).await;
        }
        Task::Load(request, None) => {
            let engine = open().await?;
            (load::run(&Destination::Directory(engine.clone()), request).await, engine)
        }
        Task::Serve(mut serving) => {
            allow_open_files();
            let mut stop = std::pin::pin!(stop_signal()?);
            let opened = async {
                if serving.is_standby {
                    quayside_server::stand_by(&data_dir.clone()?, settings.clone(), &mut serving.network)
                        .await
                } else {
                    open().await
                }
            };
            let engine = tokio::select! {
                engine = opened => engine?,
                stopped = &mut stop => return stopped.map(succeeded),
            };
            (serve(&engine, serving, stop).await.map(succeeded), engine)
        }
        Task::Sql(request, Some(login)) => {
            return shell::run(Link::to_server(login).await?, request).await.map(succeeded);
        }
        Task::Sql(request, None) => {
            let engine = open().await?;
            (shell::run(Link::here(&engine), request).await.map(succeeded), engine)
        }
    };
    engine.close().await;
    outcome
}

fn check(directory: &Path, settings: &Settings) -> Result<()> {
    let CheckReport { segments, bytes, strays, faults } = quayside::check(directory, settings)?;
    println!(
        "Checked the catalog and {segments} segments, {bytes} bytes; {strays} stray files await the next start."
    );
    if !faults.is_empty() {
        quayside_types::bail!(Corrupt, "the data is damaged:\n{}", faults.join("\n"));
    }
    Ok(())
}

fn restored(CheckReport { segments, bytes, faults, .. }: CheckReport) -> Result<()> {
    if !faults.is_empty() {
        quayside_types::bail!(
            Corrupt,
            "the backup is damaged, and so is its restored copy:\n{}",
            faults.join("\n")
        );
    }
    println!("Restored and checked the catalog and {segments} segments, {bytes} bytes.");
    Ok(())
}

fn allow_open_files() {
    // The usual soft limit of 1,024 would let connections crowd out the files of loads.
    if let Err(error) = rlimit::increase_nofile_limit(1 << 20) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
}

/// Starts listening for Ctrl-C and SIGTERM, and gives a future that waits for either.
fn stop_signal() -> Result<impl Future<Output = Result<()>>> {
    #[cfg(unix)]
    let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    Ok(async move {
        #[cfg(unix)]
        let terminated = terminate.recv();
        #[cfg(not(unix))]
        let terminated = std::future::pending::<()>();
        tokio::select! {
            interrupted = tokio::signal::ctrl_c() => interrupted?,
            _ = terminated => {}
        }
        tracing::info!("stopping");
        Ok(())
    })
}

async fn work(backend: BackendProcess) -> Result<()> {
    allow_open_files();
    let stop = stop_signal()?;
    tracing::info!("ready on {}", backend.address);
    tokio::select! {
        failed = backend.serve() => failed,
        stopped = stop => stopped,
    }
}

/// Starts the program again in this process, so that nothing of the old term survives. It returns only on failure.
#[cfg(unix)]
fn become_standby(reason: Error) -> Error {
    use std::os::unix::process::CommandExt;
    let Ok(program) = std::env::current_exe() else { return reason };
    let mut command = std::process::Command::new(program);
    let failure = command.args(std::env::args_os().skip(1)).env("QUAYSIDE_STANDBY", "true").exec();
    reason.about(format_args!("cannot start again as a standby ({failure})"))
}

#[cfg(not(unix))]
fn become_standby(reason: Error) -> Error {
    reason
}

async fn serve(engine: &Engine, serving: Serving, stop: impl Future<Output = Result<()>>) -> Result<()> {
    if let Some(password) = &serving.initial_password {
        engine.set_initial_password(password).await?;
    }
    let server = Server::start(engine, &serving.network)?;
    let quayside_server::Ports { postgres, mysql, http, flight_sql, .. } = server.ports;
    let flight = flight_sql.map(|port| format!(", flight {port}")).unwrap_or_default();
    tracing::info!(
        "ready on {}: postgres {postgres}, mysql {mysql}, http {http}{flight}",
        serving.network.address
    );
    tokio::select! {
        stopped = stop => stopped?,
        reason = engine.end_of_term() => {
            tracing::error!("{reason}");
            // The requests that were waiting get to hear the reason.
            tokio::time::sleep(Duration::from_secs(1)).await;
            server.drain(Duration::from_secs(1)).await;
            return Err(become_standby(reason));
        }
    }
    server.drain(serving.grace).await;
    // This aborts the loads that are left. Their clients get a moment to hear of it.
    engine.clone().close().await;
    server.drain(Duration::from_secs(1)).await;
    Ok(())
}

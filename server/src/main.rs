//! The `quayside` command.

mod configuration;
mod shell;

use std::process::ExitCode;

use quayside::{Engine, Result};
use quayside_server::Server;

use crate::configuration::{Configuration, Task};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
    let run = || {
        let (configuration, runtime) = (Configuration::read()?, quayside_server::runtime()?);
        // On a worker, which has the deep stack that planning needs.
        let outcome = runtime.block_on(runtime.spawn(run(configuration)));
        // A thread may still be waiting for a line of input.
        runtime.shutdown_background();
        outcome.map_err(|cause| quayside_types::error!(Internal, "{cause}"))?
    };
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("quayside: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn run(configuration: Configuration) -> Result<()> {
    let engine = Engine::open(&configuration.data_dir, configuration.settings).await?;
    let outcome = match configuration.task {
        Task::Serve(ports) => serve(&engine, ports).await,
        Task::Sql { database, script } => shell::run(&engine, database, script).await,
    };
    engine.close().await;
    outcome
}

async fn serve(engine: &Engine, ports: quayside_server::Ports) -> Result<()> {
    let server = Server::start(engine, ports)?;
    let quayside_server::Ports { postgres, mysql, http } = server.ports;
    tracing::info!("ready on 127.0.0.1: postgres {postgres}, mysql {mysql}, http {http}");
    #[cfg(unix)]
    let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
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
}

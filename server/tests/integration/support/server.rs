//! The binary, serving a data directory of its own that holds the database `d`.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

use tempfile::TempDir;
use tokio::runtime::Runtime;
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

use super::disk::Disk;
use super::wait_until;

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_quayside");

/// The binary that servers and backends run. Long runs name a release build in `QUAYSIDE_TEST_BINARY`.
pub(crate) fn quayside() -> Command {
    Command::new(std::env::var_os("QUAYSIDE_TEST_BINARY").unwrap_or(BINARY.into()))
}

/// What the test's own connection gives, if root is asked for a password.
pub(crate) const PASSWORD: &str = "sésame";

pub(crate) struct Server {
    pub(crate) postgres_port: u16,
    pub(crate) mysql_port: u16,
    pub(crate) http_port: u16,
    pub(crate) flight_port: Option<u16>,
    pub(crate) runtime: Runtime,
    /// In Doris's SQL mode, and using `d`.
    pub(crate) client: Client,
    process: Process,
    log: Arc<Mutex<String>>,
    environment: Vec<(String, String)>,
    folder: Arc<TempDir>,
}

/// Dropping it kills the process.
pub(crate) struct Process(pub(crate) Child);

impl Process {
    /// Such as `STOP`.
    pub(crate) fn signal(&self, name: &str) {
        super::output(Command::new("sh").args(["-c", &format!("kill -{name} {}", self.0.id())]));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// A pause point that is armed. Dropping it lets the server go on.
pub(crate) struct Pause(PathBuf);

impl Pause {
    /// `folder` is the process's `QUAYSIDE_PAUSE_DIR`.
    pub(super) fn arm(folder: &Path, point: &str) -> Self {
        std::fs::write(folder.join(point), "").unwrap();
        Self(folder.join(format!("{point}.reached")))
    }

    pub(crate) fn is_reached(&self) -> bool {
        self.0.exists()
    }

    pub(crate) fn reached(&self) {
        wait_until(&format!("there is a {}", self.0.display()), || self.is_reached());
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        _ = std::fs::remove_file(&self.0);
    }
}

impl Server {
    pub(crate) fn start() -> Self {
        Self::with(&[])
    }

    pub(crate) fn with(environment: &[(&str, &str)]) -> Self {
        Self::create(environment, |_| Vec::new())
    }

    /// With the variables of [`super::services::Service::storage`] too.
    pub(crate) fn on_storage(storage: &[(&str, String)], environment: &[(&str, &str)]) -> Self {
        Self::with(
            &storage
                .iter()
                .map(|(name, value)| (*name, value.as_str()))
                .chain(environment.iter().copied())
                .collect::<Vec<_>>(),
        )
    }

    /// With a [`Disk`] and pause points. It compacts only when told to, so that faults meet what they are meant for.
    pub(crate) fn on_faulty_disk(environment: &[(&str, &str)]) -> Self {
        Self::create(&[environment, &[("QUAYSIDE_DISABLE_AUTO_COMPACTION", "true")]].concat(), |folder| {
            let pauses = ("QUAYSIDE_PAUSE_DIR".to_owned(), folder.display().to_string());
            Disk(folder.join("disk")).environment().into_iter().chain([pauses]).collect()
        })
    }

    fn create(environment: &[(&str, &str)], more: fn(&Path) -> Vec<(String, String)>) -> Self {
        let folder = Arc::new(TempDir::new().unwrap());
        let environment = environment
            .iter()
            .map(|&(name, value)| (name.into(), value.into()))
            .chain(more(folder.path()))
            .collect();
        std::fs::create_dir(folder.path().join("files")).unwrap();
        Self::launch(folder, environment)
    }

    pub(crate) fn disk(&self) -> Disk {
        Disk(self.folder.path().join("disk"))
    }

    pub(crate) fn pause_at(&self, point: &str) -> Pause {
        Pause::arm(self.folder.path(), point)
    }

    pub(crate) fn pid(&self) -> u32 {
        self.process.0.id()
    }

    pub(crate) fn peak_megabytes(&self) -> u64 {
        super::caps::megabytes(self.pid(), "VmHWM").unwrap()
    }

    fn launch(folder: Arc<TempDir>, environment: Vec<(String, String)>) -> Self {
        let mut command = quayside();
        command.current_dir(folder.path()).env_clear().envs(environment.clone()).stderr(Stdio::piped());
        command.args("serve --data-dir data --user-files-secure-path files --time-zone UTC".split(' '));
        command.args("--pg-port 0 --mysql-port 0 --http-port 0".split(' '));
        let mut process = Process(command.spawn().unwrap());
        let mut lines = BufReader::new(process.0.stderr.take().unwrap()).lines().map_while(Result::ok);
        let mut earlier = Vec::new();
        let ready =
            lines.by_ref().inspect(|line| earlier.push(line.clone())).find(|line| line.contains("ready on"));
        let ready = ready.unwrap_or_else(|| panic!("the server did not start: {earlier:?}"));
        let port = |name| {
            ready.split(name).nth(1).unwrap().split([',', '"']).next().unwrap().trim().parse().unwrap()
        };
        let log = Arc::new(Mutex::new(String::new()));
        let sink = Arc::clone(&log);
        std::thread::spawn(move || lines.for_each(|line| sink.lock().unwrap().push_str(&line)));

        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let address = format!("host=127.0.0.1 user=root password={PASSWORD} port={}", port("postgres"));
        let (client, connection) = runtime.block_on(tokio_postgres::connect(&address, NoTls)).unwrap();
        runtime.spawn(connection);
        let (postgres_port, mysql_port, http_port) = (port("postgres"), port("mysql"), port("http"));
        let flight_port = ready.contains(", flight").then(|| port("flight"));
        let server = Self {
            postgres_port,
            mysql_port,
            http_port,
            flight_port,
            runtime,
            client,
            process,
            log,
            environment,
            folder,
        };
        server.sql("SET sql_mode = ''; CREATE DATABASE IF NOT EXISTS d; USE d");
        server
    }

    /// Sends SIGKILL, runs `meanwhile` on the data directory, and starts again.
    pub(crate) fn crash_and(self, meanwhile: impl FnOnce(PathBuf)) -> Self {
        let data = self.data();
        drop(self.process);
        meanwhile(data);
        Self::launch(self.folder, self.environment)
    }

    /// Sends SIGTERM.
    pub(crate) fn terminate(&self) {
        self.process.signal("TERM");
    }

    /// Waits for a clean exit, and starts again.
    pub(crate) fn restart_after_exit(mut self) -> Self {
        wait_until("the server exits", || self.process.0.try_wait().unwrap().is_some());
        assert!(self.process.0.wait().unwrap().success(), "{}", self.log());
        self.crash()
    }

    /// Another connection, which `self.runtime` drives.
    pub(crate) fn connect(&self, settings: &str) -> Result<Client, tokio_postgres::Error> {
        let address = format!("host=127.0.0.1 port={} {settings}", self.postgres_port);
        let (client, connection) = self.runtime.block_on(tokio_postgres::connect(&address, NoTls))?;
        self.runtime.spawn(connection);
        Ok(client)
    }

    pub(crate) fn crash(self) -> Self {
        self.crash_and(drop)
    }

    pub(crate) fn data(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    pub(crate) fn segments(&self) -> Vec<PathBuf> {
        let paths = self.data().join("segments").read_dir().unwrap().map(|entry| entry.unwrap().path());
        paths.filter(|path| !path.file_name().unwrap().to_string_lossy().starts_with("STORE")).collect()
    }

    /// Writes a file that LOCAL can read.
    pub(crate) fn write_file(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.folder.path().join("files").join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, content).unwrap();
        path
    }

    pub(crate) fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    /// A line for each row, with `|` between its values.
    pub(crate) fn try_sql(&self, script: &str) -> Result<String, String> {
        self.try_sql_on(&self.client, script)
    }

    pub(crate) fn try_sql_on(&self, client: &Client, script: &str) -> Result<String, String> {
        let messages = self.runtime.block_on(client.simple_query(script));
        let messages = messages
            .map_err(|error| error.as_db_error().map_or(error.to_string(), |error| error.message().into()))?;
        let line = |message: &SimpleQueryMessage| {
            let SimpleQueryMessage::Row(row) = message else { return None };
            Some((0..row.len()).map(|index| row.get(index).unwrap_or("NULL")).collect::<Vec<_>>().join("|"))
        };
        Ok(messages.iter().filter_map(line).collect::<Vec<_>>().join("\n"))
    }

    #[track_caller]
    pub(crate) fn sql(&self, script: &str) -> String {
        self.try_sql(script).unwrap_or_else(|error| panic!("{error}\n{script}"))
    }

    #[track_caller]
    pub(crate) fn error(&self, script: &str) -> String {
        self.try_sql(script).expect_err(script)
    }

    /// One column of a statement's first row.
    #[track_caller]
    pub(crate) fn field(&self, statement: &str, column: &str) -> String {
        let messages = self.runtime.block_on(self.client.simple_query(statement)).unwrap();
        let value = |message: &SimpleQueryMessage| match message {
            SimpleQueryMessage::Row(row) => Some(row.get(column).unwrap_or("NULL").to_owned()),
            _ => None,
        };
        messages.iter().find_map(value).unwrap_or_else(|| panic!("{statement} gave no row"))
    }

    /// The latest row of SHOW LOAD for a label.
    pub(crate) fn job(&self, label: &str) -> String {
        self.sql(&format!("SHOW LOAD WHERE LABEL = '{label}' ORDER BY JobId DESC LIMIT 1"))
    }

    pub(crate) fn ended_job(&self, label: &str) -> String {
        wait_until("the job ends", || {
            ["|FINISHED|", "|CANCELLED|"].iter().any(|state| self.job(label).contains(state))
        });
        self.job(label)
    }

    /// Runs `LOAD LABEL label rest` to its end, which must be success.
    #[track_caller]
    pub(crate) fn load_label(&self, label: &str, rest: &str) -> String {
        self.sql(&format!("LOAD LABEL {label} {rest}"));
        let job = self.ended_job(label);
        super::assert_has(&job, "|FINISHED|");
        job
    }
}

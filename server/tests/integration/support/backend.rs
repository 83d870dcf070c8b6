//! A `quayside backend` process.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use tempfile::TempDir;

use super::server::{Pause, Process, quayside};

pub(crate) const SECRET: (&str, &str) = ("QUAYSIDE_CLUSTER_SECRET", "a secret for tests only");

pub(crate) struct Backend {
    pub(crate) address: String,
    process: Process,
    folder: TempDir,
}

impl Backend {
    pub(crate) fn start() -> Self {
        Self::with(&[]).unwrap()
    }

    /// The error is why it would not start.
    pub(crate) fn with(environment: &[(&str, &str)]) -> Result<Self, String> {
        let (folder, mut command) = (TempDir::new().unwrap(), quayside());
        command
            .env_clear()
            .envs([SECRET, ("QUAYSIDE_BE_PORT", "0")])
            .envs(environment.iter().copied())
            .env("QUAYSIDE_PAUSE_DIR", folder.path());
        let mut process = Process(
            command
                .args(["backend", "--data-dir"])
                .arg(folder.path())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap(),
        );
        let mut lines = BufReader::new(process.0.stderr.take().unwrap()).lines().map_while(Result::ok);
        let first = lines.next().unwrap_or_default();
        std::thread::spawn(move || lines.for_each(|line| eprintln!("backend: {line}")));
        let address = first.split_once("ready on ").ok_or(&first)?.1.to_owned();
        Ok(Self { address, process, folder })
    }

    pub(crate) fn pid(&self) -> u32 {
        self.process.0.id()
    }

    pub(crate) fn pause_at(&self, point: &str) -> Pause {
        Pause::arm(self.folder.path(), point)
    }

    /// Such as `STOP`.
    pub(crate) fn signal(&self, name: &str) {
        self.process.signal(name);
    }
}

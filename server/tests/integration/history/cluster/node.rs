//! A coordinator or a backend on its own host, which keeps its address across restarts.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use super::network::{Host, Network};
use crate::support::{Process, quayside, wait_until};

/// What its log last said.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Starting,
    Standby,
    /// A backend, or a coordinator that takes itself for the leader.
    Serving,
}

pub(super) struct Node<'a> {
    pub(super) host: Host,
    network: &'a Network,
    /// `serve` or `backend`.
    command: &'static str,
    pub(super) environment: Vec<(&'static str, String)>,
    data: PathBuf,
    log: PathBuf,
    running: Option<(Process, Arc<Mutex<Role>>)>,
}

impl<'a> Node<'a> {
    /// Its data directory and its log go in `folder`.
    pub(super) fn new(
        network: &'a Network,
        host: Host,
        command: &'static str,
        folder: &Path,
        environment: &[(&'static str, String)],
    ) -> Self {
        let data = folder.join(format!("{command}-{}", host.0 + 1));
        let environment =
            [environment, &[("QUAYSIDE_BIND_ADDRESS", network.address(host).to_string())]].concat();
        Self { host, network, command, environment, log: data.with_extension("log"), data, running: None }
    }

    /// Unless it is running.
    pub(super) fn start(&mut self) {
        if self.running.is_some() {
            return;
        }
        let mut command = quayside();
        command.env_clear().envs(self.environment.clone()).stderr(Stdio::piped());
        command.args([self.command, "--data-dir"]).arg(&self.data);
        let mut process = Process(self.network.on(self.host, || command.spawn().unwrap()));
        let lines = BufReader::new(process.0.stderr.take().unwrap()).lines().map_while(Result::ok);
        let mut log = File::options().create(true).append(true).open(&self.log).unwrap();
        let role = Arc::new(Mutex::new(Role::Starting));
        self.running = Some((process, Arc::clone(&role)));
        std::thread::spawn(move || {
            for line in lines {
                _ = log.write_all(format!("{line}\n").as_bytes());
                if line.contains("ready on") {
                    *role.lock().unwrap() = Role::Serving;
                } else if line.contains("standing by on") {
                    *role.lock().unwrap() = Role::Standby;
                }
            }
        });
    }

    /// `None` if it was ended. It must not have ended by itself.
    pub(super) fn role(&mut self) -> Option<Role> {
        let (process, role) = self.running.as_mut()?;
        let (exit, role) = (process.0.try_wait().unwrap(), *role.lock().unwrap());
        assert_eq!(exit, None, "a process ended by itself: {}", self.last_lines());
        Some(role)
    }

    pub(super) fn kill(&mut self) {
        self.role();
        self.running = None;
    }

    /// Kills it after the test has failed, and shows how its log ends.
    pub(super) fn abandon(&mut self) {
        self.running = None;
        println!("{}", self.last_lines());
    }

    /// Sends SIGTERM, and waits for a clean exit.
    pub(super) fn stop(&mut self) {
        let (mut process, _) = self.running.take().unwrap();
        process.signal("TERM");
        wait_until("it exits", || process.0.try_wait().unwrap().is_some());
        assert!(process.0.wait().unwrap().success(), "a clean stop failed: {}", self.last_lines());
    }

    pub(super) fn freeze(&self) {
        self.running.as_ref().unwrap().0.signal("STOP");
    }

    pub(super) fn thaw(&self) {
        self.running.as_ref().unwrap().0.signal("CONT");
    }

    pub(super) fn lose_disk(&mut self) {
        self.kill();
        std::fs::remove_dir_all(&self.data).unwrap();
    }

    pub(super) fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap_or_default()
    }

    pub(super) fn last_lines(&self) -> String {
        let log = self.log();
        let lines = Vec::from_iter(log.lines());
        format!("{} ends in\n{}", self.log.display(), lines[lines.len().saturating_sub(12)..].join("\n"))
    }
}

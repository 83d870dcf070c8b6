pub(crate) mod avro;
pub(crate) mod backend;
pub(crate) mod caps;
mod disk;
pub(crate) mod files;
pub(crate) mod http;
pub(crate) mod kafka;
pub(crate) mod memory_store;
pub(crate) mod mock_store;
pub(crate) mod registry;
pub(crate) mod scripted_broker;
mod server;
pub(crate) mod services;

use std::process::Command;
use std::time::{Duration, Instant};

pub(crate) use server::{BINARY, PASSWORD, Process, Server, quayside};

pub(crate) fn wait_until(what: &str, mut is_done: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(180);
    while !is_done() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// What a command that must succeed prints.
pub(crate) fn output(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
pub(crate) fn assert_has(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "expected '{part}' in: {text}");
}

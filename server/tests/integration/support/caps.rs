//! A server that is killed if it passes a cap on memory or time.

use std::ops::Deref;
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::{Server, wait_until};

const MEM_LIMIT_MEGABYTES: u64 = 256;
/// What the manual says that the process may take beyond `mem_limit`, apart from its code.
const BEYOND_MEGABYTES: u64 = 256;
const TIME: Duration = Duration::from_secs(1200);

/// A figure of the kernel's, such as `VmHWM`. `None` once the process has ended.
pub(crate) fn megabytes(pid: u32, name: &str) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    Some(status.split_once(name)?.1.split_whitespace().nth(1)?.parse::<u64>().ok()? >> 10)
}

/// The peak of its resident memory, without its code, of which a debug build has much.
fn peak_heap(pid: u32) -> Option<u64> {
    Some(megabytes(pid, "VmHWM")?.saturating_sub(megabytes(pid, "RssFile")?))
}

pub(crate) fn cpu_time(pid: u32) -> Duration {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let ticks = stat.rsplit(')').next().unwrap().split_whitespace().skip(11).take(2);
    Duration::from_millis(ticks.map(|ticks| 10 * ticks.parse::<u64>().unwrap()).sum())
}

pub(crate) fn wait_until_busy(pids: &[u32]) {
    let used = || pids.iter().copied().map(cpu_time).sum::<Duration>();
    let before = used();
    wait_until("it is at work", || used() > before + Duration::from_millis(1500));
}

/// It goes by CPU time, so a machine that is busy with other tests only makes it take longer.
#[track_caller]
pub(crate) fn assert_idle_within_a_second(pid: u32, what: &str) {
    let (start, mut last) = (cpu_time(pid), None);
    loop {
        let now = cpu_time(pid);
        assert!(now - start < Duration::from_secs(1), "it goes on working: {what}");
        if last.replace(now).is_some_and(|last| now - last <= Duration::from_millis(10)) {
            return;
        }
        std::thread::sleep(Duration::from_millis(500));
    }
}

/// The sizes of the manual's figures, which want a release build, or else those that a debug build does soon enough.
pub(crate) fn sized(full: usize, small: usize) -> usize {
    if std::env::var_os("QUAYSIDE_TEST_FULL_SIZE").is_some() { full } else { small }
}

pub(crate) struct Capped {
    server: Server,
    /// It gives the cap that was passed.
    guard: Option<(Sender<()>, JoinHandle<Option<String>>)>,
}

impl Capped {
    pub(crate) fn start(environment: &[(&str, &str)]) -> Self {
        let limit = (MEM_LIMIT_MEGABYTES << 20).to_string();
        let server = Server::with(&[environment, &[("QUAYSIDE_MEM_LIMIT", &limit)]].concat());
        let (pid, started, (ending, ended)) = (server.pid(), Instant::now(), mpsc::channel());
        let guard = move || {
            let passed = loop {
                let is_last = ended.recv_timeout(Duration::from_millis(10)) != Err(RecvTimeoutError::Timeout);
                match peak_heap(pid)? {
                    peak if peak > MEM_LIMIT_MEGABYTES + BEYOND_MEGABYTES => break format!("{peak} MiB"),
                    _ if started.elapsed() > TIME => break format!("over {TIME:?}"),
                    peak if is_last => {
                        eprintln!("the server's peak was {peak} MiB");
                        return None;
                    }
                    _ => {}
                }
            };
            super::output(Command::new("sh").args(["-c", &format!("kill -KILL {pid}")]));
            Some(passed)
        };
        Self { server, guard: Some((ending, std::thread::spawn(guard))) }
    }
}

impl Deref for Capped {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

impl Drop for Capped {
    fn drop(&mut self) {
        let (ending, guard) = self.guard.take().unwrap();
        drop(ending);
        let fault = guard.join().unwrap().map(|passed| format!("the server took {passed}"));
        match fault.or_else(|| Some(self.log()).filter(|log| log.contains("panicked"))) {
            Some(fault) if std::thread::panicking() => eprintln!("{fault}"),
            Some(fault) => panic!("{fault}"),
            None => {}
        }
    }
}

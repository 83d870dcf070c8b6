//! The server's threads. Queries have a runtime of their own at a low priority, so that loads, commits and control
//! statements never wait for them.

use std::cell::Cell;
use std::sync::LazyLock;
use std::time::Duration;

use tokio::runtime::{Builder, Handle, Runtime};

/// Planning recurses over expressions, as deep as the parser's limits allow.
const STACK_BYTES: usize = 256 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Work,
    Queries,
}

thread_local! {
    /// `None` on the threads of an embedding program.
    static KIND: Cell<Option<Kind>> = const { Cell::new(None) };
}

fn build(name: &str, kind: Kind) -> std::io::Result<Runtime> {
    Builder::new_multi_thread()
        .enable_all()
        .thread_name(name)
        .thread_stack_size(STACK_BYTES)
        // Each compressed body holds a thread while it waits for its sender.
        .max_blocking_threads(16_384)
        .on_thread_start(move || {
            KIND.set(Some(kind));
            if kind == Kind::Queries {
                lower_priority();
            }
        })
        .build()
}

/// A runtime for everything but queries.
pub fn work_runtime() -> std::io::Result<Runtime> {
    build("quayside-work", Kind::Work)
}

/// The process's runtime for queries.
pub fn queries() -> std::io::Result<Handle> {
    static RUNTIME: LazyLock<std::io::Result<Runtime>> =
        LazyLock::new(|| build("quayside-query", Kind::Queries));
    RUNTIME.as_ref().map(|runtime| runtime.handle().clone()).map_err(std::io::Error::other)
}

pub fn is_query_thread() -> bool {
    KIND.get() == Some(Kind::Queries)
}

/// Leaves this thread about a tenth of a core that another wants too.
#[cfg(target_os = "linux")]
fn lower_priority() {
    // SAFETY: these take and return plain numbers. On Linux, a thread's id names that thread alone.
    unsafe {
        let process = libc::getpriority(libc::PRIO_PROCESS, std::process::id());
        libc::setpriority(libc::PRIO_PROCESS, libc::gettid() as libc::id_t, process + 10);
    }
}

#[cfg(not(target_os = "linux"))]
fn lower_priority() {}

/// Has another thread take over this worker's other tasks. A loop that cannot yield then goes on beside them.
pub fn hand_over_worker() {
    if KIND.get().is_some() {
        // The worker would be taken back if no thread had started on it yet.
        tokio::task::block_in_place(|| std::thread::sleep(Duration::from_micros(100)));
    }
}

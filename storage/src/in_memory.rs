//! Lets a short read run on an asynchronous thread, for as long as the caches have all that it needs.

use std::cell::Cell;

use quayside_types::{Result, bail};

thread_local! {
    static MAY_READ_FILES: Cell<bool> = const { Cell::new(true) };
}

/// Allows files again, also after a panic.
struct Restore;

impl Drop for Restore {
    fn drop(&mut self) {
        MAY_READ_FILES.set(true);
    }
}

/// `None` if `read` fails, as it does when it comes to need a file.
pub fn from_memory<T>(read: impl FnOnce() -> Result<T>) -> Option<T> {
    let _restore = Restore;
    MAY_READ_FILES.set(false);
    read().ok()
}

pub(crate) fn check_may_read_files() -> Result<()> {
    if !MAY_READ_FILES.get() {
        bail!(Internal, "the caches lack what a read from memory needs");
    }
    Ok(())
}

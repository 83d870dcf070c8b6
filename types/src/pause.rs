//! Named points at which a test can hold a debug build, and then kill it or let it go on.
//!
//! A test arms a point by making a file of that name in the folder `QUAYSIDE_PAUSE_DIR`. The first thread
//! to get there renames it to `<name>.reached`, and waits until that is deleted.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

static FOLDER: LazyLock<Option<PathBuf>> =
    LazyLock::new(|| std::env::var_os("QUAYSIDE_PAUSE_DIR").map(PathBuf::from));

pub fn pause_point(name: &str) {
    if cfg!(debug_assertions)
        && let Some(folder) = &*FOLDER
    {
        let reached = folder.join(format!("{name}.reached"));
        let is_held = std::fs::rename(folder.join(name), &reached).is_ok();
        while is_held && reached.exists() {
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

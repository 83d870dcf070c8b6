//! The files of rejected rows. They are served without a login, so each name is a random secret.

use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use quayside_types::Result;

use crate::Settings;

const PREFIX: &str = "error_log_";

pub(crate) struct ErrorLogs {
    pub(crate) folder: PathBuf,
    most_bytes: u64,
    /// Bytes written since room was last made.
    added: AtomicU64,
}

fn is_log(name: &str) -> bool {
    name.strip_prefix(PREFIX)
        .is_some_and(|secret| secret.len() == 32 && secret.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

impl ErrorLogs {
    pub(crate) fn new(folder: PathBuf, settings: &Settings) -> Self {
        Self { folder, most_bytes: settings.load_error_log_total_bytes, added: AtomicU64::new(0) }
    }

    pub(super) fn note_written(&self, bytes: usize) -> Result<()> {
        if self.added.fetch_add(bytes as u64, Relaxed) + bytes as u64 > self.most_bytes / 8 {
            self.expire(Duration::MAX)
        } else {
            Ok(())
        }
    }

    pub(super) fn create(&self) -> Result<(String, File)> {
        let name = format!("{PREFIX}{:032x}", rand::random::<u128>());
        Ok((name.clone(), File::create_new(self.folder.join(name))?))
    }

    pub(crate) fn find(&self, name: &str) -> Option<PathBuf> {
        is_log(name).then(|| self.folder.join(name)).filter(|path| path.is_file())
    }

    /// Deletes the logs older than `age`, and the oldest until an eighth of the room is free.
    pub(crate) fn expire(&self, age: Duration) -> Result<()> {
        self.added.store(0, Relaxed);
        let mut logs = Vec::new();
        for entry in
            fs::read_dir(&self.folder)?.flatten().filter(|entry| is_log(&entry.file_name().to_string_lossy()))
        {
            // Another load may be making room too.
            let Ok(file) = entry.metadata() else { continue };
            logs.push((file.modified()?.elapsed().unwrap_or_default(), file.len(), entry.path()));
        }
        logs.sort();
        let mut newer = 0;
        for (elapsed, bytes, path) in logs {
            if elapsed > age || newer > 0 && newer + bytes > self.most_bytes / 8 * 7 {
                _ = fs::remove_file(path);
            }
            newer += bytes;
        }
        Ok(())
    }
}

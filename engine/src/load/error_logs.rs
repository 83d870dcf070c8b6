//! The files of rejected rows. They are served without a login, so each name is a random secret.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::Duration;

use quayside_types::Result;

const PREFIX: &str = "error_log_";

pub(crate) struct ErrorLogs {
    pub(crate) folder: PathBuf,
}

fn is_log(name: &str) -> bool {
    name.strip_prefix(PREFIX)
        .is_some_and(|secret| secret.len() == 32 && secret.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

impl ErrorLogs {
    pub(super) fn create(&self) -> Result<(String, File)> {
        let name = format!("{PREFIX}{:032x}", rand::random::<u128>());
        Ok((name.clone(), File::create_new(self.folder.join(name))?))
    }

    pub(crate) fn find(&self, name: &str) -> Option<PathBuf> {
        is_log(name).then(|| self.folder.join(name)).filter(|path| path.is_file())
    }

    pub(crate) fn expire(&self, age: Duration) -> Result<()> {
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            if is_log(&entry.file_name().to_string_lossy())
                && entry.metadata()?.modified()?.elapsed().is_ok_and(|elapsed| elapsed > age)
            {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }
}

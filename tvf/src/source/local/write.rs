//! Writing in the server's one folder.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use bytes::Bytes;
use quayside_types::{Result, error};
use tempfile::TempPath;
use tokio::task::JoinHandle;

use super::{Local, blocking};
use crate::source::split_folder;
use crate::source::target::{Draft, Writable, hidden};

/// After so many bytes a sync starts beside the writing, which leaves little for the last one to wait for.
const SYNC_BYTES: usize = 16 << 20;

struct LocalDraft {
    file: Option<File>,
    unsynced_bytes: usize,
    syncing: Option<JoinHandle<std::io::Result<()>>>,
    waiting: Option<TempPath>,
    path: PathBuf,
}

impl Local {
    /// Each level is checked before the next is made, so that no link leads a new folder outside.
    fn make_folder(&self, folder: &str) -> Result<PathBuf> {
        let mut real = self.root.to_path_buf();
        for (slash, _) in folder.match_indices('/') {
            let level = &folder[..slash];
            match fs::create_dir(self.root.join(level)) {
                Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {}
                made => made.and_then(|()| sync_folder(&real))?,
            }
            real = self.resolve(level)?.ok_or_else(|| error!(Invalid, "'{level}' is a link to nothing"))?;
        }
        Ok(real)
    }
}

fn sync_folder(folder: &Path) -> std::io::Result<()> {
    File::open(folder)?.sync_all()
}

#[async_trait]
impl Writable for Local {
    async fn draft(&self, path: &str) -> Result<Box<dyn Draft>> {
        let (local, path) = (self.clone(), path.to_owned());
        blocking(move || {
            let (folder, name) = split_folder(&path);
            let folder = local.make_folder(folder)?;
            let waiting = folder.join(hidden(name));
            let file = Some(File::create_new(&waiting)?);
            let waiting = Some(TempPath::try_from_path(waiting)?);
            let draft =
                LocalDraft { file, unsynced_bytes: 0, syncing: None, waiting, path: folder.join(name) };
            Ok(Box::new(draft) as Box<dyn Draft>)
        })
        .await
    }

    /// A link counts as a file, and is not followed.
    async fn files_below(&self, folder: &str) -> Result<Vec<String>> {
        let (local, mut folders) = (self.clone(), vec![folder.to_owned()]);
        blocking(move || {
            let mut files = Vec::new();
            while let Some(folder) = folders.pop() {
                let Some(real) = local.resolve(&folder)? else { continue };
                for child in real.read_dir()? {
                    let child = child?;
                    let path = format!("{folder}{}", child.file_name().to_string_lossy());
                    if child.file_type()?.is_dir() { folders.push(path + "/") } else { files.push(path) }
                }
            }
            Ok(files)
        })
        .await
    }

    async fn remove(&self, path: &str) -> Result<()> {
        let path = self.root.join(path);
        blocking(move || Ok(fs::remove_file(path)?)).await
    }
}

impl LocalDraft {
    /// The system reports a failed write to one sync only, so no sync's outcome may be dropped.
    async fn finish_sync(&mut self) -> Result<()> {
        let Some(syncing) = self.syncing.take() else { return Ok(()) };
        Ok(syncing.await.map_err(|cause| error!(Internal, "{cause}"))??)
    }
}

#[async_trait]
impl Draft for LocalDraft {
    async fn append(&mut self, bytes: Bytes) -> Result<()> {
        let mut file = self.file.take().ok_or_else(|| error!(Internal, "the file is closed"))?;
        self.unsynced_bytes += bytes.len();
        let file = blocking(move || Ok(file.write_all(&bytes).map(|()| file)?)).await?;
        if self.unsynced_bytes >= SYNC_BYTES && self.syncing.as_ref().is_none_or(JoinHandle::is_finished) {
            self.finish_sync().await?;
            let same = file.try_clone()?;
            self.syncing = Some(tokio::task::spawn_blocking(move || same.sync_data()));
            self.unsynced_bytes = 0;
        }
        self.file = Some(file);
        Ok(())
    }

    async fn close(&mut self) -> Result<()> {
        self.finish_sync().await?;
        let file = self.file.take();
        blocking(move || Ok(file.map_or(Ok(()), |file| file.sync_all())?)).await
    }

    async fn publish(&mut self) -> Result<()> {
        let (waiting, path) = (self.waiting.take(), self.path.clone());
        blocking(move || {
            waiting
                .map_or(Ok(()), |waiting| waiting.persist_noclobber(&path))
                .map_err(|failed| failed.error)?;
            Ok(path.parent().map_or(Ok(()), sync_folder)?)
        })
        .await
    }

    async fn discard(&mut self) -> Result<()> {
        Ok(self.waiting.take().map_or(Ok(()), TempPath::close)?)
    }
}

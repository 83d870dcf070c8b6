//! Writing to HDFS.

use async_trait::async_trait;
use bytes::Bytes;
use hdfs_native::file::FileWriter;
use hdfs_native::{Client, WriteOptions};
use quayside_types::{Result, error};

use super::{Hdfs, failure, unless_missing};
use crate::source::target::{Draft, Writable, hidden};

struct HdfsDraft {
    client: Client,
    /// `None` if another process wrote it.
    file: Option<FileWriter>,
    waiting: String,
    path: String,
}

#[async_trait]
impl Writable for Hdfs {
    async fn draft(&self, path: &str) -> Result<Box<dyn Draft>> {
        let (client, waiting) = (self.client().await?.clone(), hidden(path));
        let file = client.create(&waiting, WriteOptions::default()).await.map_err(failure)?;
        Ok(Box::new(HdfsDraft { client, file: Some(file), waiting, path: path.to_owned() }))
    }

    fn is_shared(&self) -> bool {
        true
    }

    async fn adopt(&self, path: &str, token: &str) -> Result<Box<dyn Draft>> {
        let client = self.client().await?.clone();
        Ok(Box::new(HdfsDraft { client, file: None, waiting: token.to_owned(), path: path.to_owned() }))
    }

    async fn files_below(&self, folder: &str) -> Result<Vec<String>> {
        let all = self.client().await?.list_status(folder.trim_end_matches('/'), true).await;
        Ok(unless_missing(all)?
            .into_iter()
            .flatten()
            .filter(|entry| !entry.isdir)
            .map(|file| file.path)
            .collect())
    }

    async fn remove(&self, path: &str) -> Result<()> {
        self.client().await?.delete(path, false).await.map(drop).map_err(failure)
    }
}

impl HdfsDraft {
    fn file(&mut self) -> Result<&mut FileWriter> {
        self.file.as_mut().ok_or_else(|| error!(Internal, "the file is closed"))
    }
}

#[async_trait]
impl Draft for HdfsDraft {
    async fn append(&mut self, bytes: Bytes) -> Result<()> {
        self.file()?.write_bytes(bytes).await.map(drop).map_err(failure)
    }

    async fn close(&mut self) -> Result<()> {
        self.file()?.close().await.map_err(failure)
    }

    async fn publish(&mut self) -> Result<()> {
        self.client.rename(&self.waiting, &self.path, false).await.map_err(failure)
    }

    async fn discard(&mut self) -> Result<()> {
        self.client.delete(&self.waiting, false).await.map(drop).map_err(failure)
    }

    fn token(&self) -> Result<String> {
        Ok(self.waiting.clone())
    }
}

//! Where exported files go. A file is a *draft* that no pattern finds until it is published.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use quayside_types::{Error, Properties, Result, bail, error};

use super::{Access, Source, StorageKind, open, split_folder};

#[async_trait]
pub(super) trait Writable: Send + Sync {
    /// Makes any folders that are missing.
    async fn draft(&self, path: &str) -> Result<Box<dyn Draft>>;
    /// Every file at any depth. `folder` ends with a slash.
    async fn files_below(&self, folder: &str) -> Result<Vec<String>>;
    async fn remove(&self, path: &str) -> Result<()>;
    /// Whether one process can publish the drafts of another.
    fn is_shared(&self) -> bool {
        false
    }
    /// Takes over the closed draft that gave this [`Draft::token`].
    async fn adopt(&self, _path: &str, _token: &str) -> Result<Box<dyn Draft>> {
        Err(not_shared())
    }
}

pub(super) fn not_shared() -> Error {
    error!(Internal, "a draft in this storage cannot pass to another process")
}

#[async_trait]
pub(crate) trait Draft: Send {
    async fn append(&mut self, bytes: Bytes) -> Result<()>;
    /// Returns once the storage has all of it.
    async fn close(&mut self) -> Result<()>;
    /// Gives it its name.
    async fn publish(&mut self) -> Result<()>;
    async fn discard(&mut self) -> Result<()>;
    /// What another process needs to publish or discard it, once it is closed.
    fn token(&self) -> Result<String> {
        Err(not_shared())
    }
}

/// Where a draft waits on a file system. Hadoop's tools skip names that start with a dot.
pub(super) fn hidden(path: &str) -> String {
    let (folder, name) = split_folder(path);
    format!("{folder}.{name}.{:08x}.tmp", rand::random::<u32>())
}

/// A folder, and the start of the names of the files in it.
pub struct Target {
    storage: Arc<dyn Source>,
    start: String,
    /// As the user spelt it, without any secret.
    shown: String,
}

impl Target {
    /// Takes the storage's properties and checks them. Nothing is contacted yet.
    pub fn new(kind: StorageKind, uri: &str, properties: &mut Properties, access: &Access) -> Result<Self> {
        if uri.contains(['?', '#']) {
            bail!(Invalid, "the path to export to may not contain ? or #");
        }
        // With a name after it, the path keeps a last slash.
        let (storage, mut start) = open(kind, &format!("{uri}_"), properties, access)?;
        if start.pop() != Some('_') {
            bail!(Invalid, "the path to export to needs a slash after its bucket or host");
        }
        Ok(Self { storage, start, shown: quayside_types::properties::redact_uri(uri) })
    }

    /// Whether other processes can write files for this one to publish.
    pub fn is_shared(&self) -> bool {
        self.storage.is_shared()
    }

    pub(crate) async fn adopt(&self, name: &str, token: &str) -> Result<Box<dyn Draft>> {
        self.storage.adopt(&self.path_of(name), token).await
    }

    pub(crate) async fn has(&self, name: &str) -> Result<bool> {
        Ok(self.storage.find(&self.path_of(name)).await?.is_some())
    }

    pub(crate) fn path_of(&self, name: &str) -> String {
        format!("{}{name}", self.start)
    }

    pub(crate) async fn draft(&self, name: &str) -> Result<Box<dyn Draft>> {
        self.storage.draft(&self.path_of(name)).await
    }

    /// The paths of all files in its folder, whatever their names start with.
    pub(crate) async fn neighbours(&self) -> Result<Vec<String>> {
        let (folder, _) = split_folder(&self.start);
        if folder.trim_matches('/').is_empty() {
            bail!(Invalid, "delete_existing_files would empty the whole storage: export into a folder");
        }
        self.storage.files_below(folder).await
    }

    pub(crate) async fn remove(&self, path: &str) -> Result<()> {
        self.storage.remove(path).await
    }
}

impl std::fmt::Display for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.shown)
    }
}

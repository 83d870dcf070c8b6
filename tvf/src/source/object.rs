//! Listing and reading in any object store.

mod write;

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{Attribute, GetOptions, GetResult, ObjectStore};
use quayside_types::properties::hide_secrets;
use quayside_types::{Error, ErrorKind, Result, bail, error};

use super::object_delete::S3Deleter;
use super::{CONCURRENT_LOOKUPS, Entry, Source, changed, collect_entry, object_keys};
use crate::ByteStream;
use crate::pattern::Pattern;

/// The types that s3fs, s3a and Swift give to an empty object that stands for a folder.
const FOLDER_TYPES: [&str; 3] = ["application/x-directory", "application/directory", "httpd/unix-directory"];

#[derive(Clone)]
pub(super) struct Bucket {
    /// Its listings give encoded keys: use [`Self::objects_below`].
    pub(super) store: Arc<dyn ObjectStore>,
    /// `None` unless the store has an S3 API.
    pub(super) deleter: Option<Arc<S3Deleter>>,
    pub(super) prefix: String,
    /// Stores quote parts of a refused request back, and those can hold a token.
    pub(super) secrets: Vec<String>,
    /// From `?versionId=` in the URI.
    pub(super) version: Option<String>,
}

pub(super) fn key(path: &str) -> Result<Path> {
    Path::parse(path).map_err(|cause| error!(Invalid, "{cause}"))
}

/// `None` if object_store would refuse the key, or change it and so ask for another object.
fn exact_key(listed: &str) -> Option<Path> {
    Path::parse(listed).ok().filter(|path| path.as_ref() == listed)
}

pub(super) fn unless_missing<T>(reply: object_store::Result<T>) -> object_store::Result<Option<T>> {
    match reply {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        reply => reply.map(Some),
    }
}

impl Bucket {
    pub(super) fn failure(secrets: &[String], error: &object_store::Error) -> Error {
        let mut message = error.to_string();
        let root = quayside_types::root_cause(error).to_string();
        if !message.contains(&root) {
            message = format!("{message} ({root})");
        }
        // What follows in S3's reply can be the whole request, session token included, in hexadecimal.
        if let Some((explanation, _)) = message.split_once("</Message>") {
            message = format!("{explanation}</Message>");
        }
        let has_status = |status: &str| message.contains(&format!("status code: {status}"));
        let kind = match error {
            object_store::Error::Precondition { .. } => return changed(),
            object_store::Error::PermissionDenied { .. } | object_store::Error::Unauthenticated { .. } => {
                ErrorKind::AccessDenied
            }
            object_store::Error::Generic { .. } if has_status("401") || has_status("403") => {
                ErrorKind::AccessDenied
            }
            object_store::Error::Generic { .. } if !has_status("400") && !has_status("404") => ErrorKind::Io,
            _ => ErrorKind::Invalid,
        };
        Error::new(kind, hide_secrets(&message, secrets))
    }

    /// Awaits a request, and gives its failure a kind and a message without secrets.
    pub(super) async fn wait<T>(&self, reply: impl Future<Output = object_store::Result<T>>) -> Result<T> {
        reply.await.map_err(|error| Self::failure(&self.secrets, &error))
    }

    /// Every object at any depth, folder markers included.
    pub(super) fn objects_below(&self, folder: &Path) -> impl Stream<Item = Result<Entry>> {
        self.store.list(Some(folder)).map(|object| {
            let object = object.map_err(|error| Self::failure(&self.secrets, &error))?;
            Ok(Entry::new(object_keys::decode(&object.location), object.size, object.e_tag))
        })
    }

    async fn head(&self, key: &Path) -> Result<Option<GetResult>> {
        let options = GetOptions { head: true, version: self.version.clone(), ..GetOptions::default() };
        self.wait(async { unless_missing(self.store.get_opts(key, options).await) }).await
    }

    /// Whether an object only stands for a folder. Most tools name one `sales/`, and EMR `sales_$folder$`.
    /// Azure and file system gateways name it `sales`, so that it looks like an empty file.
    async fn is_folder_marker(&self, object: &Entry) -> Result<bool> {
        if object.path.ends_with('/') || object.size == 0 && object.path.ends_with("_$folder$") {
            return Ok(true);
        }
        if object.size > 0 {
            return Ok(false);
        }
        let Some(key) = exact_key(&object.path) else { return Ok(false) };
        // Some stores list a folder that they do not have as an object.
        let Some(GetResult { attributes, .. }) = self.head(&key).await? else { return Ok(true) };
        let is_typed_as_folder = attributes
            .get(&Attribute::ContentType)
            .is_some_and(|name| FOLDER_TYPES.iter().any(|folder| name.starts_with(folder)));
        let is_azure_folder = attributes
            .get(&Attribute::Metadata("hdi_isfolder".into()))
            .is_some_and(|flag| flag.eq_ignore_ascii_case("true"));
        if is_typed_as_folder || is_azure_folder {
            return Ok(true);
        }
        match self.objects_below(&key).try_next().await {
            // Reading one named file takes no right to list.
            Err(error) if error.kind() == ErrorKind::AccessDenied => Ok(false),
            child => Ok(child?.is_some()),
        }
    }

    async fn unless_folder_marker(&self, object: Entry) -> Result<Option<Entry>> {
        Ok((!self.is_folder_marker(&object).await?).then_some(object))
    }
}

#[async_trait]
impl Source for Bucket {
    fn prefix(&self) -> &str {
        &self.prefix
    }

    async fn find(&self, path: &str) -> Result<Option<Entry>> {
        if path.is_empty() || path.ends_with('/') {
            return Ok(None);
        }
        let Some(GetResult { meta, .. }) = self.head(&key(path)?).await? else { return Ok(None) };
        self.unless_folder_marker(Entry::new(meta.location.to_string(), meta.size, meta.e_tag)).await
    }

    async fn list(&self, pattern: &Arc<Pattern>) -> Result<Vec<Entry>> {
        let folder = key(&pattern.folder)?;
        let mut objects = self.objects_below(&folder);
        let mut found = Vec::new();
        while let Some(object) = objects.try_next().await? {
            if pattern.matches(&object.path) {
                collect_entry(&mut found, object)?;
            }
        }
        let files = stream::iter(found).map(|object| self.unless_folder_marker(object));
        files
            .buffer_unordered(CONCURRENT_LOOKUPS)
            .filter_map(async |file| file.transpose())
            .try_collect()
            .await
    }

    async fn read(&self, listed: &Entry, range: Range<u64>) -> Result<ByteStream> {
        let Some(key) = exact_key(&listed.path) else {
            bail!(
                Invalid,
                "the key {:?} cannot be read, because it has a control character, or a part that is empty, '.' or '..': \
                 rename the object, or narrow the pattern",
                listed.path
            );
        };
        let options = GetOptions {
            if_match: listed.version.clone(),
            version: self.version.clone(),
            range: Some(range.into()),
            ..GetOptions::default()
        };
        let reply = self.wait(async { unless_missing(self.store.get_opts(&key, options).await) }).await?;
        let body = reply.ok_or_else(changed)?.into_stream();
        let secrets = self.secrets.clone();
        Ok(body.map_err(move |error| Self::failure(&secrets, &error)).boxed())
    }
}

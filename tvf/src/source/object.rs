//! Listing and reading in any object store.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt};
use quayside_types::{Error, ErrorKind, Result, error};

use super::{Entry, Source, changed, collect_entry};
use crate::ByteStream;
use crate::pattern::Pattern;

#[derive(Clone)]
pub(super) struct Bucket {
    pub(super) store: Arc<dyn ObjectStore>,
    pub(super) prefix: String,
    /// How long the store may stay silent.
    pub(super) patience: Duration,
    /// Stores quote parts of a refused request back, and those can hold a token.
    pub(super) secrets: Vec<String>,
    /// From `?versionId=` in the URI.
    pub(super) version: Option<String>,
}

fn entry(object: ObjectMeta) -> Entry {
    Entry { path: object.location.to_string(), size: object.size, version: object.e_tag }
}

pub(super) fn key(path: &str) -> Result<Path> {
    Path::parse(path).map_err(|cause| error!(Invalid, "{cause}"))
}

impl Bucket {
    pub(super) fn failure(secrets: &[String], error: &object_store::Error) -> Error {
        let mut message = error.to_string();
        let root = quayside_types::root_cause(error).to_string();
        if !message.contains(&root) {
            message = format!("{message} ({root})");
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
        Error::new(kind, secrets.iter().fold(message, |message, secret| message.replace(secret, "*XXX")))
    }

    pub(super) async fn wait<T>(&self, reply: impl Future<Output = object_store::Result<T>>) -> Result<T> {
        match tokio::time::timeout(self.patience, reply).await {
            Ok(reply) => reply.map_err(|error| Self::failure(&self.secrets, &error)),
            Err(_) => Err(error!(
                Io,
                "no answer within s3.connection.request.timeout, {} ms",
                self.patience.as_millis()
            )),
        }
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
        let key = key(path)?;
        let head = async {
            let found = match &self.version {
                None => self.store.head(&key).await,
                version => {
                    let options =
                        GetOptions { head: true, version: version.clone(), ..GetOptions::default() };
                    self.store.get_opts(&key, options).await.map(|reply| reply.meta)
                }
            };
            match found {
                Err(object_store::Error::NotFound { .. }) => Ok(None),
                found => found.map(|object| Some(entry(object))),
            }
        };
        self.wait(head).await
    }

    async fn list(&self, pattern: &Arc<Pattern>) -> Result<Vec<Entry>> {
        let mut objects = self.store.list(Some(&key(&pattern.folder)?));
        let mut found = Vec::new();
        while let Some(object) = self.wait(objects.try_next()).await? {
            if pattern.matches(object.location.as_ref()) {
                collect_entry(&mut found, entry(object))?;
            }
        }
        Ok(found)
    }

    async fn read(&self, listed: &Entry, range: Range<u64>) -> Result<ByteStream> {
        let options = GetOptions {
            if_match: listed.version.clone(),
            version: self.version.clone(),
            range: Some(range.into()),
            ..GetOptions::default()
        };
        let key = key(&listed.path)?;
        let get = async {
            match self.store.get_opts(&key, options).await {
                Err(object_store::Error::NotFound { .. }) => Ok(None),
                reply => reply.map(Some),
            }
        };
        let body = self.wait(get).await?.ok_or_else(changed)?.into_stream();
        let pieces = stream::try_unfold((body, self.clone()), |(mut body, bucket)| async move {
            Ok(bucket.wait(body.try_next()).await?.map(|bytes| (bytes, (body, bucket))))
        });
        Ok(pieces.boxed())
    }
}

//! A folder of an object store that Quayside keeps its own files in.

mod whole;

use std::ops::Range;

use bytes::Bytes;
use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{MultipartUpload, ObjectStoreExt};
use quayside_types::{Properties, Result, bail};

use super::object::{Bucket, key};
use super::{Access, object_config};

pub struct ObjectFolder {
    bucket: Bucket,
    path: Path,
}

/// An object that is sent in parts, and appears only when it is completed.
pub struct Upload {
    bucket: Bucket,
    parts: Box<dyn MultipartUpload>,
}

impl ObjectFolder {
    /// Nothing is contacted yet.
    pub fn new(uri: &str, mut properties: Properties, has_cloud_identity: bool) -> Result<Self> {
        let access = Access { has_cloud_identity, is_administrator: true, ..Access::default() };
        let (bucket, path) = object_config::open(uri, &mut properties, &access)?;
        Ok(Self { bucket, path: key(&path)? })
    }

    fn path_of(&self, name: &str) -> Path {
        name.split('/').fold(self.path.clone(), Path::join)
    }

    /// The names directly in the folder.
    pub async fn list(&self) -> Result<Vec<String>> {
        let start = if self.path.is_root() { String::new() } else { format!("{}/", self.path) };
        let mut objects = self.bucket.objects_below(&self.path);
        let mut names = Vec::new();
        while let Some(object) = objects.try_next().await? {
            let name =
                object.path.strip_prefix(&start).filter(|name| !name.is_empty() && !name.contains('/'));
            names.extend(name.map(str::to_owned));
        }
        Ok(names)
    }

    /// Ranges that lie close together share a request.
    pub async fn read(&self, name: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let parts = self.bucket.wait(self.bucket.store.get_ranges(&self.path_of(name), ranges)).await?;
        if !parts.iter().map(|part| part.len() as u64).eq(ranges.iter().map(|range| range.end - range.start))
        {
            bail!(Corrupt, "{self}{name} is shorter than the catalog says");
        }
        Ok(parts)
    }

    pub async fn put(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        self.bucket.wait(self.bucket.store.put(&self.path_of(name), bytes.into())).await.map(drop)
    }

    pub async fn start_upload(&self, name: &str) -> Result<Upload> {
        let parts = self.bucket.wait(self.bucket.store.put_multipart(&self.path_of(name))).await?;
        Ok(Upload { bucket: self.bucket.clone(), parts })
    }

    /// Succeeds if there is no such object.
    pub async fn delete(&self, name: &str) -> Result<()> {
        self.bucket.delete(&self.path_of(name)).await
    }
}

impl Upload {
    pub async fn add(&mut self, part: Vec<u8>) -> Result<()> {
        self.bucket.wait(self.parts.put_part(part.into())).await
    }

    pub async fn complete(&mut self) -> Result<()> {
        self.bucket.wait(self.parts.complete()).await.map(drop)
    }

    pub async fn abort(mut self) -> Result<()> {
        self.bucket.wait(self.parts.abort()).await
    }
}

impl std::fmt::Display for ObjectFolder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}/", self.bucket.prefix, self.path)
    }
}

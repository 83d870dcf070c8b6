//! A folder of an object store that Quayside keeps its own files in.

mod whole;

use std::ops::Range;

use bytes::Bytes;
use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{GetOptions, MultipartUpload, ObjectStoreExt};
use quayside_types::{Properties, Result, bail};

use super::object::{Bucket, key, unless_missing};
use super::{Access, object_config, object_keys, storage_of};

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
        Self::open(uri, &mut properties, &access)
    }

    /// For a folder that a statement names. It takes the storage's properties.
    pub fn open(uri: &str, properties: &mut Properties, access: &Access) -> Result<Self> {
        let (bucket, path) = object_config::open(uri, properties, access)?;
        Ok(Self { bucket, path: key(&path)? })
    }

    /// The folder above, and this one's name in it. `None` for a whole bucket.
    pub fn split_name(&self) -> Option<(Self, String)> {
        let mut parts = Vec::from_iter(self.path.parts());
        let name = parts.pop()?.as_ref().to_owned();
        Some((Self { bucket: self.bucket.clone(), path: Path::from_iter(parts) }, name))
    }

    /// Whether `other` is this folder or below it. Endpoints are not compared, because a store has many.
    pub fn contains(&self, other: &Self) -> bool {
        storage_of(&self.bucket.prefix) == storage_of(&other.bucket.prefix)
            && other.path.prefix_matches(&self.path)
    }

    fn path_of(&self, name: &str) -> Path {
        name.split('/').fold(self.path.clone(), Path::join)
    }

    /// The rest of a key that is below the folder.
    fn name_of(&self, key: &str) -> Option<String> {
        let name = if self.path.is_root() {
            key
        } else {
            key.strip_prefix(self.path.as_ref())?.strip_prefix('/')?
        };
        (!name.is_empty()).then(|| name.to_owned())
    }

    /// The names directly in the folder.
    pub async fn list(&self) -> Result<Vec<String>> {
        let listing = self.bucket.wait(self.bucket.store.list_with_delimiter(Some(&self.path))).await?;
        let names =
            listing.objects.iter().filter_map(|object| self.name_of(&object_keys::decode(&object.location)));
        Ok(names.filter(|name| !name.contains('/')).collect())
    }

    /// The name and size of each object at any depth.
    pub async fn sizes(&self) -> Result<Vec<(String, u64)>> {
        let objects: Vec<_> = self.bucket.objects_below(&self.path).try_collect().await?;
        Ok(objects.iter().filter_map(|object| Some((self.name_of(&object.path)?, object.size))).collect())
    }

    /// All of an object, or a range of it. `None` if there is no such object.
    pub async fn get_range(&self, name: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>> {
        let options = GetOptions { range: range.map(Into::into), ..GetOptions::default() };
        let get = async {
            let found = unless_missing(self.bucket.store.get_opts(&self.path_of(name), options).await)?;
            let Some(object) = found else { return Ok(None) };
            object.bytes().await.map(Some)
        };
        self.bucket.wait(get).await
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
        write!(f, "{}{}{}", self.bucket.prefix, self.path, if self.path.is_root() { "" } else { "/" })
    }
}

//! A folder of an object store, for blocking code. Nothing is cached, and each call has had its effect when it returns.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use quayside_tvf::ObjectFolder;
use quayside_types::Result;

use super::bucket::{sink, wait_for};
use super::{SegmentSink, SegmentStore};
use crate::side_by_side;

const DELETIONS_AT_ONCE: usize = 16;

#[derive(Clone)]
pub struct BucketFolder(pub Arc<ObjectFolder>);

impl BucketFolder {
    #[must_use]
    pub fn subfolder(&self, name: &str) -> Self {
        Self(Arc::new(self.0.subfolder(name)))
    }

    /// The name and size of each object at any depth.
    pub fn sizes(&self) -> Result<Vec<(String, u64)>> {
        self.request(|folder| async move { folder.sizes().await })
    }

    /// All of an object, or a range of it. `None` if there is no such object.
    pub fn get(&self, name: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>> {
        let name = name.to_owned();
        self.request(|folder| async move { folder.get_range(&name, range).await })
    }

    pub fn put(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        let name = name.to_owned();
        self.request(|folder| async move { folder.put(&name, bytes).await })
    }

    /// Leaves an object of that name as it is, and then gives false.
    pub fn put_if_absent(&self, name: &str, bytes: Vec<u8>) -> Result<bool> {
        let name = name.to_owned();
        self.request(|folder| async move { folder.put_if_absent(&name, bytes).await })
    }

    pub fn delete_all(&self, names: Vec<String>) -> Result<()> {
        side_by_side(names, DELETIONS_AT_ONCE, |name| self.delete(&name)).map(drop)
    }

    fn request<T, F>(&self, send: impl FnOnce(Arc<ObjectFolder>) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        wait_for(send(Arc::clone(&self.0))).map_err(|error| error.about(&self.0))
    }
}

impl SegmentStore for BucketFolder {
    fn create(&self, name: &str) -> Result<Box<dyn SegmentSink>> {
        Ok(sink(&self.0, name))
    }

    fn read(&self, name: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let (name, ranges) = (name.to_owned(), ranges.to_vec());
        self.request(|folder| async move { folder.read(&name, &ranges).await })
    }

    fn delete(&self, name: &str) -> Result<()> {
        let name = name.to_owned();
        self.request(|folder| async move { folder.delete(&name).await })
    }

    fn list(&self) -> Result<Vec<String>> {
        self.request(|folder| async move { folder.list().await })
    }
}

impl fmt::Debug for BucketFolder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

//! Segments as objects, read through the local cache.

use std::ops::Range;
use std::sync::{Arc, LazyLock, mpsc};
use std::time::Duration;

use bytes::Bytes;
use quayside_catalog::Lease;
use quayside_tvf::{ObjectFolder, Upload};
use quayside_types::{Properties, Result, error};
use serde::{Deserialize, Serialize};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;

use super::cache::ReadCache;
use super::{BucketFolder, SegmentSink, SegmentStore};

/// A larger segment is sent in parts of this size.
const PART_BYTES: usize = 16 << 20;

/// Requests run here, so that any thread can wait for one, even the only thread of another runtime.
static NETWORK: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    Builder::new_multi_thread()
        .worker_threads(std::thread::available_parallelism().map_or(1, usize::from).min(8))
        .enable_all()
        .thread_name("quayside-storage")
        .build()
});

fn network() -> Result<&'static Runtime> {
    NETWORK.as_ref().map_err(|cause| error!(Io, "cannot start the threads that reach storage: {cause}"))
}

pub(super) fn wait_for<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let (sender, outcome) = mpsc::channel();
    network()?.spawn(async move { _ = sender.send(work.await) });
    outcome.recv().map_err(|_| error!(Io, "the object store gave an answer that could not be used"))?
}

/// The folder, and the keys to it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BucketLocation {
    pub uri: String,
    pub properties: Properties,
}

pub struct BucketStore {
    folder: Arc<ObjectFolder>,
    cache: Arc<ReadCache>,
    /// `None` on a backend, which cannot know what the coordinator has committed.
    deletions: Option<(TaskTracker, Arc<Semaphore>)>,
    /// Nothing is deleted once it has run out.
    lease: Option<Arc<Lease>>,
}

impl BucketStore {
    pub fn for_coordinator(bucket_location: &BucketLocation, cache: Arc<ReadCache>) -> Result<Self> {
        // Its own settings ask for the identity, so no user borrows it.
        let mut store = Self::for_backend(bucket_location, cache, true)?;
        store.deletions = Some((TaskTracker::new(), Arc::new(Semaphore::new(16))));
        Ok(store)
    }

    pub fn for_backend(
        bucket_location: &BucketLocation,
        cache: Arc<ReadCache>,
        has_cloud_identity: bool,
    ) -> Result<Self> {
        let folder =
            ObjectFolder::new(&bucket_location.uri, bucket_location.properties.clone(), has_cloud_identity)?;
        Ok(Self { folder: Arc::new(folder), cache, deletions: None, lease: None })
    }

    #[must_use]
    pub fn under(mut self, lease: &Arc<Lease>) -> Self {
        self.lease = Some(Arc::clone(lease));
        self
    }
}

impl std::fmt::Debug for BucketStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(&self.folder, f)
    }
}

impl SegmentStore for BucketStore {
    fn create(&self, name: &str) -> Result<Box<dyn SegmentSink>> {
        Ok(sink(&self.folder, name))
    }

    fn read(&self, name: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let mut parts: Vec<_> = ranges.iter().map(|range| self.cache.get(name, range)).collect();
        let missing: Vec<usize> = (0..parts.len()).filter(|&at| parts[at].is_none()).collect();
        if !missing.is_empty() {
            let (folder, owned, wanted) = (
                Arc::clone(&self.folder),
                name.to_owned(),
                Vec::from_iter(missing.iter().map(|&at| ranges[at].clone())),
            );
            let fetched = wait_for(async move { folder.read(&owned, &wanted).await })
                .map_err(|error| error.about(format_args!("segment {name}")))?;
            for (at, bytes) in missing.into_iter().zip(fetched) {
                self.cache.put(name, &ranges[at], &bytes);
                parts[at] = Some(bytes);
            }
        }
        Ok(parts.into_iter().flatten().collect())
    }

    /// In the background, because it is called wherever the last reader lets go, the catalog's thread included.
    fn delete(&self, name: &str) -> Result<()> {
        let Some((tasks, turns)) = &self.deletions else { return Ok(()) };
        self.lease.as_deref().map_or(Ok(()), Lease::check)?;
        let (folder, name, turns) = (Arc::clone(&self.folder), name.to_owned(), Arc::clone(turns));
        let delete = async move {
            let _turn = turns.acquire().await;
            if let Err(error) = folder.delete(&name).await {
                tracing::warn!("cannot delete segment {name} now; the next start will: {error}");
            }
        };
        tasks.spawn_on(delete, network()?.handle());
        Ok(())
    }

    fn list(&self) -> Result<Vec<String>> {
        BucketFolder(Arc::clone(&self.folder)).list()
    }

    fn folder(&self) -> Option<BucketFolder> {
        Some(BucketFolder(Arc::clone(&self.folder)))
    }
}

impl Drop for BucketStore {
    /// Gives deletions a moment, since the process may be about to end.
    fn drop(&mut self) {
        if let Some((tasks, _)) = self.deletions.take().filter(|(tasks, _)| !tasks.is_empty()) {
            tasks.close();
            _ = wait_for(async move { Ok(tokio::time::timeout(Duration::from_secs(5), tasks.wait()).await) });
        }
    }
}

struct Sink {
    folder: Arc<ObjectFolder>,
    name: String,
    buffer: Vec<u8>,
    upload: Option<Upload>,
}

pub(super) fn sink(folder: &Arc<ObjectFolder>, name: &str) -> Box<dyn SegmentSink> {
    Box::new(Sink { folder: Arc::clone(folder), name: name.to_owned(), buffer: Vec::new(), upload: None })
}

impl Sink {
    fn send_part(&mut self, part: Vec<u8>, is_last: bool) -> Result<()> {
        let (folder, name, upload) = (Arc::clone(&self.folder), self.name.clone(), self.upload.take());
        self.upload = wait_for(async move {
            let mut upload = match upload {
                None if is_last => return folder.put(&name, part).await.map(|()| None),
                None => folder.start_upload(&name).await?,
                Some(upload) => upload,
            };
            match upload.add(part).await {
                Ok(()) if is_last => upload.complete().await.map(|()| None),
                Ok(()) => Ok(Some(upload)),
                Err(error) => {
                    _ = upload.abort().await;
                    Err(error)
                }
            }
        })
        .map_err(|error| error.about(format_args!("cannot write to {}", self.folder)))?;
        Ok(())
    }
}

impl SegmentSink for Sink {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.buffer.extend_from_slice(bytes);
        while self.buffer.len() > PART_BYTES {
            let rest = self.buffer.split_off(PART_BYTES);
            let part = std::mem::replace(&mut self.buffer, rest);
            self.send_part(part, false)?;
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        let rest = std::mem::take(&mut self.buffer);
        self.send_part(rest, true)
    }
}

impl Drop for Sink {
    fn drop(&mut self) {
        if let (Some(upload), Ok(network)) = (self.upload.take(), network()) {
            network.spawn(upload.abort());
        }
    }
}

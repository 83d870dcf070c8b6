//! Writing to an object store. A draft is an upload in parts that has not been completed.

mod s3_upload;

use async_trait::async_trait;
use bytes::{Bytes, BytesMut};
use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{MultipartUpload, ObjectStoreExt};
use quayside_types::{Result, error};
use tokio::task::JoinSet;

use self::s3_upload::S3Upload;
use super::{Bucket, key};
use crate::source::target::{Draft, Writable, not_shared};

/// Some stores want all parts but the last to be of one size, and S3 wants at least 5 MiB.
const PART_BYTES: usize = 8 << 20;
const PARTS_IN_FLIGHT: usize = 3;

struct ObjectDraft {
    bucket: Bucket,
    upload: Box<dyn MultipartUpload>,
    /// The same upload, if the store has an S3 API.
    shared: Option<S3Upload>,
    unsent: BytesMut,
    has_part: bool,
    sending: JoinSet<object_store::Result<()>>,
}

impl Bucket {
    /// Succeeds if there is no such object.
    pub(in crate::source) async fn delete(&self, path: &Path) -> Result<()> {
        match &self.deleter {
            Some(deleter) => self.wait(deleter.delete(path)).await,
            None => self.wait(async { super::unless_missing(self.store.delete(path).await) }).await.map(drop),
        }
    }
}

#[async_trait]
impl Writable for Bucket {
    async fn draft(&self, path: &str) -> Result<Box<dyn Draft>> {
        let path = key(path)?;
        let Some(s3) = &self.deleter else {
            return Ok(ObjectDraft::boxed(self, self.wait(self.store.put_multipart(&path)).await?, None));
        };
        let upload = self.wait(S3Upload::start(&s3.store, path)).await?;
        Ok(ObjectDraft::boxed(self, Box::new(upload.clone()), Some(upload)))
    }

    fn is_shared(&self) -> bool {
        self.deleter.is_some()
    }

    async fn adopt(&self, path: &str, token: &str) -> Result<Box<dyn Draft>> {
        let s3 = self.deleter.as_ref().ok_or_else(not_shared)?;
        let upload = S3Upload::from_token(&s3.store, key(path)?, token)?;
        Ok(ObjectDraft::boxed(self, Box::new(upload), None))
    }

    async fn files_below(&self, folder: &str) -> Result<Vec<String>> {
        let mut paths: Vec<String> =
            self.objects_below(&key(folder)?).map_ok(|object| object.path).try_collect().await?;
        paths.retain(|path| !path.ends_with('/'));
        Ok(paths)
    }

    async fn remove(&self, path: &str) -> Result<()> {
        self.delete(&key(path)?).await
    }
}

impl ObjectDraft {
    fn boxed(bucket: &Bucket, upload: Box<dyn MultipartUpload>, shared: Option<S3Upload>) -> Box<dyn Draft> {
        let (unsent, sending) = Default::default();
        Box::new(Self { bucket: bucket.clone(), upload, shared, unsent, has_part: false, sending })
    }

    async fn wait_until_at_most(&mut self, parts: usize) -> Result<()> {
        while self.sending.len() > parts
            && let Some(sent) = self.sending.join_next().await
        {
            let sent = sent.map_err(|cause| error!(Internal, "{cause}"))?;
            self.bucket.wait(async { sent }).await?;
        }
        Ok(())
    }

    fn send(&mut self, part: BytesMut) {
        self.has_part = true;
        self.sending.spawn(self.upload.put_part(part.freeze().into()));
    }
}

#[async_trait]
impl Draft for ObjectDraft {
    async fn append(&mut self, bytes: Bytes) -> Result<()> {
        self.unsent.extend_from_slice(&bytes);
        while self.unsent.len() >= PART_BYTES {
            self.wait_until_at_most(PARTS_IN_FLIGHT - 1).await?;
            let part = self.unsent.split_to(PART_BYTES);
            self.send(part);
        }
        Ok(())
    }

    async fn close(&mut self) -> Result<()> {
        let last = std::mem::take(&mut self.unsent);
        if !last.is_empty() || !self.has_part {
            self.send(last);
        }
        self.wait_until_at_most(0).await
    }

    async fn publish(&mut self) -> Result<()> {
        self.bucket.wait(self.upload.complete()).await.map(drop)
    }

    async fn discard(&mut self) -> Result<()> {
        self.sending.shutdown().await;
        self.bucket.wait(self.upload.abort()).await
    }

    fn token(&self) -> Result<String> {
        self.shared.as_ref().map(S3Upload::token).ok_or_else(not_shared)
    }
}

//! An upload to S3 that keeps its id and its parts' tags in the open, so that another process can complete it.

use std::sync::Arc;

use async_trait::async_trait;
use object_store::aws::AmazonS3;
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path;
use object_store::{MultipartUpload, PutPayload, PutResult, UploadPart};
use parking_lot::Mutex;
use quayside_types::{Result, error};

/// A clone stands for the same upload.
#[derive(Clone, Debug)]
pub(super) struct S3Upload {
    store: AmazonS3,
    path: Path,
    id: String,
    /// A part's tag is empty until the store has the part.
    tags: Arc<Mutex<Vec<String>>>,
}

impl S3Upload {
    pub(super) async fn start(store: &AmazonS3, path: Path) -> object_store::Result<Self> {
        let id = store.create_multipart(&path).await?;
        Ok(Self { store: store.clone(), path, id, tags: Arc::default() })
    }

    pub(super) fn token(&self) -> String {
        serde_json::json!([self.id, *self.tags.lock()]).to_string()
    }

    pub(super) fn from_token(store: &AmazonS3, path: Path, token: &str) -> Result<Self> {
        let (id, tags) = serde_json::from_str(token).map_err(|cause| error!(Internal, "{cause}"))?;
        Ok(Self { store: store.clone(), path, id, tags: Arc::new(Mutex::new(tags)) })
    }
}

#[async_trait]
impl MultipartUpload for S3Upload {
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        let Self { store, path, id, tags } = self.clone();
        let index = tags.lock().len();
        tags.lock().push(String::new());
        Box::pin(async move {
            let part = store.put_part(&path, &id, index, data).await?;
            tags.lock()[index] = part.content_id;
            Ok(())
        })
    }

    async fn complete(&mut self) -> object_store::Result<PutResult> {
        let parts = self.tags.lock().iter().map(|tag| PartId { content_id: tag.clone() }).collect();
        self.store.complete_multipart(&self.path, &self.id, parts).await
    }

    async fn abort(&mut self) -> object_store::Result<()> {
        self.store.abort_multipart(&self.path, &self.id).await
    }
}

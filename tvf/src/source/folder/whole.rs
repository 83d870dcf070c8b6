//! Whole objects, as the catalog's log needs them.

use futures::{StreamExt, TryStreamExt};
use object_store::{ObjectStoreExt, PutMode};
use quayside_types::Result;

use super::ObjectFolder;
use crate::ByteStream;
use crate::source::object::{Bucket, unless_missing};

impl ObjectFolder {
    /// False if the name is taken, or another put of it is under way.
    pub async fn put_if_absent(&self, name: &str, bytes: Vec<u8>) -> Result<bool> {
        let put = async {
            match self.bucket.store.put_opts(&self.path_of(name), bytes.into(), PutMode::Create.into()).await
            {
                Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
                outcome => outcome.map(|_| true),
            }
        };
        self.bucket.wait(put).await
    }

    /// `None` if there is no such object.
    pub async fn get(&self, name: &str) -> Result<Option<ByteStream>> {
        let path = self.path_of(name);
        let found = self.bucket.wait(async { unless_missing(self.bucket.store.get(&path).await) }).await?;
        let secrets = self.bucket.secrets.clone();
        Ok(found
            .map(|found| found.into_stream().map_err(move |error| Bucket::failure(&secrets, &error)).boxed()))
    }

    pub fn subfolder(&self, name: &str) -> Self {
        Self { bucket: self.bucket.clone(), path: self.path_of(name) }
    }
}

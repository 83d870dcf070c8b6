//! The objects of the catalog's log, in a subfolder of the segments'.

use std::io::{Read, Write};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use quayside_catalog::LogStore;
use quayside_tvf::ObjectFolder;
use quayside_types::{Result, error};

use super::BucketLocation;
use super::bucket::{sink, wait_for};

const FOLDER: &str = "catalog";
/// A put that gets no answer is sent again well before a standby would take over.
const ENTRY_TIMEOUT_MS: &str = "3000";
/// Few, since commits must not wait behind them.
const CONCURRENT_DELETES: usize = 4;

pub struct BucketLog {
    folder: Arc<ObjectFolder>,
    /// The same folder, with less patience.
    entries: Arc<ObjectFolder>,
}

impl BucketLog {
    /// Nothing is contacted yet.
    pub fn new(BucketLocation { uri, properties }: &BucketLocation) -> Result<Self> {
        let open =
            |properties| ObjectFolder::new(uri, properties, true).map(|all| Arc::new(all.subfolder(FOLDER)));
        let mut impatient = properties.clone();
        for name in ["s3.connection.timeout", "s3.connection.request.timeout"] {
            impatient.insert(name, ENTRY_TIMEOUT_MS);
        }
        Ok(Self { folder: open(properties.clone())?, entries: open(impatient)? })
    }
}

impl std::fmt::Debug for BucketLog {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(&self.folder, f)
    }
}

async fn get_whole(folder: Arc<ObjectFolder>, name: String) -> Result<Option<Vec<u8>>> {
    let Some(pieces) = folder.get(&name).await? else { return Ok(None) };
    Ok(Some(pieces.try_collect::<Vec<_>>().await?.concat()))
}

impl LogStore for BucketLog {
    fn put_if_absent(&self, name: &str, bytes: &[u8]) -> Result<bool> {
        let (folder, name, bytes) = (Arc::clone(&self.entries), name.to_owned(), bytes.to_vec());
        wait_for(async move { folder.put_if_absent(&name, bytes).await })
    }

    fn get(&self, names: &[String]) -> Result<Vec<Option<Vec<u8>>>> {
        let gets = names.iter().map(|name| get_whole(Arc::clone(&self.entries), name.clone()));
        wait_for(futures::future::try_join_all(gets))
    }

    fn upload(&self, name: &str, from: &mut dyn Read) -> Result<()> {
        super::fill(sink(&self.folder, name), from)
    }

    fn download(&self, name: &str, to: &mut dyn Write) -> Result<()> {
        let (folder, owned) = (Arc::clone(&self.folder), name.to_owned());
        let mut pieces = wait_for(async move { folder.get(&owned).await })?
            .ok_or_else(|| error!(Io, "{}{name} has just been deleted", self.folder))?;
        loop {
            let next = wait_for(async move { Ok(pieces.try_next().await?.map(|piece| (piece, pieces))) })?;
            let Some((piece, rest)) = next else { return Ok(()) };
            to.write_all(&piece)?;
            pieces = rest;
        }
    }

    fn list(&self, folder: &str) -> Result<Vec<String>> {
        let folder = self.entries.subfolder(folder);
        wait_for(async move { folder.list().await }).map_err(|error| error.about(&self.folder))
    }

    fn delete(&self, names: &[String]) -> Result<()> {
        let folder = Arc::clone(&self.entries);
        let delete = move |name: String| {
            let folder = Arc::clone(&folder);
            async move { folder.delete(&name).await }
        };
        wait_for(stream::iter(names.to_vec()).map(delete).buffer_unordered(CONCURRENT_DELETES).try_collect())
    }
}

//! Lets a dry run make the checks that need sorted segments and the table's rows: overflow of a SUM, and
//! a partial update of a missing key. Its segments go to a scratch folder, which goes when it does.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use quayside_catalog::State;
use quayside_storage::{LocalStore, SegmentSink, SegmentStore, Storage};
use quayside_types::Result;
use tempfile::TempDir;

use super::written::{Written, has_exact_sums};
use super::{Load, Target, group};
use crate::backend::blocking;
use crate::engine::Shared;

const PREFIX: &str = "rehearsal-";

/// Reads the tables' segments, and can change only its own.
#[derive(Debug)]
struct Overlay {
    real: Arc<dyn SegmentStore>,
    own: LocalStore,
    _folder: TempDir,
}

impl SegmentStore for Overlay {
    fn create(&self, name: &str) -> Result<Box<dyn SegmentSink>> {
        self.own.create(name)
    }

    fn read(&self, name: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        if name.starts_with(PREFIX) { self.own.read(name, ranges) } else { self.real.read(name, ranges) }
    }

    fn delete(&self, name: &str) -> Result<()> {
        self.own.delete(name)
    }

    fn list(&self) -> Result<Vec<String>> {
        self.own.list()
    }
}

pub(super) fn scratch_storage(engine: &Shared) -> Result<Arc<Storage>> {
    let folder = TempDir::new_in(&engine.scratch)?;
    let (real, own) = (Arc::clone(engine.storage.store()), LocalStore::open(folder.path().to_owned())?);
    Ok(Storage::with_prefix(Arc::new(Overlay { real, own, _folder: folder }), PREFIX.to_owned()))
}

impl Target {
    pub(super) fn needs_rehearsal(&self) -> bool {
        self.is_patch() || has_exact_sums(&self.table.def)
    }
}

impl Load {
    /// Does to a copy of the catalog what the commit would do.
    pub(super) async fn rehearse(&self, storage: Arc<Storage>) -> Result<()> {
        let targets = self.targets.iter().filter(|target| target.needs_rehearsal());
        let staged: Vec<Written> = targets.map(|target| Written::take(target)).collect();
        for written in &staged {
            group::drain(&self.engine, written.table).await?;
        }
        let mut trial = State::clone(&self.engine.catalog.state());
        blocking(move || {
            staged.into_iter().try_for_each(|written| written.settle(&storage, &mut trial).map(drop))
        })
        .await
    }
}

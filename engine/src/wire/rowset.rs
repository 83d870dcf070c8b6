//! A rowset as it travels to a backend.

use std::sync::Arc;

use quayside_catalog::{Extent, Rowset, SegmentFile};
use quayside_storage::Storage;
use quayside_tvf::Blob;
use quayside_types::{Result, RowsetId};
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

/// It does not keep its segment alive: the sender must hold the rowset for as long as the backend reads it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PackedRowset {
    id: RowsetId,
    version: i64,
    run: i64,
    file: SegmentFile,
    extent: Extent,
    deleted: Option<Blob>,
}

impl PackedRowset {
    pub(crate) fn new(rowset: &Rowset) -> Result<Self> {
        let Rowset { id, version, run, segment, extent, .. } = rowset.clone();
        let mut deleted = None;
        if let Some(rows) = &rowset.deleted {
            rows.serialize_into(&mut deleted.insert(Blob::default()).0)?;
        }
        Ok(Self { id, version, run, file: segment.file.clone(), extent, deleted })
    }

    pub(crate) fn unpack(self, storage: &Storage) -> Result<Arc<Rowset>> {
        let Self { id, version, run, file, extent, deleted } = self;
        let deleted =
            deleted.map(|bytes| RoaringBitmap::deserialize_from(&bytes.0[..]).map(Arc::new)).transpose()?;
        Ok(Arc::new(Rowset { id, version, run, segment: storage.adopt(file), extent, deleted }))
    }
}

//! Loads a file into a table once. A Stream Load names its file in the `source_file` option, and its commit
//! stores a [`Receipt`]. A later load of the same content is skipped if it would repeat that one, and is
//! refused if neither skipping nor loading it is sure to be right.
//!
//! The check runs before the body is read, and again in the commit, which settles a race of two loads.
//! A file that has grown since it was loaded is recognised as its body arrives.

use std::collections::HashSet;
use std::sync::Arc;

use quayside_catalog::{Holding, Receipt, SourceFile, State, Table};
use quayside_types::{
    Error, ErrorKind, PartitionId, Properties, Result, TableId, TxnId, bail, error, excerpt, format,
};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::load::Ending;
use crate::pipeline::target::Target;
use crate::txn::load::LoadTxn;

/// The `source_file` option of a Stream Load, as JSON. A load that is skipped fails with
/// [`ErrorKind::LabelInUse`], as one that is sent again under its label does.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoadOnce {
    pub file: SourceFile,
    /// Whether to skip content that the table has been given before, rather than refuse it.
    pub skip_known: bool,
}

impl LoadOnce {
    /// The [`SourceFile::digest`] of the bytes that went into `hash`.
    pub fn digest(hash: Sha256) -> String {
        hex::encode(&hash.finalize()[..16])
    }
}

/// The receipt that a load will get if it commits.
#[derive(Clone)]
pub(crate) struct PendingReceipt {
    once: LoadOnce,
    table: TableId,
    txn: TxnId,
}

/// Takes the `source_file` option, and has the load's commit store a receipt for it.
pub(crate) fn request(
    state: &State,
    target: &Target,
    load: &mut LoadTxn,
    headers: &mut Properties,
) -> Result<ShorterVersions> {
    let Some(text) = headers.take("source_file") else { return Ok(ShorterVersions::default()) };
    let once = serde_json::from_str(&text).map_err(|cause| {
        error!(Invalid, "source_file must describe a file as quayside load does: {cause}")
    })?;
    if load.group_mode.is_some() || !matches!(load.ending, Ending::Commit) {
        bail!(Unsupported, "source_file needs a load that commits by itself, with group_commit off_mode");
    }
    let pending = PendingReceipt { once, table: target.table.id, txn: load.txn.id };
    pending.check(state)?;
    let shorter = ShorterVersions::of(&pending.once.file, &target.table, state);
    load.receipt = Some(pending);
    Ok(shorter)
}

/// Shorter files whose rows the table holds. A body that begins with one would repeat them.
#[derive(Default)]
pub(crate) struct ShorterVersions {
    /// With their lengths, longest first.
    receipts: Vec<(u64, Arc<Receipt>)>,
    hash: Sha256,
    hashed: u64,
}

impl ShorterVersions {
    fn of(file: &SourceFile, table: &Table, state: &State) -> Self {
        let mut receipts: Vec<_> = state
            .receipts
            .iter()
            .filter(|receipt| file.is_compared_with(receipt, table))
            .filter_map(|receipt| Some((receipt.file.bytes?, Arc::clone(receipt))))
            .filter(|(length, receipt)| {
                Some(*length) < file.bytes && receipt.holding(table) != Holding::Nothing
            })
            .collect();
        receipts.sort_by_key(|(length, _)| std::cmp::Reverse(*length));
        Self { receipts, ..Self::default() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.receipts.is_empty()
    }

    /// Takes the next bytes of the body.
    pub(crate) fn check(&mut self, mut bytes: &[u8]) -> Result<()> {
        while let Some((length, receipt)) = self.receipts.last() {
            let head;
            (head, bytes) = bytes.split_at((length - self.hashed).min(bytes.len() as u64) as usize);
            self.hash.update(head);
            self.hashed += head.len() as u64;
            if self.hashed < *length {
                break;
            }
            if LoadOnce::digest(self.hash.clone()) == receipt.file.digest {
                bail!(
                    AlreadyExists,
                    "the file has grown since its first {length} bytes were loaded into this table at {} UTC. Put the \
                     new rows in a file of their own, or add a new --label-prefix to load all of it again",
                    format::datetime(receipt.loaded_at, 0)
                );
            }
            self.receipts.pop();
        }
        Ok(())
    }
}

impl PendingReceipt {
    /// Fails if the table holds any of the same content.
    pub(super) fn check(&self, state: &State) -> Result<()> {
        let table = state.current(self.table)?;
        let file = &self.once.file;
        let is_relevant = |receipt: &&Arc<Receipt>| {
            file.is_compared_with(receipt, table) && receipt.file.digest == file.digest
        };
        let mut refusal = None;
        for receipt in state.receipts.iter().filter(is_relevant) {
            let holding = receipt.holding(table);
            if holding == Holding::Nothing {
                continue;
            }
            let Some(doubt) = doubt(file, receipt, holding).filter(|_| !self.once.skip_known) else {
                let kind = ErrorKind::LabelInUse { txn: receipt.txn, finished: true };
                return Err(Error::new(kind, "the file has been loaded into this table already"));
            };
            refusal = Some(error!(
                AlreadyExists,
                "the same content was loaded into this table at {} UTC, {doubt}. Add --skip-known to leave it out, \
                 or a new --label-prefix to load all of it again",
                format::datetime(receipt.loaded_at, 0)
            ));
        }
        refusal.map_or(Ok(()), Err)
    }

    /// `tablets` are those that have just got the file's rows. A file that gave none needs no receipt.
    pub(super) fn store(&self, state: &mut State, tablets: &HashSet<(PartitionId, usize)>) -> Result<()> {
        let written: HashSet<PartitionId> = tablets.iter().map(|(partition, _)| *partition).collect();
        let partitions = state.current(self.table)?.live_partitions();
        let versions: Vec<_> = partitions
            .filter(|partition| written.contains(&partition.id))
            .map(|partition| (partition.id, partition.version))
            .collect();
        if !versions.is_empty() {
            Arc::make_mut(&mut state.receipts).push(Arc::new(Receipt {
                txn: self.txn,
                table: self.table,
                file: self.once.file.clone(),
                loaded_at: state.clock.now(),
                versions,
                is_verified: true,
            }));
        }
        Ok(())
    }
}

/// Why skipping `file` on the strength of `receipt` could leave rows out.
fn doubt(file: &SourceFile, receipt: &Receipt, holding: Holding) -> Option<String> {
    let earlier = &receipt.file;
    if let Some(path) = earlier.path.as_ref().filter(|_| earlier.path != file.path) {
        return Some(format!("from another file, {}", excerpt(path.as_bytes(), 500)));
    }
    if let Some((then, now)) = earlier.options.as_ref().zip(file.options.as_ref()) {
        let mut names = then.iter().chain(now.iter()).map(|(name, _)| name);
        if let Some(name) = names.find(|name| then.get(name) != now.get(name)) {
            return Some(format!("with other options: {name} differs"));
        }
    }
    let loss = match holding {
        Holding::All | Holding::Nothing => return None,
        Holding::SomePartitions => "but some of its partitions have been emptied or dropped since",
        Holding::AfterDelete => "but rows have been deleted since, which may be its own",
        Holding::Unverified => {
            "but by an earlier Quayside, which did not record whether its rows are still there"
        }
    };
    Some(loss.to_owned())
}

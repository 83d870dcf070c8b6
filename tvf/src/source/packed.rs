//! Shares of files in a form that another process can read them from. It holds their storage keys.

use std::ops::Range;
use std::sync::Arc;

use quayside_types::{Properties, Result, error};
use serde::{Deserialize, Serialize};

use super::{Access, Entry, File, Location, StorageKind};
use crate::Split;

/// What a [`Location`] was made from.
#[derive(Serialize, Deserialize)]
pub(super) struct Address {
    pub(super) kind: StorageKind,
    pub(super) uri: String,
    pub(super) properties: Properties,
}

#[derive(Serialize, Deserialize)]
pub struct PackedShares {
    addresses: Vec<Arc<Address>>,
    shares: Vec<Vec<PackedSplit>>,
}

/// The position of its address, its file and its bytes.
type PackedSplit = (usize, Arc<Entry>, Range<u64>);

impl PackedShares {
    pub fn new<'a>(shares: impl Iterator<Item = &'a [Split]>) -> Result<Self> {
        let mut addresses: Vec<Arc<Address>> = Vec::new();
        let mut pack = |Split { file, range }: &Split| {
            let address =
                file.address.as_ref().ok_or_else(|| error!(Unsupported, "{file} is on this machine only"))?;
            let at =
                addresses.iter().rposition(|known| Arc::ptr_eq(known, address)).unwrap_or(addresses.len());
            addresses.extend((at == addresses.len()).then(|| Arc::clone(address)));
            Ok((at, Arc::clone(&file.entry), range.clone()))
        };
        let shares = shares.map(|splits| splits.iter().map(&mut pack).collect()).collect::<Result<_>>()?;
        Ok(Self { addresses, shares })
    }

    pub fn open(self, access: &Access) -> Result<Vec<Vec<Split>>> {
        let locate = |address: &Arc<Address>| {
            Location::new(address.kind, &address.uri, &mut address.properties.clone(), access)
        };
        let locations = self.addresses.iter().map(locate).collect::<Result<Vec<_>>>()?;
        let open = |(at, entry, range): (usize, _, _)| {
            let Location { source, address, .. } = &locations[at];
            Split { file: File { source: Arc::clone(source), entry, address: address.clone() }, range }
        };
        Ok(self.shares.into_iter().map(|splits| splits.into_iter().map(open).collect()).collect())
    }
}

//! SHOW BACKUPS.

use quayside_sql::ast::BackupLocation;
use quayside_types::Result;

use super::{Listing, time};
use crate::backup::{self, BackupSummary};
use crate::context::Context;

pub(super) async fn backups(context: &Context, folder: BackupLocation) -> Result<Listing> {
    let mut listing = Listing::new("Name, State, SnapshotTime, Segments#, Bytes#, UnsharedBytes#");
    for BackupSummary { name, state, contents } in backup::list(context, folder).await? {
        listing.add(&[
            &name,
            &state,
            &contents.map(|contents| time(contents.taken_at, context.env.zone)),
            &contents.map(|contents| contents.segments),
            &contents.map(|contents| contents.bytes),
            &contents.map(|contents| contents.unshared_bytes),
        ]);
    }
    Ok(listing)
}

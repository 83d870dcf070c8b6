//! The catalog at one moment, for a backup.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use quayside_types::Result;
use rusqlite::Connection;
use rusqlite::backup::Backup;

use crate::persist::{connect, failure};
use crate::{Catalog, State};

pub struct Snapshot {
    /// In a read transaction.
    connection: Connection,
    /// The same moment in memory, which keeps its segments on disk.
    pub state: Arc<State>,
}

impl Catalog {
    pub async fn snapshot(&self) -> Result<Snapshot> {
        let (connection, published) = (connect(&self.path)?, self.writer.published());
        // A change runs between the writer's transactions, when the file and the published state agree.
        let begin = move |_: &mut _| {
            connection.execute_batch("BEGIN").map_err(failure)?;
            connection.query_row("SELECT id FROM store", (), |_| Ok(())).map_err(failure)?;
            Ok(Snapshot { connection, state: published() })
        };
        self.change((), begin).await
    }
}

impl Snapshot {
    /// Blocks until the copy is durable.
    pub fn write_to(&self, path: &Path) -> Result<()> {
        copy(&self.connection, path)
    }
}

/// Copies the catalog as the connection's read transaction sees it.
pub(crate) fn copy(connection: &Connection, path: &Path) -> Result<()> {
    let mut copy = connect(path)?;
    let backup = Backup::new(connection, &mut copy).map_err(failure)?;
    backup.run_to_completion(i32::MAX, Duration::from_millis(10), None).map_err(failure)?;
    drop(backup);
    copy.close().map_err(|(_, error)| failure(error))
}

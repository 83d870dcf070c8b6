//! The catalog at one moment, for a backup.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use quayside_types::Result;
use rusqlite::Connection;
use rusqlite::backup::Backup;

use crate::persist::{connect, encode, failure, run};
use crate::{Catalog, Job, JobState, State, Work, checksums};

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
        copy(&self.connection, path)?;
        let mut copy = connect(path)?;
        checksums::register(&copy).map_err(failure)?;
        checksums::maintain(&copy)?;
        let transaction = copy.transaction().map_err(failure)?;
        // A copy that followed a database would take its changes from the original, which may still be running.
        for job in self.state.jobs.values() {
            let mut job = Job::clone(job);
            let Work::Capture(capture) = &mut job.work else { continue };
            capture.is_restored = true;
            job.enter(JobState::Paused);
            job.error =
                Some("it is from a backup: RESUME it only once the original no longer runs".to_owned());
            run(&transaction, "UPDATE created_jobs SET body = ? WHERE id = ?", (encode(&job)?, job.id))?;
        }
        transaction.commit().map_err(failure)?;
        copy.close().map_err(|(_, error)| failure(error))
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

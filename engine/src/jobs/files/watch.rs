//! Watches a job's files: list, compare with the ledger, load what is new, wait.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use quayside_catalog::{FileState, LedgerEntry};
use quayside_tvf::{File, Location};
use quayside_types::{Error, Result};
use tokio_util::sync::CancellationToken;

use super::ledger::{Ledger, Version, is_of_version, version};
use crate::backend::blocking;
use crate::jobs::JobManager;
use crate::jobs::retry::Cause;
use crate::txn::history::short;

#[derive(Clone, Default)]
pub(crate) struct Status {
    pub(crate) listed_at: Option<i64>,
    /// The files that were new at that listing and are not in the ledger yet.
    pub(crate) waiting: usize,
    /// A failure that the next round may get past.
    pub(crate) error: Option<String>,
}

/// One revision of a job that loads files. Each of its commits must fail if the job has changed.
pub(crate) trait FileFeed: Sync {
    /// The id that the ledger has the job under.
    fn id(&self) -> i64;

    fn poll_seconds(&self) -> u64;

    fn stop(&self) -> &CancellationToken;

    fn status(&self) -> &Mutex<Status>;

    fn list(&self, manager: &Arc<JobManager>) -> impl Future<Output = Result<Listing>> + Send;

    /// Succeeds once the ledger has the file, as loaded or as failed.
    fn load(&self, manager: &Arc<JobManager>, file: &File) -> impl Future<Output = Result<()>> + Send;

    fn enter(
        &self,
        manager: &JobManager,
        entries: Vec<(String, LedgerEntry)>,
    ) -> impl Future<Output = Result<()>> + Send;

    /// Follows a round that has left no file waiting.
    fn has_caught_up(&self, _: &JobManager) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }
}

/// What a run keeps from one round to the next.
#[derive(Default)]
struct PreviousRound {
    ledger: Option<Arc<Ledger>>,
    /// The files that the last round left waiting, by name.
    waiting: HashMap<String, Version>,
}

pub(crate) struct Listed {
    pub(crate) file: File,
    /// The file will come back under its final name, and would then be loaded twice.
    pub(crate) has_temporary_name: bool,
}

/// The files that a job's patterns match, each of them once.
pub(crate) struct Listing {
    pub(crate) files: Vec<Listed>,
    roots: Vec<String>,
}

impl Listing {
    pub(crate) async fn of(locations: Vec<&Location>) -> Result<Self> {
        let (mut files, mut seen) = (Vec::new(), HashSet::new());
        for location in &locations {
            for file in location.list_including_open().await? {
                if seen.insert(file.identity()) {
                    files.push(Listed { has_temporary_name: location.has_temporary_name(&file), file });
                }
            }
        }
        Ok(Self { files, roots: locations.into_iter().map(Location::root).collect() })
    }
}

/// A file's name and line in the ledger, for the load with this label.
pub(crate) fn entry(file: &File, label: &str, at: i64) -> (String, LedgerEntry) {
    let ((version, bytes), label) = (version(file), label.to_owned());
    (
        file.real_name(),
        LedgerEntry {
            state: FileState::Loaded,
            version,
            bytes,
            label,
            counts: Default::default(),
            error: None,
            at,
        },
    )
}

/// Whether the file is set aside for it. After any other error, the next round tries again.
pub(crate) fn is_fault_of_file(error: &Error) -> bool {
    matches!(Cause::of(error), Cause::Input | Cause::Other)
}

pub(crate) async fn work(feed: &impl FileFeed, manager: Weak<JobManager>) {
    let mut previous = PreviousRound::default();
    while let Some(manager) = manager.upgrade().filter(|_| !feed.stop().is_cancelled()) {
        let outcome = round(feed, &manager, &mut previous).await;
        feed.status().lock().error = outcome.err().map(|error| short(&error.to_string()));
        let pause = manager.core.clock.sleep(Duration::from_secs(feed.poll_seconds()));
        drop(manager);
        feed.stop().run_until_cancelled(pause).await;
    }
}

async fn round(feed: &impl FileFeed, manager: &Arc<JobManager>, previous: &mut PreviousRound) -> Result<()> {
    let Listing { files, roots } = feed.list(manager).await?;
    let owned = Arc::clone(manager);
    let id = feed.id();
    let ledger = match &previous.ledger {
        Some(ledger) => Arc::clone(ledger),
        None => Arc::new(blocking(move || Ledger::open(&owned.core.catalog, id, roots)).await?),
    };
    previous.ledger = Some(Arc::clone(&ledger));
    let owned = Arc::clone(manager);
    let look_up = move |listed: Listed| Ok((ledger.find(&owned.core.catalog, &listed.file)?, listed));
    let files: Vec<_> = blocking(move || files.into_iter().map(look_up).collect()).await?;

    let before = std::mem::take(&mut previous.waiting);
    let mut due = Vec::new();
    let mut changed = Vec::new();
    for (known, Listed { file, has_temporary_name }) in files {
        match known {
            Some((_, entry)) if is_of_version(&entry, &file) || entry.state == FileState::Changed => {}
            Some((name, entry)) if entry.state == FileState::Loaded => {
                changed.push((name, LedgerEntry { state: FileState::Changed, ..entry }))
            }
            // An empty file may be about to be written, and has no rows to miss.
            _ if file.size() == 0 => {}
            _ => {
                let name = file.real_name();
                let has_stopped_growing = before.get(&name) == Some(&version(&file));
                // A file and a link to it have one name.
                let is_first = previous.waiting.insert(name, version(&file)).is_none();
                if is_first && has_stopped_growing && !has_temporary_name {
                    due.push(file);
                }
            }
        }
    }
    feed.status().lock().listed_at = Some(manager.core.clock.now());
    feed.status().lock().waiting = previous.waiting.len();
    if !changed.is_empty() {
        feed.enter(manager, changed).await?;
    }
    let mut outcome = Ok(());
    for file in due.iter().take_while(|_| !feed.stop().is_cancelled()) {
        if let Err(error) = load_if_closed(feed, manager, file).await {
            outcome = Err(error);
            // While the bucket is down, every other file would fail too, and fill the history.
            manager.core.catalog.fence().await?;
        }
    }
    if feed.status().lock().waiting == 0 {
        feed.has_caught_up(manager).await?;
    }
    outcome
}

/// HDFS lists an open file with the length of its finished blocks, so it can seem to have stopped growing.
async fn load_if_closed(feed: &impl FileFeed, manager: &Arc<JobManager>, file: &File) -> Result<()> {
    if let Some(is_open) = feed.stop().run_until_cancelled(file.is_being_written()).await
        && !is_open?
    {
        feed.load(manager, file).await?;
        feed.status().lock().waiting -= 1;
    }
    Ok(())
}

//! How a coordinator whose catalog is in a bucket comes to lead: at its start, or after standing by.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::executor::block_on;
use quayside_catalog::{Catalog, Log, Replica, TAKEOVER_SILENCE, Term};
use quayside_storage::{BucketLog, Storage};
use quayside_types::{ErrorKind, Result, bail};
use tokio_util::sync::CancellationToken;

use crate::directory::{CATALOG_FILE, SCRATCH};
use crate::segments;
use crate::settings::Settings;

/// The file with the random name under which this directory holds terms.
const HOLDER: &str = "COORDINATOR";
const POLL: Duration = Duration::from_millis(200);
/// When the store comes back after a fault, the leader has this long to be heard.
const GRACE: Duration = Duration::from_secs(3);

pub(crate) struct Standby {
    /// Is told what it is doing, or what keeps it from that.
    pub(crate) report: Box<dyn Fn(String) + Send + Sync>,
    pub(crate) stop: CancellationToken,
}

/// `None` without `storage_uri`. Nothing is contacted yet.
pub(crate) fn log(directory: &Path, settings: &Settings) -> Result<Option<Arc<Log>>> {
    let Some(location) = segments::bucket_location(settings) else { return Ok(None) };
    let store = BucketLog::new(&location).map_err(|error| error.about("storage_uri"))?;
    let holder = directory.join(HOLDER);
    // A power cut may leave it empty.
    if !holder.metadata().is_ok_and(|file| file.len() > 0) {
        fs::write(&holder, uuid::Uuid::new_v4().to_string())?;
    }
    Ok(Some(Log::new(Box::new(store), directory.join(SCRATCH), fs::read_to_string(holder)?)))
}

/// Brings the directory's replica up to date, and takes no part in the log.
pub(crate) fn catch_up(directory: &Path, log: &Arc<Log>) -> Result<()> {
    if log.exists()? {
        let mut replica = Replica::open(&directory.join(CATALOG_FILE), log)?;
        while replica.follow()? || !replica.is_at_end()? {}
    }
    Ok(())
}

pub(crate) struct Candidate<'a> {
    pub(crate) directory: &'a Path,
    pub(crate) storage: &'a Storage,
    pub(crate) log: &'a Arc<Log>,
    pub(crate) standby: Option<Standby>,
    pub(crate) open_catalog: &'a dyn Fn(Option<&Arc<Log>>) -> Result<Catalog>,
}

/// How far a candidate has got. It outlasts the faults of the store.
struct Progress {
    has_joined: bool,
    /// When the leader was last seen to commit.
    heard: Instant,
    is_reported: bool,
}

impl Candidate<'_> {
    /// Blocks until this process leads. A standby waits out every fault of the store but damage and a refused start.
    pub(crate) fn lead(&self) -> Result<Catalog> {
        let mut progress = Progress { has_joined: false, heard: Instant::now(), is_reported: false };
        loop {
            let error = match self.attempt(&mut progress) {
                Ok(catalog) => return Ok(catalog),
                Err(error) => error,
            };
            let may_pass = match error.kind() {
                ErrorKind::Io => true,
                ErrorKind::Corrupt | ErrorKind::Unsupported | ErrorKind::Cancelled => false,
                _ => progress.has_joined,
            };
            let Some(standby) = self.standby.as_ref().filter(|_| may_pass) else { return Err(error) };
            if !std::mem::replace(&mut progress.is_reported, true) {
                tracing::warn!("cannot follow the log: {error}");
            }
            (standby.report)(format!("it cannot follow the log: {error}"));
            if let Some(earliest) = Instant::now().checked_sub(TAKEOVER_SILENCE - GRACE) {
                progress.heard = progress.heard.max(earliest);
            }
            self.pause()?;
        }
    }

    fn attempt(&self, progress: &mut Progress) -> Result<Catalog> {
        if !progress.has_joined {
            self.join()?;
            (progress.has_joined, progress.heard) = (true, Instant::now());
        }
        loop {
            self.await_vacancy(progress)?;
            match (self.open_catalog)(Some(self.log)) {
                // Another was quicker, or the leader has spoken again.
                Err(error) if error.kind() == ErrorKind::Conflict => progress.heard = Instant::now(),
                outcome => {
                    return outcome.and_then(|catalog| self.storage.recover(&catalog).map(|()| catalog));
                }
            }
        }
    }

    /// Ties the directory to the folder, which it starts unless it is a new standby.
    fn join(&self) -> Result<()> {
        let (directory, store) = (self.directory, self.storage.store().as_ref());
        let is_new_standby = self.standby.is_some() && !segments::is_remote(directory);
        if is_new_standby && directory.join(CATALOG_FILE).metadata()?.len() > 0 {
            bail!(Invalid, "it has a catalog of its own: give a standby an empty directory");
        }
        self.log.check_conditional_puts()?;
        while is_new_standby && !self.log.exists()? {
            self.report(|| {
                format!("{store:?} has no catalog yet: start the first coordinator without --standby")
            });
            self.pause()?;
        }
        if is_new_standby {
            return segments::share(directory, store);
        }
        if self.log.exists()? {
            return segments::check_owner(directory, store);
        }
        let catalog = (self.open_catalog)(None)?;
        if !segments::is_remote(directory) {
            block_on(catalog.forget_terms())?;
        }
        segments::claim(directory, store)?;
        if catalog.has_terms()? {
            bail!(Corrupt, "{store:?} has lost the checkpoints in catalog/: restore the bucket, or a backup");
        }
        // This fails if the segments are another catalog's.
        self.storage.strays(catalog.store_id(), &catalog.state())?;
        self.log.start_from(&catalog)
    }

    /// Follows the log until it has no leader.
    fn await_vacancy(&self, progress: &mut Progress) -> Result<()> {
        let mut replica = Replica::open(&self.directory.join(CATALOG_FILE), self.log)?;
        let mut has_caught_up = false;
        loop {
            let has_news = replica.follow()?;
            let (term, silence) = (replica.term()?, progress.heard.elapsed());
            // The coordinator that has just started the log is about to lead.
            let is_held = term == Term::Another || term == Term::Unbegun && self.standby.is_some();
            progress.is_reported = false;
            self.report(|| format!("it has followed the log to commit {}", replica.commits()));
            if has_news {
                if has_caught_up && is_held && self.standby.is_none() {
                    bail!(
                        Conflict,
                        "another coordinator leads {:?}: connect to that one, or start this one with --standby",
                        self.storage
                    );
                }
                progress.heard = Instant::now();
                self.check_not_stopped()?;
            } else if is_held && silence < TAKEOVER_SILENCE {
                has_caught_up = true;
                self.pause()?;
            } else if replica.is_at_end()? {
                if is_held {
                    tracing::warn!("the leader has been silent for {} s: taking over", silence.as_secs());
                }
                return self.check_not_stopped();
            } else {
                progress.heard = Instant::now();
            }
        }
    }

    fn report(&self, status: impl FnOnce() -> String) {
        if let Some(standby) = &self.standby {
            (standby.report)(status());
        }
    }

    fn pause(&self) -> Result<()> {
        std::thread::sleep(POLL);
        self.check_not_stopped()
    }

    fn check_not_stopped(&self) -> Result<()> {
        if self.standby.as_ref().is_some_and(|standby| standby.stop.is_cancelled()) {
            bail!(Cancelled, "the standby was stopped");
        }
        Ok(())
    }
}

//! Multi Load: several uploads that commit together. Each is parsed and written as it arrives, and
//! until the commit nothing of the job is in the catalog, so a restart aborts it.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures::{Stream, StreamExt};
use parking_lot::Mutex;
use quayside_catalog::{JobDetails, Txn};
use quayside_types::{DatabaseId, Properties, Result, bail, error};

use super::stream;
use super::stream::{LoadReport, Proposals, StreamLoad, track_request};
use crate::deadline::Deadline;
use crate::pipeline::options::{LoadOptions, names};
use crate::rights::{Rights, User};
use crate::txn::TxnManager;
use crate::txn::commit::Commit;
use crate::txn::history::{job_details, short};
use crate::txn::load::{Ending, LoadTxn};

const MULTI_LOAD: &str = "MULTI_LOAD";
const DEFAULT_TIMEOUT: u64 = 3600;
const MAX_UPLOADS: usize = 10_000;

pub(crate) struct MultiLoads {
    txns: Arc<TxnManager>,
    /// By database and label.
    open: Mutex<BTreeMap<(DatabaseId, String), Arc<Open>>>,
}

struct Open {
    deadline: Deadline,
    /// What each upload gets unless it says otherwise.
    defaults: Properties,
    label: String,
    user: User,
    /// For the records of its uploads, once they commit.
    job: JobDetails,
    proposals: Proposals,
    /// `None` once it has ended.
    parts: Mutex<Option<Parts>>,
}

struct Parts {
    txn: Arc<Txn>,
    /// In the order in which they began.
    uploads: Vec<Upload>,
}

struct Upload {
    name: String,
    pending: Arc<Mutex<Commit>>,
    /// `None` while it is arriving.
    report: Option<LoadReport>,
}

/// An open Multi Load. Dropping this leaves it open.
pub struct MultiLoad {
    all: Arc<MultiLoads>,
    open: Arc<Open>,
}

impl MultiLoads {
    pub(crate) fn new(txns: &Arc<TxnManager>) -> Arc<Self> {
        Arc::new(Self { txns: Arc::clone(txns), open: Mutex::default() })
    }

    pub(crate) fn abort_expired(&self) {
        self.open.lock().retain(|_, open| !open.deadline.has_passed() || open.parts.lock().take().is_none());
    }

    pub(crate) fn start(
        self: &Arc<Self>,
        database: &str,
        label: &str,
        user: &User,
        mut options: Properties,
    ) -> Result<MultiLoad> {
        Rights::of(&self.txns.core.catalog.state(), user.id).require_loading_in(database)?;
        check_options(&mut options)?;
        let txns = &self.txns;
        let settings = txns.core.settings();
        let checked =
            LoadOptions::take(&mut options.clone(), &settings, txns.core.time_zone(), DEFAULT_TIMEOUT)?;
        let txn = Arc::new(txns.core.catalog.begin(txns.core.catalog.state().database(database)?.id, label)?);
        let job = job_details(&txns.core, &txn, checked.timeout_seconds, checked.max_filter_ratio);
        let comment = options.take("comment").unwrap_or_default();
        let open = Arc::new(Open {
            deadline: Deadline::after(checked.timeout_seconds, &txns.core.closing),
            defaults: options,
            label: label.to_owned(),
            user: user.clone(),
            job: JobDetails { statement: Some("-- Multi Load".to_owned()), files: 1, comment, ..job },
            proposals: Proposals::default(),
            parts: Mutex::new(Some(Parts { txn, uploads: Vec::new() })),
        });
        self.open.lock().insert((open.job.database, label.to_owned()), Arc::clone(&open));
        Ok(MultiLoad { all: Arc::clone(self), open })
    }

    pub(crate) fn find(self: &Arc<Self>, database: &str, label: &str, user: &User) -> Result<MultiLoad> {
        let open = self.visible(database, user)?.into_iter().find(|open| open.label == label);
        Ok(MultiLoad { all: Arc::clone(self), open: open.ok_or_else(|| unknown(label))? })
    }

    pub(crate) fn labels(&self, database: &str, user: &User) -> Result<Vec<String>> {
        Ok(self.visible(database, user)?.iter().map(|open| open.label.clone()).collect())
    }

    /// A job is its user's alone, and the administrators'.
    fn visible(&self, database: &str, user: &User) -> Result<Vec<Arc<Open>>> {
        let state = self.txns.core.catalog.state();
        let rights = Rights::of(&state, user.id);
        rights.require_loading_in(database)?;
        let database = state.database(database)?.id;
        let is_theirs = |open: &&Arc<Open>| {
            open.job.database == database && (open.user.id == user.id || rights.is_administrator())
        };
        Ok(self.open.lock().values().filter(is_theirs).cloned().collect())
    }
}

/// Refuses what a Multi Load would otherwise ignore.
fn check_options(options: &mut Properties) -> Result<()> {
    names::check(options)?;
    if options.take_flag("two_phase_commit")? == Some(true) {
        bail!(Invalid, "two_phase_commit does not apply to a Multi Load, which has its own commit");
    }
    if options.take_flag("dry_run")? == Some(true) {
        bail!(Invalid, "dry_run does not apply to a Multi Load: send the upload as a Stream Load, or abort");
    }
    Ok(())
}

fn unknown(label: &str) -> quayside_types::Error {
    error!(Invalid, "Unknown label({label})")
}

impl MultiLoad {
    fn with_parts<T>(&self, work: impl FnOnce(&mut Parts) -> Result<T>) -> Result<T> {
        work(self.open.parts.lock().as_mut().ok_or_else(|| unknown(&self.open.label))?)
    }

    /// An upload that fails keeps the job from committing, until it is sent again or [unloaded](Self::unload).
    pub async fn upload(
        &self,
        name: &str,
        mut request: StreamLoad,
        body: impl Stream<Item = Result<Bytes>> + Send + 'static,
    ) -> Result<LoadReport> {
        check_options(&mut request.options)?;
        let pending = Arc::new(Mutex::new(Commit::default()));
        let txn = self.with_parts(|parts| {
            let upload = Upload { name: name.to_owned(), pending: Arc::clone(&pending), report: None };
            let is_full = parts.uploads.len() == MAX_UPLOADS;
            match parts.uploads.iter_mut().find(|upload| upload.name == name) {
                Some(failed @ Upload { report: Some(LoadReport { error: Some(_), .. }), .. }) => {
                    *failed = upload
                }
                Some(_) => bail!(AlreadyExists, "Sub label [{name}] has already been used"),
                None if is_full => bail!(Limit, "a Multi Load may have at most {MAX_UPLOADS} uploads"),
                None => parts.uploads.push(upload),
            }
            Ok(Arc::clone(&parts.txn))
        })?;
        for (key, value) in self.open.defaults.iter() {
            if request.options.get(key).is_none() {
                request.options.insert(key, value);
            }
        }
        stream::drop_blanks(&mut request.options);
        let tracker = track_request(&self.all.txns, MULTI_LOAD, &request);
        tracker.update(|record| record.comment = short(name));
        let mut report = LoadReport { label: txn.label.clone(), txn: Some(txn.id), ..LoadReport::default() };
        let mut load =
            LoadTxn::in_txn(&self.all.txns, txn, Some(Arc::clone(&tracker)), &self.open.deadline.cancel);
        load.ending = Ending::Join(Arc::clone(&pending));
        let loaded =
            stream::load_table(load, &request, body.boxed(), Some(&self.open.proposals), &mut report);
        report.error = tracker.note(self.open.deadline.limit(loaded).await).err();
        self.with_parts(|parts| {
            let upload = parts.uploads.iter_mut().find(|upload| Arc::ptr_eq(&upload.pending, &pending));
            upload.ok_or_else(|| error!(Conflict, "upload {name} was unloaded"))?.report =
                Some(report.clone());
            Ok(report)
        })
    }

    /// The names of the uploads that have succeeded.
    pub fn uploads(&self) -> Result<Vec<String>> {
        let is_whole = |upload: &&Upload| upload.report.as_ref().is_some_and(|report| report.error.is_none());
        self.with_parts(|parts| {
            Ok(parts.uploads.iter().filter(is_whole).map(|upload| upload.name.clone()).collect())
        })
    }

    pub fn unload(&self, name: &str) -> Result<()> {
        self.with_parts(|parts| {
            let index = parts.uploads.iter().position(|upload| upload.name == name);
            parts.uploads.remove(index.ok_or_else(|| error!(Invalid, "Unknown load label({name})"))?);
            Ok(())
        })
    }

    /// Ends the job if `check` passes.
    fn end(&self, check: impl FnOnce(&Parts) -> Result<()>) -> Result<Parts> {
        let (database, label) = (self.open.job.database, &self.open.label);
        let (mut all, mut parts) = (self.all.open.lock(), self.open.parts.lock());
        parts.as_ref().map_or(Ok(()), check)?;
        let parts = parts.take().ok_or_else(|| unknown(label))?;
        all.remove(&(database, label.clone()));
        Ok(parts)
    }

    pub fn abort(self) -> Result<()> {
        self.end(|_| Ok(())).map(|_| self.open.deadline.cancel.cancel())
    }

    /// Returns once every upload's rows are visible. A later upload's rows win over an earlier one's.
    pub async fn commit(self) -> Result<()> {
        let check = |upload: &Upload| match &upload.report {
            None => bail!(Conflict, "upload {} has not finished", upload.name),
            Some(LoadReport { error: Some(error), .. }) => {
                bail!(
                    Invalid,
                    "job failed. ErrorMsg: upload {}: {error}. Send it again, unload it, or abort",
                    upload.name
                )
            }
            Some(_) => Ok(()),
        };
        let Parts { txn, uploads } = self.end(|parts| parts.uploads.iter().try_for_each(check))?;
        let mut commit = Commit { labels: vec![txn], ..Commit::default() };
        uploads.iter().for_each(|upload| commit.extend(std::mem::take(&mut upload.pending.lock())));
        let (txns, mut job) = (&self.all.txns, self.open.job.clone());
        if uploads.is_empty() {
            let tracker = txns.track(
                MULTI_LOAD,
                &self.open.user,
                txns.core.catalog.state().database_name(job.database),
            );
            tracker.join(&commit.labels[0]);
            (commit.trackers, job.files) = (vec![tracker], 0);
        }
        for tracker in &commit.trackers {
            tracker.update(|record| record.job = Some(job.clone()));
        }
        self.open.deadline.limit(commit.lock(&self.all.txns)).await?.publish(&self.all.txns).await
    }
}

//! The one thread that changes the catalog. Changes that queue up share a transaction and its sync.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering;
use std::sync::mpsc::RecvTimeoutError;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::RwLock;
use quayside_types::{DatabaseId, Error, Result, error, pause_point};
use rusqlite::{Connection, ErrorCode};
use tokio::sync::{SetOnce, oneshot};

use crate::checksums::CommitCounter;
use crate::difference::{self, Difference};
use crate::labels::Labels;
use crate::log::{Leader, Lease, TermChange};
use crate::persist::{self, Record};
use crate::{History, State, Txn};

const MAX_BATCH: usize = 256;

/// What a change works on: a private copy of the state, and rows that are stored with it.
pub struct Edit {
    pub state: State,
    pub(crate) records: Vec<Record>,
    afterwards: Vec<Box<dyn FnOnce() + Send>>,
}

impl Edit {
    fn of(state: State) -> Self {
        Self { state, records: Vec::new(), afterwards: Vec::new() }
    }

    /// Runs `action` once this change is durable and visible, and only then.
    pub fn afterwards(&mut self, action: impl FnOnce() + Send + 'static) {
        self.afterwards.push(Box::new(action));
    }

    /// Uses up the transaction's label if, and only if, this change commits.
    pub fn commit_label(&mut self, txn: &Txn) {
        self.records.push(Record::Label { database: txn.database, label: txn.label.clone(), txn: txn.id });
    }

    /// Frees one committed label, or all of a database's, and forgets their finished jobs.
    pub fn forget_labels(&mut self, database: DatabaseId, label: Option<String>) {
        self.records.push(Record::ForgetLabels { database, label });
    }
}

type Outcome = Result<Box<dyn Any + Send>>;

type Change = Box<dyn FnOnce(&mut Edit) -> Outcome + Send>;

struct Request {
    /// `None` only asks for a reply.
    change: Option<Change>,
    held: Box<dyn Send>,
    reply: oneshot::Sender<Outcome>,
}

struct Shared {
    state: RwLock<Arc<State>>,
    /// Why no more can be committed: an outcome is unknown until a restart, or the term has ended.
    broken: SetOnce<Error>,
    /// Present if the catalog has a log.
    lease: Option<Arc<Lease>>,
    history: Arc<History>,
    labels: Arc<Labels>,
}

/// Where commits go.
pub(crate) struct Sink {
    pub(crate) connection: Connection,
    pub(crate) commit_counter: CommitCounter,
    pub(crate) leader: Option<Leader>,
}

impl Sink {
    fn until_heartbeat(&self) -> Duration {
        self.leader.as_ref().map_or(Duration::MAX, Leader::until_heartbeat)
    }
}

pub(crate) struct Writer {
    shared: Arc<Shared>,
    running: Option<(mpsc::Sender<Request>, JoinHandle<()>)>,
}

impl Writer {
    pub(crate) fn start(
        mut sink: Sink,
        state: State,
        labels: Arc<Labels>,
        history: Arc<History>,
        lease: Option<Arc<Lease>>,
    ) -> Result<Self> {
        let state = Arc::new(state);
        let shared = Arc::new(Shared {
            state: RwLock::new(Arc::clone(&state)),
            broken: SetOnce::new(),
            lease,
            history,
            labels,
        });
        if let Some(takeover) = sink.leader.as_ref().map(Leader::takeover) {
            let mut edit = Edit::of(State::clone(&state));
            edit.records.push(Record::Term(takeover));
            shared.store(&mut sink, &state, edit)?;
        }
        let (sender, requests) = mpsc::channel::<Request>();
        let thread = std::thread::Builder::new().name("quayside-catalog".to_owned()).spawn({
            let shared = Arc::clone(&shared);
            move || loop {
                let first = match requests.recv_timeout(sink.until_heartbeat()) {
                    Err(RecvTimeoutError::Disconnected) => return,
                    first => first.ok(),
                };
                shared.run(&mut sink, first.into_iter().chain(requests.try_iter().take(MAX_BATCH)).collect());
            }
        })?;
        Ok(Self { shared, running: Some((sender, thread)) })
    }

    pub(crate) fn state(&self) -> Arc<State> {
        Arc::clone(&self.shared.state.read())
    }

    /// [`Self::state`], for a change to call.
    pub(crate) fn published(&self) -> impl Fn() -> Arc<State> + use<> {
        let shared = Arc::clone(&self.shared);
        move || Arc::clone(&shared.state.read())
    }

    pub(crate) fn check_usable(&self) -> Result<()> {
        self.shared.broken.get().map_or(Ok(()), |error| Err(error.clone()))?;
        self.shared.lease.as_deref().map_or(Ok(()), Lease::check)
    }

    pub(crate) async fn broken(&self) -> Error {
        self.shared.broken.wait().await.clone()
    }

    pub(crate) async fn submit<T: Send + 'static>(
        &self,
        held: impl Send + 'static,
        change: impl FnOnce(&mut Edit) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let change =
            Box::new(|edit: &mut Edit| change(edit).map(|value| Box::new(value) as Box<dyn Any + Send>));
        Ok(*self.ask(Some(change), Box::new(held)).await?.downcast().map_err(|_| stopped())?)
    }

    pub(crate) async fn ping(&self) -> Result<()> {
        self.ask(None, Box::new(())).await.and_then(|_| self.check_usable())
    }

    async fn ask(&self, change: Option<Change>, held: Box<dyn Send>) -> Outcome {
        let ((sender, _), (reply, outcome)) =
            (self.running.as_ref().ok_or_else(stopped)?, oneshot::channel());
        sender.send(Request { change, held, reply }).map_err(|_| stopped())?;
        outcome.await.map_err(|_| stopped())?
    }
}

fn stopped() -> Error {
    error!(Internal, "the catalog's writer has stopped")
}

impl Drop for Writer {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.running.take() {
            drop(sender);
            // What a request holds may be the last reference to the catalog.
            if thread.thread().id() != std::thread::current().id() {
                _ = thread.join();
            }
        }
    }
}

impl Shared {
    fn run(&self, sink: &mut Sink, batch: Vec<Request>) {
        let old = Arc::clone(&self.state.read());
        let mut all = Edit::of(State::clone(&old));
        let (mut waiting, mut pings) = (Vec::new(), Vec::new());
        for Request { change, held, reply } in batch {
            let Some(change) = change else {
                pings.push(reply);
                continue;
            };
            let mut edit = Edit::of(all.state.clone());
            let outcome = catch_unwind(AssertUnwindSafe(|| change(&mut edit)))
                .unwrap_or_else(|_| Err(error!(Internal, "a catalog change panicked and was left out")));
            if outcome.is_ok() {
                all.state = edit.state;
                all.records.append(&mut edit.records);
                all.afterwards.append(&mut edit.afterwards);
            }
            waiting.push((outcome, held, reply));
        }
        let is_due = !waiting.is_empty() || sink.until_heartbeat().is_zero();
        let stored = if is_due { self.store(sink, &old, all) } else { Ok(()) };
        drop(old);
        for (outcome, held, reply) in waiting {
            drop(held);
            _ = reply.send(stored.clone().and(outcome));
        }
        pings.into_iter().for_each(|reply| _ = reply.send(Ok(Box::new(()))));
    }

    /// Refuses all later changes.
    fn stop(&self, reason: Error) -> Error {
        self.lease.iter().for_each(|lease| lease.revoke(&reason));
        _ = self.broken.set(reason.clone());
        reason
    }

    fn store(
        &self,
        Sink { connection, commit_counter, leader }: &mut Sink,
        old: &State,
        edit: Edit,
    ) -> Result<()> {
        leader.iter_mut().for_each(Leader::begin);
        if let Some(error) = self.broken.get() {
            return Err(error.clone());
        }
        let transaction = connection.transaction().map_err(persist::failure)?;
        let next_txn = self.labels.next_txn.load(Ordering::SeqCst);
        let unsaved = self.history.unsaved();
        unsaved.iter().try_for_each(|load| self.history.store(&transaction, load))?;
        let (Difference { added, removed }, commits) =
            difference::store(&transaction, old, &edit.state, &edit.records, &self.history, next_txn)?;

        let moves_rows = !added.is_empty();
        moves_rows.then(|| pause_point("commit-begun"));
        // Also when the outcome is unknown: the files of both outcomes must then stay.
        let keep_files = || added.iter().for_each(|segment| segment.count_stored_rowsets(1));
        if let Some(Err(error)) = leader.as_mut().map(|leader| leader.append(&transaction, commits)) {
            keep_files();
            return Err(self.stop(error));
        }
        let outcome = transaction.commit();
        if let (Err(full), None) = (&outcome, &leader)
            && full.sqlite_error_code() == Some(ErrorCode::DiskFull)
        {
            return Err(error!(Io, "the disk is full, so nothing was committed"));
        }
        keep_files();
        if let Err(cause) = outcome {
            return Err(self.stop(error!(
                Io,
                "a commit may or may not have reached the disk ({cause}); restart Quayside to find out"
            )));
        }
        commit_counter.record(commits);
        leader.iter_mut().for_each(Leader::checkpoint_if_due);
        if edit.records.iter().any(|record| matches!(record, Record::Term(TermChange::Resign))) {
            self.stop(error!(Cancelled, "the server is stopping"));
            leader.iter_mut().for_each(Leader::finish_checkpoint);
        }
        moves_rows.then(|| pause_point("commit-stored"));
        removed.iter().for_each(|segment| segment.count_stored_rowsets(-1));
        *self.state.write() = Arc::new(edit.state);
        self.history.forget_unsaved(unsaved.len());
        edit.afterwards.into_iter().for_each(|action| action());
        Ok(())
    }
}

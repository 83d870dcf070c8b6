//! The one thread that changes the catalog. Changes that queue up share a transaction and its sync.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::JoinHandle;

use parking_lot::RwLock;
use quayside_types::{DatabaseId, Error, Result, error, pause_point};
use rusqlite::{Connection, ErrorCode};
use tokio::sync::oneshot;

use crate::checksums::CommitCounter;
use crate::difference::{self, Difference};
use crate::labels::Labels;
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
    /// Set once a commit's outcome is unknown. Only a restart can find out.
    broken: OnceLock<Error>,
    history: Arc<History>,
    commit_counter: CommitCounter,
}

pub(crate) struct Writer {
    shared: Arc<Shared>,
    running: Option<(mpsc::Sender<Request>, JoinHandle<()>)>,
}

impl Writer {
    pub(crate) fn start(
        mut connection: Connection,
        state: State,
        labels: Arc<Labels>,
        history: Arc<History>,
        commit_counter: CommitCounter,
    ) -> Result<Self> {
        let shared = Arc::new(Shared {
            state: RwLock::new(Arc::new(state)),
            broken: OnceLock::new(),
            history,
            commit_counter,
        });
        let (sender, requests) = mpsc::channel::<Request>();
        let thread = std::thread::Builder::new().name("quayside-catalog".to_owned()).spawn({
            let shared = Arc::clone(&shared);
            move || {
                while let Ok(first) = requests.recv() {
                    let batch = std::iter::once(first).chain(requests.try_iter().take(MAX_BATCH));
                    shared.run(&mut connection, &labels, batch.collect());
                }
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
        self.shared.broken.get().map_or(Ok(()), |error| Err(error.clone()))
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
    fn run(&self, connection: &mut Connection, labels: &Labels, batch: Vec<Request>) {
        let old = Arc::clone(&self.state.read());
        let mut all = Edit::of(State::clone(&old));
        let mut waiting = Vec::new();
        for Request { change, held, reply } in batch {
            let Some(change) = change else {
                _ = reply.send(Ok(Box::new(())));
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
        if waiting.is_empty() {
            return;
        }
        let stored = self.store(connection, labels, &old, all);
        drop(old);
        for (outcome, held, reply) in waiting {
            drop(held);
            _ = reply.send(stored.clone().and(outcome));
        }
    }

    fn store(&self, connection: &mut Connection, labels: &Labels, old: &State, edit: Edit) -> Result<()> {
        if let Some(error) = self.broken.get() {
            return Err(error.clone());
        }
        let transaction = connection.transaction().map_err(persist::failure)?;
        let next_txn = labels.next_txn.load(Ordering::SeqCst);
        let unsaved = self.history.unsaved();
        unsaved.iter().try_for_each(|load| self.history.store(&transaction, load))?;
        let (Difference { added, removed }, commits) =
            difference::store(&transaction, old, &edit.state, &edit.records, &self.history, next_txn)?;

        let moves_rows = !added.is_empty();
        moves_rows.then(|| pause_point("commit-begun"));
        let outcome = transaction.commit();
        if let Err(full) = &outcome
            && full.sqlite_error_code() == Some(ErrorCode::DiskFull)
        {
            return Err(error!(Io, "the disk is full, so nothing was committed"));
        }
        // Also when the outcome is unknown: the files of both outcomes must then stay.
        added.iter().for_each(|segment| segment.count_stored_rowsets(1));
        if let Err(cause) = outcome {
            let error = error!(
                Io,
                "a commit may or may not have reached the disk ({cause}); restart Quayside to find out"
            );
            return Err(self.broken.get_or_init(|| error).clone());
        }
        self.commit_counter.record(commits);
        moves_rows.then(|| pause_point("commit-stored"));
        removed.iter().for_each(|segment| segment.count_stored_rowsets(-1));
        *self.state.write() = Arc::new(edit.state);
        self.history.forget_unsaved(unsaved.len());
        edit.afterwards.into_iter().for_each(|action| action());
        Ok(())
    }
}

//! The open sessions, for SHOW PROCESSLIST, KILL and cancel requests.

pub(crate) mod statements;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;

use parking_lot::Mutex;
use quayside_types::{Result, error};
use tokio_util::sync::CancellationToken;

use crate::core::admission::Turn;
use crate::rights::{Rights, User};

#[derive(Default)]
pub(crate) struct Processes {
    pub(crate) open: Mutex<BTreeMap<u32, Arc<Process>>>,
    pub(crate) ended: statements::StatementLog,
    last_id: AtomicU32,
}

/// A session as other threads see it.
pub struct Process {
    pub id: u32,
    /// What a Postgres cancel request must quote.
    pub secret: i32,
    pub(crate) user: User,
    pub(crate) client: String,
    pub(crate) activity: Mutex<Activity>,
    killed: CancellationToken,
}

pub(crate) struct Activity {
    pub(crate) database: Option<String>,
    pub(crate) since: Instant,
    pub(crate) statement: Option<String>,
    /// Counts statements, because the rows of one may still be open when the next begins.
    serial: u64,
    cancel: CancellationToken,
    pub(crate) turn: Arc<Turn>,
}

/// Shows a statement as running, until it is dropped.
pub(crate) struct Running {
    process: Arc<Process>,
    serial: u64,
    pub(crate) cancel: CancellationToken,
    pub(crate) turn: Arc<Turn>,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.turn.end();
        let mut activity = self.process.activity.lock();
        if activity.serial == self.serial {
            (activity.statement, activity.since) = (None, Instant::now());
        }
    }
}

impl Process {
    pub(crate) fn begin(self: &Arc<Self>, closing: &CancellationToken, statement: String) -> Running {
        let (mut activity, cancel) = (self.activity.lock(), closing.child_token());
        (activity.statement, activity.since, activity.cancel) =
            (Some(statement), Instant::now(), cancel.clone());
        (activity.serial, activity.turn) = (activity.serial + 1, Arc::default());
        Running {
            process: Arc::clone(self),
            serial: activity.serial,
            cancel,
            turn: Arc::clone(&activity.turn),
        }
    }

    /// Stops the running statement, unless it has begun to commit.
    pub fn cancel(&self) {
        self.activity.lock().cancel.cancel();
    }

    /// Returns once KILL has asked for the connection to be closed.
    pub async fn killed(&self) {
        self.killed.cancelled().await;
    }
}

impl Processes {
    pub(crate) fn new_id(&self) -> u32 {
        self.last_id.fetch_add(1, Ordering::Relaxed) % i32::MAX as u32 + 1
    }

    pub(crate) fn register(&self, id: u32, user: &User, client: String) -> Arc<Process> {
        let activity = Activity {
            database: None,
            since: Instant::now(),
            statement: None,
            serial: 0,
            cancel: CancellationToken::new(),
            turn: Arc::default(),
        };
        let process = Arc::new(Process {
            id,
            secret: rand::random(),
            user: user.clone(),
            client,
            activity: activity.into(),
            killed: CancellationToken::new(),
        });
        self.open.lock().insert(id, Arc::clone(&process));
        process
    }

    pub(crate) fn kill(&self, rights: Rights, id: u32, only_query: bool) -> Result<()> {
        let process =
            self.open.lock().get(&id).cloned().ok_or_else(|| error!(Invalid, "Unknown thread id: {id}"))?;
        if process.user.id != rights.user {
            rights.require_administrator()?;
        }
        process.cancel();
        if !only_query {
            process.killed.cancel();
        }
        Ok(())
    }

    /// Serves a Postgres cancel request.
    pub(crate) fn cancel(&self, id: u32, secret: i32) {
        let process = self.open.lock().get(&id).cloned();
        process.into_iter().filter(|process| process.secret == secret).for_each(|process| process.cancel());
    }
}

//! Routine Load under the supervisor: what a run shows, and the jobs that fall due to be resumed or cancelled.

use std::sync::Arc;

use parking_lot::Mutex;
use quayside_catalog::{Edit, Position, Routine, RoutineState, State};
use quayside_kafka::Offsets;
use quayside_types::{BackendId, Result, TxnId};

use super::{run, set_state, unfinished};
use crate::jobs::JobManager;
use crate::jobs::supervisor::{ContinuousJob, JobRun, Supervisor};

#[derive(Default)]
pub(crate) struct Status {
    /// Where each partition ended when last asked.
    pub(super) ends: Mutex<Offsets>,
    pub(crate) lanes: Mutex<Vec<Arc<Lane>>>,
    /// Why a task was last replaced.
    pub(crate) last_error: Mutex<String>,
}

pub(crate) struct Lane {
    /// The backend of its latest task.
    pub(crate) backend: Mutex<BackendId>,
    pub(crate) partitions: Vec<i32>,
    /// The id of the topic that its offsets are in.
    pub(super) topic_id: Option<String>,
    pub(crate) task: Mutex<Task>,
}

#[derive(Clone)]
pub(crate) struct Task {
    pub(crate) id: uuid::Uuid,
    pub(crate) created_at: i64,
    /// Its transaction and when that began, once there is something to load.
    pub(crate) txn: Option<(TxnId, i64)>,
}

impl Task {
    pub(super) fn waiting(now: i64) -> Self {
        Self { id: uuid::Uuid::new_v4(), created_at: now, txn: None }
    }
}

impl ContinuousJob for Routine {
    type Status = Status;

    fn unfinished(state: &State) -> impl Iterator<Item = &Arc<Self>> {
        unfinished(state)
    }

    fn id(&self) -> i64 {
        self.id
    }

    fn revision(&self) -> u64 {
        self.status.revision
    }

    fn is_active(&self) -> bool {
        self.status.state.is_active()
    }

    fn work(manager: &Arc<JobManager>, run: Arc<JobRun<Self>>) -> impl Future<Output = ()> + Send + 'static {
        run::run(Arc::clone(manager), run)
    }
}

impl Supervisor<Routine> {
    /// The messages that each partition has beyond the job's offset, when last asked.
    pub(crate) fn lag(&self, job: &Routine) -> Offsets {
        let ends = self.latest_run(job).map(|run| run.status.ends.lock().clone()).unwrap_or_default();
        let behind = |(partition, end): (i32, i64)| match job.progress.positions.get(&partition)? {
            Position::Offset(next) => Some((partition, (end - next).max(0))),
            _ => None,
        };
        ends.into_iter().filter_map(behind).collect()
    }
}

fn due_state(state: &State, job: &Routine) -> Option<(RoutineState, &'static str)> {
    let has_target = match job.table {
        Some(table) => state.current(table).is_ok(),
        None => state.live_databases().any(|database| database.id == job.database),
    };
    if !has_target {
        return Some((
            RoutineState::Cancelled,
            "ErrorReason{code=errCode = 7, msg='its table or database was dropped'}",
        ));
    }
    job.status.resume_at.filter(|at| *at <= state.clock.now()).map(|_| (RoutineState::NeedSchedule, ""))
}

pub(crate) async fn advance(manager: &JobManager) -> Result<()> {
    let due = |state: &State| -> Vec<_> {
        unfinished(state).filter_map(|job| Some((job.id, due_state(state, job)?))).collect()
    };
    if due(&manager.core.catalog.state()).is_empty() {
        return Ok(());
    }
    let change = move |edit: &mut Edit| {
        let now = edit.state.clock.now();
        for (id, (state, reason)) in due(&edit.state) {
            let job = edit.state.routine_mut(id)?;
            // A job that is trying again still shows what went wrong, until it runs.
            let reason = if reason.is_empty() { job.status.reason.clone() } else { reason.to_owned() };
            set_state(job, state, reason, now);
        }
        Ok(())
    };
    manager.core.catalog.change((), change).await
}

//! The statements about jobs and asynchronous materialized views.

use quayside_types::{Properties, TimeUnit};
use sqlparser::tokenizer::Location;

use super::{Control, CreateTable, TableName};

#[derive(Clone, Debug)]
pub enum Job {
    Create {
        name: String,
        properties: Properties,
        /// `None` for ON STREAMING.
        schedule: Option<Schedule>,
        comment: String,
        work: JobWork,
    },
    Alter {
        name: String,
        properties: Properties,
        work: Option<JobWork>,
    },
    /// To stop a job is to drop it.
    Control {
        verb: Control,
        of: JobName,
        if_exists: bool,
        force: bool,
    },
    CancelTask {
        of: JobName,
        task: i64,
    },
    CreateView {
        /// It has no columns or query.
        table: Box<CreateTable>,
        columns: Vec<String>,
        is_deferred: bool,
        trigger: Trigger,
        query: StoredSql,
    },
    AlterView {
        name: TableName,
        change: ViewChange,
    },
    Refresh(TableName),
}

#[derive(Clone, Debug)]
pub enum JobName {
    Job(String),
    /// The job that refreshes this materialized view.
    View(TableName),
}

#[derive(Clone, Debug)]
pub enum JobWork {
    Insert(StoredSql),
    Capture { kind: &'static str, source_options: Properties, database: String, target_options: Properties },
}

/// The rest of a statement, in a spelling that does not depend on the session's `sql_mode`. It may hold storage keys.
#[derive(Clone)]
pub struct StoredSql {
    pub text: String,
    pub(crate) start: Location,
}

impl std::fmt::Debug for StoredSql {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("StoredSql")
    }
}

#[derive(Clone, Debug)]
pub struct Schedule {
    /// `None` for a single run.
    pub every: Option<(u32, TimeUnit)>,
    pub starts: Option<Moment>,
    pub ends: Option<String>,
}

#[derive(Clone, Debug)]
pub enum Moment {
    Now,
    At(String),
}

#[derive(Clone, Debug)]
pub enum Trigger {
    Manual,
    Schedule(Schedule),
    Commit,
}

#[derive(Clone, Debug)]
pub enum ViewChange {
    Rename(String),
    /// `None` if only the method was given.
    Trigger(Option<Trigger>),
    Set(Properties),
}

impl Job {
    pub(crate) fn stored_sql(&mut self) -> Option<&mut StoredSql> {
        match self {
            Self::Create { work: JobWork::Insert(sql), .. }
            | Self::Alter { work: Some(JobWork::Insert(sql)), .. }
            | Self::CreateView { query: sql, .. } => Some(sql),
            _ => None,
        }
    }
}

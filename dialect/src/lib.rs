//! Makes DataFusion plan Doris's SQL with Doris's meaning.
//!
//! 1. `rewrite` turns the parsed statement into one that DataFusion's planner can read. It sees syntax alone.
//! 2. The caller supplies the tables. Its `SessionState` lends its own functions too.
//! 3. `typing` gives the plan Doris's types.
//! 4. DataFusion optimizes it, under the rules that [`with_workarounds`] adds, each of which avoids one of its wrong answers.

mod aliases;
mod ambiguity;
mod any;
mod calls;
mod coercion;
mod expansion;
mod expression;
mod frames;
mod grouped_aliases;
mod hidden;
mod lambdas;
mod lateral_view;
mod names;
mod outer_aggregates;
mod outer_tables;
mod plans;
mod provider;
mod query;
mod rewrite;
mod rows;
mod typing;
mod using;
mod variant;
mod windows;
mod workarounds;

use datafusion::execution::SessionState;
pub use expression::Role;
use quayside_functions::Env;
use quayside_types::{ColumnType, Result};
pub use query::{Heading, Planned, Rewritten, renamed};
pub use rewrite::{Relation, takes_properties};
pub use workarounds::{PassExec, Preparation, window_calls, with_workarounds, workaround_names};

/// What a statement's meaning depends on, apart from its tables.
pub struct Dialect<'a> {
    pub state: &'a SessionState,
    pub env: Env,
    pub session: &'a dyn Session,
    /// The database that names are relative to.
    pub database: Option<&'a str>,
}

/// What a statement can ask about its connection.
pub trait Session: Sync {
    fn variable(&self, name: &str) -> Result<String>;
    /// The text and type of `@name`, unless it is NULL.
    fn user_variable(&self, _name: &str) -> Option<(String, ColumnType)> {
        None
    }
    fn user(&self) -> String;
    fn connection_id(&self) -> u32;
}

//! Apache Doris's data loading, and transactional tables, for DataFusion.
//!
//! [`Engine::open`] opens a data directory. [`Engine::attach`] adds its tables to your own
//! `SessionContext` and gives a [`Session`], which runs any Quayside statement on that context.
//! [`Engine::stream_load`] loads a stream of bytes. `examples/embed.rs` shows all three.
//!
//! Every way of loading goes through one pipeline, described in `docs/architecture.md`.

// Each group of modules is a layer, which may use only the groups before it. A test holds them to that.

// Plain values and small tools.
mod deadline;
mod directory;
#[doc(hidden)]
pub mod network;
mod operator;
mod options;
mod output;
mod settings;

// Plans that can be stopped, and keep to their memory.
mod watching;

// Executors, the segment store, and the form in which plans travel.
mod backend;
mod segments;
mod wire;

// The election of a coordinator.
mod leadership;

// An open data directory.
mod check;
mod core;

// Who may do what.
mod rights;

// What a session knows and shows.
mod process;
mod schema;
mod variables;

// One statement's surroundings, and the merging of rowsets.
mod compaction;
mod context;

// From fields to segments, and the statements that need no more than a context.
mod access;
mod backup;
mod export;
mod pipeline;

// Tables and files as DataFusion reads them.
mod scan;

// From segments to a commit.
mod txn;

// From names to plans.
mod plan;

// Backend processes, and definitions.
mod cluster;
mod ddl;

// Running a plan here or on the backends.
mod execution;

// The ways in.
mod methods;

// Work that outlives its statement.
mod jobs;

// Everything that a running engine has.
mod services;

// Figures about it.
mod metrics;

// SHOW and the system tables.
mod show;

// Statements.
mod session;

// The public API.
mod engine;

pub use access::login::{Proof, ScramSalt};
pub use backup::restore::restore;
pub use check::{CheckReport, check};
pub use cluster::BackendProcess;
pub use cluster::bodies::Redirect;
pub use datafusion;
pub use ddl::MAX_NAME_BYTES;
pub use engine::Engine;
pub use engine::health::Health;
pub use methods::multi::MultiLoad;
pub use methods::stream::{LoadReport, StreamLoad};
pub use output::{Done, Heading, Outcome, Rows};
pub use pipeline::dry_run::PreviewRow;
pub use process::Process;
pub use quayside_catalog::{Clock, Counts, SourceFile, TxnStatus};
pub use quayside_sql::{Literal, Parameter, SqlMode, Unparsed};
pub use quayside_storage::{SegmentSink, SegmentStore};
pub use quayside_types::{ColumnType, Error, ErrorKind, KeyModel, Properties, Result, TxnId, Zone};
pub use rights::User;
pub use schema::{ColumnInfo, TableInfo};
pub use session::{Description, Session, TabletPlan, TransactionState};
pub use settings::{Secret, SettingInfo, Settings};
pub use txn::receipt::LoadOnce;
pub use txn::two_phase::{Decision, TxnName};
pub use variables::{MYSQL_VERSION, POSTGRES_VERSION};

pub use crate::core::Address;

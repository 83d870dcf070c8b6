//! The errors that both sources share.

use std::fmt::Display;
use std::time::Duration;

use quayside_types::{Error, Result, error};

/// How long a source may take to connect, or to answer a question about its catalog.
pub(crate) const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a source may take over a step that waits for other transactions, or scans a table.
pub(crate) const WORK_TIMEOUT: Duration = Duration::from_secs(600);

/// For whatever leaves a gap between the copy and the source.
pub(crate) fn must_copy_again(cause: impl Display) -> Error {
    error!(
        Unsupported,
        "{cause}. To copy the tables again, run ALTER JOB name PROPERTIES (\"offset\" = \"initial\") \
         on the paused job, and RESUME it"
    )
}

pub(crate) fn cannot_follow(table: &str, change: impl Display) -> Error {
    must_copy_again(format_args!("Table '{table}' cannot be followed: {change}"))
}

pub(crate) fn table_is_gone(table: &str, source: impl Display) -> Error {
    must_copy_again(format_args!("Table '{table}' was dropped or renamed in {source}"))
}

pub(crate) fn another_server(source: impl Display) -> Error {
    must_copy_again(format_args!("{source} is another server than the one that was copied"))
}

/// For a table that no new copy would help.
pub(crate) fn unfit_table(table: &str, obstacle: &str) -> Error {
    error!(
        Unsupported,
        "Table '{table}' cannot be followed: {obstacle}. Change it, or name it in exclude_tables"
    )
}

pub(crate) fn malformed(what: &str) -> Error {
    error!(Corrupt, "The source sent a malformed {what}")
}

pub(crate) async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| error!(Io, "The source did not answer within {} s", limit.as_secs());
    tokio::time::timeout(limit, work).await.map_err(late)?
}

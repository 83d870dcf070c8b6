//! Functions of the session and of tables. For most, the dialect asks the session or the engine reads the table.

use std::time::{Duration, Instant};

use quayside_types::{ColumnType, Result, TimeUnit, bail, calendar, partition_name};

use crate::definition::{
    Behavior, MANY, Row, TEXT, TIME, Value, attempt, define, define_typed, expect_count, fail, int,
    parameters, text,
};
use crate::registry::{Definition, Kind};

fn table(name: &'static str, summary: &str) -> Definition {
    Definition::new(name, Kind::Table).summary(summary)
}

fn sleep(seconds: f64) -> Result<()> {
    /// How long the thread may be held before other statements get their turn.
    const STEP: Duration = Duration::from_millis(2);
    let start = Instant::now();
    while start.elapsed().as_secs_f64() < seconds {
        std::thread::sleep(STEP);
        quayside_watch::check()?;
    }
    Ok(())
}

fn name_of_range(row: Row<'_>) -> Option<Value<'_>> {
    match TimeUnit::from_keyword(row.text(0)) {
        None | Some(TimeUnit::Microsecond | TimeUnit::Millisecond) => {
            fail("the unit must be year, quarter, month, week, day, hour, minute or second")
        }
        Some(unit) => text(partition_name::of_range(calendar::truncate(row.time(1), unit)?)),
    }
}

/// The dialect moves the first argument, `'range'` or `'list'`, into the name.
fn auto_partition_name() -> Definition {
    define_typed("auto_partition_name", |types, kind| match kind {
        "range" if types.len() == 2 => Ok((parameters(types, &[TEXT, TIME]), TEXT)),
        "list" => expect_count(types, 1, MANY).map(|()| (parameters(types, &[TEXT]), TEXT)),
        _ => bail!(Invalid, "it takes 'range', a unit and a time, or 'list' and values"),
    })
    .behavior(Behavior::HandlesNull)
    .by_row(|row| match row.arguments.variant.as_str() {
        "list" => {
            text(partition_name::of_list((0..row.len()).map(|at| (!row.is_null(at)).then(|| row.text(at)))))
        }
        _ if row.has_null() => None,
        _ => name_of_range(row),
    })
}

pub(crate) fn definitions() -> Vec<Definition> {
    vec![
        Definition::new("database", Kind::Syntax)
            .aliases(&["schema", "current_schema", "current_database"])
            .doc("The database in use, or NULL", "ifnull(database(), 'none')", "none"),
        Definition::new("current_catalog", Kind::Syntax).doc(
            "The catalog, of which there is one",
            "current_catalog()",
            "internal",
        ),
        Definition::new("user", Kind::Syntax).aliases(&["current_user", "session_user"]).doc(
            "The session's account",
            "user()",
            "'root'@'%'",
        ),
        Definition::new("connection_id", Kind::Syntax).aliases(&["pg_backend_pid"]).doc(
            "The session's number, as `KILL` takes it",
            "connection_id() > 0",
            "1",
        ),
        Definition::new("version", Kind::Syntax).summary("The session variable `version`"),
        define("sleep", &[ColumnType::Double], ColumnType::Boolean)
            .behavior(Behavior::Volatile)
            .by_row(|row| attempt(sleep(row.float(0)).map(|()| int(true))))
            .doc("Waits so many seconds for each row", "sleep(0)", "1"),
        auto_partition_name().doc(
            "The name that an AUTO table gives the partition of `('range', unit, time)` or `('list', values...)`",
            "auto_partition_name('range', 'month', '2024-02-29 08:00:00')",
            "p20240201000000",
        ),
        table("numbers", r#"A table of the numbers from 0, as in `FROM numbers("number" = "10")`"#),
        table("s3", "[Files as a table](files.md)").aliases(&["hdfs", "local", "file"]),
        table("http_stream", "The body of a load request as a table"),
    ]
}

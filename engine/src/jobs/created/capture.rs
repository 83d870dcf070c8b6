//! `FROM POSTGRES` and `FROM MYSQL ... TO DATABASE`: the job's options and tables. [`run`] does its work.

mod run;

use std::sync::Arc;
use std::time::Duration;

use quayside_catalog::{Capture, Edit, Job, Table, Work};
use quayside_cdc::{Source, SourceColumn, SourceTable};
use quayside_sql::ast::{ColumnDef, CreateTable, JobWork, TableName};
use quayside_types::{ColumnType, ErrorKind, KeyModel, Privileges, Properties, Result, Scope, Zone, bail};

pub(crate) use self::run::Status;
pub(super) use self::run::work;
use super::streaming::take_common;
use crate::context::Context;
use crate::ddl;
use crate::jobs::JobManager;
use crate::methods::mirror::Renewal;
use crate::options::parse_ratio;
use crate::plan::planner::Planner;

const TABLE_PROPERTY: &str = "table.create.properties.";
const OFFSET: &str = "offset";
/// The source options that do not bear on which rows the job has.
const OF_CONNECTION: &[&str] = &["driver_", "jdbc_url", "password", "server_id", "snapshot_", "ssl_", "user"];
/// The source notices only after a moment that the job's connection has closed.
const RELEASE_PATIENCE: Duration = Duration::from_secs(5);

struct TargetOptions {
    strict: bool,
    max_filter_ratio: f64,
    table_properties: Properties,
}

impl TargetOptions {
    fn of(capture: &Capture) -> Result<Self> {
        let mut given = capture.target_options.clone();
        let table_properties = given
            .iter()
            .filter_map(|(key, value)| Some((key.strip_prefix(TABLE_PROPERTY)?, value)))
            .collect();
        given.retain(|key, _| !key.starts_with(TABLE_PROPERTY));
        let strict = given.take_flag("load.strict_mode")?.unwrap_or(true);
        let ratio =
            given.take("load.max_filter_ratio").map(|ratio| parse_ratio("load.max_filter_ratio", &ratio));
        given.refuse_rest("TO DATABASE")?;
        Ok(Self { strict, max_filter_ratio: ratio.transpose()?.unwrap_or(0.0), table_properties })
    }
}

fn capture_of(job: &Job) -> Result<&Capture> {
    match &job.work {
        Work::Capture(capture) => Ok(capture),
        _ => bail!(Internal, "job {} follows no database", job.name),
    }
}

/// It contacts nothing yet.
pub(crate) fn source_of(job: &Job) -> Result<Source> {
    let Capture { kind, source_options, slot, .. } = capture_of(job)?;
    Source::new(kind, source_options.clone(), slot, Zone::parse(&job.time_zone)?)
}

/// The source, if the user may have the server connect to it.
fn permitted_source(context: &Context, job: &Job) -> Result<Source> {
    context.rights().require(Privileges::USAGE, &Scope::Resource(capture_of(job)?.kind.to_lowercase()))?;
    source_of(job)
}

pub(super) fn new(
    context: &Context,
    kind: &str,
    source_options: Properties,
    database: &str,
    target_options: Properties,
) -> Result<Capture> {
    context.rights().require(Privileges::LOAD, &Scope::Database(database.to_owned()))?;
    Ok(Capture {
        kind: kind.to_owned(),
        source_options,
        slot: format!("{:016x}", rand::random::<u64>()),
        database: context.catalog.database(database)?.id,
        target_options,
        tables: Arc::default(),
        outdated: None,
        progress: None,
        is_restored: false,
    })
}

/// Returns whether the job is to start afresh, which any new `offset` asks for.
pub(super) fn alter(
    context: &Context,
    capture: &mut Capture,
    properties: &Properties,
    work: Option<JobWork>,
) -> Result<bool> {
    let mut options = match work {
        None => Properties::default(),
        Some(JobWork::Capture { kind, source_options, database, target_options })
            if kind == capture.kind && database == context.catalog.database_name(capture.database) =>
        {
            capture.target_options.extend(target_options);
            source_options
        }
        Some(_) => bail!(Invalid, "the kind of a job's source, and its target database, cannot be altered"),
    };
    let has_password = options.get("password").is_some();
    // A statement that repeats the job's options, its offset too, asks for nothing new.
    options.retain(|key, value| capture.source_options.get(key) != Some(value));
    properties.get(OFFSET).map(|offset| options.insert(OFFSET, offset));
    let starts_afresh = options.get(OFFSET).is_some();
    for (key, _) in
        options.iter().filter(|(key, _)| !OF_CONNECTION.iter().any(|start| key.starts_with(start)))
    {
        if ["database", "slot_name", "publication_name"].contains(&key) {
            bail!(Invalid, "{key} cannot be altered: drop the job and create it again");
        }
        if !starts_afresh {
            bail!(Invalid, "a change of {key} needs a new copy: add PROPERTIES (\"offset\" = \"initial\")");
        }
    }
    if options.get("jdbc_url").is_some() && !has_password && capture.source_options.get("password").is_some()
    {
        bail!(
            Invalid,
            "give the password with a new jdbc_url: the stored one is sent only where it was meant for"
        );
    }
    capture.source_options.extend(options);
    if starts_afresh {
        let copies =
            capture.source_options.get(OFFSET).is_some_and(|offset| offset.eq_ignore_ascii_case("initial"));
        let outdated = capture.progress.take().map(|(_, tables)| tables).or(capture.outdated.take());
        capture.outdated = outdated.filter(|_| copies);
    }
    Ok(starts_afresh)
}

/// The tables of a job that starts afresh, each by its name at the source.
#[derive(Default)]
pub(super) struct NewTables(Option<Vec<(String, CreateTable)>>);

impl NewTables {
    /// Makes those that are missing, and has the job follow them all.
    pub(super) fn create(self, edit: &mut Edit, mut job: Job) -> Result<Job> {
        let (Some(wanted), Work::Capture(capture)) = (self.0, &mut job.work) else { return Ok(job) };
        let mut tables = Vec::new();
        for (name, statement) in wanted {
            let existing =
                edit.state.tables_in(capture.database).find(|table| table.name == statement.name.name);
            let id = match existing.map(|table| table.id) {
                Some(id) => id,
                None => {
                    ddl::is_taken(&edit.state, capture.database, &statement.name.name, None, false)?;
                    let table = ddl::new_table(
                        &mut edit.state,
                        capture.database,
                        &statement,
                        Zone::parse(&job.time_zone)?,
                    );
                    let table = table.map_err(|error| error.about(format_args!("table {name}")))?;
                    let id = table.id;
                    edit.state.add_table(table).map(|()| id)?
                }
            };
            if tables.iter().any(|(_, other)| *other == id) {
                bail!(Invalid, "two tables of the source would go to table {}", statement.name.name);
            }
            let follows_it = |other: &&Arc<Job>| {
                capture_of(other).is_ok_and(|theirs| theirs.tables.iter().any(|(_, table)| *table == id))
            };
            if edit.state.jobs.values().filter(follows_it).any(|other| other.id != job.id) {
                bail!(
                    Invalid,
                    "another job already writes table {}: give this one a target_table",
                    statement.name.name
                );
            }
            tables.push((name, id));
        }
        capture.tables = Arc::new(tables);
        job.properties.take(OFFSET);
        Ok(job)
    }
}

/// A Unique table with the source's key, whose columns therefore come first.
fn definition(source: &SourceTable, properties: &Properties) -> CreateTable {
    let mut columns = Vec::from_iter(&source.columns);
    columns
        .sort_by_key(|column| source.key.iter().position(|name| *name == column.name).unwrap_or(usize::MAX));
    let column = |column: &SourceColumn| ColumnDef {
        nullable: Some(!source.key.contains(&column.name)),
        ..ColumnDef::new(column.name.clone(), column.column_type.clone())
    };
    CreateTable {
        columns: columns.into_iter().map(column).collect(),
        keys: Some((KeyModel::Unique, source.key.clone())),
        properties: properties.clone(),
        ..CreateTable::new(TableName { database: None, name: source.target.clone() })
    }
}

fn key_of(source: &SourceTable) -> Vec<&SourceColumn> {
    source.key.iter().filter_map(|name| source.columns.iter().find(|column| column.name == *name)).collect()
}

/// With any other key, or with a sequence column, updates and deletes would miss their rows.
fn check_fit(table: &Table, source: &SourceTable) -> Result<()> {
    let (def, key) = (&table.def, key_of(source));
    let keeps_apart = |ours: &ColumnType, theirs: &ColumnType| {
        if ours.is_text() || theirs.is_text() { ours.is_text() } else { ddl::holds(ours, theirs) }
    };
    let has_key = |theirs: &&SourceColumn| {
        def.visible_columns().any(|ours| {
            ours.key && ours.is_named(&theirs.name) && keeps_apart(&ours.column_type, &theirs.column_type)
        })
    };
    if def.model != KeyModel::Unique
        || def.sequence.is_some()
        || def.key_count() != key.len()
        || !key.iter().all(has_key)
    {
        let key = Vec::from_iter(key.iter().map(|column| format!("{} {}", column.name, column.column_type)))
            .join(", ");
        bail!(
            Invalid,
            "table {} must be a Unique table with the key ({key}) and no sequence column: drop it, and the job makes one",
            table.name
        );
    }
    Ok(())
}

/// How a copy that is made again treats the table of `source`.
fn renewal(capture: &Capture, source: &SourceTable) -> Result<Renewal> {
    let Some(outdated) = &capture.outdated else { return Ok(Renewal::Keep) };
    let outdated: Vec<SourceTable> = run::decode(outdated)?;
    let Some(old) =
        outdated.into_iter().find(|old| (&old.name, &old.target) == (&source.name, &source.target))
    else {
        return Ok(Renewal::Keep);
    };
    if key_of(&old) != key_of(source) {
        return Ok(Renewal::Remake(Box::new(definition(
            source,
            &TargetOptions::of(capture)?.table_properties,
        ))));
    }
    let changed = old.columns.into_iter().filter(|column| !source.columns.contains(column));
    Ok(Renewal::Overwrite { dropping: changed.map(|column| column.name).collect() })
}

pub(super) async fn analyze(own: &Planner, job: &Job, starts_afresh: bool) -> Result<NewTables> {
    let (capture, mut properties) = (capture_of(job)?, job.properties.clone());
    take_common(&mut properties)?;
    if properties.take(OFFSET).is_some() && job.id == 0 {
        bail!(Invalid, "offset belongs among the options of the source");
    }
    properties.refuse_rest("a job that follows a database")?;
    let (options, source) = (TargetOptions::of(capture)?, permitted_source(own, job)?);
    let (tables, database) = (source.tables().await?, own.catalog.database_name(capture.database));
    if !starts_afresh {
        return Ok(NewTables(None));
    }
    let mut wanted = Vec::new();
    for table in tables {
        match own.catalog.table(database, &table.target) {
            Ok(_) if matches!(renewal(capture, &table)?, Renewal::Remake(_)) => {}
            Ok(existing) => check_fit(existing, &table)?,
            Err(_) => own.rights().require(Privileges::CREATE, &Scope::table(database, &table.target))?,
        }
        wanted.push((table.name.clone(), definition(&table, &options.table_properties)));
    }
    Ok(NewTables(Some(wanted)))
}

/// Drops what the job has made at its source. The job must have been told to stop.
pub(super) async fn release(manager: &JobManager, planner: &Planner, job: &Job) -> Result<()> {
    let release = async {
        let (source, _run_has_ended) = (source_of(job)?, manager.lock_job(job.id).await);
        let deadline = tokio::time::Instant::now() + RELEASE_PATIENCE;
        loop {
            match source.release().await {
                Err(error) if error.kind() == ErrorKind::Io && tokio::time::Instant::now() < deadline => {
                    tokio::time::sleep(Duration::from_millis(200)).await
                }
                outcome => return outcome,
            }
        }
    };
    planner.write_deadline().limit(release).await.map_err(|error| {
        error.about(format_args!("job {} is only paused, since the source would keep its log for it; FORCE at the end drops it anyway", job.name))
    })
}

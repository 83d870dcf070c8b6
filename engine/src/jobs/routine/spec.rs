//! A Routine Load job's clauses and properties, read and checked.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::TimestampMicrosecondType;
use quayside_catalog::{Position, Routine, RoutineState, Table};
use quayside_kafka::Source;
use quayside_sql::ast::PartitionChoice;
use quayside_tvf::{Envelope, Format, Layout, MessageOptions, ReadOptions, Reader, RegistryAddress};
use quayside_types::properties::redact_uri;
use quayside_types::{
    ColumnType, DatabaseId, Privileges, Properties, Result, Scope, TableId, Zone, bail, error, excerpt, parse,
};

use crate::backend::Backends;
use crate::core::Core;
use crate::pipeline::mapper::Mapper;
use crate::pipeline::mapping::plan_mapping;
use crate::pipeline::options::{Clauses, LoadOptions, RowOptions, UpdateMode};
use crate::pipeline::target::Target;
use crate::plan::planner::Planner;
use crate::rights::User;
use crate::scan::kafka::TaskLimits;
use crate::txn::TxnManager;
use crate::variables::Variables;

const DEFAULT_OFFSETS: &str = "property.kafka_default_offsets";
const REGISTRY_URL: &str = "confluent.schema.registry.url";

pub(crate) struct Spec {
    pub(super) id: i64,
    pub(super) revision: u64,
    pub(super) database: DatabaseId,
    pub(super) table: Option<TableId>,
    pub(super) name: String,
    pub(super) user: User,
    compute_group: Option<String>,
    pub(crate) options: LoadOptions,
    pub(crate) rows: RowOptions,
    pub(crate) read: ReadOptions,
    pub(super) messages: MessageOptions,
    pub(crate) most_tasks: u64,
    pub(crate) interval: Duration,
    pub(crate) batch_rows: u64,
    pub(crate) batch_bytes: u64,
    pub(crate) most_errors: u64,
    pub(crate) source: Source,
    pub(super) default_position: Position,
}

impl Spec {
    pub(crate) fn of(core: &Core, job: &Routine) -> Result<Self> {
        let mut clauses = quayside_sql::parse_stored_clauses(&job.clauses)?;
        let mut properties = job.properties.clone();
        let not_for_messages = [
            "compress_type",
            "encoding",
            "skip_lines",
            "title_lines",
            "line_delimiter",
            "timeout",
            "negative",
        ];
        if let Some(key) = not_for_messages.iter().find(|key| properties.get(key).is_some()) {
            bail!(Invalid, "Unknown property '{key}' for a routine load job");
        }
        properties.extend(std::mem::take(&mut clauses.properties));
        if properties.get("max_filter_ratio").is_none() {
            properties.insert("max_filter_ratio", "1");
        }
        let mut number =
            |key: &str, default: u64, range: RangeInclusive<u64>| match properties.take_number(key)? {
                Some(number) if !range.contains(&number) => {
                    bail!(Invalid, "{key} must be from {} to {}", range.start(), range.end())
                }
                number => Ok(number.unwrap_or(default)),
            };
        let most = i64::MAX as u64;
        let (most_tasks, seconds) = (
            number("desired_concurrent_number", 256, 1..=most)?,
            number("max_batch_interval", 60, 1..=86_400)?,
        );
        let batch_rows = number("max_batch_rows", 20_000_000, 200_000..=most)?;
        let batch_bytes = number("max_batch_size", 1 << 30, 100 << 20..=10 << 30)?;
        let most_errors = number("max_error_number", 0, 0..=most)?;
        let options = LoadOptions::take(&mut properties, &core.settings(), Zone::UTC, u64::MAX)?;
        let is_avro =
            properties.get("format").is_some_and(|name| matches!(Format::parse(name), Ok(Format::Avro)));
        if is_avro {
            // That is what its records are by the time that they are read, and when they are replayed.
            properties.insert("format", "json");
        }
        let mut rows = RowOptions {
            mappings: clauses.mappings,
            preceding_filter: clauses.preceding_filter,
            condition: clauses.condition,
            partitions: clauses.partitions,
            clauses: Some(Clauses::Routine(job.clauses.clone())),
            ..RowOptions::take(&mut properties, clauses.delete_on)?
        };
        rows.take_message_fields(&mut properties)?;
        let (registry, has_avro_keys) = take_avro_options(job, is_avro, &mut properties)?;
        check_envelope(rows.envelope, is_avro, &properties)?;
        let read = ReadOptions::take(&mut properties)?;
        let compute_group = properties.take("compute_group");
        properties.take("workload_group");
        properties.refuse_rest("a routine load job")?;
        if !matches!(read.format(""), Format::Csv { headers: 0 } | Format::Json) {
            bail!(Invalid, "a routine load job's format must be csv, json or avro");
        }
        if read.adds_columns() && read.format("") != Format::Json {
            bail!(Unsupported, "unknown_fields = add needs fields with names: set format to json or avro");
        }
        let messages = MessageOptions {
            names_table: job.table.is_none(),
            envelope: rows.envelope,
            registry,
            has_avro_keys,
            fields: rows.message_fields.clone(),
            keeps_types: read.adds_columns(),
        };
        let is_for_one_table = !rows.mappings.is_empty()
            || rows.partitions != PartitionChoice::All
            || options.update_mode != UpdateMode::Upsert;
        if job.table.is_none() && is_for_one_table {
            bail!(Invalid, "a multi-table job cannot have COLUMNS, PARTITION or a partial update");
        }
        Ok(Self {
            id: job.id,
            name: job.name.clone(),
            revision: job.status.revision,
            database: job.database,
            table: job.table,
            user: User::stored(job.user_id, &job.user),
            compute_group,
            default_position: default_position(&job.source, options.zone)?,
            source: source(job)?,
            options,
            rows,
            read,
            messages,
            most_tasks,
            interval: Duration::from_secs(seconds),
            batch_rows,
            batch_bytes,
            most_errors,
        })
    }

    fn planner(&self, txns: &Arc<TxnManager>) -> Planner {
        let mut variables = Variables::new(&self.user, self.options.zone);
        variables.compute_group.clone_from(&self.compute_group);
        Planner::new(txns, variables)
    }

    /// The job's backends, if its user may still use them and its source.
    pub(super) fn authorize(&self, txns: &Arc<TxnManager>) -> Result<Backends> {
        let planner = self.planner(txns);
        planner.rights().require(Privileges::USAGE, &Scope::Resource("kafka".to_owned()))?;
        if let Some(key) = self.source.local_file() {
            planner
                .rights()
                .require_administrator()
                .map_err(|error| error.about(format_args!("property.{key} names a file on the server")))?;
        }
        planner.backends()
    }

    /// The job's table as it now is, or else the one that a message names.
    pub(super) fn table_for(&self, txns: &TxnManager, name: &[u8]) -> Result<Arc<Table>> {
        let state = txns.core.catalog.state();
        if let Some(table) = self.table {
            return state.current(table).cloned();
        }
        let named = state.tables_in(self.database).find(|table| table.name.as_bytes() == name).cloned();
        named.ok_or_else(|| {
            error!(UnknownTable, "a message names the table [{}], which does not exist", excerpt(name, 100))
        })
    }

    pub(super) fn plan(
        &self,
        txns: &Arc<TxnManager>,
        table: &Arc<Table>,
    ) -> Result<(Arc<Target>, Arc<Reader>, Mapper)> {
        let planner = self.planner(txns);
        let target = Target::for_load(&planner, table, &self.rows.partitions, &self.options)?;
        let (reader, mapper) = plan_mapping(&planner, &target, &self.rows, &self.options, self.read.clone())?;
        Ok((target, reader, mapper))
    }

    /// `reader` is the table's, from [`Self::plan`].
    pub(super) fn layout(&self, table: &Table, reader: &Reader) -> Layout {
        let keeps_absent = self.options.update_mode == UpdateMode::FlexibleColumns;
        Layout::new(reader, &self.rows.key_fields(&table.def), keeps_absent)
    }

    /// For a task that starts now, and that should not commit before `not_before` merely because it has caught up.
    pub(super) fn limits(&self, not_before: Instant) -> TaskLimits {
        TaskLimits {
            messages: self.batch_rows,
            bytes: self.batch_bytes,
            errors: self.most_errors,
            longest: self.interval,
            shortest: not_before.saturating_duration_since(Instant::now()),
        }
    }
}

/// The schema registry if the values are Avro, and whether the keys are too.
fn take_avro_options(
    job: &Routine,
    is_avro: bool,
    properties: &mut Properties,
) -> Result<(Option<RegistryAddress>, bool)> {
    let has_avro_keys = match properties.take("key_format").map(|name| name.trim().to_lowercase()).as_deref()
    {
        None | Some("raw") => false,
        Some("avro") if is_avro => true,
        Some(_) => bail!(Invalid, "key_format must be raw, or avro if the format is avro"),
    };
    let registry = match (job.source.get(REGISTRY_URL).filter(|url| !url.is_empty()), is_avro) {
        (Some(url), true) => Some(RegistryAddress::parse(url).map_err(|error| error.about(REGISTRY_URL))?),
        (None, false) => None,
        (None, true) => bail!(Invalid, "the format avro needs the property {REGISTRY_URL} in FROM KAFKA"),
        (Some(_), false) => bail!(Invalid, "{REGISTRY_URL} applies only to the format avro"),
    };
    Ok((registry, has_avro_keys))
}

fn check_envelope(envelope: Option<Envelope>, is_avro: bool, properties: &Properties) -> Result<()> {
    let Some(envelope) = envelope else { return Ok(()) };
    let read = ReadOptions::take(&mut properties.clone())?;
    if read.format("") != Format::Json || is_avro && envelope == Envelope::Canal {
        bail!(Invalid, "an envelope needs the format json, or avro for debezium");
    }
    let is_set = |key: &&str| properties.get(key).is_some_and(|value| !["", "false"].contains(&value.trim()));
    match ["json_root", "strip_outer_array"].into_iter().find(is_set) {
        Some(key) => bail!(Invalid, "{key} cannot be used with an envelope, which says where the rows are"),
        None => Ok(()),
    }
}

fn source(job: &Routine) -> Result<Source> {
    let mut properties = job.source.clone();
    let mut required = |key| {
        let value = properties.take(key).filter(|value| !value.trim().is_empty());
        value.ok_or_else(|| error!(Invalid, "FROM KAFKA needs the property {key}"))
    };
    let (brokers, topic) = (required("kafka_broker_list")?.replace(' ', ""), required("kafka_topic")?);
    let has_port =
        |broker: &str| broker.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    if !brokers.split(',').all(has_port) {
        let brokers = redact_uri(&brokers);
        bail!(Invalid, "kafka_broker_list must be host:port pairs with commas between, not '{brokers}'");
    }
    if topic.len() > 249 || !topic.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
    {
        bail!(Invalid, "kafka_topic must be the name of one topic, not '{topic}'");
    }
    properties.take_any(&[DEFAULT_OFFSETS, REGISTRY_URL]);
    let mut settings = Properties::from_iter([("group.id", format!("{}_{}", job.name, job.created_at))]);
    settings.extend(
        properties.iter().filter_map(|(key, value)| Some((key.strip_prefix("property.")?, value))).collect(),
    );
    properties.retain(|key, _| !key.starts_with("property."));
    properties.refuse_rest("FROM KAFKA")?;
    Ok(Source { brokers, topic, settings })
}

fn position(text: &str, zone: Zone) -> Result<Position> {
    let time = || {
        let local = parse::literal(Some(text.trim()), &ColumnType::DateTime(Some(6))).ok()?;
        Some(zone.to_instant(local.as_primitive::<TimestampMicrosecondType>().iter().next()??))
    };
    Ok(match text.trim().to_uppercase().as_str() {
        "OFFSET_BEGINNING" => Position::Beginning,
        "OFFSET_END" => Position::End,
        number if let Ok(offset @ 0..) = number.parse() => Position::Offset(offset),
        _ if let Some(instant) = time() => Position::Time(instant),
        _ => bail!(Invalid, "'{text}' is not OFFSET_BEGINNING, OFFSET_END, an offset or a time"),
    })
}

fn default_position(source: &Properties, zone: Zone) -> Result<Position> {
    match source.get(DEFAULT_OFFSETS).map_or(Ok(Position::End), |text| position(text, zone)) {
        Ok(Position::Offset(_)) => {
            bail!(Invalid, "{DEFAULT_OFFSETS} must be OFFSET_BEGINNING, OFFSET_END or a time")
        }
        other => other.map_err(|error| error.about(DEFAULT_OFFSETS)),
    }
}

fn positions(partitions: &str, offsets: Option<&str>, spec: &Spec) -> Result<BTreeMap<i32, Position>> {
    let partition = |text: &str| {
        let number = text.trim().parse().ok().filter(|number| *number >= 0);
        number.ok_or_else(|| {
            error!(Invalid, "kafka_partitions must be numbers with commas between, not '{partitions}'")
        })
    };
    let partitions: Vec<i32> = partitions.split(',').map(partition).collect::<Result<_>>()?;
    let starts: Vec<Position> = match offsets {
        Some(offsets) => {
            offsets.split(',').map(|text| position(text, spec.options.zone)).collect::<Result<_>>()?
        }
        None => vec![spec.default_position; partitions.len()],
    };
    let positions: BTreeMap<_, _> = partitions.iter().copied().zip(starts.iter().copied()).collect();
    if partitions.len() != starts.len() || positions.len() != starts.len() {
        bail!(
            Invalid,
            "kafka_partitions must name each partition once, and kafka_offsets must have an entry for each"
        );
    }
    Ok(positions)
}

/// Adds what CREATE or ALTER says to a job, and checks all that can be checked without Kafka.
pub(super) fn apply(
    planner: &Planner,
    job: &mut Routine,
    mut properties: Properties,
    mut source: Properties,
) -> Result<()> {
    let (partitions, offsets) = (source.take("kafka_partitions"), source.take("kafka_offsets"));
    if let Some(start) = source.take("kafka_default_offsets") {
        source.insert(DEFAULT_OFFSETS, start);
    }
    let has_start = offsets.is_some() || source.get(DEFAULT_OFFSETS).is_some();
    if has_start && job.status.state == RoutineState::Paused {
        job.progress.requested_at = None;
    }
    if let Some(zone) = properties.take("time_zone") {
        properties.insert("timezone", zone);
    }
    if properties.get("partial_columns").is_some() {
        job.properties.take("unique_key_update_mode");
    }
    job.properties.extend(properties);
    job.source.extend(source);
    let spec = Spec::of(&planner.core, job)?;
    spec.authorize(&planner.txns)?;
    spec.source.check()?;
    if let Some(table) = job.table {
        spec.plan(&planner.txns, planner.catalog.current(table)?)?;
    }
    let known = &mut job.progress.positions;
    match partitions {
        None if offsets.is_some() => bail!(Invalid, "kafka_offsets needs kafka_partitions"),
        None => {}
        Some(_) if !known.is_empty() && !has_start => bail!(Invalid, "kafka_partitions needs kafka_offsets"),
        Some(partitions) => {
            let given = positions(&partitions, offsets.as_deref(), &spec)?;
            if let Some(new) =
                given.keys().find(|partition| !known.is_empty() && !known.contains_key(partition))
            {
                bail!(Invalid, "The specified partition {new} is not in the consumed partitions");
            }
            job.has_fixed_partitions |= known.is_empty();
            // No offset from the topic as it was is left, so the job takes the topic as it now is.
            if given.len() == known.len() {
                job.progress.topic_id = None;
            }
            known.extend(given);
        }
    }
    Ok(())
}

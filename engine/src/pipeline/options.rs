//! A load's options, checked for their own sense but not yet against the table.

mod messages;
pub(crate) mod names;

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::Expr;
use quayside_sql::ast::{DataDescription, Mapping, PartitionChoice};
use quayside_storage::NewKeys;
use quayside_tvf::{Envelope, MessageField};
use quayside_types::{Properties, Result, TableId, Zone, bail};
use serde::{Deserialize, Serialize};

use super::target::{Effect, Target};
use crate::options::{parse_new_keys, parse_ratio};
use crate::settings::Settings;

const MAX_TIMEOUT: u64 = 259_200;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum UpdateMode {
    #[default]
    Upsert,
    /// Only the listed columns change.
    FixedColumns,
    /// Only the keys that each JSON object has change.
    FlexibleColumns,
}

/// What applies to a whole load.
#[derive(Clone, Debug)]
pub(crate) struct LoadOptions {
    pub(crate) strict: bool,
    pub(crate) max_filter_ratio: f64,
    pub(crate) timeout_seconds: u64,
    pub(crate) zone: Zone,
    pub(crate) update_mode: UpdateMode,
    pub(crate) new_keys: NewKeys,
    pub(crate) single_tablet: bool,
}

impl LoadOptions {
    pub(crate) fn take(
        properties: &mut Properties,
        settings: &Settings,
        zone: Zone,
        default_timeout: u64,
    ) -> Result<Self> {
        let timeout = properties.take_number("timeout")?;
        if timeout.is_some_and(|seconds| !(1..=MAX_TIMEOUT).contains(&seconds)) {
            bail!(Invalid, "timeout must be from 1 to {MAX_TIMEOUT} seconds");
        }
        let partial_columns = properties.take_flag("partial_columns")? == Some(true);
        let update_mode = match properties
            .take("unique_key_update_mode")
            .map(|mode| mode.to_uppercase())
            .as_deref()
        {
            None if partial_columns => UpdateMode::FixedColumns,
            None | Some("UPSERT") => UpdateMode::Upsert,
            Some("UPDATE_FIXED_COLUMNS") => UpdateMode::FixedColumns,
            Some("UPDATE_FLEXIBLE_COLUMNS") => UpdateMode::FlexibleColumns,
            Some(other) => bail!(
                Invalid,
                "unique_key_update_mode must be UPSERT, UPDATE_FIXED_COLUMNS or UPDATE_FLEXIBLE_COLUMNS, not '{other}'"
            ),
        };
        // These only tune Doris's own execution.
        properties.take_any(&[
            "exec_mem_limit",
            "send_batch_parallelism",
            "memtable_on_sink_node",
            "enable_profile",
        ]);
        Ok(Self {
            strict: properties.take_flag("strict_mode")?.unwrap_or(settings.strict_mode),
            max_filter_ratio: properties
                .take("max_filter_ratio")
                .map_or(Ok(0.0), |ratio| parse_ratio("max_filter_ratio", &ratio))?,
            timeout_seconds: timeout.unwrap_or(default_timeout),
            zone: properties
                .take_any(&["timezone", "time_zone"])
                .map_or(Ok(zone), |name| Zone::parse(&name))?,
            update_mode,
            new_keys: properties
                .take("partial_update_new_key_behavior")
                .map_or(Ok(NewKeys::Append), |text| parse_new_keys(&text))?,
            single_tablet: properties.take_flag("load_to_single_tablet")?.unwrap_or(false),
        })
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) enum Deletion {
    #[default]
    None,
    All,
    Where(Box<Expr>),
}

impl Deletion {
    pub(crate) fn condition(&self) -> Option<&Expr> {
        if let Self::Where(condition) = self { Some(condition) } else { None }
    }
}

/// How one stream of records becomes rows of one table.
#[derive(Clone, Debug, Default)]
pub(crate) struct RowOptions {
    pub(crate) mappings: Vec<Mapping>,
    pub(crate) path_columns: Vec<String>,
    /// What the path columns of a Routine Load stand for.
    pub(crate) message_fields: Vec<MessageField>,
    pub(crate) envelope: Option<Envelope>,
    pub(crate) hidden_columns: Vec<String>,
    pub(crate) preceding_filter: Option<Expr>,
    pub(crate) condition: Option<Expr>,
    pub(crate) partitions: PartitionChoice,
    pub(crate) deletion: Deletion,
    /// The field or column that feeds the sequence column.
    pub(crate) sequence: Option<String>,
    pub(crate) negative: bool,
    /// Whether a value that would not read back as written makes its row bad.
    pub(crate) exact_values: bool,
    /// What these and the format's options were read from.
    pub(crate) clauses: Option<Clauses>,
    pub(crate) given: Properties,
}

/// The options that say how a record becomes a row, rather than where it is found.
const SHAPING: &str = "columns where partitions temporary_partitions merge_type delete hidden_columns negative \
    function_column.sequence_col format column_separator line_delimiter enclose escape trim_double_quotes \
    empty_field_as_null blank_rows null_format jsonpaths json_paths json_root strip_outer_array read_json_by_line \
    exact_values unknown_fields envelope";

fn shaping(properties: &Properties) -> Properties {
    properties.iter().filter(|(key, _)| SHAPING.split(' ').any(|known| known == *key)).collect()
}

/// SQL that maps fields to columns.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Clauses {
    Description(String),
    Routine(String),
}

/// How records were made into rows of a table, kept with those that were rejected.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ReplayOptions {
    pub(crate) table: TableId,
    pub(crate) clauses: Option<Clauses>,
    /// Stream Load's headers, which come before the clauses.
    pub(crate) options: Properties,
}

impl ReplayOptions {
    pub(crate) fn new(
        target: &Target,
        rows: &RowOptions,
        strict: bool,
        zone: Zone,
        is_flexible: bool,
    ) -> Arc<Self> {
        let mut options = rows.given.clone();
        options.insert("strict_mode", strict.to_string());
        options.insert("timezone", zone.to_string());
        if let Effect::Patch(new_keys) = target.effect {
            options.insert(
                "unique_key_update_mode",
                if is_flexible { "UPDATE_FLEXIBLE_COLUMNS" } else { "UPDATE_FIXED_COLUMNS" },
            );
            options.insert(
                "partial_update_new_key_behavior",
                if new_keys == NewKeys::Error { "ERROR" } else { "APPEND" },
            );
        }
        Arc::new(Self { table: target.table.id, clauses: rows.clauses.clone(), options })
    }
}

impl RowOptions {
    /// Takes the options that headers and data descriptions both spell as properties.
    pub(crate) fn take(properties: &mut Properties, delete_on: Option<Expr>) -> Result<Self> {
        let given = shaping(properties);
        let deletion =
            match (properties.take("merge_type").map(|kind| kind.to_uppercase()).as_deref(), delete_on) {
                (None | Some("APPEND"), None) => Deletion::None,
                (Some("DELETE"), None) => Deletion::All,
                (Some("MERGE"), Some(condition)) => Deletion::Where(Box::new(condition)),
                (Some("MERGE"), None) => bail!(Invalid, "merge_type MERGE needs a delete condition"),
                (None | Some("APPEND" | "DELETE"), Some(_)) => {
                    bail!(Invalid, "a delete condition needs merge_type MERGE")
                }
                (Some(other), _) => {
                    bail!(Invalid, "merge_type must be APPEND, DELETE or MERGE, not '{other}'")
                }
            };
        let sequence = properties
            .take("function_column.sequence_col")
            .map(|name| name.trim().trim_matches('`').to_owned());
        Ok(Self {
            deletion,
            sequence,
            given,
            negative: properties.take_flag("negative")?.unwrap_or(false),
            exact_values: properties.take_flag("exact_values")?.unwrap_or(false),
            ..Self::default()
        })
    }

    /// Takes Stream Load's headers. What they leave unsaid comes from `base`.
    pub(crate) fn take_headers(headers: &mut Properties, base: DataDescription) -> Result<Self> {
        fn parsed<T>(headers: &mut Properties, key: &str, parse: fn(&str) -> Result<T>) -> Result<Option<T>> {
            headers
                .take(key)
                .map(|text| parse(&text).map_err(|error| error.about(format_args!("the {key} header"))))
                .transpose()
        }
        let given = shaping(headers);
        let partitions = match (
            parsed(headers, "partitions", quayside_sql::parse_names)?,
            parsed(headers, "temporary_partitions", quayside_sql::parse_names)?,
        ) {
            (None, None) => base.partitions,
            (Some(names), None) => PartitionChoice::Named { names, temporary: false },
            (None, Some(names)) => PartitionChoice::Named { names, temporary: true },
            _ => bail!(Invalid, "give partitions or temporary_partitions, not both"),
        };
        let delete_on = parsed(headers, "delete", quayside_sql::parse_expression)?.or(base.delete_on);
        Ok(Self {
            mappings: parsed(headers, "columns", quayside_sql::parse_mappings)?.unwrap_or(base.mappings),
            hidden_columns: parsed(headers, "hidden_columns", quayside_sql::parse_names)?.unwrap_or_default(),
            condition: parsed(headers, "where", quayside_sql::parse_expression)?.or(base.condition),
            path_columns: base.path_columns,
            preceding_filter: base.preceding_filter,
            partitions,
            given,
            ..Self::take(headers, delete_on)?
        })
    }
}

//! Session variables.

use std::collections::BTreeMap;

use quayside_sql::SqlMode;
use quayside_types::{Result, Zone, bail, error, parse_flag};

use crate::load::group::Mode;
use crate::load::{parse_new_keys, parse_ratio};

/// What Doris announces, and so what its clients expect.
pub const MYSQL_VERSION: &str = "5.7.99";

#[derive(Clone, Copy)]
enum Kind {
    Flag,
    Seconds,
    Ratio,
    Zone,
    NewKeys,
    GroupMode,
    /// Text is always UTF-8.
    Charset,
    /// Any text. Except for `sql_mode`, these change nothing; drivers and Doris scripts set them.
    Free,
    ReadOnly,
}

const KNOWN: &[(&str, &str, Kind)] = &[
    ("time_zone", "", Kind::Zone),
    ("sql_mode", "", Kind::Free),
    ("enable_insert_strict", "true", Kind::Flag),
    ("insert_max_filter_ratio", "1", Kind::Ratio),
    ("insert_timeout", "14400", Kind::Seconds),
    ("group_commit", "off_mode", Kind::GroupMode),
    ("query_timeout", "0", Kind::Seconds),
    ("enable_strict_cast", "false", Kind::Flag),
    ("enable_unique_key_partial_update", "false", Kind::Flag),
    ("partial_update_new_key_behavior", "APPEND", Kind::NewKeys),
    ("enable_auto_create_when_overwrite", "false", Kind::Flag),
    ("show_hidden_columns", "false", Kind::Flag),
    ("character_set_client", "utf8mb4", Kind::Charset),
    ("character_set_connection", "utf8mb4", Kind::Charset),
    ("character_set_results", "utf8mb4", Kind::Charset),
    ("client_encoding", "UTF8", Kind::Charset),
    ("application_name", "", Kind::Free),
    ("autocommit", "1", Kind::Free),
    ("collation_connection", "utf8mb4_bin", Kind::Free),
    ("delete_without_partition", "true", Kind::Free),
    ("enable_fallback_to_original_planner", "false", Kind::Free),
    ("enable_nereids_planner", "true", Kind::Free),
    ("enable_profile", "false", Kind::Free),
    ("exec_mem_limit", "2147483648", Kind::Free),
    ("extra_float_digits", "1", Kind::Free),
    ("interactive_timeout", "3600", Kind::Free),
    ("net_read_timeout", "600", Kind::Free),
    ("net_write_timeout", "600", Kind::Free),
    ("parallel_pipeline_task_num", "0", Kind::Free),
    ("send_batch_parallelism", "1", Kind::Free),
    ("wait_timeout", "28800", Kind::Free),
    ("auto_increment_increment", "1", Kind::ReadOnly),
    ("character_set_database", "utf8mb4", Kind::ReadOnly),
    ("character_set_server", "utf8mb4", Kind::ReadOnly),
    ("collation_server", "utf8mb4_bin", Kind::ReadOnly),
    ("lower_case_table_names", "0", Kind::ReadOnly),
    ("max_allowed_packet", "67108864", Kind::ReadOnly),
    ("transaction_isolation", "READ-COMMITTED", Kind::ReadOnly),
    ("tx_isolation", "READ-COMMITTED", Kind::ReadOnly),
    ("version", MYSQL_VERSION, Kind::ReadOnly),
    ("version_comment", concat!("Quayside ", env!("CARGO_PKG_VERSION")), Kind::ReadOnly),
];

#[derive(Clone)]
pub(crate) struct Variables {
    pub(crate) user: String,
    default_zone: Zone,
    /// Those that have been SET. Values have been checked, and flags are spelt `true` or `false`.
    changed: BTreeMap<&'static str, String>,
}

fn known(name: &str) -> Result<(&'static str, &'static str, Kind)> {
    let name = if name.eq_ignore_ascii_case("timezone") { "time_zone" } else { name };
    (KNOWN.iter().copied().find(|(known, ..)| known.eq_ignore_ascii_case(name)))
        .ok_or_else(|| error!(Invalid, "Unknown system variable '{name}'"))
}

impl Variables {
    pub(crate) fn new(user: &str, default_zone: Zone) -> Self {
        Self { user: user.to_owned(), default_zone, changed: BTreeMap::new() }
    }

    pub(crate) fn account(&self) -> String {
        format!("'{}'@'%'", self.user)
    }

    pub(crate) fn get(&self, name: &str) -> Result<String> {
        Ok(match known(name)? {
            (name, ..) if let Some(value) = self.changed.get(name) => value.clone(),
            (_, _, Kind::Zone) => self.default_zone.to_string(),
            (_, default, _) => default.to_owned(),
        })
    }

    /// `None` restores the default.
    pub(crate) fn set(&mut self, name: &str, value: Option<String>) -> Result<()> {
        let (name, _, kind) = known(name)?;
        let Some(mut value) = value else {
            self.changed.remove(name);
            return Ok(());
        };
        match kind {
            Kind::Flag => value = parse_flag(name, &value)?.to_string(),
            Kind::Seconds => {
                _ = value
                    .parse::<u32>()
                    .map_err(|_| error!(Invalid, "{name} must be whole seconds, not '{value}'"))?
            }
            Kind::Ratio => _ = parse_ratio(name, &value)?,
            Kind::Zone => value = Zone::parse(&value)?.to_string(),
            Kind::NewKeys => _ = parse_new_keys(&value)?,
            Kind::GroupMode => _ = Mode::parse(name, &value)?,
            Kind::Charset if value.to_lowercase().replace('-', "").starts_with("utf8") => {}
            Kind::Charset => {
                bail!(Unsupported, "the character set {value} is not supported: connect with utf8mb4")
            }
            Kind::Free => {}
            Kind::ReadOnly => bail!(Invalid, "Variable '{name}' is read only"),
        }
        self.changed.insert(name, value);
        Ok(())
    }

    pub(crate) fn all(&self) -> BTreeMap<&'static str, String> {
        KNOWN.iter().map(|(name, ..)| (*name, self.value(name))).collect()
    }

    /// The value of a variable that this module defines.
    pub(crate) fn value(&self, name: &str) -> String {
        self.get(name).unwrap_or_else(|_| unreachable!("{name} is a known variable"))
    }

    pub(crate) fn if_set(&self, name: &str) -> Option<&str> {
        self.changed.get(name).map(String::as_str)
    }

    pub(crate) fn flag(&self, name: &str) -> bool {
        self.value(name) == "true"
    }

    pub(crate) fn seconds(&self, name: &str) -> u64 {
        self.value(name).parse().unwrap_or(0)
    }

    pub(crate) fn zone(&self) -> Zone {
        self.changed.get("time_zone").and_then(|zone| Zone::parse(zone).ok()).unwrap_or(self.default_zone)
    }

    pub(crate) fn sql_mode(&self) -> SqlMode {
        SqlMode::parse(&self.value("sql_mode"))
    }
}

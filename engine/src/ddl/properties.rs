//! A table's PROPERTIES.

use std::num::NonZeroU32;

use quayside_catalog::TableDef;
use quayside_types::{KeyModel, Properties, Result, bail, parse_flag};

use super::schedule;
use crate::options::GroupMode;

/// Stored and shown, but they only steer Doris's own storage. A name that ends in `.` or `_` is a prefix.
const PHYSICAL: &[&str] = &[
    "binlog.",
    "bloom_filter_columns",
    "bloom_filter_fpp",
    "colocate_with",
    "compaction_policy",
    "compression",
    "deprecated_variant_enable_flatten_nested",
    "dynamic_partition.storage_policy",
    "enable_duplicate_without_keys_by_default",
    "enable_mow_light_delete",
    "enable_single_replica_compaction",
    "estimate_partition_size",
    "file_cache_ttl_seconds",
    "in_memory",
    "inverted_index_storage_format",
    "is_being_synced",
    "light_schema_change",
    "min_load_replica_num",
    "row_store_columns",
    "row_store_page_size",
    "skip_write_index_on_load",
    "storage_cooldown_time",
    "storage_dict_page_size",
    "storage_format",
    "storage_medium",
    "storage_page_size",
    "storage_policy",
    "storage_type",
    "storage_vault_name",
    "store_row_column",
    "time_series_compaction_",
    "variant_enable_flatten_nested",
    "version_info",
];

/// Adds or changes properties, and checks the outcome.
pub(super) fn set(def: &mut TableDef, given: &Properties) -> Result<()> {
    for (key, value) in given.iter() {
        let is_physical =
            |known: &&str| key == *known || known.ends_with(['.', '_']) && key.starts_with(known);
        let value = match key.trim_start_matches("default.") {
            // One copy is kept, and SHOW CREATE TABLE says so.
            "replication_num"
            | "replication_allocation"
            | "dynamic_partition.replication_num"
            | "dynamic_partition.replication_allocation" => continue,
            "enable_unique_key_merge_on_write" | "enable_unique_key_skip_bitmap_column" => {
                match parse_flag(key, value)? {
                    true if def.model != KeyModel::Unique => {
                        bail!(Invalid, "the property {key} needs a Unique Key table")
                    }
                    flag => flag.to_string(),
                }
            }
            "disable_auto_compaction" | "mutable" => parse_flag(key, value)?.to_string(),
            "group_commit_mode" => {
                GroupMode::parse(key, value)?.map_or("off_mode", GroupMode::name).to_owned()
            }
            "group_commit_interval_ms" | "group_commit_data_bytes" => {
                match value.trim().parse::<NonZeroU32>() {
                    Ok(number) => number.to_string(),
                    Err(_) => {
                        bail!(Invalid, "{key} must be a whole number from 1 to {}, not '{value}'", u32::MAX)
                    }
                }
            }
            "function_column.sequence_col" | "function_column.sequence_type" => {
                bail!(Invalid, "{key} can only be set by CREATE TABLE")
            }
            _ if schedule::KEYS.contains(&key) || PHYSICAL.iter().any(is_physical) => value.to_owned(),
            _ => bail!(Invalid, "Unknown property '{key}' for a table"),
        };
        def.properties.insert(key.to_owned(), value);
    }
    schedule::check(def)
}

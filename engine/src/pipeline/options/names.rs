//! Tells a misspelt option from the other headers of an HTTP request.
//!
//! A statement refuses every property that it does not know. A request cannot, because clients and
//! proxies add headers of their own. But to ignore `dry-run` would load the data, so a header that comes
//! close to an option is refused.

use std::sync::LazyLock;

use datafusion::common::utils::datafusion_strsim::levenshtein;
use quayside_types::{Properties, Result, bail, excerpt, parse_flag};

#[rustfmt::skip]
const OPTIONS: &[&str] = &[
    "blank_rows", "cloud_cluster", "column_separator", "columns", "comment", "compress_type", "compute_group",
    "delete", "dry_run", "empty_field_as_null", "enable_profile", "enclose", "encoding", "escape", "exact_values",
    "exec_mem_limit", "format", "function_column.sequence_col", "fuzzy_parse", "group_commit", "hidden_columns",
    "json_paths", "json_root", "jsonpaths", "label", "line_delimiter", "load_to_single_tablet", "max_filter_ratio",
    "memtable_on_sink_node", "merge_type", "negative", "num_as_string", "partial_columns",
    "partial_update_new_key_behavior", "partitions", "read_json_by_line", "send_batch_parallelism", "skip_lines",
    "source_file", "strict_mode", "strip_outer_array", "temporary_partitions", "time_zone", "timeout", "timezone",
    "title_lines", "trim_double_quotes", "two_phase_commit", "unique_key_update_mode", "unknown_fields", "where",
];

/// What SQL, StarRocks or a short memory calls an option, and its name here.
const OTHER_NAMES: &[(&str, &str)] = &[
    ("delete_on", "delete"),
    ("function_column.sequence_column", "function_column.sequence_col"),
    ("merge", "merge_type"),
    ("merge_condition", "function_column.sequence_col"),
    ("partial", "partial_columns"),
    ("partial_columns_update", "partial_columns"),
    ("partial_update", "partial_columns"),
    ("separator", "column_separator"),
    ("sequence_col", "function_column.sequence_col"),
    ("sequence_column", "function_column.sequence_col"),
    ("skip_header", "skip_lines"),
    ("strict", "strict_mode"),
    ("temp_partitions", "temporary_partitions"),
    ("two_phase", "two_phase_commit"),
    ("update_mode", "unique_key_update_mode"),
];

/// Options of Doris, or of other ways to load, that would change the result. Each has what to do instead.
const UNSUPPORTED: &[(&str, &str)] = &[
    ("columns_from_path", "a request has no path, so set the column in columns"),
    ("null_format", "map the text in columns with nullif()"),
    ("preceding_filter", "use where"),
    ("sql", "send the request to /api/_http_stream"),
    ("wal_id", "there is no write-ahead log of Doris's to replay"),
];

/// The [`letters`] of each name of an option, and that option.
static SPELLINGS: LazyLock<Vec<(String, &str)>> = LazyLock::new(|| {
    let names = OPTIONS.iter().map(|&option| (option, option)).chain(OTHER_NAMES.iter().copied());
    names.map(|(name, option)| (letters(name), option)).collect()
});

fn letters(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphanumeric).collect::<String>().to_ascii_lowercase()
}

/// Whether two neighbouring letters have changed places, which counts as one slip.
fn is_transposition(a: &[u8], b: &[u8]) -> bool {
    let same = a.iter().zip(b).take_while(|(a, b)| a == b).count();
    matches!((&a[same..], &b[same..]), ([a1, a2, a @ ..], [b1, b2, b @ ..]) if a1 == b2 && a2 == b1 && a == b)
}

/// The option that `name` spells, or nearly spells.
pub(crate) fn nearest_option(name: &str) -> Option<&'static str> {
    if let Some(option) = OPTIONS.iter().find(|option| **option == name) {
        return Some(option);
    }
    // Such as x-timeout, which is meant for a proxy.
    if name.starts_with("x-") {
        return None;
    }
    let written = letters(name);
    let is_close = |known: &str| {
        let most_slips = if known.len() < 10 { 1 } else { 2 };
        known.len().abs_diff(written.len()) <= most_slips
            && (levenshtein(known, &written) <= most_slips
                || is_transposition(known.as_bytes(), written.as_bytes()))
    };
    SPELLINGS.iter().find(|(spelling, _)| is_close(spelling)).map(|(_, option)| *option)
}

/// Refuses the headers that were meant to change the load and would be ignored.
pub(crate) fn check(headers: &Properties) -> Result<()> {
    for (name, value) in headers.iter().filter(|(_, value)| !value.is_empty()) {
        if let Some((_, remedy)) = UNSUPPORTED.iter().find(|(option, _)| *option == name) {
            bail!(Unsupported, "the option {name} is not supported here: {remedy}");
        }
        if name == "enable_text_validate_utf8" && !parse_flag(name, value)? {
            bail!(Unsupported, "{name} cannot be false, because text is stored as UTF-8: set encoding");
        }
        if let Some(option) = nearest_option(name).filter(|option| *option != name) {
            bail!(Invalid, "there is no option '{}': did you mean {option}?", excerpt(name.as_bytes(), 100));
        }
    }
    Ok(())
}

//! The values of Stream Load's headers. The first line is also read as each header that has a grammar.
#![no_main]

use quayside_tvf::ReadOptions;
use quayside_types::Zone;

const NAMES: &str = "column_separator line_delimiter enclose escape jsonpaths json_root skip_lines format compress_type encoding";

libfuzzer_sys::fuzz_target!(|text: &str| {
    let first = text.lines().next().unwrap_or_default();
    _ = (
        quayside_sql::parse_mappings(first),
        quayside_sql::parse_expression(first),
        quayside_sql::parse_names(first),
    );
    _ = (Zone::parse(first), quayside_sql::parse_type(first));
    _ = ReadOptions::take(
        &mut NAMES.split(' ').zip(text.lines()).filter(|(_, value)| !value.is_empty()).collect(),
    );
});

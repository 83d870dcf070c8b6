//! CSV and JSON bodies. The first byte picks the options.
#![no_main]

use std::sync::Arc;

use futures::executor::block_on_stream;
use futures::{StreamExt, stream};
use quayside_tvf::{Field, ReadOptions, Reader};
use quayside_types::{ColumnType, Zone, parse};

const OPTIONS: [&[(&str, &str)]; 10] = [
    &[("column_separator", ","), ("trim_double_quotes", "true")],
    &[("column_separator", ","), ("enclose", "\""), ("format", "csv_with_names")],
    &[("column_separator", ","), ("enclose", "\""), ("escape", "\\"), ("skip_lines", "1")],
    &[("column_separator", "||"), ("line_delimiter", "|\n"), ("enclose", "'"), ("blank_rows", "skip")],
    &[("format", "pg_text")],
    &[("format", "pg_csv"), ("encoding", "utf-16")],
    &[("format", "json")],
    &[("format", "json"), ("strip_outer_array", "true")],
    &[("format", "json"), ("read_json_by_line", "false"), ("json_root", "$.a")],
    &[("format", "json"), ("jsonpaths", r#"["$.a.b", "$.a[1]", "$"]"#)],
];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&choice, body)) = input.split_first() else { return };
    let options =
        ReadOptions::take(&mut OPTIONS[usize::from(choice) % OPTIONS.len()].iter().copied().collect())
            .unwrap();
    let fields = [("a", ColumnType::Varchar(5)), ("b", ColumnType::Int), ("c", ColumnType::Json)]
        .map(|(name, of)| Field { name: name.to_owned(), column_type: Some(of), default: None });
    let reader = Arc::new(Reader::new(options, fields.to_vec(), parse::Options::cast(Zone::UTC)));
    for piece in block_on_stream(reader.read_body(stream::iter([Ok(body.to_vec().into())]).boxed())) {
        let Ok(decoded) = piece.and_then(|piece| piece.decode()) else { return };
        assert!(decoded.columns.iter().flatten().all(|column| column.len() == decoded.rows));
        (0..decoded.rows).for_each(|row| drop((decoded.record(row), decoded.position(row, 1))));
    }
});

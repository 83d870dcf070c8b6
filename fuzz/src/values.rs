//! Text to a value of each type. What is printed of a good value must read back as the same.
#![no_main]

use std::sync::LazyLock;

use quayside_types::format::Formatter;
use quayside_types::{ColumnType, Zone, parse};

const NAMES: &str = "BOOLEAN TINYINT BIGINT LARGEINT FLOAT DOUBLE DECIMAL(9,2) DECIMAL(38,20) DATE DATETIME DATETIME(6) \
    VARCHAR(3) JSON ARRAY<ARRAY<DATE>> ARRAY<STRING> MAP<INT,STRING> STRUCT<a:INT,b:STRING>";
static TYPES: LazyLock<Vec<ColumnType>> =
    LazyLock::new(|| NAMES.split(' ').map(|name| quayside_sql::parse_type(name).unwrap()).collect());

fn read(text: &str, of: &ColumnType) -> Option<String> {
    let parsed =
        parse::column([Some(text.as_bytes())].into_iter(), of, parse::Options::cast(Zone::UTC)).unwrap();
    Formatter::new(&parsed.array, of).unwrap().text(0).filter(|_| parsed.faults.is_empty())
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&choice, Ok(text))) =
        input.split_first().map(|(choice, rest)| (choice, std::str::from_utf8(rest)))
    else {
        return;
    };
    let of = &TYPES[usize::from(choice) % TYPES.len()];
    if let Some(printed) = read(text, of) {
        assert_eq!(read(&printed, of), Some(printed), "{of}");
    }
});

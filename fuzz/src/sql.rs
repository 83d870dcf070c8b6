//! SQL scripts, in both modes.
#![no_main]

use quayside_sql::SqlMode;

libfuzzer_sys::fuzz_target!(|script: &str| {
    for mode in ["", SqlMode::POSTGRES] {
        for statement in quayside_sql::split(script, SqlMode::parse(mode)).unwrap_or_default() {
            statement.summary();
            _ = statement.parse();
        }
    }
});

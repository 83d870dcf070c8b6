//! Text for a terminal. Loaded text, and the names that other users chose, must not be able to drive it.

use quayside_types::excerpt;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::fmt::FormatFields;
use tracing_subscriber::fmt::format::debug_fn;

/// The text with each control character but the tab spelt out, as in `\u{1b}`.
pub(crate) fn escaped_line(text: &str) -> String {
    excerpt(text.as_bytes(), usize::MAX)
}

/// Like [`escaped_line`], but keeps line breaks.
pub(crate) fn escaped_lines(text: &str) -> String {
    text.lines().map(escaped_line).collect::<Vec<_>>().join("\n")
}

/// Such as `1 row` or `1,000 rows`.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(count), if count == 1 { "" } else { "s" })
}

/// Keeps each event of the log to one line. The default format would let a quoted value forge or overwrite one.
pub(crate) fn log_fields() -> impl for<'writer> FormatFields<'writer> {
    let field = debug_fn(|writer, field, value| {
        let value = escaped_line(&format!("{value:?}"));
        if field.name() == "message" { write!(writer, "{value}") } else { write!(writer, "{field}={value}") }
    });
    field.delimited(" ")
}

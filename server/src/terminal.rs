//! Text for a terminal. Loaded text, and the names that other users chose, must not be able to drive it.

use std::io::IsTerminal;

use quayside_types::{Error, Result, excerpt};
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

/// Asks for the password, if a login without one was refused and someone is there to type it.
pub(crate) fn ask_password(user: &str, tried: &str, refusal: &Error) -> Result<Option<String>> {
    let terminal = console::Term::stderr();
    let can_ask = tried.is_empty() && terminal.is_term() && std::io::stdin().is_terminal();
    if !can_ask || !refusal.to_string().contains("Access denied") {
        return Ok(None);
    }
    terminal.write_str(&format!("Password for {user}: "))?;
    Ok(Some(tokio::task::block_in_place(|| terminal.read_secure_line())?))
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

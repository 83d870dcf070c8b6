//! The shell's own commands, each of one line.

use quayside::{Result, SqlMode, Unparsed};
use quayside_types::{bail, error};

use super::Format;

pub(super) const HELP: &str = r"End a statement with ; or, for one value on each line, with \G
Tab completes a name, Up and Ctrl-R find earlier statements,
Ctrl-C stops the statement that is running, and Ctrl-D leaves.

  \l              List the databases
  \c DATABASE     Use a database
  \dt [PATTERN]   List its tables and views, or with none in use, all
  \d TABLE        Describe a table
  \d+ TABLE       Show its CREATE TABLE
  \df [TEXT]      List the functions whose names have the text
  \i FILE         Run a file of statements
  \format NAME    Print as table, vertical, csv, tsv or json
  \rows N|all     Show so many rows of a table, from its start and its end
  \timing         Turn timing on or off
  help, \?        Show this
  exit, \q        Leave";

pub(super) enum Command {
    Quit,
    Help,
    /// Those whose names fit a pattern.
    Tables(String),
    Sql(String),
    Include(String),
    Format(Format),
    Rows(usize),
    Timing,
}

/// The commands that [`HELP`] lists, without their backslashes.
pub(super) fn names() -> impl Iterator<Item = &'static str> {
    HELP.lines().filter_map(|line| line.strip_prefix(r"  \")?.split(' ').next())
}

fn bare(text: &str) -> &str {
    text.trim().trim_end_matches(';').trim_end()
}

fn is_command(line: &str) -> bool {
    bare(line).starts_with('\\') && !bare(line).starts_with(r"\G")
        || ["exit", "quit", "help"].iter().any(|word| word.eq_ignore_ascii_case(bare(line)))
}

/// Whether no statement, string or comment is open at the end of `text`.
pub(super) fn is_between_statements(text: &str, mode: SqlMode) -> bool {
    let parts = quayside_sql::split_at_vertical_marks(text, mode);
    parts.is_ok_and(|parts| parts.last().is_some_and(|last| Unparsed::is_complete(&format!(";{last}"), mode)))
}

/// The statements before a script's first command; and that command's line, with what follows it.
pub(super) fn split_first(script: &str, mode: SqlMode) -> (&str, Option<(&str, &str)>) {
    let mut start = 0;
    for line in script.split_inclusive(['\n', '\r']) {
        if is_command(line) && is_between_statements(&script[..start], mode) {
            return (&script[..start], Some((line, &script[start + line.len()..])));
        }
        start += line.len();
    }
    (script, None)
}

pub(super) fn parse(line: &str) -> Result<Command> {
    let line = bare(line);
    let (name, argument) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    Ok(match (name.to_lowercase().as_str(), argument.trim()) {
        (r"\q" | "exit" | "quit", "") => Command::Quit,
        (r"\?" | r"\h" | "help", "") => Command::Help,
        (r"\l", "") => Command::Sql("SHOW DATABASES".to_owned()),
        (r"\dt" | r"\d", "") => Command::Tables("%".to_owned()),
        (r"\dt", pattern) => Command::Tables(pattern.replace('*', "%")),
        (r"\timing", "") => Command::Timing,
        (r"\df", part) => Command::Sql(format!(
            "SHOW BUILTIN FUNCTIONS LIKE {}",
            quayside_sql::quote_text(&format!("%{part}%"))
        )),
        (r"\c" | r"\d+" | r"\i" | r"\format" | r"\rows", "") => bail!(Invalid, "{name} needs more: see help"),
        // A name is written as in SQL.
        (r"\c", database) => Command::Sql(format!("USE {database}")),
        (r"\d", table) => Command::Sql(format!("DESCRIBE {table}")),
        (r"\d+", table) => Command::Sql(format!(r"SHOW CREATE TABLE {table}\G")),
        (r"\i", path) => Command::Include(path.to_owned()),
        (r"\format", format) => Command::Format(format.parse()?),
        (r"\rows", "all") => Command::Rows(usize::MAX),
        (r"\rows", count) => {
            Command::Rows(count.parse().map_err(|_| error!(Invalid, r"\rows takes a number, or all"))?)
        }
        _ => bail!(Invalid, "there is no command {line}: see help"),
    })
}

pub(super) fn list_tables(has_database: bool, pattern: &str) -> String {
    let chosen = if has_database { "= database()" } else { "<> 'information_schema'" };
    format!(
        "SELECT table_schema AS `database`, table_name AS name, lower(table_type) AS type, table_rows AS stored_rows \
         FROM information_schema.tables WHERE table_schema {chosen} AND table_name LIKE {} ORDER BY 1, 2",
        quayside_sql::quote_text(pattern)
    )
}

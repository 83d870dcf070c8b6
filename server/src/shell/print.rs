//! Rows on standard output. All formats but the table are written as the rows come.

use std::io::{IsTerminal, Write};
use std::str::FromStr;

use quayside::{Error, Result};
use quayside_types::bail;

use super::link::{Column, Kind, Row};
use super::table::Table;
use crate::names;
use crate::terminal::{counted, escaped_lines};

/// The status of a process that SIGPIPE has ended.
const READER_LEFT: i32 = 141;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Table,
    Vertical,
    Csv,
    Tsv,
    Json,
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Ok(match name.to_lowercase().as_str() {
            "table" => Self::Table,
            "vertical" => Self::Vertical,
            "csv" => Self::Csv,
            "tsv" => Self::Tsv,
            "json" => Self::Json,
            _ => bail!(Invalid, "the format must be table, vertical, csv, tsv or json"),
        })
    }
}

pub(super) struct Printer {
    format: Format,
    columns: Vec<Column>,
    count: u64,
    /// What has yet to be written.
    text: String,
    table: Table,
}

/// In the spelling of MySQL's batch mode.
fn tsv_field(value: Option<&str>) -> String {
    value.map_or(r"\N".to_owned(), |text| {
        text.replace('\\', r"\\").replace('\t', r"\t").replace('\n', r"\n").replace('\r', r"\r")
    })
}

/// NULL is nothing, and empty text is quoted, as in Postgres. `quayside load` would take a bare `\N` for NULL.
fn csv_field(value: Option<&str>) -> String {
    match value {
        Some(text) if text.is_empty() || text == r"\N" || text.contains([',', '"', '\n', '\r']) => {
            format!("\"{}\"", text.replace('"', "\"\""))
        }
        _ => value.unwrap_or_default().to_owned(),
    }
}

/// A number keeps every digit. NaN and infinity, which JSON lacks, are strings.
fn json_member((Column { name, kind }, value): (&Column, &Option<String>)) -> String {
    let is_finite =
        |text: &str| text.trim_start_matches('-').starts_with(|first: char| first.is_ascii_digit());
    let value = match (kind, value.as_deref()) {
        (Kind::Boolean, Some(text)) => matches!(text, "1" | "true").to_string(),
        (Kind::Number, Some(text)) if is_finite(text) => text.to_owned(),
        (_, text) => serde_json::Value::from(text).to_string(),
    };
    format!("{}:{value}", serde_json::Value::from(name.as_str()))
}

impl Printer {
    pub(super) fn new(format: Format, mut columns: Vec<Column>, shown_rows: usize) -> Self {
        if format == Format::Json {
            // A reader would keep only one of two members with the same key.
            let keys = names::distinct(columns.iter().map(|column| column.name.clone()).collect());
            columns.iter_mut().zip(keys).for_each(|(column, key)| column.name = key);
        }
        let header: Row = columns.iter().map(|column| Some(column.name.clone())).collect();
        let mut printer =
            Self { format, columns, count: 0, text: String::new(), table: Table::new(shown_rows) };
        if matches!(format, Format::Csv | Format::Tsv) {
            printer.push(header);
        }
        printer
    }

    fn push(&mut self, row: Row) {
        let fields = || row.iter().map(Option::as_deref);
        self.text += &match self.format {
            Format::Table => return self.table.add(self.count, row),
            Format::Vertical => super::table::vertical(&self.columns, self.count, &row),
            Format::Csv => Vec::from_iter(fields().map(csv_field)).join(","),
            Format::Tsv => Vec::from_iter(fields().map(tsv_field)).join("\t"),
            Format::Json => {
                format!("{{{}}}", Vec::from_iter(self.columns.iter().zip(&row).map(json_member)).join(","))
            }
        };
        self.text.push('\n');
    }

    fn flush(&mut self) -> Result<()> {
        let (mut out, text) = (std::io::stdout().lock(), std::mem::take(&mut self.text));
        let text = if out.is_terminal() && !text.is_empty() { escaped_lines(&text) + "\n" } else { text };
        match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
            // As under `| head`, which is no fault to report.
            Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => std::process::exit(READER_LEFT),
            written => Ok(written?),
        }
    }

    pub(super) fn add(&mut self, rows: Vec<Row>) -> Result<()> {
        for row in rows {
            self.count += 1;
            self.push(row);
        }
        self.flush()
    }

    /// Gives a line about the rows, if the format is for people.
    pub(super) fn finish(mut self) -> Result<Option<String>> {
        let shown = self.table.len() as u64;
        if self.format == Format::Table {
            self.text = self.table.render(&self.columns);
        }
        self.flush()?;
        Ok(match self.format {
            Format::Table if shown < self.count => Some(format!(
                r"{}, of which {shown} are shown: \rows all shows every one",
                counted(self.count, "row")
            )),
            Format::Table | Format::Vertical => Some(counted(self.count, "row")),
            _ => None,
        })
    }
}

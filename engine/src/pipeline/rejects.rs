//! Rows that a load turned away, with all that it takes to explain them and to read them again.

use std::sync::Arc;

use quayside_tvf::{Context, Decoded, Place, ReadOptions, Record};
use quayside_types::parse::Problem;
use quayside_types::{ColumnType, Result, bail};
use serde::{Deserialize, Serialize};

use super::hints;
use super::options::ReplayOptions;

const INEXACT: &str = "Widen the column, convert the value in columns, or set exact_values to false";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Reject {
    pub(crate) line: u64,
    /// The partition and offset of its message, if it came from Kafka.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) message: Option<(i32, i64)>,
    pub(crate) reason: String,
    pub(crate) column: Option<String>,
    pub(crate) value: Option<String>,
    /// The field that held the value.
    #[serde(skip)]
    pub(crate) field: Option<usize>,
    /// The byte of the record at which the value starts.
    pub(crate) position: Option<usize>,
    pub(crate) record: Record,
    /// The likely cause, and the setting that mends it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) hint: Option<String>,
}

impl Reject {
    pub(crate) fn because(reason: String) -> Self {
        Self { reason, ..Self::default() }
    }

    pub(crate) fn in_column(column: &str, reason: String) -> Self {
        Self { column: Some(column.to_owned()), ..Self::because(reason) }
    }

    /// `switch` is the setting that would have let the value through.
    pub(crate) fn bad_value(
        column: &str,
        of: &ColumnType,
        value: &str,
        problem: Problem,
        switch: &str,
    ) -> Self {
        let why = problem.describe(of);
        let reason = match problem {
            Problem::TooLong => format!(
                "column({column}) the length of input is too long than schema while {switch} is true, src value is {value}: it {why}"
            ),
            Problem::Inexact => format!(
                "column({column}) value is incorrect while exact_values is true, src value is {value}: it {why}"
            ),
            Problem::NotUtf8 => {
                format!("column({column}) value is incorrect, src value is {value}: it {why}")
            }
            _ => format!(
                "column({column}) value is incorrect while {switch} is true, src value is {value}: it {why}"
            ),
        };
        let hint = match problem {
            Problem::Inexact => Some(INEXACT.to_owned()),
            _ => hints::for_value(column, of, value, problem),
        };
        Self { hint, value: Some(value.to_owned()), ..Self::in_column(column, reason) }
    }
}

/// The rejects of one piece of input, in its order. A line of a load's log is one of these.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Rejects {
    pub(crate) place: Place,
    /// `None` if the rows cannot be read again.
    pub(crate) replay: Option<(Arc<ReplayOptions>, Context)>,
    pub(crate) rows: Vec<Reject>,
    /// Whether the log had no room for more.
    pub(crate) is_last: bool,
}

impl Rejects {
    /// The malformed records of `decoded`, and those of its rows that are `refused`.
    pub(crate) fn of(
        decoded: &mut Decoded,
        mut refused: Vec<(usize, Reject)>,
        options: &ReadOptions,
        replay_options: Option<&Arc<ReplayOptions>>,
    ) -> Result<Self> {
        if refused.is_empty() && decoded.malformed.is_empty() {
            return Ok(Self::default());
        }
        refused.sort_by_key(|(row, _)| *row);
        let context = || decoded.context(&refused.iter().map(|(row, _)| *row).collect::<Vec<_>>());
        let replay = replay_options
            .map(|replay_options| context().map(|context| (Arc::clone(replay_options), context)))
            .transpose()?;
        let mut rows = Vec::new();
        for bad in std::mem::take(&mut decoded.malformed) {
            let hint = rows.is_empty().then(|| hints::for_record(&bad, options)).flatten();
            rows.push(Reject { line: bad.line, hint, record: bad.record, ..Reject::because(bad.reason) });
        }
        for (row, reject) in refused {
            let position = reject.field.and_then(|field| decoded.position(row, field));
            rows.push(Reject { line: decoded.line(row), record: decoded.record(row), position, ..reject });
        }
        rows.sort_by_key(|reject| reject.line);
        let Place { file, offset, counts_rows, messages } = &*decoded.place;
        rows.iter_mut().for_each(|reject| reject.message = messages.get(reject.line as usize).copied());
        // Only a load's first hint is shown.
        rows[1..].iter_mut().for_each(|reject| reject.hint = None);
        let place =
            Place { file: file.clone(), offset: *offset, counts_rows: *counts_rows, messages: Vec::new() };
        Ok(Self { place, replay, rows, is_last: false })
    }

    /// Such as `line 7 of s3://bucket/key`.
    pub(crate) fn place_of(&self, reject: &Reject) -> String {
        match reject.message {
            Some((partition, offset)) => format!("offset {offset} of partition {partition}"),
            None => self.place.describe(reject.line),
        }
    }

    /// What an error says of the first.
    pub(crate) fn summary(&self) -> Option<String> {
        let first = self.rows.first()?;
        let hint = first.hint.as_ref().map_or(String::new(), |hint| format!(". {hint}"));
        Some(format!("{}: {}{hint}", self.place_of(first), first.reason))
    }

    /// A query has nowhere to put a bad row, so it fails.
    pub(crate) fn refuse(&self) -> Result<()> {
        match self.summary() {
            Some(summary) => bail!(DataQuality, "{summary}"),
            None => Ok(()),
        }
    }

    /// The lines of Doris's error log.
    pub(crate) fn lines(&self) -> Vec<String> {
        let line = |reject: &Reject| {
            format!(
                "Reason: {} ({}). src line [{}]; ",
                reject.reason.replace('\n', "\\n"),
                self.place_of(reject),
                reject.record.text
            )
        };
        self.rows.iter().map(line).collect()
    }
}

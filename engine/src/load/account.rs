//! Counts every row of a load, and keeps the rejected ones.

use std::fs::File;
use std::io::Write;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use quayside_catalog::{Counts, Job};
use quayside_tvf::{Decoded, ReadOptions};
use quayside_types::parse::Problem;
use quayside_types::{BackendId, ColumnType, Result, bail};

use super::{ErrorLogs, group, hints};
use crate::engine::Shared;

pub(crate) struct Reject {
    pub(crate) line: u64,
    /// Such as `line 7 of s3://bucket/key`.
    pub(crate) place: String,
    pub(crate) reason: String,
    /// The row as it came.
    pub(crate) text: String,
    /// The likely cause, and the setting that mends it.
    pub(crate) hint: Option<String>,
}

impl Reject {
    pub(crate) fn because(reason: String) -> Self {
        Self { line: 0, place: String::new(), reason, text: String::new(), hint: None }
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
            _ => format!(
                "column({column}) value is incorrect while {switch} is true, src value is {value}: it {why}"
            ),
        };
        Self { hint: hints::for_value(column, of, value, problem), ..Self::because(reason) }
    }

    pub(crate) fn at(self, rows: &Decoded, row: usize) -> Self {
        Self {
            line: rows.line(row),
            place: rows.place.describe(rows.line(row)),
            text: rows.text(row),
            ..self
        }
    }

    pub(crate) fn malformed(rows: &mut Decoded, options: &ReadOptions) -> Vec<Self> {
        let reject = |(index, bad): (usize, quayside_tvf::Malformed)| Self {
            line: bad.line,
            place: rows.place.describe(bad.line),
            // Only a load's first hint is shown.
            hint: (index == 0).then(|| hints::for_record(&bad, options)).flatten(),
            reason: bad.reason,
            text: bad.text,
        };
        std::mem::take(&mut rows.malformed).into_iter().enumerate().map(reject).collect()
    }

    fn summary(&self) -> String {
        format!(
            "{}: {}{}",
            self.place,
            self.reason,
            self.hint.as_ref().map_or(String::new(), |hint| format!(". {hint}"))
        )
    }
}

/// What became of one batch of rows.
pub(crate) struct Tally {
    loaded: usize,
    unselected: usize,
    rejects: Vec<Reject>,
}

impl Tally {
    pub(crate) fn new(loaded: usize, unselected: usize, mut rejects: Vec<Reject>) -> Self {
        rejects.sort_by_key(|reject| reject.line);
        Self { loaded, unselected, rejects }
    }

    /// A query has nowhere to put a bad row, so it fails.
    pub(crate) fn refuse_rejects(&self) -> Result<()> {
        match self.rejects.first() {
            Some(reject) => bail!(DataQuality, "{}", reject.summary()),
            None => Ok(()),
        }
    }
}

pub(crate) struct Account {
    logs: Arc<ErrorLogs>,
    log_limit: u64,
    pub(crate) max_filter_ratio: f64,
    /// Set if Group Commit took the rows.
    pub(crate) grouped: OnceLock<group::Mode>,
    inner: Mutex<Inner>,
}

#[derive(Default)]
struct Inner {
    counts: Counts,
    first_error: Option<String>,
    log: Option<(String, File)>,
    log_bytes: u64,
    /// The file scans that feed the load: each one's files, and its shares' backends and bytes.
    scans: Vec<(u64, Vec<(BackendId, u64)>)>,
}

impl Account {
    pub(crate) fn new(engine: &Shared, max_filter_ratio: f64) -> Arc<Self> {
        let log_limit = engine.settings().load_error_log_limit_bytes;
        Arc::new(Self {
            logs: Arc::clone(&engine.error_logs),
            log_limit,
            max_filter_ratio,
            grouped: OnceLock::new(),
            inner: Mutex::default(),
        })
    }

    pub(crate) fn add(&self, tally: &Tally) -> Result<()> {
        let inner = &mut *self.inner.lock();
        inner.counts.loaded += tally.loaded as u64;
        inner.counts.unselected += tally.unselected as u64;
        inner.counts.filtered += tally.rejects.len() as u64;
        let Some(first) = tally.rejects.first().filter(|_| inner.log_bytes <= self.log_limit) else {
            return Ok(());
        };
        inner.first_error.get_or_insert_with(|| first.summary());
        let mut lines = String::new();
        for Reject { reason, place, text, .. } in &tally.rejects {
            let line = format!("Reason: {} ({place}). src line [{text}]; \n", reason.replace('\n', "\\n"));
            inner.log_bytes += line.len() as u64;
            if inner.log_bytes > self.log_limit {
                lines += "More rows were rejected than load_error_log_limit_bytes lets this log hold.\n";
                break;
            }
            lines += &line;
        }
        let (_, file) = match &mut inner.log {
            Some(open) => open,
            none => none.insert(self.logs.create()?),
        };
        file.write_all(lines.as_bytes())?;
        self.logs.note_written(lines.len())
    }

    pub(crate) fn add_scan(&self, files: usize, shares: Vec<(BackendId, u64)>) {
        self.inner.lock().scans.push((files as u64, shares));
    }

    /// The job with everything that has been counted so far.
    pub(crate) fn fill_in(&self, mut job: Job) -> Job {
        let inner = self.inner.lock();
        (job.counts, job.error_log) = (inner.counts, inner.log.as_ref().map(|(name, _)| name.clone()));
        (job.files, job.tasks, job.backends) =
            (inner.scans.iter().map(|(files, _)| files).sum(), 0, std::collections::BTreeMap::new());
        for (backend, bytes) in inner.scans.iter().flat_map(|(_, shares)| shares) {
            *job.backends.entry(*backend).or_default() += bytes;
            job.tasks += 1;
        }
        job
    }

    pub(crate) fn counts(&self) -> Counts {
        self.inner.lock().counts
    }

    pub(crate) fn first_error(&self) -> Option<String> {
        self.inner.lock().first_error.clone()
    }

    pub(crate) fn log_name(&self) -> Option<String> {
        self.inner.lock().log.as_ref().map(|(name, _)| name.clone())
    }

    /// Whether the load is sure to fail. It still reads on, so that its counts and log are whole.
    pub(crate) fn is_doomed(&self) -> bool {
        self.max_filter_ratio == 0.0 && self.counts().filtered > 0
    }

    pub(crate) fn check_ratio(&self) -> Result<()> {
        let Counts { loaded, filtered, .. } = self.counts();
        if filtered > 0 && filtered as f64 / (filtered + loaded) as f64 > self.max_filter_ratio {
            let (all, first) = (filtered + loaded, self.first_error().unwrap_or_default());
            bail!(
                DataQuality,
                "too many filtered rows: {filtered} of {all}, with max_filter_ratio {}. The first is {first}",
                self.max_filter_ratio
            );
        }
        Ok(())
    }
}

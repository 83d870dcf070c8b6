//! Figures for monitoring, in Prometheus's text format. They name no table or user.

use std::fmt::Write;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use quayside_catalog::RoutineState;

use crate::engine::{Engine, Shared};

#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    pub(crate) fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }
}

#[derive(Default)]
pub(crate) struct Counters {
    pub(crate) statements: Counter,
    pub(crate) failed_statements: Counter,
    pub(crate) stream_loads: Counter,
    pub(crate) failed_stream_loads: Counter,
    pub(crate) stream_load_bytes: Counter,
    pub(crate) read_rows: std::sync::Arc<Counter>,
    pub(crate) commits: Counter,
    pub(crate) committed_rows: Counter,
    pub(crate) compactions: Counter,
}

/// Each figure's name, meaning and value. A name that ends in `_total` only goes up.
pub(crate) fn figures(engine: &Shared) -> Vec<(&'static str, &'static str, u64)> {
    let (state, counters) = (engine.catalog.state(), &engine.counters);
    let tablets = || {
        state.live_tables().flat_map(|table| table.live_partitions()).flat_map(|partition| &partition.tablets)
    };
    let routines = |wanted| state.routines.values().filter(|job| job.status.state == wanted).count() as u64;
    let lags = state.routines.values().flat_map(|job| engine.routines.lag(job).into_values());
    let count = |counter: &Counter| counter.0.load(Relaxed);
    vec![
        (
            "uptime_seconds",
            "Time since the start",
            ((quayside_catalog::now() - engine.started_at).max(0) / 1_000_000) as u64,
        ),
        ("connections", "Open sessions", engine.processes.open.lock().len() as u64),
        ("statements_total", "SQL statements begun", count(&counters.statements)),
        (
            "failed_statements_total",
            "SQL statements that failed before giving a row",
            count(&counters.failed_statements),
        ),
        ("stream_loads_total", "Stream Loads", count(&counters.stream_loads)),
        ("failed_stream_loads_total", "Stream Loads that failed", count(&counters.failed_stream_loads)),
        ("stream_load_bytes_total", "Bytes of Stream Load bodies", count(&counters.stream_load_bytes)),
        ("read_rows_total", "Rows that loads of every kind have read", count(&counters.read_rows)),
        ("commits_total", "Commits of loads of every kind", count(&counters.commits)),
        ("committed_rows_total", "Rows that those stored", count(&counters.committed_rows)),
        ("compactions_total", "Merges of rowsets", count(&counters.compactions)),
        ("load_memory_bytes", "Memory in memtables", engine.memory.used() as u64),
        (
            "busy_slots",
            "Task slots in use on all backends",
            engine.backends.local.iter().map(|backend| backend.busy_slots() as u64).sum(),
        ),
        ("load_jobs", "LOAD LABEL jobs that are pending or loading", engine.jobs.all().len() as u64),
        ("prepared_transactions", "Two-phase loads that await a decision", state.prepared.len() as u64),
        ("running_routine_loads", "Routine Load jobs that are running", routines(RoutineState::Running)),
        ("paused_routine_loads", "Routine Load jobs that are paused", routines(RoutineState::Paused)),
        ("routine_load_lag", "Messages that they have yet to load", lags.sum::<i64>() as u64),
        ("tables", "Tables", state.live_tables().count() as u64),
        (
            "stored_bytes",
            "Bytes in their rowsets",
            tablets().flatten().map(|rowset| rowset.extent.bytes).sum(),
        ),
        ("rowsets", "Their rowsets", tablets().map(Vec::len).sum::<usize>() as u64),
        (
            "most_tablet_rowsets",
            "The most rowsets in one tablet",
            tablets().map(Vec::len).max().unwrap_or(0) as u64,
        ),
    ]
}

impl Engine {
    pub fn metrics(&self) -> String {
        let mut text = String::new();
        for (name, meaning, value) in figures(&self.shared) {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            _ = writeln!(
                text,
                "# HELP quayside_{name} {meaning}\n# TYPE quayside_{name} {kind}\nquayside_{name} {value}"
            );
        }
        text
    }
}

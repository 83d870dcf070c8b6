//! Figures for monitoring, in Prometheus's text format. They name no table or user.

use std::fmt::Write;

use quayside_catalog::{JobState, RoutineState};
use quayside_storage::compaction::pick;
use quayside_watch::backstop;

use crate::core::metrics::BOUNDS;
use crate::services::Services;

/// Each figure's name, meaning and value. A name that ends in `_total` only goes up.
pub(crate) fn figures(services: &Services) -> Vec<(&'static str, &'static str, u64)> {
    let (state, metrics) = (services.core.catalog.state(), &services.core.metrics);
    let tablets = || {
        state.live_tables().flat_map(|table| table.live_partitions()).flat_map(|partition| &partition.tablets)
    };
    let routines = |wanted| state.routines.values().filter(|job| job.status.state == wanted).count() as u64;
    let lags = state.routines.values().flat_map(|job| services.jobs.routines.lag(job).into_values());
    let jobs = |wanted| state.jobs.values().filter(move |job| job.state == wanted);
    let now = services.core.clock.now();
    let capture_lags = jobs(JobState::Running)
        .filter_map(|job| services.jobs.jobs.latest_run(job)?.status.capture.lock().lag_ms(now));
    let due = Vec::from_iter(state.live_tables().flat_map(|table| {
        let tablets = table.live_partitions().flat_map(|partition| &partition.tablets);
        tablets.filter_map(|rowsets| pick(table.def.model, rowsets).map(|chosen| &rowsets[chosen]))
    }));
    vec![
        (
            "uptime_seconds",
            "Time since the start",
            ((now - services.core.started_at).max(0) / 1_000_000) as u64,
        ),
        ("connections", "Open sessions", services.processes.open.lock().len() as u64),
        ("statements_total", "SQL statements begun", metrics.statements.get()),
        (
            "failed_statements_total",
            "SQL statements that failed before giving a row",
            metrics.failed_statements.get(),
        ),
        ("running_queries", "Queries that have their turn", services.core.admission.running() as u64),
        ("queued_queries", "Queries that wait for it", services.core.admission.waiting() as u64),
        ("allocated_bytes", "Memory that the process has allocated", backstop::allocated() as u64),
        ("memory_stops_total", "Statements that were stopped to keep within mem_limit", backstop::stopped()),
        ("stream_loads_total", "Stream Loads", metrics.stream_loads.get()),
        ("failed_stream_loads_total", "Stream Loads that failed", metrics.failed_stream_loads.get()),
        ("stream_load_bytes_total", "Bytes of Stream Load bodies", metrics.stream_load_bytes.get()),
        ("read_rows_total", "Rows that loads of every kind have read", metrics.read_rows.get()),
        ("commits_total", "Commits of loads of every kind", metrics.commits.get()),
        ("committed_rows_total", "Rows that those stored", metrics.committed_rows.get()),
        ("compactions_total", "Merges of rowsets", metrics.compactions.get()),
        ("compaction_backlog_tablets", "Tablets in which a merge is due", due.len() as u64),
        (
            "compaction_backlog_bytes",
            "Bytes that those merges would read",
            due.iter().copied().flatten().map(|rowset| rowset.extent.bytes).sum(),
        ),
        ("mem_limit_bytes", "The setting mem_limit", services.core.settings().mem_limit),
        (
            "query_memory_bytes",
            "Memory that the operators of queries have reserved",
            services.core.state.runtime_env().memory_pool.reserved() as u64,
        ),
        ("load_memory_bytes", "Memory in memtables", services.core.memory.used() as u64),
        ("column_cache_bytes", "Memory in decoded columns", services.core.storage.blocks().bytes() as u64),
        (
            "busy_slots",
            "Task slots in use on all backends",
            services.core.backends.local.iter().map(|backend| backend.busy_slots() as u64).sum(),
        ),
        ("load_jobs", "LOAD LABEL jobs that are pending or loading", services.jobs.queue.all().len() as u64),
        ("prepared_transactions", "Two-phase loads that await a decision", state.prepared.len() as u64),
        ("running_routine_loads", "Routine Load jobs that are running", routines(RoutineState::Running)),
        ("paused_routine_loads", "Routine Load jobs that are paused", routines(RoutineState::Paused)),
        ("routine_load_lag", "Messages that they have yet to load", lags.sum::<i64>() as u64),
        (
            "paused_jobs",
            "Jobs of CREATE JOB and of materialized views that are paused",
            jobs(JobState::Paused).count() as u64,
        ),
        (
            "capture_lag_milliseconds",
            "The greatest lag of a running job that follows a database",
            capture_lags.max().unwrap_or(0) as u64,
        ),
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

pub(crate) fn as_text(services: &Services) -> String {
    let mut text = String::new();
    for (name, meaning, value) in figures(services) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        _ = writeln!(
            text,
            "# HELP quayside_{name} {meaning}\n# TYPE quayside_{name} {kind}\nquayside_{name} {value}"
        );
    }
    let metrics = &services.core.metrics;
    for (name, meaning, histogram) in [
        ("statement", "SQL statements, up to their last row", &metrics.statement_time),
        ("stream_load", "Stream Loads", &metrics.stream_load_time),
        ("commit", "Commits of loads, once their segments are written", &metrics.commit_time),
    ] {
        let (name, mut count) = (format!("quayside_{name}_duration_seconds"), 0);
        _ = writeln!(text, "# HELP {name} {meaning}\n# TYPE {name} histogram");
        for (bound, bucket) in BOUNDS.iter().zip(&histogram.buckets) {
            count += bucket.get();
            _ = writeln!(
                text,
                "{name}_bucket{{le=\"{}\"}} {count}",
                bound.to_string().replace("inf", "+Inf")
            );
        }
        _ = writeln!(text, "{name}_sum {}\n{name}_count {count}", histogram.micros.get() as f64 / 1e6);
    }
    text
}

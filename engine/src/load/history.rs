//! The latest Stream Loads, for SHOW STREAM LOAD. They are kept in memory, so a failure costs no sync.

use std::collections::VecDeque;

use parking_lot::Mutex;
use quayside_types::excerpt;

use super::{LoadReport, StreamLoad};
use crate::engine::Shared;

const KEPT: usize = 5000;

pub(crate) struct Entry {
    /// Without its options.
    pub(crate) request: StreamLoad,
    pub(crate) comment: String,
    pub(crate) report: LoadReport,
    pub(crate) started_at: i64,
    pub(crate) finished_at: i64,
}

#[derive(Default)]
pub(crate) struct History(pub(crate) Mutex<VecDeque<Entry>>);

impl Shared {
    pub(super) fn record_stream_load(&self, request: &StreamLoad, report: &LoadReport, started_at: i64) {
        self.counters.stream_loads.add(1);
        self.counters.failed_stream_loads.add(report.error.is_some().into());
        self.counters.stream_load_bytes.add(report.bytes);
        tracing::debug!(
            request.database,
            request.table,
            report.label,
            user = request.user.name,
            rows = report.counts.loaded,
            failed = report.error.is_some(),
            "stream load"
        );
        let short = |text: &str| excerpt(text.as_bytes(), 1000);
        let (user, client) = (request.user.clone(), request.client.clone());
        let entry = Entry {
            request: StreamLoad {
                user,
                client,
                ..StreamLoad::new(&short(&request.database), &short(&request.table))
            },
            comment: short(request.options.get("comment").unwrap_or_default()),
            report: LoadReport { label: short(&report.label), ..report.clone() },
            started_at,
            finished_at: quayside_catalog::now(),
        };
        let mut entries = self.history.0.lock();
        if entries.len() == KEPT {
            entries.pop_front();
        }
        entries.push_back(entry);
    }
}

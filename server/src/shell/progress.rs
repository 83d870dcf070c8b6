//! One line on the terminal while a long statement runs: its time, and its rows so far.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use quayside_sql::quote_text;
use tokio_util::task::AbortOnDropHandle;

use super::link::Observer;

const PERIOD: Duration = Duration::from_millis(500);

pub(super) struct Progress {
    bar: ProgressBar,
    received: Arc<AtomicU64>,
    _updates: Option<AbortOnDropHandle<()>>,
}

/// The history does not name a load's session, so this looks for the user's only one that is as old as the statement.
async fn of_load(observer: &Observer, elapsed: Duration) -> Option<String> {
    let query = format!(
        "SELECT total_rows, 100 * bytes DIV nullif(expected_bytes, 0) \
         FROM (SELECT * FROM information_schema.loads LIMIT 100) latest \
         WHERE state = 'RUNNING' AND user_name = {} AND abs(duration_ms - {}) < 1000",
        quote_text(observer.user()),
        elapsed.as_millis()
    );
    let [load] = &observer.query(query).await.ok()?[..] else { return None };
    let rows = HumanCount(load[0].as_ref()?.parse().ok()?);
    Some(format!("{rows} rows read{}", load[1].as_ref().map_or(String::new(), |share| format!(", {share}%"))))
}

impl Progress {
    pub(super) fn start(observer: Observer) -> Self {
        let style = ProgressStyle::with_template("{spinner} {elapsed} {msg}");
        let bar =
            ProgressBar::new_spinner().with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()));
        let (shown, received, started) = (bar.clone(), Arc::<AtomicU64>::default(), Instant::now());
        let counted = Arc::clone(&received);
        let update = async move {
            loop {
                tokio::time::sleep(PERIOD).await;
                shown.enable_steady_tick(PERIOD / 5);
                let message = match counted.load(Ordering::Relaxed) {
                    0 => of_load(&observer, started.elapsed()).await.unwrap_or_default(),
                    rows => format!("{} rows", HumanCount(rows)),
                };
                shown.set_message(message);
            }
        };
        let updates = (!bar.is_hidden()).then(|| AbortOnDropHandle::new(tokio::spawn(update)));
        Self { bar, received, _updates: updates }
    }

    /// The line is out of the way while `print` runs.
    pub(super) fn note_rows<T>(&self, rows: usize, print: impl FnOnce() -> T) -> T {
        self.received.fetch_add(rows as u64, Ordering::Relaxed);
        if self.bar.elapsed() < PERIOD { print() } else { self.bar.suspend(print) }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.bar.elapsed() >= PERIOD {
            self.bar.finish_and_clear();
        }
    }
}

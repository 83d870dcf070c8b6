//! Fits a statement's batches to its widest rows.
//!
//! DataFusion's operators work on a fixed number of rows, and a join may repeat one value of a megabyte in all of them.
//! That number cannot change while a plan runs. So a statement that meets such a row before it has given any starts again.

use parking_lot::Mutex;
use quayside_types::{Result, error};

use crate::Watch;

const USUAL_ROWS: usize = 8192;
/// A batch may take this share of `mem_limit`, within these bounds.
const SHARE: usize = 16;
const BYTES: std::ops::RangeInclusive<usize> = 16 << 20..=256 << 20;

#[derive(Default)]
pub struct BatchSize(Mutex<State>);

#[derive(Default)]
struct State {
    rows: Option<usize>,
    may_restart: bool,
    /// The rows for the next attempt.
    wanted: Option<usize>,
}

impl BatchSize {
    /// For a statement that can be run again. `rows` is what the attempt before it asked for.
    pub fn allow_restart(&self, rows: Option<usize>) {
        *self.0.lock() = State { rows, may_restart: true, wanted: None };
    }

    /// Ends the time in which it may start again, and gives the rows that it has asked to start again with.
    pub fn settle(&self) -> Option<usize> {
        let mut state = self.0.lock();
        state.may_restart = false;
        state.wanted
    }

    /// `None` is DataFusion's usual number.
    pub fn rows(&self) -> Option<usize> {
        self.0.lock().rows
    }
}

/// Says that a row has this many bytes. It stops the statement if that is to start again with smaller batches.
pub fn fit_row(bytes: usize) -> Result<()> {
    let Some(watch) = (bytes > BYTES.start() / USUAL_ROWS).then(Watch::current).flatten() else {
        return Ok(());
    };
    let fitting = (watch.mem_limit / SHARE).clamp(*BYTES.start(), *BYTES.end()) / bytes;
    let mut state = watch.batch_size.0.lock();
    if !state.may_restart || state.rows.unwrap_or(USUAL_ROWS) <= fitting.max(1) {
        return Ok(());
    }
    // With room to spare, so that a slightly wider row does not start it once more.
    state.wanted.get_or_insert((fitting / 4).max(1));
    let reason = error!(Limit, "a row has {bytes} bytes, so the statement starts again with smaller batches");
    watch.stop(reason.clone());
    Err(reason)
}

//! Gathers routed rows in memtables and flushes them, while more rows arrive.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::UInt32Type;
use futures::{Stream, TryStreamExt};
use quayside_catalog::TableDef;
use quayside_functions::Lift;
use quayside_storage::{Memtable, Run, Storage};
use quayside_types::Result;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::task::AbortOnDropHandle;

use super::counters::LoadCounters;
use crate::backend::Placement;
use crate::core::Core;
use crate::core::memory::{MemoryBudget, Reservation};
use crate::settings::cores;

/// Each takes a column at a time. More would mostly wait for the largest column.
const THREADS_OF_A_FLUSH: usize = 4;

/// Where memtables get their memory, and where they go.
#[derive(Clone)]
pub(crate) struct WriteResources {
    pub(crate) storage: Arc<Storage>,
    pub(crate) memory: Arc<MemoryBudget>,
    pub(crate) buffer_bytes: u64,
}

impl WriteResources {
    pub(crate) fn of(core: &Core) -> Self {
        Self {
            storage: Arc::clone(&core.storage),
            memory: Arc::clone(&core.memory),
            buffer_bytes: core.settings().write_buffer_size,
        }
    }
}

pub(crate) struct Writer {
    pub(crate) resources: WriteResources,
    /// The columns that are written.
    pub(crate) def: Arc<TableDef>,
    pub(crate) counters: Arc<LoadCounters>,
    pub(crate) placement: Placement,
}

impl Writer {
    /// Returns the flushes in the order of their rows, which is what makes a key's last row win.
    pub(crate) async fn write(
        &self,
        mut input: impl Stream<Item = Result<RecordBatch>> + Unpin,
    ) -> Result<Vec<Run>> {
        let budget = &self.resources.memory;
        let full = self.resources.buffer_bytes.min(1 << 30) as usize;
        let is_alone = matches!(self.placement, Placement::LeastBusy(_));
        let most_flushes = if is_alone { cores().max(2) } else { 2 };
        let encoders = Arc::new(Semaphore::new(if is_alone { cores().div_ceil(2) } else { 1 }));
        let next_encoder = async || Arc::clone(&encoders).acquire_owned().await.ok();
        let (mut memtable, mut reservation) = (Memtable::default(), Reservation::new(budget));
        let (mut flushes, mut runs, mut ended) = (VecDeque::new(), Vec::new(), false);
        while !ended {
            tokio::select! {
                batch = input.try_next() => match batch {
                    Ok(Some(mut batch)) if batch.num_rows() > 0 && !self.counters.is_doomed() => {
                        let slots = batch.remove_column(batch.num_columns() - 1);
                        memtable.push(batch, slots.as_primitive::<UInt32Type>().values());
                        reservation.grow_to(memtable.bytes());
                    }
                    Ok(batch) => ended = batch.is_none(),
                    Err(error) => {
                        // On a backend, the coordinator answers as soon as it hears of this.
                        self.counters.flush_log().await;
                        return Err(error);
                    }
                },
                () = budget.pressure.notified() => {}
            }
            if !memtable.is_empty()
                && (ended || memtable.bytes() >= full || reservation.must_flush())
                && !self.counters.is_doomed()
            {
                if flushes.len() >= most_flushes {
                    runs.extend(finish_oldest(&mut flushes).await?);
                }
                flushes.push_back(self.flush(
                    next_encoder().await,
                    std::mem::take(&mut memtable),
                    std::mem::replace(&mut reservation, Reservation::new(budget)),
                ));
                // The other streams keep the cores busy, so a second memtable would only take memory.
                if !is_alone {
                    drop(next_encoder().await);
                }
            }
            while (ended || budget.is_exceeded())
                && let Some(run) = finish_oldest(&mut flushes).await?
            {
                runs.push(run);
            }
        }
        Ok(runs)
    }

    /// `encoder` is given back once only the wait for the disk is left.
    fn flush(
        &self,
        encoder: Option<OwnedSemaphorePermit>,
        memtable: Memtable,
        mut reservation: Reservation,
    ) -> AbortOnDropHandle<Result<Run>> {
        reservation.stop_filling();
        let (storage, def) = (Arc::clone(&self.resources.storage), Arc::clone(&self.def));
        let flush = move || {
            let _reservation = reservation;
            let encoded = memtable.encode(&storage, &def, cores().min(THREADS_OF_A_FLUSH))?;
            drop(encoder);
            encoded.write()
        };
        self.placement.backend().spawn(flush)
    }
}

async fn finish_oldest(flushes: &mut VecDeque<AbortOnDropHandle<Result<Run>>>) -> Result<Option<Run>> {
    match flushes.pop_front() {
        Some(flush) => flush.await.lift()?.map(Some),
        None => Ok(None),
    }
}

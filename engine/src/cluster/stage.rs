//! The top of a stage on a backend. It runs the stage in tasks of its own, under a watch that stops when the
//! coordinator [hangs up](super::hang_up).

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::TaskContext;
use futures::{StreamExt, stream};
use quayside_types::{Result, error};
use quayside_watch::{Ending, Watch, threads};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::{channel, hang_up};
use crate::operator::{self, BatchStream, Operator, Plan};
use crate::watching::watched;

pub(super) struct StageExec {
    schema: SchemaRef,
    runtime: Handle,
    ending: Ending,
}

impl StageExec {
    pub(super) fn plan(stage: &Plan, is_load: bool, mem_limit: u64) -> Result<Plan> {
        let watch = Watch::new(hang_up::of_request(), mem_limit);
        let (runtime, input) = if is_load {
            watch.mark_as_write();
            (Handle::current(), Arc::clone(stage))
        } else {
            (threads::queries()?, watch.poll(|| watched(Arc::clone(stage)))?)
        };
        Ok(operator::plan(Self { schema: stage.schema(), runtime, ending: Ending(watch) }, vec![input]))
    }
}

impl Operator for StageExec {
    const NAME: &'static str = "StageExec";

    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn partitions(&self) -> Option<usize> {
        None
    }

    fn describe(&self) -> String {
        String::new()
    }

    fn execute(
        self: Arc<Self>,
        partition: usize,
        inputs: &[Plan],
        context: Arc<TaskContext>,
    ) -> Result<BatchStream> {
        let (input, watch, (sender, receiver)) =
            (Arc::clone(&inputs[0]), Arc::clone(&self.ending.0), mpsc::channel(1));
        let send = async move {
            let mut batches = operator::run(&input, partition, context)?;
            while let Some(batch) = batches.next().await {
                if sender.send(batch?).await.is_err() {
                    break;
                }
            }
            Ok(())
        };
        let task = AbortOnDropHandle::new(self.runtime.spawn(async move {
            tokio::select! {
                outcome = Arc::clone(&watch).over(send) => outcome,
                error = watch.interruption() => Err(error),
            }
        }));
        let batches = stream::try_unfold((receiver, task, self), |(mut receiver, task, stage)| async {
            match receiver.recv().await {
                Some(batch) => Ok(Some((batch, (receiver, task, stage)))),
                // A panic must not pass for the end of the rows.
                None => task.await.map_err(|_| error!(Internal, "a backend's task panicked"))?.map(|()| None),
            }
        });
        Ok(batches.map(|batch| batch.map_err(channel::wrap)).boxed())
    }
}

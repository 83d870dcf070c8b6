//! An operator whose rows are sent to it, with a channel for each partition.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::TaskContext;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use quayside_types::{Result, error};
use tokio::sync::mpsc;

use crate::operator::{self, BatchStream, Operator, Plan};

pub(super) type Sender = mpsc::Sender<RecordBatch>;

pub(super) struct FeedExec {
    schema: SchemaRef,
    receivers: Mutex<Vec<Option<mpsc::Receiver<RecordBatch>>>>,
}

impl FeedExec {
    pub(super) fn plan(schema: SchemaRef, partitions: usize) -> (Plan, Vec<Sender>) {
        let (senders, receivers) = (0..partitions)
            .map(|_| mpsc::channel(1))
            .map(|(sender, receiver)| (sender, Some(receiver)))
            .unzip();
        (operator::plan(Self { schema, receivers: Mutex::new(receivers) }, Vec::new()), senders)
    }
}

impl Operator for FeedExec {
    const NAME: &'static str = "FeedExec";

    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn partitions(&self) -> Option<usize> {
        Some(self.receivers.lock().len())
    }

    fn describe(&self) -> String {
        String::new()
    }

    fn execute(self: Arc<Self>, partition: usize, _: &[Plan], _: Arc<TaskContext>) -> Result<BatchStream> {
        let mut receiver =
            self.receivers.lock()[partition].take().ok_or_else(|| error!(Internal, "a feed is read once"))?;
        Ok(stream::poll_fn(move |context| receiver.poll_recv(context)).map(Ok).boxed())
    }
}

//! An export whose files the backends write.
//!
//! [`ExportExec`] stands on top of the query's last stage, so each task writes the rows that it has computed. It writes
//! them as drafts, and its one row of output reports those. The coordinator adopts the drafts as the reports come.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::execute_stream;
use datafusion_distributed::DistributedTaskContext;
use futures::{StreamExt, TryStreamExt, stream};
use quayside_functions::{Env, Lift};
use quayside_tvf::{Access, Blob, Written};
use quayside_types::{ColumnType, Result, bail};
use serde::{Deserialize, Serialize};

use crate::export::{Destination, Request};
use crate::operator::{BatchStream, Operator, Plan};
use crate::output::{Heading, Rows};
use crate::wire::reports;

#[derive(Serialize, Deserialize)]
struct Report {
    task: usize,
    tasks: usize,
    drafts: Blob,
}

pub(crate) struct ExportExec {
    pub(crate) destination: Arc<Destination>,
    /// Starts the names of the export's files.
    pub(crate) id: String,
    pub(crate) headings: Vec<Heading>,
    pub(crate) env: Env,
}

#[derive(Serialize, Deserialize)]
pub(super) struct PackedExport {
    request: Request,
    id: String,
    columns: Vec<(String, ColumnType)>,
    env: Env,
}

impl ExportExec {
    pub(super) fn pack(&self) -> PackedExport {
        let column = |heading: &Heading| (heading.name.clone(), heading.column_type.clone());
        PackedExport {
            request: self.destination.request.clone(),
            id: self.id.clone(),
            columns: self.headings.iter().map(column).collect(),
            env: self.env,
        }
    }

    pub(super) fn unpack(
        PackedExport { request, id, columns, env }: PackedExport,
        access: &Access,
    ) -> Result<Self> {
        let headings = columns.into_iter().map(|(name, column_type)| Heading { name, column_type }).collect();
        Ok(Self { destination: Arc::new(Destination::open(request, access)?), id, headings, env })
    }

    async fn write(&self, input: Plan, context: Arc<TaskContext>) -> Result<RecordBatch> {
        // A stage of one task stays on the coordinator.
        let place = context.session_config().get_extension::<DistributedTaskContext>();
        let (task, tasks) = place.map_or((0, 1), |place| (place.task_index, place.task_count));
        let rows =
            Rows::new(self.headings.clone(), execute_stream(input, context).lift()?, self.env.casting());
        let Destination { target, options, .. } = &*self.destination;
        let export = self.destination.export_of(rows, self.env)?;
        let drafts = export.write_share(Arc::clone(target), options, &self.id, task).await?;
        reports::to_batch(&Report { task, tasks, drafts })
    }
}

impl Operator for ExportExec {
    const NAME: &'static str = "ExportExec";

    fn schema(&self) -> SchemaRef {
        reports::schema()
    }

    fn partitions(&self) -> Option<usize> {
        Some(1)
    }

    fn describe(&self) -> String {
        format!("target={}", self.destination.target)
    }

    fn execute(self: Arc<Self>, _: usize, inputs: &[Plan], context: Arc<TaskContext>) -> Result<BatchStream> {
        let input = Arc::clone(&inputs[0]);
        Ok(stream::once(async move { self.write(input, context).await }).boxed())
    }
}

/// Adopts the drafts in `output`, which is that of [`ExportExec`]. Fails unless every task has reported.
pub(crate) async fn adopt_drafts(written: &mut Written, mut output: BatchStream) -> Result<()> {
    let mut heard = HashSet::new();
    let mut expected = 1;
    while let Some(batch) = output.try_next().await? {
        for Report { task, tasks, drafts } in reports::from_batch(&batch)? {
            written.adopt(&drafts).await?;
            heard.insert(task);
            expected = tasks;
        }
    }
    if heard.len() != expected {
        bail!(Io, "a backend ended without reporting its files");
    }
    Ok(())
}

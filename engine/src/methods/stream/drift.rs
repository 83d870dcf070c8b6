//! A request with `unknown_fields = add`. Its table's columns depend on all of its body, so that goes to disk
//! before any row is mapped.

use std::collections::HashMap;
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::BoxStream;
use parking_lot::Mutex;
use quayside_catalog::{Table, TableDef};
use quayside_tvf::{ByteStream, Piece, ReadOptions};
use quayside_types::{Result, TableId};

use super::{StreamLoad, take_options};
use crate::ddl::drift;
use crate::pipeline::mapper::Mapper;
use crate::pipeline::mapping::plan_mapping;
use crate::pipeline::options::RowOptions;
use crate::pipeline::target::Target;
use crate::scan::body::BodyReader;
use crate::txn::load::LoadTxn;

/// The definitions that the uploads of one Multi Load have proposed. Each upload builds on those before it,
/// or two would give one id to different columns.
#[derive(Default)]
pub(crate) struct Proposals(Mutex<HashMap<TableId, Arc<TableDef>>>);

impl Proposals {
    pub(super) fn add(&self, table: &Table) {
        if table.def.based_on.is_some() {
            self.0.lock().insert(table.id, Arc::clone(&table.def));
        }
    }

    /// `None` if there is no proposal for the table as it now is.
    fn apply(&self, table: &Table) -> Option<Arc<Table>> {
        let proposals = self.0.lock();
        let def = proposals.get(&table.id).filter(|def| def.based_on.as_ref() == Some(&table.def))?;
        Some(table.with_proposed(TableDef::clone(def)))
    }
}

/// The body's pieces, and their mapper for the table as they need it to be.
pub(super) async fn survey_body(
    load: &LoadTxn,
    request: &StreamLoad,
    table: TableId,
    read: &ReadOptions,
    rows: &RowOptions,
    proposals: Option<&Proposals>,
    body: ByteStream,
) -> Result<(BoxStream<'static, Result<Piece>>, Mapper)> {
    // The other formats are decompressed as they are read.
    let body = if read.format("").needs_seeking() { read.body_codec().decompress(body) } else { body };
    let (file, folder) = BodyReader::of(&load.txns.core).spool(body).await?;

    let (options, planner) = take_options(load, request, &mut request.options.clone())?;
    let plan = |table: &Arc<Table>| {
        let target = Target::for_load(&planner, table, &rows.partitions, &options)?;
        plan_mapping(&planner, &target, rows, &options, read.clone())
    };
    let present = planner.catalog.current(table)?;
    let table =
        proposals.and_then(|proposals| proposals.apply(present)).unwrap_or_else(|| Arc::clone(present));
    let (mut reader, mut mapper) = plan(&table)?;
    let mut survey = drift::survey(&table, &reader, rows);
    survey.add_file(&file, true).await?;
    if let Some(proposed) = drift::propose(&table, &survey)? {
        (reader, mapper) = plan(&proposed)?;
    }
    // The file must last as long as its pieces are read.
    Ok((reader.read_spooled(file).inspect(move |_| _ = &folder).boxed(), mapper))
}

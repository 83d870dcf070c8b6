//! ALTER TABLE for a change that the stored rows do not fit. They are loaded into new partitions, and one commit puts
//! those and the new definition in place of the old. Queries go on meanwhile; writes wait, and those already under
//! way fail.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::Expr;
use quayside_catalog::Edit;
use quayside_sql::ast::{Alteration, PartitionChoice, TableName};
use quayside_sql::build;
use quayside_storage::ReadMode;
use quayside_types::{Error, ErrorKind, KeyModel, Result};

use super::insertion::{Insertion, Source};
use super::modify::{CHANGED, lock_and_refresh};
use crate::ddl;
use crate::pipeline::target::{Effect, Target};
use crate::plan::planner::Planner;
use crate::scan::tablets::TabletTable;
use crate::txn::group;

pub(crate) async fn rebuild(mut planner: Planner, name: &TableName, changes: Vec<Alteration>) -> Result<()> {
    planner.reads_in = None;
    planner.variables.set("enable_insert_strict", Some("true".to_owned()))?;
    planner.variables.set("require_sequence_in_insert", Some("false".to_owned()))?;
    let (id, zone) = (planner.table(name)?.id, planner.env.zone);
    // Other DDL on the table waits for this too.
    let paused = planner.write_deadline().limit(group::pause(&planner.txns, vec![id])).await?;
    let lock = lock_and_refresh(&mut planner, id).await?;
    let old = Arc::clone(planner.catalog.current(id)?);
    let draw_ids = move |edit: &mut Edit| ddl::rebuilt_table(&mut edit.state, id, changes, zone);
    let new = Arc::new(planner.core.catalog.change((), draw_ids).await?);

    // A tombstone still beats a later row with a lower sequence.
    let mode = if old.def.model == KeyModel::Unique { ReadMode::WithTombstones } else { ReadMode::Visible };
    let source = TabletTable::new(&planner.core, &old, &[], old.def.columns.clone(), mode)?;
    planner.overrides.insert(CHANGED.to_owned(), Arc::new(source));
    let kept = new.def.columns.iter().filter_map(|column| {
        let before = old.def.columns.iter().find(|before| before.id == column.id)?;
        Some((column, Expr::Identifier(build::column_name(&before.name))))
    });
    let (columns, items): (Vec<_>, _) = kept.unzip();
    let rows = planner.query(build::select(items, vec![build::table(&[CHANGED], None, &[])], None)?).await?;

    let target = Target::new(&planner, &new, &PartitionChoice::All, Effect::Rebuild, false, false)?;
    let mut insertion = Insertion::begin(planner, None, new.database, None)?;
    let mut load = insertion.load.new_attempt();
    *load.lock.get_mut() = Some(lock);
    load.paused = Some(Arc::new(paused));
    let plan = insertion.plan_write(load, &target, &columns, Source::Query(rows)).await?;
    let outcome = insertion.run(&plan, "ALTER TABLE").await;
    outcome.map(drop).map_err(|error| {
        let bad_row = plan
            .load
            .counters
            .first_error()
            .map(|why| why.replace(" while enable_insert_strict is true", ""));
        bad_row.map_or(error, |why| Error::new(ErrorKind::DataQuality, why)).about("the table is unchanged")
    })
}

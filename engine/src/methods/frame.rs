//! Loads of rows that an embedding program has planned itself.

use std::sync::Arc;

use datafusion::logical_expr::dml::InsertOp;
use datafusion::prelude::DataFrame;
use quayside_catalog::{State, Table};
use quayside_dialect::Planned;
use quayside_sql::ast::PartitionChoice;
use quayside_types::{ColumnType, Result, bail};

use super::insert::INSERT;
use super::insertion::{Insertion, Origin, Source};
use super::values::listed_columns;
use crate::operator::Plan;
use crate::output::{Done, Heading};
use crate::pipeline::target::{Effect, Target};
use crate::plan::operators::load_operators;
use crate::plan::planner::Planner;
use crate::rights::User;
use crate::scan::reads::TableRead;
use crate::txn::TxnManager;
use crate::txn::conflicts::Reads;
use crate::txn::load::LoadTxn;
use crate::variables::Variables;

/// Appends the frame's rows under a label. Its columns go to the table's of the same name.
pub(crate) async fn load_frame(
    txns: &Arc<TxnManager>,
    frame: DataFrame,
    database: &str,
    table: &str,
    label: &str,
) -> Result<Done> {
    let (state, plan) = frame.into_parts();
    let planner = Planner::on_state(txns, Some(state), Variables::of_root(&txns.core));
    let table = Arc::clone(planner.catalog.table(database, table)?);
    let tracker = txns.track(INSERT, &User::root(), database);
    tracker.add_table(&table);
    let mut insertion = Insertion::begin(planner, Some(&tracker), table.database, Some(label))?;
    let load = async {
        let headings: Vec<Heading> = (plan.schema().fields().iter())
            .map(|field| Heading { name: field.name().clone(), column_type: ColumnType::of_field(field) })
            .collect();
        let names: Vec<String> = headings.iter().map(|heading| heading.name.clone()).collect();
        let columns = listed_columns(&table.def, Some(&names))?;
        let (load, target) = begin_write(&insertion, &table, Effect::Append)?;
        let source = Source::Query(Planned { plan, headings, names });
        let plan = insertion.plan_write(load, &target, &columns, source).await?;
        note_reads(&plan.load, &insertion.planner.catalog, &table, &plan.physical)?;
        insertion.run(&plan, INSERT).await
    };
    tracker.note(load.await)
}

/// For DataFusion's own INSERT and `DataFrame::write_table`, which bring a physical plan.
pub(crate) fn insert_plan(
    txns: &Arc<TxnManager>,
    table: &Arc<Table>,
    input: Plan,
    operation: InsertOp,
) -> Result<Plan> {
    let effect = match operation {
        InsertOp::Append => Effect::Append,
        InsertOp::Overwrite => Effect::Overwrite(None),
        InsertOp::Replace => {
            bail!(Unsupported, "REPLACE INTO is not supported: INSERT into a Unique Key table replaces rows")
        }
    };
    let planner = Planner::new(txns, Variables::of_root(&txns.core));
    let tracker = txns.track(INSERT, &User::root(), planner.catalog.database_name(table.database));
    let insertion = Insertion::begin(planner, Some(&tracker), table.database, None)?;
    let (mut load, target) = begin_write(&insertion, table, effect)?;
    load.add_write(&target);
    note_reads(&load, &insertion.planner.catalog, table, &input)?;
    let columns: Vec<_> = table.def.visible_columns().collect();
    let types = input.schema().fields().iter().map(|field| ColumnType::of_arrow(field.data_type())).collect();
    let mapper = insertion.mapper(&target, &columns, types, Origin::Values)?;
    Ok(load_operators(&Arc::new(load), [(input, Some(&mapper))]))
}

fn begin_write(insertion: &Insertion, table: &Arc<Table>, effect: Effect) -> Result<(LoadTxn, Arc<Target>)> {
    let target = Target::new(&insertion.planner, table, &PartitionChoice::All, effect, true, false)?;
    insertion.load.list_as_job();
    Ok((insertion.load.new_attempt(), target))
}

/// The program's scans are of tables as they were when it planned them, which may be long before `catalog`.
fn note_reads(load: &LoadTxn, catalog: &State, target: &Arc<Table>, rows: &Plan) -> Result<()> {
    let (mut snapshot, mut scans) = (catalog.clone(), Vec::new());
    snapshot.tables.insert(target.id, Arc::clone(target));
    for (scanned, scan) in TableRead::in_plan(rows)? {
        snapshot.tables.insert(scanned.id, scanned);
        scans.push(scan);
    }
    if !scans.is_empty() {
        _ = load.reads.set(Reads { snapshot: Arc::new(snapshot), scans });
    }
    Ok(())
}

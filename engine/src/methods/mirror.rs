//! One commit of tables that follow another database: its first copy, or some of its transactions. Rows are written
//! as they come, so a transaction may be of any size, and they all become visible together.

mod feed;

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, StringArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use futures::{TryStreamExt, future};
use quayside_catalog::{Column, DELETE_SIGN, Table, TableDef};
use quayside_cdc::{ColumnChange, CopyStream, Rows, SourceTable, Unchanged};
use quayside_sql::ast::{Alteration, ColumnDef, CreateTable, PartitionChoice};
use quayside_types::format::Formatter;
use quayside_types::{ColumnType, Privileges, Result, bail, error, parse};

use self::feed::FeedExec;
use super::insertion::{Insertion, Origin};
use super::values::in_memory;
use crate::ddl;
use crate::deadline::Deadline;
use crate::execution::load::LoadPlan;
use crate::operator::Plan;
use crate::pipeline::target::{Effect, Target};
use crate::plan::lookup::row_of_key;
use crate::plan::planner::Planner;
use crate::txn::history::LoadTracker;
use crate::txn::load::{CommitHook, Ending, LoadTxn};
use crate::txn::transaction::Transaction;

pub(crate) struct Mirror {
    insertion: Insertion,
    writes: Transaction,
    tracker: Arc<LoadTracker>,
    /// With the columns that they have after the changes so far.
    tables: Vec<Arc<Table>>,
}

/// What a copy does with what its table has.
pub(crate) enum Renewal {
    Keep,
    /// The columns to drop are those that the source no longer has, or has with another type.
    Overwrite {
        dropping: Vec<String>,
    },
    /// The source's key has changed, so the table gets this definition.
    Remake(Box<CreateTable>),
}

/// The rows for one table.
struct Input {
    table: Arc<Table>,
    effect: Effect,
    columns: Vec<Column>,
    rows: Plan,
}

/// The table's column for each of the source's.
fn columns_for(table: &Table, source: &SourceTable) -> Result<Vec<Column>> {
    let find = |name: &String| {
        let found = table.def.visible_columns().find(|column| column.is_named(name)).cloned();
        found.ok_or_else(|| {
            error!(Invalid, "table {} has no column {name}: add it, and resume the job", table.name)
        })
    };
    let columns: Vec<Column> =
        source.columns.iter().map(|column| find(&column.name)).collect::<Result<_>>()?;
    let mut seen = HashSet::new();
    match columns.iter().find(|column| !seen.insert(column.id)) {
        Some(twice) => bail!(
            Invalid,
            "two columns of {} are called {} but for their case: rename one",
            source.name,
            twice.name
        ),
        None => Ok(columns),
    }
}

/// A load would round a number to its column's scale. Here that would make the table differ from its source.
fn refuse_rounding(table: &Table, columns: &[Column], values: &[StringArray]) -> Result<()> {
    for (column, values) in columns.iter().zip(values) {
        let Some((_, scale)) = column.column_type.any_digits().filter(|_| !column.column_type.is_integer())
        else {
            continue;
        };
        let is_rounded = |text: &&str| {
            text.split_once('.')
                .is_some_and(|(_, fraction)| fraction.bytes().skip(scale.into()).any(|digit| digit != b'0'))
        };
        if let Some(text) = values.iter().flatten().find(is_rounded) {
            bail!(
                DataQuality,
                "{text} has more decimals than column {} of table {}, a {}: modify the column, or set load.strict_mode to false",
                column.name,
                table.name,
                column.column_type
            );
        }
    }
    Ok(())
}

fn batch_of(columns: Vec<StringArray>, sign: Option<ArrayRef>) -> Result<RecordBatch> {
    let rows = columns.first().map_or(0, Array::len);
    quayside_storage::batch(
        columns.into_iter().map(|column| Arc::new(column) as ArrayRef).chain(sign).collect(),
        rows,
    )
}

impl Mirror {
    pub(crate) fn begin(
        planner: Planner,
        tracker: &Arc<LoadTracker>,
        label: &str,
        tables: Vec<Arc<Table>>,
        strict: bool,
        max_filter_ratio: f64,
    ) -> Result<Self> {
        let Some(first) = tables.first() else { bail!(Internal, "a job follows no table") };
        let writes = Transaction::new(Deadline::never(&planner.cancel));
        let txn = Arc::new(planner.core.catalog.begin(first.database, label)?);
        // The tracker ends with the one commit, and not with each write.
        let mut load = LoadTxn::in_txn(&planner.txns, txn, None, &planner.cancel);
        load.ending = Ending::Join(Arc::clone(&writes.pending));
        load.set_max_filter_ratio(max_filter_ratio);
        tracker.watch(&load.counters);
        Ok(Self {
            insertion: Insertion { planner, load, strict },
            writes,
            tracker: Arc::clone(tracker),
            tables,
        })
    }

    async fn load(&self, inputs: Vec<Input>) -> Result<()> {
        let (planner, mut load, mut mapped) =
            (&self.insertion.planner, self.insertion.load.new_attempt(), Vec::new());
        for Input { table, effect, columns, rows } in inputs {
            self.tracker.add_table(&table);
            let target = Target::new(planner, &table, &PartitionChoice::All, effect, true, false)?;
            let types =
                rows.schema().fields().iter().map(|field| ColumnType::of_arrow(field.data_type())).collect();
            mapped.push((
                rows,
                self.insertion.mapper(&target, &Vec::from_iter(&columns), types, Origin::Values)?,
            ));
            load.add_write(&target);
        }
        self.insertion.run(&LoadPlan::of_inputs(load, &mapped, planner.task_context()), "").await?;
        self.writes.end_write(&planner.core).await;
        Ok(())
    }

    /// A write whose `effect`, or whose table's new columns, are all that it is for.
    async fn load_nothing(&self, table: Arc<Table>, effect: Effect) -> Result<()> {
        let columns =
            Vec::from_iter(table.def.visible_columns().filter(|column| column.generated.is_none()).cloned());
        let rows = in_memory(batch_of(vec![StringArray::new_null(0); columns.len()], None)?)?;
        self.load(vec![Input { table, effect, columns, rows }]).await
    }

    async fn remake(&mut self, index: usize, statement: Box<CreateTable>) -> Result<()> {
        let (old, planner) = (Arc::clone(&self.tables[index]), &self.insertion.planner);
        let (database, zone) = (old.database, planner.env.zone);
        // This change only draws ids.
        let new = planner
            .core
            .catalog
            .change((), move |edit| ddl::new_table(&mut edit.state, database, &statement, zone))
            .await?;
        let def = Arc::new(TableDef { rebuilds: old.def.rebuilds + 1, ..TableDef::clone(&new.def) });
        self.tables[index] = Arc::new(Table { def, partitions: new.partitions, ..Table::clone(&old) });
        Ok(())
    }

    /// The tables get any columns that they lack.
    pub(crate) async fn copy(
        &mut self,
        sources: &[SourceTable],
        streams: Vec<CopyStream>,
        renewals: Vec<Renewal>,
    ) -> Result<()> {
        let (mut inputs, mut feeds) = (Vec::new(), Vec::from_iter(streams.iter().map(|_| Vec::new())));
        for ((index, source), renewal) in sources.iter().enumerate().zip(renewals) {
            let (effect, dropping) = match renewal {
                Renewal::Keep => (Effect::Append, Vec::new()),
                Renewal::Overwrite { dropping } => (Effect::Overwrite(None), dropping),
                Renewal::Remake(statement) => {
                    self.remake(index, statement).await.map(|()| (Effect::Rebuild, Vec::new()))?
                }
            };
            let added = source
                .columns
                .iter()
                .map(|column| ColumnChange::Add { column: column.clone(), earlier_rows: None });
            self.alter(index, dropping.into_iter().map(ColumnChange::Drop).chain(added).collect()).await?;
            let table = Arc::clone(&self.tables[index]);
            let columns = columns_for(&table, source)?;
            let (rows, senders) = FeedExec::plan(
                batch_of(vec![StringArray::new_null(0); columns.len()], None)?.schema(),
                streams.len(),
            );
            feeds
                .iter_mut()
                .zip(senders)
                .for_each(|(feed, sender)| feed.push((Arc::clone(&table), columns.clone(), sender)));
            inputs.push(Input { table, effect, columns, rows });
        }
        if streams.is_empty() {
            return Ok(());
        }
        let strict = self.insertion.strict;
        let pass_on = |(mut stream, feeds): (CopyStream, Vec<_>)| {
            tokio_util::task::AbortOnDropHandle::new(tokio::spawn(async move {
                while let Some((index, values)) = stream.try_next().await? {
                    let (table, columns, sender): &(Arc<Table>, Vec<Column>, feed::Sender) = &feeds[index];
                    strict.then(|| refuse_rounding(table, columns, &values)).transpose()?;
                    // The load has failed, and says why.
                    if sender.send(batch_of(values, None)?).await.is_err() {
                        break;
                    }
                }
                Ok::<_, quayside_types::Error>(())
            }))
        };
        let readers = streams
            .into_iter()
            .zip(feeds)
            .map(pass_on)
            .map(|reader| async { reader.await.map_err(|cause| error!(Internal, "{cause}"))? });
        // A stream that fails ends its feeds like one that is whole, so both must have succeeded.
        future::try_join(future::try_join_all(readers), self.load(inputs)).await.map(drop)
    }

    pub(crate) async fn write(&self, index: usize, source: &SourceTable, rows: Rows) -> Result<()> {
        let (table, Rows { columns: mut values, is_deletion, unchanged }) =
            (Arc::clone(&self.tables[index]), rows);
        let mut columns = columns_for(&table, source)?;
        if !unchanged.is_empty() {
            self.fill_in(&table, source, &columns, &mut values, &unchanged).await?;
        }
        self.insertion.strict.then(|| refuse_rounding(&table, &columns, &values)).transpose()?;
        columns.push(table.def.columns[table.def.position(DELETE_SIGN)?].clone());
        let rows = in_memory(batch_of(values, Some(cast(&is_deletion, &DataType::Int8)?))?)?;
        let loaded = self.load(vec![Input { table, effect: Effect::Append, columns, rows }]).await;
        loaded.map_err(|error| error.about(format_args!("table {}", source.name)))
    }

    /// Takes the values that the log leaves out from the rows that the table has.
    async fn fill_in(
        &self,
        table: &Table,
        source: &SourceTable,
        columns: &[Column],
        values: &mut [StringArray],
        unchanged: &[Unchanged],
    ) -> Result<()> {
        let planner = &self.insertion.planner;
        let visible = self
            .writes
            .with_own_writes(&planner.txns, &planner.catalog, planner.catalog.current(table.id)?)
            .await?;
        let mut found: Vec<Vec<(usize, Option<String>)>> = vec![Vec::new(); columns.len()];
        for Unchanged { row, columns: missing, key } in unchanged {
            let part = |column: &Column| {
                let at = source.key.iter().position(|name| column.is_named(name));
                parse::literal(at.map(|at| key[at].as_str()), &column.column_type)
            };
            let typed_key =
                table.def.columns[..table.def.key_count()].iter().map(part).collect::<Result<_>>()?;
            let wanted = Vec::from_iter(missing.iter().map(|at| columns[*at].clone()));
            let Some(stored) = row_of_key(&planner.core, Arc::clone(&visible), typed_key, wanted).await?
            else {
                bail!(
                    Invalid,
                    "table {} lacks the row ({}), whose large values an update leaves as they were: copy again",
                    table.name,
                    key.join(", ")
                )
            };
            for (at, value) in missing.iter().zip(stored) {
                found[*at].push((*row, Formatter::new(&value, &columns[*at].column_type)?.text(0)));
            }
        }
        for (values, found) in values.iter_mut().zip(&found).filter(|(_, found)| !found.is_empty()) {
            let mut cells = Vec::from_iter(&*values);
            found.iter().for_each(|(row, value)| cells[*row] = value.as_deref());
            *values = StringArray::from(cells);
        }
        Ok(())
    }

    pub(crate) async fn truncate(&self, index: usize) -> Result<()> {
        self.load_nothing(Arc::clone(&self.tables[index]), Effect::Overwrite(None)).await
    }

    /// Skips a change that someone has made by hand already.
    pub(crate) async fn alter(&mut self, index: usize, changes: Vec<ColumnChange>) -> Result<()> {
        let (table, planner) = (&self.tables[index], &self.insertion.planner);
        let mut def = TableDef::clone(&table.def);
        for change in changes {
            let (alteration, backfill) = match change {
                ColumnChange::Add { column, earlier_rows } if def.find(&column.name).is_none() => {
                    parse::literal(earlier_rows.as_deref(), &column.column_type)
                        .map_err(|error| error.about(&column.name))?;
                    let column =
                        ColumnDef { nullable: Some(true), ..ColumnDef::new(column.name, column.column_type) };
                    (Alteration::AddColumn { column, position: None, if_not_exists: false }, earlier_rows)
                }
                ColumnChange::Drop(name) => (Alteration::DropColumn { name, if_exists: true }, None),
                ColumnChange::Rename { from, to } if def.find(&from).is_some() => {
                    (Alteration::RenameColumn { from, to }, None)
                }
                ColumnChange::Widen(column)
                    if !ddl::holds(
                        &def.columns[def.position(&column.name)?].column_type,
                        &column.column_type,
                    ) =>
                {
                    (Alteration::ModifyColumn(ColumnDef::new(column.name, column.column_type), None), None)
                }
                _ => continue,
            };
            def = ddl::altered_columns(table, def, alteration, planner.env.zone).map_err(|error| {
                error.about(format_args!(
                    "table {} must be copied again, with \"offset\" = \"initial\"",
                    table.name
                ))
            })?;
            if let (Some(value), Some(added)) =
                (backfill, def.columns.iter_mut().rfind(|column| !column.hidden))
            {
                added.backfill = Some(value);
            }
        }
        if def == *table.def {
            return Ok(());
        }
        planner.rights().require(Privileges::ALTER, &planner.rights().scope_of(table))?;
        self.load_nothing(table.with_proposed(def.clone()), Effect::Append).await?;
        Arc::make_mut(&mut self.tables[index]).def = Arc::new(def);
        Ok(())
    }

    /// A commit that is not `listed` enters the history only if it has rejected rows, since there may be ten a second.
    pub(crate) async fn commit(&self, hook: CommitHook, listed: bool) -> Result<()> {
        let (txns, mut commit) =
            (&self.insertion.planner.txns, std::mem::take(&mut *self.writes.pending.lock()));
        let listed = listed || self.insertion.load.counters.counts().filtered > 0;
        commit.trackers.extend(listed.then(|| Arc::clone(&self.tracker)));
        self.insertion
            .load
            .deadline
            .limit(commit.lock(txns))
            .await?
            .publish_with(txns, move |edit| hook(edit))
            .await?;
        self.tracker.discard();
        Ok(())
    }
}

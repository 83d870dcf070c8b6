//! The table that a load writes, and how rows find their tablets in it. It is fixed before the first row.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use quayside_catalog::{Partition, Table, TableDef};
use quayside_sql::ast::PartitionChoice;
use quayside_storage::{NewKeys, Router, staged_def};
use quayside_types::{Aggregation, KeyModel, PartitionId, Privileges, Result, bail};
use serde::{Deserialize, Serialize};

use super::options::{LoadOptions, UpdateMode};
use crate::backend::Backends;
use crate::context::Context;

/// What the commit does besides adding rows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Effect {
    Append,
    /// The rows are patches for a partial update.
    Patch(NewKeys),
    /// Empties these partitions first. `None` is every regular one.
    Overwrite(Option<Vec<PartitionId>>),
    OverwriteTouched,
    /// The table is not in the catalog yet.
    Create,
    /// The table takes the place of the one with its id.
    Rebuild,
}

/// What a backend needs in order to route and write as the coordinator would.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Routing {
    table: Arc<Table>,
    chosen: Vec<Arc<Partition>>,
    /// The rest, if the default partition is among the chosen.
    others: Vec<Arc<Partition>>,
    effect: Effect,
    may_create: bool,
    single_tablet: bool,
}

pub(crate) struct Target {
    pub(crate) table: Arc<Table>,
    pub(crate) effect: Effect,
    pub(crate) partitions: PartitionChoice,
    pub(crate) router: Router,
    pub(crate) routing: Routing,
    pub(crate) backends: Backends,
    /// The columns that are written, and how their equal keys fold.
    pub(crate) written: Arc<TableDef>,
    /// The written columns, then each row's [`quayside_storage::Slot`].
    pub(crate) schema: SchemaRef,
    /// The lowest AUTO_INCREMENT value that the load has drawn.
    pub(crate) first_id: parking_lot::Mutex<Option<i64>>,
}

impl Target {
    pub(crate) fn new(
        context: &Context,
        table: &Arc<Table>,
        partitions: &PartitionChoice,
        effect: Effect,
        may_create: bool,
        single_tablet: bool,
    ) -> Result<Arc<Self>> {
        let needed = if effect == Effect::Rebuild { Privileges::ALTER } else { Privileges::LOAD };
        context.rights().require(needed, &context.rights().scope_of(table))?;
        if !context.refreshes_view {
            table.refuse_view()?;
        }
        let mut table = Arc::clone(table);
        if context.is_dry_run {
            // So that it uses up no AUTO_INCREMENT values.
            Arc::make_mut(&mut table).generated = Arc::new(table.generated.load(Ordering::SeqCst).into());
        }
        let def = &table.def;
        if def.property("mutable") == Some("false") && effect != Effect::Rebuild {
            bail!(Invalid, "table {} takes no loads: its property mutable is false", table.name);
        }
        if single_tablet && !def.hash_columns.is_empty() {
            bail!(Invalid, "load_to_single_tablet needs a table with RANDOM distribution");
        }
        if matches!(effect, Effect::Patch(_)) && def.model != KeyModel::Unique {
            bail!(Invalid, "a partial update needs a Unique Key table, and {} is not one", table.name);
        }
        let chosen = match partitions {
            PartitionChoice::Named { names, temporary } => {
                let chosen = table.choose_partitions(names)?;
                if let Some(wrong) = chosen.iter().find(|partition| partition.temporary != *temporary) {
                    bail!(
                        Invalid,
                        "partition {} is {}a temporary partition",
                        wrong.name,
                        if wrong.temporary { "" } else { "not " }
                    );
                }
                chosen
            }
            _ => table.choose_partitions(&[])?,
        };
        let is_named = matches!(partitions, PartitionChoice::Named { .. });
        let effect = match (effect, partitions) {
            (Effect::Overwrite(_), PartitionChoice::Touched) => Effect::OverwriteTouched,
            (Effect::Overwrite(_), _) => {
                Effect::Overwrite(is_named.then(|| chosen.iter().map(|partition| partition.id).collect()))
            }
            (other, _) => other,
        };
        let is_beside_default = |other: &&Arc<Partition>| {
            let default = chosen.iter().find(|partition| partition.bounds.is_default());
            default.is_some_and(|default| {
                default.temporary == other.temporary && chosen.iter().all(|one| one.id != other.id)
            })
        };
        let routing = Routing {
            table: Arc::clone(&table),
            others: table.live_partitions().filter(|_| is_named).filter(is_beside_default).cloned().collect(),
            chosen,
            effect,
            may_create: may_create && !is_named,
            single_tablet,
        };
        Ok(Arc::new(Self {
            partitions: partitions.clone(),
            ..Self::of_routing(routing, context.backends()?)?
        }))
    }

    pub(crate) fn of_routing(routing: Routing, backends: Backends) -> Result<Self> {
        let Routing { table, chosen, others, effect, may_create, single_tablet } = routing.clone();
        let def = &table.def;
        let written =
            if matches!(effect, Effect::Patch(_)) { Arc::new(staged_def(def)) } else { Arc::clone(def) };
        let fields =
            written.columns.iter().map(|column| Field::new(&column.name, column.column_type.arrow(), true));
        Ok(Self {
            table: Arc::clone(&table),
            first_id: Default::default(),
            backends,
            partitions: PartitionChoice::All,
            routing,
            effect,
            router: Router::new(Arc::clone(def), &chosen, &others, may_create, single_tablet)?,
            schema: Arc::new(Schema::new(
                fields.chain([Field::new("__tablet", DataType::UInt32, false)]).collect::<Vec<_>>(),
            )),
            written,
        })
    }

    pub(crate) fn for_load(
        context: &Context,
        table: &Arc<Table>,
        partitions: &PartitionChoice,
        options: &LoadOptions,
    ) -> Result<Arc<Self>> {
        let effect = if options.update_mode == UpdateMode::Upsert {
            Effect::Append
        } else {
            Effect::Patch(options.new_keys)
        };
        Self::new(context, table, partitions, effect, true, options.single_tablet)
    }

    /// The table's name, and what becomes of its old rows.
    pub(crate) fn describe(&self) -> String {
        let effect = match self.effect {
            Effect::Append => "",
            Effect::Patch(_) => " (partial update)",
            Effect::Overwrite(_) | Effect::OverwriteTouched => " (overwrite)",
            Effect::Create => " (create)",
            Effect::Rebuild => " (rebuild)",
        };
        format!("{}{effect}", self.table.name)
    }

    /// Whether the commit has to read the table's rows, and so may refuse the load's.
    pub(crate) fn needs_stored_rows(&self) -> bool {
        self.is_patch() || has_exact_sums(&self.table.def)
    }

    pub(crate) fn is_patch(&self) -> bool {
        matches!(self.effect, Effect::Patch(_))
    }
}

/// Whether a commit must check the table's sums for overflow.
pub(crate) fn has_exact_sums(def: &TableDef) -> bool {
    def.columns
        .iter()
        .any(|column| column.aggregation == Some(Aggregation::Sum) && !column.column_type.is_float())
}

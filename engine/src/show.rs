//! SHOW and DESC. Each builds a small table; WHERE, ORDER BY and LIMIT then run over it as a query.

mod create_table;
mod loads;
mod routines;
mod schema;
mod transactions;

use std::sync::Arc;

use datafusion::arrow::array::StringArray;
use datafusion::arrow::compute::kernels::comparison::{ilike, like};
use datafusion::datasource::MemTable;
use datafusion::sql::sqlparser::ast::Query;
use futures::TryStreamExt;
pub(crate) use loads::chosen_jobs;
use quayside_sql::ast::{SHOW_TABLE, Show, TableName};
use quayside_types::{ColumnType, Result, Zone, bail, format};

use crate::dialect::Planner;
use crate::error::Lift;
use crate::load::LastInsert;
use crate::output::{Heading, Rows};
use crate::session::run_query;

const BROKER_LOAD_HELP: &str = include_str!("show/broker_load.txt");

struct Listing {
    headings: Vec<Heading>,
    rows: Vec<Vec<Option<String>>>,
    /// The column that LIKE tests.
    like_column: usize,
}

/// A value in a listing.
trait Cell {
    fn cell(&self) -> Option<String>;
}

macro_rules! cells {
    ($($type:ty),+) => {$(
        impl Cell for $type {
            fn cell(&self) -> Option<String> {
                Some(self.to_string())
            }
        }
    )+};
}
cells!(&str, String, i64, u64, usize, u32, u16, bool);

impl<T: Cell> Cell for Option<T> {
    fn cell(&self) -> Option<String> {
        self.as_ref()?.cell()
    }
}

const NULL: Option<&str> = None;

impl Listing {
    /// `names` are separated by commas. One that ends in `#` is a column of numbers.
    fn new(names: &str) -> Self {
        let heading = |name: &str| {
            let column_type = if name.ends_with('#') { ColumnType::BigInt } else { ColumnType::String };
            Heading { name: name.trim().trim_end_matches('#').to_owned(), column_type }
        };
        Self { headings: names.split(',').map(heading).collect(), rows: Vec::new(), like_column: 0 }
    }

    fn add(&mut self, cells: &[&dyn Cell]) {
        self.rows.push(cells.iter().take(self.headings.len()).map(|cell| cell.cell()).collect());
    }

    fn sorted(mut self) -> Self {
        self.rows.sort();
        self
    }

    fn keep_like(&mut self, pattern: &str, any_case: bool) -> Result<()> {
        let names: StringArray = self.rows.iter().map(|row| row[self.like_column].as_deref()).collect();
        let matches = if any_case { ilike } else { like }(&names, &StringArray::new_scalar(pattern))?;
        let mut matches = matches.iter();
        self.rows.retain(|_| matches.next() == Some(Some(true)));
        Ok(())
    }

    async fn refined(self, mut planner: Planner, query: Option<Box<Query>>) -> Result<Rows> {
        let rows = Rows::from_text(self.headings, &self.rows)?;
        let Some(query) = query else { return Ok(rows) };
        let table =
            MemTable::try_new(Heading::schema(&rows.headings), vec![rows.batches.try_collect().await?])
                .lift()?;
        planner.overrides.insert(SHOW_TABLE.to_owned(), Arc::new(table));
        // One partition keeps the listing's order.
        planner.state.config_mut().options_mut().execution.target_partitions = 1;
        run_query(&planner, query).await
    }
}

fn time(instant: i64, zone: Zone) -> String {
    format::datetime(zone.to_local(instant), 0)
}

pub(crate) async fn show(
    planner: Planner,
    what: Show,
    like: Option<String>,
    mut refine: Option<Box<Query>>,
    last_insert: Option<&LastInsert>,
) -> Result<Rows> {
    let any_case = !matches!(what, Show::Databases | Show::Tables { .. });
    let mut listing = match what {
        Show::Databases => schema::databases(&planner),
        Show::Tables { database, full } => schema::tables(&planner, &database, full)?,
        Show::Columns { table, full } => schema::columns(&planner, &table, full).await?,
        Show::Function { name, properties } => schema::function(&planner, &name, properties).await?,
        Show::CreateTable(name) => create_table::show(&planner, &name)?,
        Show::Partitions { table, temporary } => schema::partitions(&planner, &table, temporary)?,
        Show::DynamicPartitionTables { database } => schema::dynamic_tables(&planner, &database)?,
        Show::Tablets(table) => schema::tablets(&planner, &table)?,
        Show::RecycleBin => schema::recycle_bin(&planner),
        Show::Loads { database } => {
            refine.iter_mut().for_each(|query| loads::loosen(query));
            loads::loads(&planner, &database)?.0
        }
        Show::LoadWarnings { database, url, chosen } => {
            return loads::warnings(planner, &database, url, chosen).await;
        }
        Show::StreamLoads { database } => {
            if let Some(query) = &mut refine {
                loads::loosen(query);
                transactions::match_status(query, "Status");
            }
            transactions::stream_loads(&planner, &database)?
        }
        Show::Transactions { database } => {
            transactions::transactions(&planner, &database, refine.as_deref_mut())?
        }
        Show::CreateLoad(label) => loads::create_load(&planner, &label)?,
        Show::Routines { all, database, name } => routines::jobs(&planner, all, &database, name.as_deref())?,
        Show::RoutineTasks { database, name } => routines::tasks(&planner, &TableName { database, name })?,
        Show::CreateRoutine { all, name } => routines::create(&planner, all, &name)?,
        Show::LastInsert => loads::last_insert(last_insert),
        other => server(&planner, &other)?,
    };
    if let Some(pattern) = like {
        listing.keep_like(&pattern, any_case)?;
    }
    listing.refined(planner, refine).await
}

fn server(planner: &Planner, what: &Show) -> Result<Listing> {
    let engine = &planner.engine;
    let started = time(engine.started_at, planner.env.zone);
    let mut listing;
    match what {
        Show::Backends => {
            listing = Listing::new(
                "BackendId#, Host, HttpPort#, LastStartTime, Alive, ComputeGroup, TaskSlots#, BusySlots#, Version",
            );
            for backend in &engine.backends.0 {
                let (port, version) = (engine.http_port.get().copied(), env!("CARGO_PKG_VERSION"));
                listing.add(&[
                    &backend.id.0,
                    &"127.0.0.1",
                    &port,
                    &started,
                    &true,
                    &backend.compute_group,
                    &backend.slots,
                    &backend.busy_slots(),
                    &version,
                ]);
            }
        }
        Show::Brokers => {
            listing = Listing::new("Name, Host, Port#, Alive, LastStartTime, LastUpdateTime, ErrMsg");
            planner.catalog.brokers.values().for_each(|broker| {
                listing.add(&[&broker.name, &broker.host, &broker.port, &true, &started, &started, &""])
            });
        }
        Show::Config => {
            listing = Listing::new("Key, Value, IsMutable, Comment");
            engine.settings().describe().iter().for_each(|setting| {
                listing.add(&[&setting.name, &setting.value, &setting.mutable, &setting.about])
            });
        }
        Show::Variables => {
            listing = Listing::new("Variable_name, Value");
            planner.variables.all().iter().for_each(|(name, value)| listing.add(&[name, value]));
        }
        Show::Help(topic)
            if ["broker load", "load label", "load"].contains(&topic.to_lowercase().as_str()) =>
        {
            listing = Listing::new("name, description, example");
            let (description, example) = BROKER_LOAD_HELP.split_once("Example\n").unwrap_or_default();
            listing.add(&[&"BROKER LOAD", &description, &example]);
        }
        Show::Help(topic) => {
            bail!(Invalid, "there is help on BROKER LOAD, but not on '{topic}': see the manual")
        }
        // Quayside raises errors rather than warnings.
        _ => listing = Listing::new("Level, Code#, Message"),
    }
    Ok(listing)
}

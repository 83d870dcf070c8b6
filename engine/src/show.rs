//! SHOW and DESC. Each builds a small table; WHERE, ORDER BY and LIMIT then run over it as a query.

mod backups;
mod create_table;
mod declarations;
mod exports;
mod file_jobs;
pub(crate) mod grants;
pub(crate) mod history;
mod jobs;
pub(crate) mod loads;
mod routines;
pub(crate) mod schema;
mod schema_changes;
mod server;
mod sizes;
mod system;
mod transactions;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::StringArray;
use datafusion::arrow::compute::kernels::comparison::{ilike, like};
use datafusion::catalog::TableProvider;
use datafusion::datasource::MemTable;
use datafusion::sql::sqlparser::ast::Query;
use futures::TryStreamExt;
use quayside_functions::Lift;
use quayside_sql::ast::{SHOW_TABLE, Show, TableName};
use quayside_types::{ColumnType, Properties, Result, Zone, bail, format};

use self::schema::Style;
use crate::execution::query::run_query;
use crate::methods::insert::LastInsert;
use crate::output::{Heading, Rows};
use crate::plan::planner::{Planner, SystemTables};
use crate::services::Services;

const BROKER_LOAD_HELP: &str = include_str!("show/broker_load.txt");

pub(crate) struct Listing {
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
    /// `names` are separated by commas. One that ends in `#` is a column of numbers, in `@` of times, and in
    /// `(n)` a VARCHAR.
    fn new(names: &str) -> Self {
        let heading = |name: &str| {
            let (name, length) = name.trim_end_matches(')').split_once('(').unwrap_or((name, ""));
            let column_type = match name.chars().last() {
                _ if let Ok(length) = length.parse() => ColumnType::Varchar(length),
                Some('#') => ColumnType::BigInt,
                Some('@') => ColumnType::DateTime(Some(3)),
                _ => ColumnType::String,
            };
            Heading { name: name.trim().trim_end_matches(['#', '@']).to_owned(), column_type }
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

    fn renamed(mut self, names: &str) -> Self {
        self.headings
            .iter_mut()
            .zip(names.split(','))
            .for_each(|(heading, name)| name.trim().clone_into(&mut heading.name));
        self
    }

    async fn into_table(self) -> Result<Arc<dyn TableProvider>> {
        let rows = Rows::from_text(self.headings, &self.rows)?;
        Ok(Arc::new(
            MemTable::try_new(Heading::schema(&rows.headings), vec![rows.batches.try_collect().await?])
                .lift()?,
        ))
    }

    async fn refined(self, mut planner: Planner, query: Option<Box<Query>>) -> Result<Rows> {
        let Some(query) = query else { return Rows::from_text(self.headings, &self.rows) };
        planner.overrides.insert(SHOW_TABLE.to_owned(), self.into_table().await?);
        // One partition keeps the listing's order.
        planner.state.config_mut().options_mut().execution.target_partitions = 1;
        run_query(&planner, query).await
    }
}

fn time(instant: i64, zone: Zone) -> String {
    format::datetime(zone.to_local(instant), 0)
}

pub(crate) async fn show(
    services: &Services,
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
        Show::Columns { table, full } => {
            schema::columns(&planner, &table, if full { Style::Full } else { Style::Show }).await?
        }
        Show::Describe(table) => schema::columns(&planner, &table, Style::Describe).await?,
        Show::DescribeAll(table) => declarations::describe_all(&planner, &table).await?,
        Show::Indexes { table, with_key } => declarations::indexes(&planner, &table, with_key).await?,
        Show::Constraints(table) => declarations::constraints(&*planner.table(&table)?),
        Show::Builds { database, of_indexes } => declarations::builds(&planner, &database, of_indexes)?,
        Show::CreateMaterializedView { name, table } => {
            declarations::create_view(&*planner.table(&table)?, &name)?
        }
        Show::CreateRefreshedView(name) => jobs::create_view(&planner, &name)?,
        Show::Data { database, table } => sizes::data(&planner, database, table)?,
        Show::Views { database } => schema::views(&planner, &database)?,
        Show::Functions => {
            let mut listing = Listing::new("Function Name");
            quayside_functions::names()
                .filter(|name| !name.starts_with("__"))
                .for_each(|name| listing.add(&[&name]));
            listing.sorted()
        }
        Show::TableStatus { database } => system::table_status(&planner, planner.database(&database)?)?,
        Show::CreateDatabase(name) => {
            let mut listing = Listing::new("Database, Create Database");
            listing.add(&[
                &planner.catalog.database(&name)?.name,
                &format!("CREATE DATABASE {}", quayside_sql::quote_name(&name)),
            ]);
            listing
        }
        Show::Function { name, properties } => schema::function(&planner, &name, properties).await?,
        Show::CreateTable(name) => create_table::show(&planner, &name)?,
        Show::Partitions { table, temporary } => schema::partitions(&planner, &table, temporary)?,
        Show::DynamicPartitionTables { database } => schema::dynamic_tables(&planner, &database)?,
        Show::SchemaChanges { database } => schema_changes::jobs(&planner, &database)?,
        Show::Tablets(table) => schema::tablets(&planner, &table)?,
        Show::Backups(folder) => backups::backups(&planner, folder).await?,
        Show::RecycleBin => schema::recycle_bin(&planner),
        Show::Loads { database } => {
            refine.iter_mut().for_each(|query| loads::loosen(query));
            loads::loads(services, &planner, &database)?
        }
        Show::Exports { database } => exports::jobs(&planner, &database, refine.as_deref_mut())?,
        Show::LoadWarnings { database, url, chosen } => {
            return loads::warnings(services, planner, &database, url, chosen).await;
        }
        Show::StreamLoads { database } => {
            if let Some(query) = &mut refine {
                loads::loosen(query);
                transactions::match_status(query, "Status");
            }
            transactions::stream_loads(&planner, &database).await?
        }
        Show::Transactions { database } => {
            transactions::transactions(&planner, &database, refine.as_deref_mut())?
        }
        Show::CreateLoad(label) => loads::create_load(services, &planner, &label)?,
        Show::Routines { all, database, name } => {
            routines::jobs(services, &planner, all, &database, name.as_deref())?
        }
        Show::RoutineTasks { database, name } => {
            routines::tasks(services, &planner, &TableName { database, name })?
        }
        Show::CreateRoutine { all, name } => routines::create(&planner, all, &name)?,
        Show::FileJobs { database, name } => {
            let database = planner.catalog.database(planner.database(&database)?)?.id;
            file_jobs::jobs(services, &planner, |job| {
                job.database == database && name.as_ref().is_none_or(|name| *name == job.name)
            })?
        }
        Show::LastInsert => loads::last_insert(last_insert),
        Show::Server(what) => server::listing(services, &planner, what),
        Show::Grants(user) => grants::of_user(&planner, user)?,
        Show::AllGrants => grants::of_all(&planner),
        Show::Roles => grants::roles(&planner),
        Show::Property(user) => grants::properties(&planner, user)?,
        Show::Help(topic) => help(&topic)?,
        Show::Variable(name) => {
            let value = if name == "search_path" {
                planner.database.clone().unwrap_or_default()
            } else {
                planner.variables.get(&name)?
            };
            Listing { rows: vec![vec![Some(value)]], ..Listing::new(&name) }
        }
    };
    if let Some(pattern) = like {
        listing.keep_like(&pattern, any_case)?;
    }
    listing.refined(planner, refine).await
}

fn help(topic: &str) -> Result<Listing> {
    if !["broker load", "load label", "load"].contains(&topic.to_lowercase().as_str()) {
        bail!(Invalid, "there is help on BROKER LOAD, but not on '{topic}': see the manual");
    }
    let mut listing = Listing::new("name, description, example");
    let (description, example) = BROKER_LOAD_HELP.split_once("Example\n").unwrap_or_default();
    listing.add(&[&"BROKER LOAD", &description, &example]);
    Ok(listing)
}

#[async_trait]
impl SystemTables for Services {
    async fn table(&self, planner: &Planner, database: &str, name: &str) -> Result<Arc<dyn TableProvider>> {
        match history::table(planner, name).filter(|_| !database.eq_ignore_ascii_case("mysql")) {
            Some(table) => Ok(Arc::new(table)),
            None => system::listing(self, planner, database, name)?.into_table().await,
        }
    }

    async fn function(
        &self,
        planner: &Planner,
        name: &str,
        properties: Properties,
    ) -> Result<Arc<dyn TableProvider>> {
        jobs::function(self, planner, name, properties).await?.into_table().await
    }
}

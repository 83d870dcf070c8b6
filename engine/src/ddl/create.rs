//! Checks a CREATE TABLE and builds the table.

use std::sync::Arc;

use quayside_catalog::{Bounds, Column, DELETE_SIGN, Partitioning, SEQUENCE, State, Table, TableDef};
use quayside_dialect::Planned;
use quayside_sql::ast::{self, ColumnDef, CreateTable};
use quayside_types::{
    ColumnId, ColumnType, DatabaseId, DefaultValue, KeyModel, MAX_VARCHAR, Result, TableId, TimeUnit, Zone,
    bail, parse_flag,
};

use super::{columns, declarations, partitions, properties, schedule};

const DEFAULT_BUCKETS: u32 = 10;
/// How many leading columns sort a table that names no key.
const IMPLIED_KEYS: usize = 3;
const WITHOUT_KEYS: &str = "enable_duplicate_without_keys_by_default";

pub(crate) fn new_table(
    state: &mut State,
    database: DatabaseId,
    statement: &CreateTable,
    zone: Zone,
) -> Result<Table> {
    let mut def = definition(statement)?;
    def.time_zone = def.columns.iter().any(|column| column.generated.is_some()).then(|| zone.to_string());
    statement.declarations.iter().try_for_each(|declared| declarations::add(&mut def, state, declared))?;
    let mut table = empty_table(state, database, statement.name.name.clone(), Arc::new(def));
    match &statement.partitioning {
        Some(partitioning) => partitions::add(&mut table, state, &partitioning.partitions, false, None)?,
        None => table.partitions.push(Arc::new(state.new_partition(
            table.name.clone(),
            Bounds::All,
            table.def.buckets,
        ))),
    }
    schedule::maintain_partitions(&mut table, state, zone)?;
    Ok(table)
}

fn empty_table(state: &mut State, database: DatabaseId, name: String, def: Arc<TableDef>) -> Table {
    Table {
        id: TableId(state.new_ids(1)),
        database,
        name,
        dropped_at: None,
        def,
        generated: Arc::default(),
        owner: None,
        partitions: Vec::new(),
    }
}

pub(super) fn table_like(state: &mut State, database: DatabaseId, name: String, source: &Table) -> Table {
    let def =
        TableDef { schema_changes: Vec::new(), is_materialized_view: false, ..TableDef::clone(&source.def) };
    let mut table = empty_table(state, database, name, Arc::new(def));
    for partition in source.regular_partitions() {
        let name = if partition.bounds == Bounds::All { &table.name } else { &partition.name };
        table.partitions.push(Arc::new(state.new_partition(
            name.clone(),
            partition.bounds.clone(),
            partition.buckets,
        )));
    }
    table
}

/// Gives a CREATE TABLE AS the columns of its query.
pub(crate) fn define_columns(statement: &mut CreateTable, names: Vec<String>, query: &Planned) -> Result<()> {
    if !names.is_empty() && names.len() != query.names.len() {
        bail!(Invalid, "the table names {} columns, but its query has {}", names.len(), query.names.len());
    }
    let keys = statement.keys.iter().flat_map(|(_, names)| names);
    let partition_columns = statement.partitioning.iter().flat_map(|partitioning| &partitioning.columns);
    let hash_columns = statement.distribution.iter().flat_map(|distribution| &distribution.hash_columns);
    let ordered: Vec<String> =
        keys.chain(partition_columns).chain(hash_columns).map(|name| name.to_lowercase()).collect();
    let storable = |leaf: &ColumnType| match leaf {
        ColumnType::Null => ColumnType::TinyInt,
        ColumnType::DateTime(None) => ColumnType::DateTime(Some(6)),
        ColumnType::TimestampTz(None) => ColumnType::TimestampTz(Some(6)),
        ColumnType::Time(None) => ColumnType::Time(Some(6)),
        other => other.clone(),
    };
    for (name, heading) in if names.is_empty() { &query.names } else { &names }.iter().zip(&query.headings) {
        let must_sort = heading.column_type == ColumnType::String && ordered.contains(&name.to_lowercase());
        let column_type = if must_sort {
            ColumnType::Varchar(MAX_VARCHAR)
        } else {
            heading.column_type.without_null_keys().map_leaves(&storable)
        };
        statement
            .columns
            .push(ColumnDef { nullable: Some(true), ..ColumnDef::new(name.clone(), column_type) });
    }
    Ok(())
}

/// The model, and how many leading columns are its key.
fn model(statement: &CreateTable) -> Result<(KeyModel, usize)> {
    let columns = &statement.columns;
    let leading = |test: fn(&ColumnDef) -> bool| columns.iter().take_while(|column| test(column)).count();
    let (model, keys) = match &statement.keys {
        Some((model, names)) => {
            for (position, name) in names.iter().enumerate() {
                match columns.iter().position(|column| column.name.to_lowercase() == name.to_lowercase()) {
                    None => bail!(UnknownColumn, "Unknown column '{name}' in the key"),
                    Some(found) if found != position => bail!(
                        Invalid,
                        "key columns must be the table's first columns, in order, and {name} is not"
                    ),
                    Some(_) => {}
                }
            }
            (*model, names.len())
        }
        None if columns.iter().any(|column| column.aggregation.is_some()) => {
            (KeyModel::Aggregate, leading(|column| column.aggregation.is_none()))
        }
        None if columns.iter().any(|column| column.key) => {
            (KeyModel::Duplicate, leading(|column| column.key))
        }
        None if statement
            .properties
            .get(WITHOUT_KEYS)
            .map_or(Ok(false), |value| parse_flag(WITHOUT_KEYS, value))? =>
        {
            (KeyModel::Duplicate, 0)
        }
        None => {
            let to_first_varchar =
                leading(|column| !matches!(column.column_type, ColumnType::Varchar(_))) + 1;
            (
                KeyModel::Duplicate,
                leading(|column| column.column_type.can_be_key()).min(IMPLIED_KEYS).min(to_first_varchar),
            )
        }
    };
    if keys == 0 && model != KeyModel::Duplicate {
        bail!(Invalid, "an Aggregate Key table needs a key column first");
    }
    Ok((model, keys))
}

pub(super) fn definition(statement: &CreateTable) -> Result<TableDef> {
    let (model, keys) = model(statement)?;
    let mut def = TableDef {
        columns: Vec::new(),
        next_column_id: 1,
        model,
        sequence: None,
        partitioning: None,
        hash_columns: Vec::new(),
        buckets: partitions::check_buckets(
            statement
                .distribution
                .as_ref()
                .and_then(|distribution| distribution.buckets)
                .unwrap_or(DEFAULT_BUCKETS),
        )?,
        comment: statement.comment.clone(),
        properties: std::collections::BTreeMap::new(),
        schema_changes: Vec::new(),
        declarations: Vec::new(),
        rebuilds: 0,
        time_zone: None,
        is_materialized_view: false,
        based_on: None,
    };
    for (position, column) in statement.columns.iter().enumerate() {
        let column = columns::new_column(
            &mut def,
            &ColumnDef { key: column.key || position < keys, ..column.clone() },
        )?;
        def.columns.push(column);
    }
    let mut given = statement.properties.clone();
    if model == KeyModel::Unique {
        let sign = ColumnDef::new(DELETE_SIGN.to_owned(), ColumnType::TinyInt);
        add_hidden(
            &mut def,
            ColumnDef { nullable: Some(false), default: Some(DefaultValue::Literal("0".to_owned())), ..sign },
        )?;
    }
    add_sequence(
        &mut def,
        given.take("function_column.sequence_col"),
        given.take("function_column.sequence_type"),
    )?;
    columns::check(&def)?;
    def.partitioning =
        statement.partitioning.as_ref().map(|written| partitioning(&def, written)).transpose()?;
    def.hash_columns =
        match statement.distribution.as_ref().map(|distribution| &distribution.hash_columns[..]) {
            Some([]) if model == KeyModel::Unique => {
                bail!(Invalid, "a Unique Key table cannot use RANDOM distribution: hash it by its key")
            }
            Some([]) | None if model == KeyModel::Duplicate => Vec::new(),
            // Equal keys have to meet in one tablet to be folded.
            Some([]) | None => def.columns[..keys].iter().map(|column| column.id).collect(),
            Some(names) => layout_columns(&def, names, "Distribution")?,
        };
    properties::set(&mut def, &given)?;
    Ok(def)
}

/// Returns its position.
fn add_hidden(def: &mut TableDef, column: ColumnDef) -> Result<usize> {
    let visible = columns::new_column(def, &ColumnDef { name: "hidden".to_owned(), ..column.clone() })?;
    def.columns.push(Column { name: column.name, hidden: true, ..visible });
    Ok(def.columns.len() - 1)
}

pub(super) fn add_sequence(
    def: &mut TableDef,
    sequence_column: Option<String>,
    sequence_type: Option<String>,
) -> Result<()> {
    let sequence = match (sequence_column, sequence_type) {
        (None, None) => return Ok(()),
        _ if def.model != KeyModel::Unique => {
            bail!(Invalid, "function_column.sequence_col and sequence_type need a Unique Key table")
        }
        (Some(_), Some(_)) => {
            bail!(Invalid, "give function_column.sequence_col or function_column.sequence_type, not both")
        }
        (Some(name), None) => {
            def.position(&name).map_err(|error| error.about("function_column.sequence_col"))?
        }
        (None, Some(of)) => {
            add_hidden(def, ColumnDef::new(SEQUENCE.to_owned(), quayside_sql::parse_type(&of)?))?
        }
    };
    let Column { id, column_type, .. } = &def.columns[sequence];
    if !column_type.is_integer()
        && !column_type.is_temporal()
        && !matches!(column_type, ColumnType::TimestampTz(_))
    {
        bail!(Invalid, "Sequence type only support integer types and date types, not {column_type}");
    }
    def.sequence = Some(*id);
    Ok(())
}

/// The columns that choose a row's partition or bucket.
fn layout_columns(def: &TableDef, names: &[String], role: &str) -> Result<Vec<ColumnId>> {
    let mut ids = Vec::new();
    for name in names {
        let Some(column) = def.find(name).map(|at| &def.columns[at]) else {
            bail!(UnknownColumn, "{role} column({name}) doesn't exist")
        };
        if !column.column_type.can_be_key() {
            bail!(Invalid, "{role} column {name} cannot be of type {}", column.column_type);
        }
        if !column.key && def.model != KeyModel::Duplicate || ids.contains(&column.id) {
            bail!(
                Invalid,
                "{role} column {name} must be a key column of a Unique or Aggregate table, and be listed once"
            );
        }
        ids.push(column.id);
    }
    Ok(ids)
}

fn partitioning(def: &TableDef, written: &ast::Partitioning) -> Result<Partitioning> {
    let columns = layout_columns(def, &written.columns, "Partition")?;
    let first = &def.columns[def.positions(&columns)[0]].column_type;
    match written.unit {
        Some(_) if written.list || !first.is_temporal() => {
            bail!(Invalid, "date_trunc partitions by RANGE, on a DATE or DATETIME column")
        }
        Some(unit @ (TimeUnit::Microsecond | TimeUnit::Millisecond)) => {
            bail!(Invalid, "partitions cannot be one {} wide", unit.keyword())
        }
        Some(unit @ (TimeUnit::Second | TimeUnit::Minute | TimeUnit::Hour)) if *first == ColumnType::Date => {
            bail!(Invalid, "partitions of a DATE column cannot be one {} wide", unit.keyword())
        }
        None if written.auto && !written.list => {
            bail!(Invalid, "AUTO PARTITION BY RANGE needs date_trunc(column, 'unit')")
        }
        _ => Ok(Partitioning { list: written.list, auto: written.auto, columns, unit: written.unit }),
    }
}

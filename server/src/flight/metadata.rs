//! What drivers ask about the server and its tables. Each database is a schema of one catalog.

use std::sync::Arc;

use arrow_flight::sql::metadata::SqlInfoDataBuilder;
use arrow_flight::sql::{Command, SqlInfo, SqlSupportedTransaction};
use quayside::datafusion::arrow::array::{ArrayRef, Int32Array, RecordBatch, StringArray};
use quayside::{Result, Session, TableInfo};
use quayside_types::{bail, error};

use super::statements::portable;

pub(super) const CATALOG: &str = "internal";

pub(super) fn answer(session: &Session, command: Command) -> Result<RecordBatch> {
    let batch = match command {
        Command::CommandGetCatalogs(command) => {
            let mut catalogs = command.into_builder();
            catalogs.append(CATALOG);
            catalogs.build()
        }
        Command::CommandGetDbSchemas(command) => {
            let mut schemas = command.into_builder();
            session.databases().iter().for_each(|(_, name)| schemas.append(CATALOG, name));
            schemas.build()
        }
        Command::CommandGetTableTypes(command) => {
            let mut kinds = command.into_builder();
            ["TABLE", "VIEW"].iter().for_each(|kind| kinds.append(kind));
            kinds.build()
        }
        Command::CommandGetTables(command) => {
            let mut tables = command.into_builder();
            for TableInfo { database, name, model, columns, .. } in session.tables() {
                let schema =
                    portable(columns.iter().map(|column| (&column.name, &column.column_type))).schema()?;
                let kind = if model.is_some() { "TABLE" } else { "VIEW" };
                tables
                    .append(CATALOG, database, name, kind, &schema)
                    .map_err(|cause| error!(Internal, "{cause}"))?;
            }
            tables.build()
        }
        Command::CommandGetSqlInfo(command) => {
            let mut info = SqlInfoDataBuilder::new();
            info.append(SqlInfo::FlightSqlServerName, "Quayside");
            info.append(SqlInfo::FlightSqlServerVersion, env!("CARGO_PKG_VERSION"));
            info.append(SqlInfo::FlightSqlServerReadOnly, false);
            info.append(SqlInfo::FlightSqlServerSql, true);
            info.append(SqlInfo::FlightSqlServerSubstrait, false);
            // Drivers would turn autocommit off, and programs written for Doris never commit.
            info.append(SqlInfo::FlightSqlServerTransaction, SqlSupportedTransaction::None as i32);
            info.append(SqlInfo::FlightSqlServerBulkIngestion, true);
            info.append(SqlInfo::SqlIdentifierQuoteChar, "`");
            info.build().and_then(|info| command.into_builder(&info).build())
        }
        Command::CommandGetPrimaryKeys(command) => {
            let database = command.db_schema.as_deref().or(session.database()).unwrap_or_default();
            return primary_key(&session.table(database, &command.table)?);
        }
        other => bail!(Unsupported, "{} is not supported", other.type_url()),
    };
    batch.map_err(|cause| error!(Invalid, "{cause}"))
}

fn primary_key(table: &TableInfo) -> Result<RecordBatch> {
    let names = Vec::from_iter(table.primary_key().map(|column| column.name.as_str()));
    let each = |text: &str| Arc::new(StringArray::from(vec![text; names.len()])) as ArrayRef;
    Ok(RecordBatch::try_from_iter_with_nullable([
        ("catalog_name", each(CATALOG), true),
        ("db_schema_name", each(&table.database), true),
        ("table_name", each(&table.name), false),
        ("column_name", Arc::new(StringArray::from(names.clone())), false),
        ("key_name", each("PRIMARY"), true),
        ("key_sequence", Arc::new(Int32Array::from_iter_values(1..=names.len() as i32)), false),
    ])?)
}

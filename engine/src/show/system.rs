//! The databases `information_schema` and `mysql`. Their tables are listings, made when they are read.

use quayside_catalog::Grantee;
use quayside_sql::ast::ServerListing;
use quayside_types::{ColumnType, KeyModel, Privileges, Result, Scope, error};

use super::{Listing, NULL, file_jobs, history, routines, server, sizes};
use crate::jobs::routine;
use crate::plan::planner::Planner;
use crate::schema;
use crate::schema::TableInfo;
use crate::services::Services;

const FILLED: [&str; 22] = [
    "character_sets",
    "collations",
    "columns",
    "engines",
    "file_load_job",
    "file_load_ledger",
    "global_variables",
    "metadata_name_ids",
    "partitions",
    "processlist",
    "routine_load_job",
    "schema_privileges",
    "schemata",
    "session_variables",
    "statements",
    "statistics",
    "table_options",
    "table_privileges",
    "table_properties",
    "tables",
    "user_privileges",
    "views",
];

/// Things that Quayside has none of, but that tools look for.
const EMPTY: [(&str, &str); 10] = [
    (
        "column_privileges",
        "GRANTEE, TABLE_CATALOG, TABLE_SCHEMA, TABLE_NAME, COLUMN_NAME, PRIVILEGE_TYPE, IS_GRANTABLE",
    ),
    (
        "events",
        "EVENT_CATALOG, EVENT_SCHEMA, EVENT_NAME, DEFINER, EVENT_DEFINITION, STATUS, TIME_ZONE, EVENT_BODY, EVENT_TYPE, EXECUTE_AT@, INTERVAL_VALUE, \
        INTERVAL_FIELD, SQL_MODE, STARTS@, ENDS@, ON_COMPLETION, CREATED@, LAST_ALTERED@, LAST_EXECUTED@, EVENT_COMMENT",
    ),
    (
        "key_column_usage",
        "CONSTRAINT_CATALOG, CONSTRAINT_SCHEMA, CONSTRAINT_NAME, TABLE_CATALOG, TABLE_SCHEMA, TABLE_NAME, COLUMN_NAME, ORDINAL_POSITION#, \
        POSITION_IN_UNIQUE_CONSTRAINT#, REFERENCED_TABLE_SCHEMA, REFERENCED_TABLE_NAME, REFERENCED_COLUMN_NAME",
    ),
    (
        "parameters",
        "SPECIFIC_CATALOG, SPECIFIC_SCHEMA, SPECIFIC_NAME, ORDINAL_POSITION#, PARAMETER_MODE, PARAMETER_NAME, DATA_TYPE, DTD_IDENTIFIER, ROUTINE_TYPE",
    ),
    (
        "referential_constraints",
        "CONSTRAINT_CATALOG, CONSTRAINT_SCHEMA, CONSTRAINT_NAME, UNIQUE_CONSTRAINT_SCHEMA, UNIQUE_CONSTRAINT_NAME, MATCH_OPTION, \
        UPDATE_RULE, DELETE_RULE, TABLE_NAME, REFERENCED_TABLE_NAME",
    ),
    (
        "routines",
        "SPECIFIC_NAME, ROUTINE_CATALOG, ROUTINE_SCHEMA, ROUTINE_NAME, ROUTINE_TYPE, DTD_IDENTIFIER, ROUTINE_DEFINITION, ROUTINE_COMMENT, DEFINER, \
        ROUTINE_BODY, IS_DETERMINISTIC, SQL_DATA_ACCESS, SECURITY_TYPE, SQL_MODE, CREATED@, LAST_ALTERED@",
    ),
    (
        "table_constraints",
        "CONSTRAINT_CATALOG, CONSTRAINT_SCHEMA, CONSTRAINT_NAME, TABLE_SCHEMA, TABLE_NAME, CONSTRAINT_TYPE",
    ),
    (
        "triggers",
        "TRIGGER_CATALOG, TRIGGER_SCHEMA, TRIGGER_NAME, EVENT_MANIPULATION, EVENT_OBJECT_SCHEMA, EVENT_OBJECT_TABLE, ACTION_STATEMENT, ACTION_TIMING, DEFINER",
    ),
    ("check_constraints", "CONSTRAINT_CATALOG, CONSTRAINT_SCHEMA, CONSTRAINT_NAME, CHECK_CLAUSE"),
    ("plugins", "PLUGIN_NAME, PLUGIN_VERSION, PLUGIN_STATUS, PLUGIN_TYPE"),
];

pub(super) fn table_names(database: &str) -> Vec<&'static str> {
    if database.eq_ignore_ascii_case("mysql") {
        vec!["procs_priv", "user"]
    } else {
        FILLED.into_iter().chain(history::table_names()).chain(EMPTY.map(|(name, _)| name)).collect()
    }
}

pub(super) fn listing(services: &Services, planner: &Planner, database: &str, name: &str) -> Result<Listing> {
    let known = table_names(database).into_iter().find(|known| known.eq_ignore_ascii_case(name));
    let name = known
        .ok_or_else(|| error!(UnknownTable, "Table [{name}] does not exist in database [{database}]"))?;
    let visible = || schema::tables(&planner.catalog, planner.rights(), |_, _| true);
    let renamed = |what, names| server::listing(services, planner, what).renamed(names);
    let mut listing = match name {
        "character_sets" => {
            renamed(ServerListing::Charsets, "CHARACTER_SET_NAME, DESCRIPTION, DEFAULT_COLLATE_NAME, MAXLEN")
        }
        "collations" => renamed(
            ServerListing::Collations,
            "COLLATION_NAME, CHARACTER_SET_NAME, ID, IS_DEFAULT, IS_COMPILED, SORTLEN",
        ),
        "engines" => server::listing(services, planner, ServerListing::Engines),
        "processlist" => server::listing(services, planner, ServerListing::Processes),
        "statements" => server::statements(services, planner),
        "global_variables" => renamed(ServerListing::GlobalVariables, "VARIABLE_NAME, VARIABLE_VALUE"),
        "session_variables" => renamed(ServerListing::Variables, "VARIABLE_NAME, VARIABLE_VALUE"),
        "partitions" => sizes::partitions(planner)?,
        "table_options" => sizes::options(planner),
        "table_properties" => sizes::properties(planner),
        "columns" => columns(&visible()),
        "tables" => tables(&visible()),
        "statistics" => primary_keys(&visible()),
        "file_load_job" => file_jobs::jobs(services, planner, |_| true)?.renamed(
            "job_name, database_name, table_name, state, paths, poll_interval, loaded_files, failed_files, \
             changed_files, waiting_files, loaded_rows, filtered_rows, listed_at, error, user_name, created_at",
        ),
        "file_load_ledger" => file_jobs::ledgers(planner)?,
        _ if let Some(table) = history::table(planner, name) => table.empty(),
        "routine_load_job" => {
            let jobs =
                planner.catalog.routines.values().filter(|job| routine::check_control(planner, job).is_ok());
            routines::listing_of(services, planner, jobs.collect())?.renamed(
                "JOB_ID, JOB_NAME, CREATE_TIME, PAUSE_TIME, END_TIME, DB_NAME, TABLE_NAME, IS_MULTI_TABLE, STATE, DATA_SOURCE_TYPE, CURRENT_TASK_NUM, \
                 JOB_PROPERTIES, DATA_SOURCE_PROPERTIES, CUSTOM_PROPERTIES, STATISTIC, PROGRESS, LAG, REASON_OF_STATE_CHANGED, ERROR_LOG_URLS, \
                 OTHER_MSG, USER_NAME, COMMENT, COMPUTE_GROUP, FIRST_ERROR_MSG",
            )
        }
        "metadata_name_ids" => {
            let mut listing = Listing::new(
                "CATALOG_ID#, CATALOG_NAME(512), DATABASE_ID#, DATABASE_NAME(64), TABLE_ID#, TABLE_NAME(64)",
            );
            for TableInfo { database_id, database, id, name, .. } in &visible() {
                listing.add(&[&0_i64, &"internal", database_id, database, id, name]);
            }
            listing
        }
        "schemata" => {
            let mut listing = Listing::new(
                "CATALOG_NAME, SCHEMA_NAME, DEFAULT_CHARACTER_SET_NAME, DEFAULT_COLLATION_NAME, SQL_PATH",
            );
            super::schema::databases(planner)
                .rows
                .iter()
                .for_each(|row| listing.add(&[&"internal", &row[0], &"utf8mb4", &"utf8mb4_bin", &NULL]));
            listing
        }
        "views" => {
            let mut listing = Listing::new(
                "TABLE_CATALOG, TABLE_SCHEMA, TABLE_NAME, VIEW_DEFINITION, CHECK_OPTION, IS_UPDATABLE, DEFINER, SECURITY_TYPE",
            );
            for view in visible().iter().filter(|table| table.model.is_none()) {
                listing.add(&[
                    &"internal",
                    &view.database,
                    &view.name,
                    &view.query,
                    &"NONE",
                    &"NO",
                    &NULL,
                    &"DEFINER",
                ]);
            }
            listing
        }
        "procs_priv" => Listing::new("Host, Db, User, Routine_name, Routine_type, Grantor, Proc_priv, Timestamp"),
        "user" => {
            let mut listing = Listing::new("Host, User");
            visible_users(planner).for_each(|user| listing.add(&[&user.host, &user.name]));
            listing
        }
        "user_privileges" => privileges(planner, &[]),
        "schema_privileges" => privileges(planner, &["TABLE_SCHEMA"]),
        "table_privileges" => privileges(planner, &["TABLE_SCHEMA", "TABLE_NAME"]),
        _ => Listing::new(EMPTY.iter().find(|(known, _)| *known == name).map_or("", |(_, columns)| columns)),
    };
    if let Some(current) = planner.database.as_ref().filter(|_| planner.variables.is_postgres()) {
        rename_catalog(&mut listing, current);
    }
    Ok(listing)
}

/// Postgres's clients look for tables in the catalog that `current_database()` names.
fn rename_catalog(listing: &mut Listing, name: &str) {
    if matches!(listing.headings[0].name.as_str(), "TABLE_CATALOG" | "CATALOG_NAME") {
        for row in &mut listing.rows {
            row[0] = Some(name.to_owned());
        }
    }
}

fn visible_users(planner: &Planner) -> impl Iterator<Item = &Grantee> {
    let rights = planner.rights();
    let users = planner.catalog.grantees.values().map(AsRef::<Grantee>::as_ref);
    users.filter(move |user| user.host.is_some() && (user.id == rights.user || rights.is_administrator()))
}

/// What users and their roles were granted on the objects that `name_columns` name.
fn privileges(planner: &Planner, name_columns: &[&str]) -> Listing {
    let headings =
        [&["GRANTEE", "TABLE_CATALOG"], name_columns, &["PRIVILEGE_TYPE", "IS_GRANTABLE"]].concat();
    let mut listing = Listing::new(&headings.join(","));
    for user in visible_users(planner) {
        let roles = user.roles.iter().filter_map(|role| planner.catalog.grantees.get(role));
        for (scope, granted) in user.grants.iter().chain(roles.flat_map(|role| &role.grants)) {
            let object: Vec<&str> = match (scope, name_columns.len()) {
                (Scope::Global, 0) => Vec::new(),
                (Scope::Database(database), 1) => vec![database],
                (Scope::Table(database, table), 2) => vec![database, table],
                _ => continue,
            };
            let (grantee, is_grantable) =
                (user.to_string(), if granted.contains(Privileges::GRANT) { "YES" } else { "NO" });
            for name in granted.without(Privileges::GRANT).names() {
                let name =
                    name.to_uppercase().replace("_PRIV", "").replace("LOAD", "INSERT").replace('_', " ");
                let cells = [&[grantee.as_str(), "def"], &object[..], &[&name, is_grantable]].concat();
                listing.rows.push(cells.into_iter().map(|cell| Some(cell.to_owned())).collect());
            }
        }
    }
    let mut listing = listing.sorted();
    listing.rows.dedup();
    listing
}

fn tables(tables: &[TableInfo]) -> Listing {
    let mut listing = Listing::new(
        "TABLE_CATALOG, TABLE_SCHEMA, TABLE_NAME, TABLE_TYPE, ENGINE, VERSION#, ROW_FORMAT, TABLE_ROWS#, AVG_ROW_LENGTH#, DATA_LENGTH#, MAX_DATA_LENGTH#, \
         INDEX_LENGTH#, DATA_FREE#, AUTO_INCREMENT#, CREATE_TIME, UPDATE_TIME, CHECK_TIME, TABLE_COLLATION, CHECKSUM#, CREATE_OPTIONS, TABLE_COMMENT",
    );
    for TableInfo { database, name, model, rows, bytes, comment, .. } in tables {
        let (kind, engine) = if model.is_some() { ("BASE TABLE", Some("Doris")) } else { ("VIEW", None) };
        listing.add(&[
            &"internal",
            database,
            name,
            &kind,
            &engine,
            &NULL,
            &NULL,
            rows,
            &bytes.checked_div(*rows),
            bytes,
            &NULL,
            &NULL,
            &NULL,
            &NULL,
            &NULL,
            &NULL,
            &NULL,
            &"utf8mb4_bin",
            &NULL,
            &NULL,
            comment,
        ]);
    }
    listing
}

pub(super) fn table_status(planner: &Planner, database: &str) -> Result<Listing> {
    planner.catalog.database(database)?;
    let mut listing = tables(&schema::tables(&planner.catalog, planner.rights(), |name, _| name == database));
    for position in [3, 1, 0] {
        listing.headings.remove(position);
        listing.rows.iter_mut().for_each(|row| _ = row.remove(position));
    }
    Ok(listing.renamed(
        "Name, Engine, Version, Row_format, Rows, Avg_row_length, Data_length, Max_data_length, Index_length, Data_free, Auto_increment, \
         Create_time, Update_time, Check_time, Collation, Checksum, Create_options, Comment",
    ))
}

/// The key of each Unique Key table, as drivers look for it.
fn primary_keys(tables: &[TableInfo]) -> Listing {
    let mut listing = Listing::new(
        "TABLE_CATALOG, TABLE_SCHEMA, TABLE_NAME, NON_UNIQUE#, INDEX_SCHEMA, INDEX_NAME, SEQ_IN_INDEX#, COLUMN_NAME, COLLATION, CARDINALITY#, \
        SUB_PART#, PACKED, NULLABLE, INDEX_TYPE, COMMENT, INDEX_COMMENT",
    );
    for table in tables {
        let TableInfo { database, name, .. } = table;
        for (place, key) in (1_usize..).zip(table.primary_key()) {
            let null = if key.nullable { "YES" } else { "" };
            listing.add(&[
                &"internal",
                database,
                name,
                &0_i64,
                database,
                &"PRIMARY",
                &place,
                &key.name,
                &"A",
                &NULL,
                &NULL,
                &NULL,
                &null,
                &"BTREE",
                &"",
                &"",
            ]);
        }
    }
    listing
}

fn columns(tables: &[TableInfo]) -> Listing {
    let mut listing = Listing::new(
        "TABLE_CATALOG, TABLE_SCHEMA, TABLE_NAME, COLUMN_NAME, ORDINAL_POSITION#, COLUMN_DEFAULT, IS_NULLABLE, DATA_TYPE, CHARACTER_MAXIMUM_LENGTH#, \
         CHARACTER_OCTET_LENGTH#, NUMERIC_PRECISION#, NUMERIC_SCALE#, DATETIME_PRECISION#, CHARACTER_SET_NAME, COLLATION_NAME, COLUMN_TYPE, COLUMN_KEY, \
         EXTRA, PRIVILEGES, COLUMN_COMMENT, COLUMN_SIZE#, DECIMAL_DIGITS#, GENERATION_EXPRESSION",
    );
    for table in tables {
        for (position, column) in (1_usize..).zip(&table.columns) {
            let of = &column.column_type;
            let full_type = match of {
                ColumnType::Boolean => "tinyint(1)".to_owned(),
                ColumnType::TinyInt => "tinyint(4)".to_owned(),
                ColumnType::SmallInt => "smallint(6)".to_owned(),
                ColumnType::Int => "int(11)".to_owned(),
                ColumnType::BigInt => "bigint(20)".to_owned(),
                other => other.to_string(),
            };
            let length = of.max_bytes().or((*of == ColumnType::String).then_some(i32::MAX as usize));
            let (precision, scale) = of
                .any_digits()
                .map(|(precision, scale)| (usize::from(precision), usize::from(scale)))
                .unzip();
            // Flink tells a BOOLEAN from a TINYINT by its having no size.
            let precision = precision.filter(|_| *of != ColumnType::Boolean);
            let fraction = if let ColumnType::DateTime(digits) = of {
                Some(usize::from(digits.unwrap_or(6)))
            } else {
                None
            };
            let key = match table.model.filter(|_| column.key) {
                Some(KeyModel::Unique) => "UNI",
                Some(KeyModel::Aggregate) => "AGG",
                Some(KeyModel::Duplicate) => "DUP",
                None => "",
            };
            listing.add(&[
                &"internal",
                &table.database,
                &table.name,
                &column.name,
                &position,
                &column.default,
                &if column.nullable { "YES" } else { "NO" },
                &if *of == ColumnType::String { Some("varchar") } else { full_type.split(['(', '<']).next() },
                &length,
                &length,
                &precision,
                &scale,
                &fraction,
                &length.map(|_| "utf8mb4"),
                &length.map(|_| "utf8mb4_bin"),
                &full_type,
                &key,
                &if column.auto_increment { "auto_increment" } else { "" },
                &"",
                &column.comment,
                &length.or(precision),
                &scale.or(fraction),
                &column.generated,
            ]);
        }
    }
    listing
}

//! `_schema` and `/api/query`, with which connectors read and evolve tables.

use axum::Extension;
use axum::extract::Path;
use axum::response::Response;
use bytes::Bytes;
use futures::TryStreamExt;
use quayside::{ColumnInfo, ColumnType, Heading, KeyModel, Outcome, Result, Rows, TableInfo};
use quayside_types::{bail, error};
use serde_json::{Value, json};

use super::{Visitor, answer};
use crate::connection::Connection;

/// The whole reply is built in memory.
const MAX_RESULT_BYTES: usize = 64 << 20;

fn type_name(of: &ColumnType) -> String {
    match of {
        ColumnType::Decimal(..=9, _) => "DECIMAL32".to_owned(),
        ColumnType::Decimal(..=18, _) => "DECIMAL64".to_owned(),
        ColumnType::Decimal(..) => "DECIMAL128".to_owned(),
        ColumnType::WideDecimal(..) => "DECIMAL256".to_owned(),
        ColumnType::Date => "DATEV2".to_owned(),
        ColumnType::DateTime(_) => "DATETIMEV2".to_owned(),
        ColumnType::String => "STRING".to_owned(),
        ColumnType::Json => "JSONB".to_owned(),
        other => other.to_string().split(['(', '<']).next().unwrap_or_default().to_uppercase(),
    }
}

fn table(visitor: &Visitor, (database, name): &(String, String)) -> Result<TableInfo> {
    visitor.session()?.table(database, name)
}

pub(super) async fn schema(
    Extension(visitor): Extension<Visitor>,
    Path(name): Path<(String, String)>,
) -> Response {
    let property = |column: &ColumnInfo| {
        let mut property = json!({
            "name": column.name,
            "type": type_name(&column.column_type),
            "comment": column.comment,
            "aggregation_type": column.aggregation.unwrap_or(if column.key { "" } else { "NONE" }),
            "is_nullable": if column.nullable { "Yes" } else { "No" },
        });
        if let ColumnType::Decimal(precision, scale) | ColumnType::WideDecimal(precision, scale) =
            column.column_type
        {
            (property["precision"], property["scale"]) =
                (precision.to_string().into(), scale.to_string().into());
        }
        property
    };
    answer(table(&visitor, &name).map(|table| {
        let keys = match table.model {
            Some(KeyModel::Unique) => "UNIQUE_KEYS",
            Some(KeyModel::Aggregate) => "AGG_KEYS",
            _ => "DUP_KEYS",
        };
        json!({"status": 200, "id": table.id, "keepsReceipts": true, "keysType": keys, "properties": table.columns.iter().map(property).collect::<Vec<_>>()})
    }))
}

/// Every table can add and drop columns at once.
pub(super) async fn light_schema_change(
    Extension(visitor): Extension<Visitor>,
    Path(name): Path<(String, String)>,
) -> Response {
    answer(table(&visitor, &name).map(|_| Value::Null))
}

pub(super) async fn query(
    Extension(visitor): Extension<Visitor>,
    Path((_, database)): Path<(String, String)>,
    body: Bytes,
) -> Response {
    let work = async {
        let (mut session, request) =
            (visitor.session()?, serde_json::from_slice::<Value>(&body).unwrap_or_default());
        let script = request["stmt"]
            .as_str()
            .ok_or_else(|| error!(Invalid, "the body must be JSON such as {{\"stmt\": \"SELECT 1\"}}"))?;
        session.use_database(&database)?;
        let connection = Connection::new(&visitor.backend, session);
        let statements = connection.statements(script.to_owned()).await?;
        let (mut reply, count) = (json!({"type": "exec_status", "status": {}, "rows": 0}), statements.len());
        for (number, statement) in (1..).zip(statements) {
            reply = match connection.execute(statement).await? {
                Outcome::Rows(rows) if number == count => {
                    visitor.backend.run_as(true, result_set(rows)).await?
                }
                Outcome::Rows(rows) => {
                    let discard = rows.batches.try_fold(Value::Null, |nothing, _| async { Ok(nothing) });
                    visitor.backend.run_as(true, discard).await?
                }
                Outcome::Done(done) => json!({"type": "exec_status", "status": {}, "rows": done.rows}),
            };
        }
        if connection.session.lock().await.in_transaction() {
            bail!(Invalid, "the request ended inside a transaction, which is rolled back: add COMMIT");
        }
        Ok(reply)
    };
    answer(work.await)
}

async fn result_set(Rows { headings, mut batches }: Rows) -> Result<Value> {
    let (mut data, mut bytes) = (Vec::new(), 0);
    while let Some(batch) = batches.try_next().await? {
        // The reply is copied twice more on its way out.
        quayside_watch::claim(2 * bytes).map_err(|error| error.about("the reply"))?;
        let formatters = Heading::formatters(&headings, &batch)?;
        for row in 0..batch.num_rows() {
            let value = |(text, heading): (Option<String>, &Heading)| {
                bytes += size_of::<Value>() + text.as_ref().map_or(0, String::len);
                // Other numbers stay text, which loses no digit.
                let integer = text
                    .as_ref()
                    .filter(|_| heading.column_type.is_integer())
                    .and_then(|text| text.parse::<i64>().ok());
                integer.map_or(text.into(), Value::from)
            };
            data.push(
                formatters.iter().map(|column| column.text(row)).zip(&headings).map(value).collect::<Value>(),
            );
            if bytes > MAX_RESULT_BYTES {
                bail!(
                    Limit,
                    "the result takes more than {} MiB: add LIMIT, or use the MySQL or Postgres port",
                    MAX_RESULT_BYTES >> 20
                );
            }
        }
    }
    let meta: Vec<Value> = headings
        .iter()
        .map(|heading| json!({"name": heading.name, "type": type_name(&heading.column_type)}))
        .collect();
    Ok(json!({"type": "result_set", "meta": meta, "data": data}))
}

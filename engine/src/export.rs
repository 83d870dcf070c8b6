//! A query's rows as files, which INTO OUTFILE and EXPORT TABLE share.

use std::sync::Arc;
use std::time::Instant;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::PhysicalExpr;
use futures::StreamExt;
use quayside_functions::{Env, Lift};
use quayside_tvf::{Access, Export, Exported, StorageKind, Target, WriteOptions, Written};
use quayside_types::{ColumnType, Properties, Result, bail, error};
use serde::{Deserialize, Serialize};

use crate::context::Context;
use crate::output::{Heading, Rows};
use crate::settings::cores;

/// A destination as the statement gave it, which is also how a backend gets it. It holds the storage's keys.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Request {
    path: String,
    format: String,
    properties: Properties,
    /// The statement, for messages.
    owner: String,
}

/// Where rows go, and in what form.
pub(crate) struct Destination {
    pub(crate) target: Arc<Target>,
    pub(crate) options: WriteOptions,
    pub(crate) request: Request,
}

impl Destination {
    /// `owner` is the statement, for messages.
    pub(crate) fn new(
        context: &Context,
        path: &str,
        format: &str,
        given: Properties,
        owner: &str,
    ) -> Result<Self> {
        // No broker process takes part, but a statement may give its keys as a broker's.
        let properties: Properties = (given.iter().filter(|(key, _)| *key != "broker.name"))
            .map(|(key, value)| (key.strip_prefix("broker.").unwrap_or(key), value))
            .collect();
        if !path.contains("://") && properties.get("fs.defaultfs").is_none() {
            bail!(
                Invalid,
                "the path to export to must start with a scheme, such as file://, s3:// or hdfs://"
            );
        }
        let request =
            Request { path: path.to_owned(), format: format.to_owned(), properties, owner: owner.to_owned() };
        let destination = Self::open(request, &context.rights().storage(&context.core))?;
        if destination.options.deletes_existing && !context.core.settings().enable_delete_existing_files {
            bail!(
                AccessDenied,
                "delete_existing_files is off: start the server with enable_delete_existing_files"
            );
        }
        Ok(destination)
    }

    pub(crate) fn open(request: Request, access: &Access) -> Result<Self> {
        let mut properties = request.properties.clone();
        let options = WriteOptions::take(&request.format, &mut properties)?;
        let target = Target::new(StorageKind::ByScheme, &request.path, &mut properties, access)?;
        properties.refuse_rest(&request.owner)?;
        Ok(Self { target: Arc::new(target), options, request })
    }

    pub(crate) async fn begin(&self) -> Result<Written> {
        Written::begin(Arc::clone(&self.target), &self.options).await
    }

    /// The rows as they go into files.
    pub(crate) fn export_of(&self, rows: Rows, env: Env) -> Result<Export> {
        let schema = Heading::schema(&rows.headings);
        let mut sketches = Vec::new();
        let mut columns = Vec::new();
        for (index, Heading { name, mut column_type }) in rows.headings.into_iter().enumerate() {
            let mut value: Arc<dyn PhysicalExpr> = Arc::new(Column::new(&name, index));
            let functions =
                self.encoders(&column_type).map_err(|error| error.about(format_args!("column {name}")))?;
            for function in &functions {
                value = call(function, value, &schema, env)?;
            }
            if !functions.is_empty() {
                column_type = ColumnType::of_arrow(&value.data_type(&schema).lift()?);
                sketches.push((index, value));
            }
            columns.push((name, column_type));
        }
        let encode = move |batch: Result<RecordBatch>| {
            let batch = batch?;
            let mut columns = batch.columns().to_vec();
            for (index, encoded) in &sketches {
                columns[*index] =
                    encoded.evaluate(&batch).and_then(|values| values.into_array(batch.num_rows())).lift()?;
            }
            quayside_storage::batch(columns, batch.num_rows())
        };
        Ok(Export { columns, batches: rows.batches.map(encode).boxed(), zone: env.zone, threads: cores() })
    }

    /// For a sketch, the functions that turn it into Doris's encoding, or in CSV into the Base64 of that.
    fn encoders(&self, of: &ColumnType) -> Result<Vec<&'static str>> {
        let to_text = match of {
            ColumnType::Bitmap => "bitmap_to_base64",
            ColumnType::Hll => "hll_to_base64",
            _ if has_sketch(of) => bail!(Unsupported, "{of} cannot be exported: select a function of it"),
            _ => return Ok(Vec::new()),
        };
        let is_text = self.request.format.to_lowercase().starts_with("csv");
        Ok(if is_text { vec![to_text] } else { vec![to_text, "from_base64_binary"] })
    }
}

fn call(
    name: &str,
    value: Arc<dyn PhysicalExpr>,
    schema: &Schema,
    env: Env,
) -> Result<Arc<dyn PhysicalExpr>> {
    let function = quayside_functions::scalar(name, env)
        .ok_or_else(|| error!(Internal, "there is no function {name}"))?;
    Ok(Arc::new(ScalarFunctionExpr::try_new(function, vec![value], schema, Arc::default()).lift()?))
}

/// Whether it is or holds a type that prints as NULL.
pub(crate) fn has_sketch(of: &ColumnType) -> bool {
    of.map_leaves(&|leaf| if leaf.is_sketch() { ColumnType::Null } else { leaf.clone() }) != *of
}

pub(crate) fn outfile_headings() -> Vec<Heading> {
    let columns = [
        ("FileNumber", ColumnType::Int),
        ("TotalRows", ColumnType::BigInt),
        ("FileSize", ColumnType::BigInt),
        ("URL", ColumnType::String),
        ("WriteTimeSec", ColumnType::String),
        ("WriteSpeedKB", ColumnType::String),
    ];
    columns.map(|(name, column_type)| Heading { name: name.to_owned(), column_type }).into()
}

/// The values under [`outfile_headings`].
pub(crate) fn summary(Exported { files, rows, bytes, url }: Exported, started: Instant) -> [String; 6] {
    let seconds = started.elapsed().as_secs_f64();
    let speed = bytes as f64 / 1024.0 / seconds;
    [
        files.to_string(),
        rows.to_string(),
        bytes.to_string(),
        url,
        format!("{seconds:.3}"),
        format!("{speed:.2}"),
    ]
}

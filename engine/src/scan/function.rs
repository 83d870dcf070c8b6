//! `S3()`, `HDFS()`, `LOCAL()`, `FILE()` and `http_stream()`.
//!
//! Files are listed and their columns found while the statement is planned, so a query reads exactly
//! the versions that it saw then.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use quayside_functions::Lift;
use quayside_tvf::{Field, File, Format, Location, ReadOptions, Reader, StorageKind};
use quayside_types::{ColumnStats, ColumnType, Properties, Result, bail, error, parse};

use super::file_scan::FileScan;
use super::prune::{Pruning, values};
use crate::backend::Backends;
use crate::context::Context;
use crate::operator;
use crate::operator::Plan;
use crate::pipeline::counters::LoadCounters;
use crate::pipeline::sink::Projection;
use crate::rights::Rights;

/// A smaller file is not worth splitting for a query.
const MIN_SPLIT_BYTES: u64 = 4 << 20;

pub(crate) struct FunctionCall<'a> {
    pub(crate) name: String,
    pub(crate) properties: Properties,
    /// Whether the statement uses `*`, which must not silently drop a JSON key.
    pub(crate) has_wildcard: bool,
    /// The columns that the statement does not need to be text.
    pub(crate) read_as_bytes: &'a HashSet<String>,
}

/// What a load gives the table functions of its query.
#[derive(Clone, Default)]
pub(crate) struct FunctionInputs {
    /// Where they report bad rows. Without it, a bad row fails the query.
    pub(crate) counters: Option<Arc<LoadCounters>>,
    /// What `http_stream()` reads.
    pub(crate) body: Option<File>,
    /// What a streaming job's one call reads, in place of all that its pattern matches.
    pub(crate) streamed: Option<Arc<StreamedFile>>,
}

pub(crate) struct StreamedFile {
    pub(crate) file: File,
    /// The columns of the job's first file. Empty if this is the first.
    pub(crate) first_fields: Vec<(String, ColumnType)>,
    /// Its own, once they are known.
    pub(crate) fields: OnceLock<Vec<(String, ColumnType)>>,
}

impl StreamedFile {
    /// Puts a file's columns into the order of the first file's, so that `*` means the same for all.
    fn align(&self, mut own: Vec<(String, ColumnType)>) -> Vec<(String, ColumnType)> {
        let mut take = |first: &(String, ColumnType)| {
            own.iter()
                .position(|(name, _)| name.eq_ignore_ascii_case(&first.0))
                .map_or(first.clone(), |at| own.remove(at))
        };
        let aligned = [Vec::from_iter(self.first_fields.iter().map(&mut take)), own].concat();
        _ = self.fields.set(aligned.clone());
        aligned
    }
}

/// Whether the table function reads the files of a pattern.
pub(crate) fn reads_files(name: &str) -> bool {
    ["s3", "hdfs", "local", "file"].contains(&name)
}

/// The pattern of a call for which [`reads_files`] holds.
pub(crate) fn location(context: &Context, name: &str, properties: Properties) -> Result<Location> {
    Arguments::new(context, context.rights(), name, properties)?
        .location
        .ok_or_else(|| error!(Internal, "{name}() has no pattern"))
}

/// A call's properties, checked.
struct Arguments {
    /// `None` for a request's body.
    location: Option<Location>,
    options: ReadOptions,
    declared: Option<Vec<(String, ColumnType)>>,
    path_keys: String,
    allow_empty: bool,
    strict: bool,
}

impl Arguments {
    fn new(context: &Context, rights: Rights, name: &str, mut properties: Properties) -> Result<Self> {
        let owner = format!("{}()", name.to_uppercase());
        let missing = |key: &str| error!(Invalid, "{owner} needs the property {key}");
        let kind = match name.to_lowercase().as_str() {
            "s3" => Some(StorageKind::S3),
            "hdfs" => Some(StorageKind::Hdfs),
            "local" => Some(StorageKind::Local),
            "file" => Some(chosen_storage(&mut properties)?),
            "http_stream" => None,
            _ => bail!(Invalid, "Unknown table function '{name}'"),
        };
        // Every backend reads the same folder.
        properties.take_any(&["backend_id", "shared_storage"]);
        if properties.take_flag("enable_mapping_varbinary")? == Some(true) {
            bail!(Unsupported, "enable_mapping_varbinary is not supported: binary columns are read as text");
        }
        let options = ReadOptions::take(&mut properties)?;
        if options.adds_columns() {
            bail!(
                Unsupported,
                "unknown_fields = add does not apply to a table function, whose query chooses the columns: use LOAD LABEL or Stream Load"
            );
        }
        let declared = properties.take("csv_schema").map(|text| csv_schema(&text)).transpose()?;
        let path_keys = properties.take("path_partition_keys").unwrap_or_default();
        let allow_empty = properties.take_flag("allow_empty")?.unwrap_or(false);
        let strict = properties.take_flag("strict_mode")?.unwrap_or(context.core.settings().strict_mode);
        let mut locate = |kind| {
            let key = if kind == StorageKind::Local { "file_path" } else { "uri" };
            let uri = properties.take_any(&["uri", "file_path"]).ok_or_else(|| missing(key))?;
            Location::new(kind, &uri, &mut properties, &rights.storage(&context.core))
        };
        let location = kind.map(&mut locate).transpose()?;
        properties.refuse_rest(&owner)?;
        Ok(Self { location, options, declared, path_keys, allow_empty, strict })
    }
}

/// The table of the files that a call names.
pub(crate) async fn files(
    context: &Context,
    rights: Rights<'_>,
    call: FunctionCall<'_>,
    inputs: &FunctionInputs,
) -> Result<Arc<dyn TableProvider>> {
    let FunctionCall { name, properties, has_wildcard, read_as_bytes } = call;
    let Arguments { location, options, declared, path_keys, allow_empty, strict } =
        Arguments::new(context, rights, &name, properties)?;

    let files = match (&location, &inputs.body) {
        (Some(_), _) if let Some(streamed) = &inputs.streamed => vec![streamed.file.clone()],
        (Some(location), _) => location.list().await?,
        (None, Some(body)) => vec![body.clone()],
        (None, None) => {
            bail!(Invalid, "http_stream() reads the body of a PUT to /api/_http_stream, and only there")
        }
    };
    if let Some(location) = location.filter(|_| files.is_empty() && !allow_empty) {
        bail!(
            Invalid,
            "no file matches {location}; a pattern must end at files, and \"allow_empty\" = \"true\" reads none as no rows"
        );
    }
    let fields_are_listed = declared.is_some();
    let mut columns = match declared {
        Some(columns) => columns,
        None => {
            let inferred = quayside_tvf::infer_fields(&files, &options).await?;
            inputs.streamed.iter().fold(inferred, |own, streamed| streamed.align(own))
        }
    };
    let is_json = files.first().is_some_and(|file| options.format(file.path()) == Format::Json);
    let is_typed = |file: &File| options.format(file.path()).is_typed();
    for (name, of) in columns.iter_mut().filter(|(_, of)| *of == ColumnType::String && !has_wildcard) {
        if read_as_bytes.contains(&name.to_lowercase()) && files.iter().all(is_typed) {
            *of = ColumnType::Varbinary;
        }
    }
    if columns.is_empty() {
        columns.push(("__dummy_col".to_owned(), ColumnType::String));
    }
    let path_columns: Vec<_> = path_keys
        .split(',')
        .map(str::trim)
        .filter(|key| !key.is_empty())
        .map(|key| (key.to_owned(), ColumnType::String))
        .collect();
    if let Some((key, _)) =
        path_columns.iter().find(|(key, _)| columns.iter().any(|(name, _)| name.eq_ignore_ascii_case(key)))
    {
        bail!(Invalid, "path_partition_keys names {key}, which is also a column of the files");
    }
    let schema = Arc::new(Schema::new(
        columns.iter().chain(&path_columns).map(|(name, of)| of.field(name, true)).collect::<Vec<_>>(),
    ));
    let fields = |columns: Vec<(String, ColumnType)>| {
        columns.into_iter().map(|(name, of)| Field { name, column_type: Some(of), default: None }).collect()
    };
    let reader = Reader {
        path_fields: fields(path_columns),
        needs_every_key: has_wildcard && is_json && !fields_are_listed && !options.has_json_paths(),
        fields_are_listed,
        fields_are_inferred: !fields_are_listed,
        ..Reader::new(options, fields(columns), parse::Options::cast(context.env.zone))
    };
    Ok(Arc::new(FileTable {
        backends: context.backends()?,
        files,
        reader,
        schema,
        strict,
        counters: inputs.counters.clone(),
    }))
}

fn chosen_storage(properties: &mut Properties) -> Result<StorageKind> {
    let mut chosen = Vec::new();
    for (key, kind) in [
        ("fs.s3.support", StorageKind::S3),
        ("fs.hdfs.support", StorageKind::Hdfs),
        ("fs.local.support", StorageKind::Local),
    ] {
        chosen.extend(properties.take_flag(key)?.filter(|on| *on).map(|_| kind));
    }
    match chosen[..] {
        [kind] => Ok(kind),
        _ => bail!(
            Invalid,
            "FILE() needs exactly one of fs.s3.support, fs.hdfs.support and fs.local.support set to true"
        ),
    }
}

fn csv_schema(text: &str) -> Result<Vec<(String, ColumnType)>> {
    let mut columns: Vec<(String, ColumnType)> = Vec::new();
    for entry in text.split(';').filter(|entry| !entry.trim().is_empty()) {
        let (name, of) = entry
            .split_once(':')
            .ok_or_else(|| error!(Invalid, "csv_schema must look like id:int;name:string, not '{entry}'"))?;
        let (name, of) = (
            name.trim().to_lowercase(),
            quayside_sql::parse_type(of).map_err(|error| error.about("csv_schema"))?,
        );
        if of.is_sketch() || columns.iter().any(|(known, _)| *known == name) {
            bail!(Invalid, "csv_schema: column {name} is named twice, or has a type that text cannot hold");
        }
        columns.push((name, of));
    }
    Ok(columns)
}

struct FileTable {
    backends: Backends,
    files: Vec<File>,
    /// With every field typed.
    reader: Reader,
    schema: SchemaRef,
    strict: bool,
    counters: Option<Arc<LoadCounters>>,
}

impl std::fmt::Debug for FileTable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} files", self.files.len())
    }
}

impl FileTable {
    fn files_that_may_match(&self, pruning: &Pruning) -> Result<Vec<File>> {
        let stats = |name: &str| {
            self.reader.path_fields.iter().find(|field| field.name == name)?;
            let texts = || self.files.iter().map(|file| file.path_value(name).ok().flatten());
            let least = values(texts(), &ColumnType::String)?;
            Some(ColumnStats {
                most: Arc::clone(&least),
                least,
                nulls: texts().map(|text| text.map(|_| 0)).collect(),
            })
        };
        let keep = pruning.keep(self.files.len(), None, &stats)?;
        Ok(self.files.iter().zip(keep).filter(|(_, keep)| *keep).map(|(file, _)| file.clone()).collect())
    }
}

#[async_trait]
impl TableProvider for FileTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> DataFusionResult<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> DataFusionResult<Plan> {
        let projection = projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let mut reader = self.reader.clone();
        reader.needs_every_key &= (0..reader.fields.len()).all(|field| projection.contains(&field));
        for (index, field) in reader.fields.iter_mut().chain(&mut reader.path_fields).enumerate() {
            field.column_type.take_if(|_| !projection.contains(&index));
        }
        // Rows that a load rejects do not count towards a limit.
        reader.limit = limit.filter(|_| self.counters.is_none());
        let mut notes = reader.limit.map_or(String::new(), |limit| format!(", limit={limit}"));
        let mut files = self.files.clone();
        let pruning = Pruning::new(session, &self.schema, filters)?;
        if let Some(pruning) = &pruning {
            files = self.files_that_may_match(pruning).lift()?;
            reader.pruner = Some(pruning.clone().into_pruner());
            notes += &format!(
                ", filters=[{}]",
                filters.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
            );
        }
        let worthwhile =
            files.len().max((files.iter().map(File::size).sum::<u64>() / MIN_SPLIT_BYTES) as usize);
        let shares = quayside_tvf::split(&files, &reader.options, worthwhile.min(self.backends.width()));
        let reader = Arc::new(reader);
        let sink = Projection {
            reader: Arc::clone(&reader),
            schema: Arc::new(self.schema.project(&projection)?),
            projection,
            strict: self.strict,
        };
        let mut scan =
            FileScan::new(&self.backends, &files, shares, reader, Arc::new(sink), self.counters.clone());
        scan.pruning = pruning;
        scan.notes = format!(", files={}/{}{notes}", files.len(), self.files.len());
        Ok(operator::plan(scan, Vec::new()))
    }
}

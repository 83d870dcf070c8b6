//! The columns of a table function.

use std::panic::AssertUnwindSafe;

use arrow::datatypes::FieldRef;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use quayside_types::json::Step;
use quayside_types::{ColumnType, Result, Zone, bail, parse};

use crate::reader::damaged;
use crate::{File, Format, ReadOptions, Reader, columnar, text};

pub(crate) const MAX_FIELDS: usize = 4096;
/// JSON keys are sampled from the first chunk of this many files, spread over the list.
const SAMPLED_FILES: usize = 16;

/// Typed formats give the union of all files' columns by name, in types that change no value; CSV, those
/// of the first file with a line; JSON, the keys of a sample.
pub async fn infer_fields(files: &[File], options: &ReadOptions) -> Result<Vec<(String, ColumnType)>> {
    let reader = Reader {
        needs_every_key: true,
        ..Reader::new(options.clone(), Vec::new(), parse::Options::cast(Zone::UTC))
    };
    let files: Vec<File> = files.iter().filter(|file| file.size() > 0).cloned().collect();
    let Some(format) = files.first().map(|file| options.format(file.path())) else { return Ok(Vec::new()) };
    if let (Format::Json, Some(paths)) = (format, &options.json.paths) {
        let name = |path: &quayside_types::json::Path| match path.0.last() {
            Some(Step::Key(key)) => key.clone(),
            _ => String::new(),
        };
        return Ok(with_distinct_names(paths.iter().map(name)));
    }
    let is_csv = matches!(format, Format::Csv { .. });
    let step = if format == Format::Json { files.len().div_ceil(SAMPLED_FILES) } else { 1 };
    let sampled: Vec<File> = files.into_iter().step_by(step).collect();
    let reader = &reader;
    let each = stream::iter(sampled).map(|file| async move {
        let fields = AssertUnwindSafe(fields_of(reader, format, &file)).catch_unwind().await;
        fields.unwrap_or_else(|_| Err(damaged())).map_err(|error| error.about(&file))
    });
    let mut each = each.buffered(if is_csv { 1 } else { 16 }).boxed();
    let mut union: Vec<(String, ColumnType)> = Vec::new();
    let mut positions = std::collections::HashMap::new();
    while let Some(fields) = each.try_next().await? {
        for (name, column_type) in fields {
            match *positions.entry(name.to_lowercase()).or_insert(union.len()) {
                known if known < union.len() => union[known].1 = union[known].1.lossless_common(&column_type),
                _ => union.push((name, column_type)),
            }
        }
        if union.len() > MAX_FIELDS {
            bail!(Limit, "a table function may have at most {MAX_FIELDS} columns");
        }
        if is_csv && !union.is_empty() {
            break;
        }
    }
    let typed = |leaf: &ColumnType| if *leaf == ColumnType::Null { ColumnType::String } else { leaf.clone() };
    Ok(union.into_iter().map(|(name, column_type)| (name, column_type.map_leaves(&typed))).collect())
}

async fn fields_of(reader: &Reader, format: Format, file: &File) -> Result<Vec<(String, ColumnType)>> {
    let schema = match format {
        Format::Csv { .. } => return Ok(with_distinct_names(text::csv_names(reader, format, file).await?)),
        Format::Json => {
            let chunk = text::chunks(reader, format, reader.plain_bytes(file), None).try_next().await?;
            let keys = chunk.map(|chunk| text::json_keys(reader, &chunk)).transpose()?.unwrap_or_default();
            return Ok(keys.into_iter().map(|key| (key, ColumnType::String)).collect());
        }
        Format::Parquet => columnar::parquet_schema(file).await?,
        Format::Orc => columnar::orc_schema(file).await?,
        Format::Avro => columnar::avro_schema(reader.plain_bytes(file)).await?,
        Format::Arrow => columnar::arrow_schema(reader.plain_bytes(file)).await?,
    };
    refuse_same_names("columns", schema.fields().iter().map(|field| field.name()))?;
    let column = |field: &FieldRef| {
        let of = queryable(&ColumnType::of_file(field.data_type()))
            .map_err(|error| error.about(format_args!("column {}", field.name())))?;
        Ok((field.name().clone(), of))
    };
    schema.fields().iter().map(column).collect()
}

fn refuse_same_names<'a>(what: &str, mut names: impl Iterator<Item = &'a String>) -> Result<()> {
    let mut seen = std::collections::HashSet::new();
    match names.find(|name| !seen.insert(name.to_lowercase())) {
        Some(name) => bail!(Invalid, "two {what} are named {name}, and names ignore case"),
        None => Ok(()),
    }
}

/// A file's type as SQL has it: members in lower case, and bytes as text, as old writers mean them.
fn queryable(of: &ColumnType) -> Result<ColumnType> {
    Ok(match of {
        ColumnType::Array(element) => ColumnType::Array(Box::new(queryable(element)?)),
        ColumnType::Map(key, value) => {
            ColumnType::Map(Box::new(queryable(key)?), Box::new(queryable(value)?))
        }
        ColumnType::Struct(members) => {
            refuse_same_names("members of a struct", members.iter().map(|(name, _)| name))?;
            let member = |(name, of): &(String, ColumnType)| Ok((name.to_lowercase(), queryable(of)?));
            ColumnType::Struct(members.iter().map(member).collect::<Result<_>>()?)
        }
        leaf => leaf.bytes_as_text(),
    })
}

/// Text columns. One whose name is empty or taken is called `c` and its position.
fn with_distinct_names(names: impl IntoIterator<Item = String>) -> Vec<(String, ColumnType)> {
    let mut taken = std::collections::HashSet::from([String::new()]);
    let distinct = |(name, position): (String, usize)| {
        let mut name = name.trim().to_owned();
        for attempt in 0.. {
            if taken.insert(name.to_lowercase()) {
                break;
            }
            name = format!("c{position}{}", "_".repeat(attempt));
        }
        (name, ColumnType::String)
    };
    names.into_iter().zip(1..).map(distinct).collect()
}

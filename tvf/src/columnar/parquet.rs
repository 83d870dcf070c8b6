mod checks;
mod footer;
mod thrift;
mod values;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::UInt64Array;
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef, TimeUnit};
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, future, stream};
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};
use parquet::basic::Type;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use quayside_types::{ColumnStats, ColumnType, Error, Result, error};

use self::values::Leaf;
use super::{Projection, claims};
use crate::reader::Pieces;
use crate::{File, Reader, Split};

fn damaged(cause: impl std::fmt::Display) -> Error {
    error!(Invalid, "the data is not a whole Parquet file: {cause}")
}

/// The column chunks of one row group that are to be read, by their place in the file.
struct Chunks {
    footer: Arc<ParquetMetaData>,
    by_range: HashMap<Range<u64>, Bytes>,
    /// The most that a row may gain in decoding, from values that are stored once for many rows.
    repeated_bytes: u64,
}

impl Chunks {
    async fn fetch(
        file: &File,
        footer: &Arc<ParquetMetaData>,
        group: usize,
        mask: &ProjectionMask,
    ) -> Result<Self> {
        let group = footer.row_group(group);
        let rows = group.num_rows() as u64;
        let wanted = || group.columns().iter().enumerate().filter(|(leaf, _)| mask.leaf_included(*leaf));
        let ranges =
            wanted().map(|(_, chunk)| chunk.byte_range()).map(|(start, length)| start..start + length);
        let ranges = Vec::from_iter(ranges);
        quayside_watch::claim(ranges.iter().map(|range| (range.end - range.start) as usize).sum())?;
        let fetched = object_store::coalesce_ranges(&ranges, |range| file.read(range), 64 << 10).await?;
        let mut repeated_bytes = 0_u64;
        for ((_, chunk), bytes) in wanted().zip(&fetched) {
            let repeated = checks::check_pages(chunk, rows, bytes)
                .map_err(|error| error.about(format_args!("column {}", chunk.column_path().string())))?;
            repeated_bytes = repeated_bytes.saturating_add(repeated);
        }
        Ok(Self {
            footer: Arc::clone(footer),
            by_range: ranges.into_iter().zip(fetched).collect(),
            repeated_bytes,
        })
    }
}

impl AsyncFileReader for Chunks {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, parquet::errors::Result<Bytes>> {
        let chunk = self.by_range.get(&range).cloned();
        future::ready(chunk.ok_or_else(|| ParquetError::General(format!("{range:?} is not a column chunk"))))
            .boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, parquet::errors::Result<Arc<ParquetMetaData>>> {
        future::ok(Arc::clone(&self.footer)).boxed()
    }
}

/// The footer as the library is to read it, and what each leaf column needs once it is read.
async fn metadata(file: &File) -> Result<(ArrowReaderMetadata, Vec<Leaf>)> {
    let (footer, end_of_data) = footer::read(file).await?;
    let leaves = values::leaves(footer.file_metadata());
    let footer = Arc::new(footer::repair(footer, end_of_data).map_err(damaged)?);
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let plain = ArrowReaderMetadata::try_new(Arc::clone(&footer), options).map_err(damaged)?;
    let is_int96 = || plain.parquet_schema().columns().iter().map(|leaf| leaf.physical_type() == Type::INT96);
    if !is_int96().any(|found| found) {
        return Ok((plain, leaves));
    }
    let mut is_int96 = is_int96();
    let fields: Vec<FieldRef> =
        plain.schema().fields().iter().map(|field| int96_as_micros(field, &mut is_int96)).collect();
    let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
    Ok((ArrowReaderMetadata::try_new(footer, options).map_err(damaged)?, leaves))
}

/// As nanoseconds, the default, INT96 times outside 1677 to 2262 would wrap. Hive and Spark write UTC.
fn int96_as_micros(field: &FieldRef, leaves: &mut dyn Iterator<Item = bool>) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::List(element) => DataType::List(int96_as_micros(element, leaves)),
        DataType::Map(entries, sorted) => DataType::Map(int96_as_micros(entries, leaves), *sorted),
        DataType::Struct(members) => {
            DataType::Struct(members.iter().map(|member| int96_as_micros(member, leaves)).collect())
        }
        _ if leaves.next() == Some(true) => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        other => other.clone(),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

pub(crate) async fn schema(file: &File) -> Result<SchemaRef> {
    Ok(Arc::clone(metadata(file).await?.0.schema()))
}

fn stats(
    reader: &Reader,
    metadata: &ArrowReaderMetadata,
    leaves: &[Leaf],
    name: &str,
) -> Option<ColumnStats> {
    let target = reader.fields.iter().find(|field| field.name.eq_ignore_ascii_case(name))?;
    let field = metadata.schema().fields().iter().find(|field| *field.name() == target.name)?;
    // Only where the stored order is the order of the values that the query sees. Floats leave NaN out.
    let target = target.column_type.as_ref().filter(|target| target.can_be_key() || target.is_text())?;
    let converter =
        StatisticsConverter::try_new(field.name(), metadata.schema(), metadata.parquet_schema()).ok()?;
    let (groups, leaf) = (metadata.metadata().row_groups(), converter.parquet_column_index()?);
    let is_bytes = matches!(
        metadata.parquet_schema().column(leaf).physical_type(),
        Type::BYTE_ARRAY | Type::FIXED_LEN_BYTE_ARRAY
    );
    let has_old_order =
        |group: &RowGroupMetaData| group.column(leaf).statistics().is_some_and(|s| s.is_min_max_deprecated());
    // Before it became parquet-cpp-arrow, this writer compared the bytes of a decimal wrongly.
    let writer = metadata.metadata().file_metadata().created_by().unwrap_or_default();
    let has_wrong_order = !target.is_text() && writer.starts_with("parquet-cpp version");
    let is_unchanged = leaves[leaf] == Leaf::AsRead
        && *field.data_type() == target.arrow()
        && *target == ColumnType::of_file(field.data_type());
    if !is_unchanged || is_bytes && (has_wrong_order || groups.iter().any(has_old_order)) {
        return None;
    }
    let converter = converter.with_missing_null_counts_as_zero(false);
    let (least, most) = (converter.row_group_mins(groups).ok()?, converter.row_group_maxes(groups).ok()?);
    Some(ColumnStats { least, most, nulls: converter.row_group_null_counts(groups).ok()? })
}

pub(crate) async fn read(reader: &Arc<Reader>, split: Split, name: String) -> Result<Pieces> {
    let (metadata, leaves) = metadata(&split.file).await?;
    let projection = Projection::by_name(reader, metadata.schema(), name)?;
    let mask = ProjectionMask::roots(metadata.parquet_schema(), projection.columns.iter().copied());
    let groups = metadata.metadata().row_groups();
    // A value of fixed length takes its room even when it is NULL.
    let columns = metadata.parquet_schema().columns().iter().enumerate();
    let fixed_bytes: i64 = columns
        .filter(|(index, leaf)| {
            mask.leaf_included(*index) && leaf.physical_type() == Type::FIXED_LEN_BYTE_ARRAY
        })
        .map(|(_, leaf)| i64::from(leaf.type_length()))
        .sum();
    claims::check_expansion("a Parquet row", 0, fixed_bytes as u64)?;
    let may_match = match &reader.pruner {
        Some(prune) => {
            let counts: UInt64Array = groups.iter().map(|group| group.num_rows() as u64).collect();
            prune(counts, &|name| stats(reader, &metadata, &leaves, name))?
        }
        None => vec![true; groups.len()],
    };
    let (mut first_row, mut left, mut streams) = (0_u64, reader.limit.unwrap_or(usize::MAX), Vec::new());
    for (index, group) in groups.iter().enumerate() {
        let start = group.columns().first().map_or(0, |chunk| chunk.byte_range().0);
        let rows = group.num_rows() as u64;
        if may_match[index] && left > 0 && rows > 0 && split.owns(start, group.compressed_size() as u64) {
            let row_bytes = (group.total_byte_size() / group.num_rows()).max(fixed_bytes).max(1);
            streams.push((
                index,
                first_row,
                row_bytes as u64,
                Some(left).filter(|left| (*left as u64) < rows),
            ));
            left = left.saturating_sub(rows as usize);
        }
        first_row = first_row.saturating_add(rows);
    }
    let included = leaves.into_iter().enumerate().filter(|(index, _)| mask.leaf_included(*index));
    let leaves: Arc<[Leaf]> = included.map(|(_, leaf)| leaf).collect();
    let zone = reader.conversion.zone;
    let source = Arc::new((split.file, metadata, mask));
    let pieces = stream::iter(streams).then(move |(group, mut next_row, row_bytes, limit)| {
        let (projection, leaves, source) =
            (Arc::clone(&projection), Arc::clone(&leaves), Arc::clone(&source));
        async move {
            let (file, metadata, mask) = &*source;
            let chunks = Chunks::fetch(file, metadata.metadata(), group, mask).await?;
            let mut bytes = chunks.by_range.values().map(|chunk| chunk.len() as u64).sum();
            let batch_rows = claims::rows_of_batch(row_bytes, chunks.repeated_bytes)?;
            let builder = ParquetRecordBatchStreamBuilder::new_with_metadata(chunks, metadata.clone())
                .with_row_groups(vec![group])
                .with_projection(mask.clone())
                .with_batch_size(batch_rows);
            let builder = limit.into_iter().fold(builder, ParquetRecordBatchStreamBuilder::with_limit);
            Ok::<_, Error>(builder.build().map_err(damaged)?.map(move |batch| {
                let batch = values::restore(batch.map_err(damaged)?, &leaves, zone)?;
                let first_row = next_row;
                next_row += batch.num_rows() as u64;
                Ok(projection.piece(batch, first_row, std::mem::take(&mut bytes)))
            }))
        }
    });
    Ok(pieces.try_flatten().boxed())
}

//! Reads a Parquet file's footer, and corrects what some writers are known to get wrong in it.

use std::sync::Arc;

use parquet::basic::ConvertedType;
use parquet::errors::ParquetError;
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, FooterTail, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData,
};
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};
use quayside_types::{Result, bail};

use super::thrift::{self, Found};
use super::{checks, damaged};
use crate::File;

/// Most footers come with the first read.
const TAIL_BYTES: u64 = 64 << 10;

/// The footer, and where it starts.
pub(super) async fn read(file: &File) -> Result<(ParquetMetaData, u64)> {
    let tail = file.read(file.size().saturating_sub(TAIL_BYTES)..file.size()).await?;
    let (before, ending) = tail.split_last_chunk().ok_or_else(|| damaged("it is too short"))?;
    let end = file.size() - ending.len() as u64;
    let ending = FooterTail::try_new(ending).map_err(damaged)?;
    if ending.is_encrypted_footer() {
        bail!(Unsupported, "encrypted Parquet files are not supported");
    }
    let start = end.wrapping_sub(ending.metadata_length() as u64);
    let footer = match before.len().checked_sub(ending.metadata_length()) {
        Some(start) => tail.slice(start..before.len()),
        None => file.read(start..end).await?,
    };
    checks::check_footer(&footer)?;
    let footer = ParquetMetaDataReader::decode_metadata(&without_private_fields(&footer)).map_err(damaged)?;
    for group in footer.row_groups() {
        let has_values = group.columns().iter().any(|chunk| chunk.num_values() > 0);
        if group.num_rows() < i64::from(has_values) {
            return Err(damaged(format_args!("a row group with values claims {} rows", group.num_rows())));
        }
    }
    Ok((footer, start))
}

/// Dremio put a list of its own in field 15 of a chunk's metadata, which the format later gave to a number.
/// The library would lose its place there. Nothing that we use follows it in that struct.
fn without_private_fields(footer: &[u8]) -> Vec<u8> {
    let mut kept = Vec::with_capacity(footer.len());
    let mut keep_from = Some(0);
    thrift::walk(&mut &footer[..], &mut |path, found| match (path, found, keep_from) {
        ([4, 1, 3, 15], Found::ListField { left }, Some(start)) => {
            kept.extend(&footer[start..footer.len() - left]);
            keep_from = None;
        }
        ([4, 1, 3], Found::EndOfStruct { left }, None) => keep_from = Some(footer.len() - left),
        _ => {}
    });
    kept.extend(&footer[keep_from.unwrap_or(footer.len())..]);
    kept
}

pub(super) fn repair(footer: ParquetMetaData, end_of_data: u64) -> Result<ParquetMetaData, ParquetError> {
    let file = footer.file_metadata().clone();
    let mut groups = footer.into_builder().take_row_groups();
    // No page starts at 0, where the magic is. Some writers say so of a dictionary that is not there.
    for chunk in chunks(&mut groups).filter(|chunk| chunk.dictionary_page_offset() == Some(0)) {
        *chunk = chunk.clone().into_builder().set_dictionary_page_offset(None).build()?;
    }
    if understates_chunks(file.created_by().unwrap_or_default()) {
        let mut starts: Vec<u64> = chunks(&mut groups).map(|chunk| chunk.byte_range().0).collect();
        starts.sort_unstable();
        for chunk in chunks(&mut groups) {
            let (start, _) = chunk.byte_range();
            let next = starts.get(starts.partition_point(|&other| other <= start)).unwrap_or(&end_of_data);
            let length = next.saturating_sub(start) as i64;
            *chunk = chunk.clone().into_builder().set_total_compressed_size(length).build()?;
        }
    }
    // Some writers leave the total at 0, and the library makes no batch larger than the total.
    let rows = groups.iter().map(RowGroupMetaData::num_rows).fold(0, i64::saturating_add);
    let schema = SchemaDescriptor::new(intervals_as_bytes(&file.schema_descr().root_schema_ptr())?);
    let file = FileMetaData::new(
        file.version(),
        rows,
        file.created_by().map(str::to_owned),
        None,
        Arc::new(schema),
        file.column_orders().cloned(),
    );
    Ok(ParquetMetaData::new(file, groups))
}

fn chunks(groups: &mut [RowGroupMetaData]) -> impl Iterator<Item = &mut ColumnChunkMetaData> {
    groups.iter_mut().flat_map(RowGroupMetaData::columns_mut)
}

/// Before 1.2.9, parquet-mr left the header of a dictionary out of its chunk's size (PARQUET-816).
fn understates_chunks(writer: &str) -> bool {
    let version = writer.strip_prefix("parquet-mr version ");
    writer == "parquet-mr" || version.is_some_and(|version| is_before(version, [1, 2, 9]))
}

/// Whether the text starts with a version, such as `3.0.2-SNAPSHOT`, that is older than `release`.
pub(super) fn is_before(version: &str, release: [u32; 3]) -> bool {
    let numbers: Vec<u32> =
        version.split(['.', '-', ' ']).take(3).map_while(|part| part.parse().ok()).collect();
    !numbers.is_empty() && numbers[..] < release[..numbers.len()]
}

/// The library would drop the months of an INTERVAL.
fn intervals_as_bytes(of: &TypePtr) -> Result<TypePtr, ParquetError> {
    Ok(match of.as_ref() {
        Type::GroupType { basic_info, fields } => Arc::new(Type::GroupType {
            basic_info: basic_info.clone(),
            fields: fields.iter().map(intervals_as_bytes).collect::<Result<_, _>>()?,
        }),
        Type::PrimitiveType { basic_info, physical_type, type_length, .. }
            if basic_info.converted_type() == ConvertedType::INTERVAL =>
        {
            let bytes = Type::primitive_type_builder(basic_info.name(), *physical_type);
            Arc::new(bytes.with_repetition(basic_info.repetition()).with_length(*type_length).build()?)
        }
        Type::PrimitiveType { .. } => Arc::clone(of),
    })
}

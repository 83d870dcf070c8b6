//! What a Parquet file [claims](crate::columnar::claims) in its footer and its pages.
//!
//! The paths of field ids are those of `parquet.thrift`.

use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{Encoding, Type};
use parquet::column::page::Page;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::ColumnDescriptor;
use quayside_types::Result;

use super::damaged;
use super::thrift::{self, Found};
use crate::columnar::claims::{check_depth, check_expansion, check_values, signed_varint, varint};

/// DELTA_LENGTH_BYTE_ARRAY and DELTA_BYTE_ARRAY, whose lengths the library decodes all at once.
const DELTA_ENCODINGS: [i64; 2] = [6, 7];
/// The size of such a dictionary is a close enough bound on its values.
const SMALL_DICTIONARY: u64 = 256;

pub(super) fn check_footer(mut footer: &[u8]) -> Result<()> {
    // The schema is a tree in a list. For each group that is open, how many children are still to come.
    let (mut open, mut children, mut deepest) = (Vec::<u64>::new(), 0, 0);
    let mut visit = |path: &[i16], found| match (path, found) {
        ([2, 5], Found::Number(count)) => children = count as u64,
        ([2], Found::EndOfStruct { .. }) => {
            open.last_mut().into_iter().for_each(|left| *left -= 1);
            open.push(std::mem::take(&mut children));
            deepest = deepest.max(open.len());
            while open.pop_if(|left| *left == 0).is_some() {}
        }
        _ => {}
    };
    if thrift::walk(&mut footer, &mut visit).is_none() || !open.is_empty() {
        return Err(damaged("its footer is unreadable"));
    }
    check_depth(deepest)
}

/// Returns how many bytes a row may have, on average over the values of its lists, beyond those stored for it.
pub(super) fn check_pages(chunk: &ColumnChunkMetaData, rows: u64, bytes: &Bytes) -> Result<u64> {
    let (mut rest, mut has_deltas) = (&bytes[..], false);
    let (mut all_values, mut widest) = (0, 0);
    while !rest.is_empty() {
        let (mut plain, mut packed, mut values, mut entries) = (0, 0, 0, 0);
        let mut visit = |path: &[i16], found| match (path, found) {
            ([2], Found::Number(size)) => plain = size as u64,
            ([3], Found::Number(size)) => packed = size as usize,
            ([5 | 8, 1], Found::Number(count)) => values = count as u64,
            ([7, 1], Found::Number(count)) => entries = count as u64,
            ([5, 2] | [8, 4], Found::Number(encoding)) => has_deltas |= DELTA_ENCODINGS.contains(&encoding),
            _ => {}
        };
        thrift::walk(&mut rest, &mut visit)
            .and_then(|()| rest.split_off(..packed))
            .ok_or_else(|| damaged("a page's header is unreadable"))?;
        check_expansion("a Parquet page", packed as u64, plain)?;
        check_values("a Parquet page", values)?;
        all_values += values;
        widest = if entries > 0 { plain } else { widest };
        if entries > plain.max(packed as u64) {
            return Err(damaged(format_args!("a dictionary of {plain} bytes claims {entries} values")));
        }
    }
    // The library reads until the pages end, whatever the row group says.
    if all_values < rows || all_values > rows && chunk.column_descr().max_rep_level() == 0 {
        return Err(damaged(format_args!("a row group of {rows} rows has {all_values} values")));
    }
    let each = match chunk.column_type() {
        Type::BYTE_ARRAY if has_deltas || widest > SMALL_DICTIONARY => {
            widest_repeated(chunk, bytes, has_deltas)?
        }
        Type::BYTE_ARRAY => widest,
        _ if has_deltas => widest_repeated(chunk, bytes, true).map(|_| 0)?,
        _ => 0,
    };
    Ok(each.max(8).saturating_mul(all_values.div_ceil(rows.max(1))))
}

/// The longest value of the dictionary, or the longest prefix that a value takes from the one before. It also checks
/// the pages that count their values again, inside the compression.
fn widest_repeated(chunk: &ColumnChunkMetaData, bytes: &Bytes, has_deltas: bool) -> Result<u64> {
    let alone = chunk.clone().into_builder().set_dictionary_page_offset(None).set_data_page_offset(0).build();
    let pages = SerializedPageReader::new(Arc::new(bytes.clone()), &alone.map_err(damaged)?, 0, None);
    let mut widest = 0;
    for page in pages.map_err(damaged)?.take(if has_deltas { usize::MAX } else { 1 }) {
        let page = page.map_err(damaged)?;
        let runs = match (&page, page.encoding()) {
            (Page::DictionaryPage { buf, .. }, _) => {
                let mut values = &buf[..];
                while let Some((length, rest)) = values.split_first_chunk()
                    && let Some((value, rest)) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)
                {
                    (widest, values) = (widest.max(value.len()), rest);
                }
                continue;
            }
            (_, Encoding::DELTA_LENGTH_BYTE_ARRAY) => 1,
            (_, Encoding::DELTA_BYTE_ARRAY) => 2,
            _ => continue,
        };
        let mut data = after_levels(&page, chunk.column_descr()).unwrap_or_default();
        let first_run = data;
        if (0..runs).map_while(|_| take_deltas(&mut data)).any(|count| count > page.num_values().into()) {
            return Err(damaged("a page has more lengths than values"));
        }
        if runs == 2 {
            // No prefix is longer than all the suffixes together.
            widest = widest.max(
                highest_of_deltas(first_run).map_or(data.len(), |prefix| data.len().min(prefix as usize)),
            );
        }
    }
    Ok(widest as u64)
}

fn after_levels<'a>(page: &'a Page, column: &ColumnDescriptor) -> Option<&'a [u8]> {
    match page {
        Page::DataPage { buf, num_values, rep_level_encoding, def_level_encoding, .. } => {
            let levels =
                [(column.max_rep_level(), rep_level_encoding), (column.max_def_level(), def_level_encoding)];
            levels.into_iter().filter(|(most, _)| *most > 0).try_fold(&buf[..], |data, (most, encoding)| {
                if *encoding == Encoding::RLE {
                    let (length, data) = data.split_first_chunk()?;
                    data.get(u32::from_le_bytes(*length) as usize..)
                } else {
                    data.get((*num_values as usize * (most.ilog2() as usize + 1)).div_ceil(8)..)
                }
            })
        }
        Page::DataPageV2 { buf, rep_levels_byte_len, def_levels_byte_len, .. } => {
            buf.get(*rep_levels_byte_len as usize + *def_levels_byte_len as usize..)
        }
        Page::DictionaryPage { .. } => None,
    }
}

/// Takes as much of a DELTA_BINARY_PACKED run as there is, and returns how many numbers it claims.
fn take_deltas(data: &mut &[u8]) -> Option<u64> {
    let (block, miniblocks, count, _first) = (varint(data)?, varint(data)?, varint(data)?, varint(data)?);
    let (each, mut left) = (block.checked_div(miniblocks)?, count.saturating_sub(1));
    while left > 0
        && let Some(widths) = varint(data).and_then(|_least| data.split_off(..miniblocks as usize))
    {
        for &width in widths {
            let bytes = if left == 0 { 0 } else { each.saturating_mul(width.into()) / 8 };
            (*data, left) = (data.get(bytes as usize..).unwrap_or_default(), left.saturating_sub(each));
        }
    }
    Some(count)
}

/// The highest number of a DELTA_BINARY_PACKED run, whose count has been checked.
fn highest_of_deltas(mut data: &[u8]) -> Option<i64> {
    let (block, miniblocks, count) = (varint(&mut data)?, varint(&mut data)?, varint(&mut data)?);
    let (each, mut left) = (block.checked_div(miniblocks).filter(|each| *each > 0)?, count.saturating_sub(1));
    let mut number = signed_varint(&mut data)?;
    let mut highest = number;
    while left > 0 {
        let (least, widths) = (signed_varint(&mut data)?, data.split_off(..miniblocks as usize)?);
        for width in widths.iter().map(|width| u64::from(*width)) {
            for bit in (0..each.min(left)).map(|index| index * width) {
                let bytes = data.get(bit as usize / 8..)?.iter().take(5);
                let bits = bytes.rfold(0, |bits, byte| bits << 8 | i64::from(*byte));
                number =
                    number.wrapping_add(least).wrapping_add(bits >> (bit % 8) & ((1 << width.min(32)) - 1));
                highest = highest.max(number);
            }
            data = data.get(each.saturating_mul(width) as usize / 8..).unwrap_or_default();
            left = left.saturating_sub(each);
        }
    }
    Some(highest)
}

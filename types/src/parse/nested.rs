//! ARRAY, MAP and STRUCT from text: JSON, or Doris's looser form with single quotes or none.
//!
//! Each level is split into the texts of its parts, which are parsed as a column of their own. So
//! recursion follows the column's type and never the input's nesting.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, MapArray, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};

use super::{Converted, Fault, Options, Problem};
use crate::{ColumnType, Result};

type Part<'a> = Option<Cow<'a, [u8]>>;

pub(super) fn column(cells: &[Option<&[u8]>], target: &ColumnType, options: Options) -> Result<Converted> {
    let children: Vec<&ColumnType> = match target {
        ColumnType::Array(element) => vec![element],
        ColumnType::Map(key, value) => vec![key, value],
        ColumnType::Struct(members) => members.iter().map(|(_, member)| member).collect(),
        _ => Vec::new(),
    };
    let is_struct = matches!(target, ColumnType::Struct(_));
    let mut parts: Vec<Vec<Part>> = vec![Vec::new(); children.len()];
    let (mut owners, mut lengths, mut valid, mut faults) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for (row, cell) in cells.iter().enumerate() {
        let entries = cell.and_then(|text| entries(text, target));
        if cell.is_some() && entries.is_none() {
            faults.push(Fault { row, problem: Problem::Invalid });
        }
        valid.push(entries.is_some());
        let entries =
            entries.unwrap_or_else(|| vec![&b"null"[..]; if is_struct { children.len() } else { 0 }]);
        lengths.push(entries.len() / children.len());
        owners.extend(std::iter::repeat_n(row, entries.len() / children.len()));
        for (index, entry) in entries.into_iter().enumerate() {
            let child = index % children.len();
            parts[child].push(unquote(entry, *children[child] == ColumnType::Json));
        }
    }
    let options = Options { empty_is_null: false, ..options };
    let mut arrays = Vec::new();
    for (texts, child) in parts.iter().zip(children) {
        let texts: Vec<Option<&[u8]>> = texts.iter().map(Option::as_deref).collect();
        let converted = super::column(texts.into_iter(), child, options)?;
        faults
            .extend(converted.faults.iter().map(|f| Fault { row: owners[f.row], problem: Problem::Element }));
        arrays.push(converted.array);
    }
    assemble(target, arrays, OffsetBuffer::from_lengths(lengths), Some(valid.into()), faults)
}

/// Builds a nested array from its children. `offsets` is not used for a STRUCT.
pub fn assemble(
    target: &ColumnType,
    mut children: Vec<ArrayRef>,
    mut offsets: OffsetBuffer<i32>,
    nulls: Option<NullBuffer>,
    mut faults: Vec<Fault>,
) -> Result<Converted> {
    let array: ArrayRef = match target {
        ColumnType::Array(element) => {
            Arc::new(ListArray::try_new(element.list_field(), offsets, children.remove(0), nulls)?)
        }
        ColumnType::Map(key, value) => {
            // Arrow has no NULL keys, so lenient mode drops such entries.
            if let Some(keys) = children[0].logical_nulls().filter(|keys| keys.null_count() > 0) {
                let kept = offsets.windows(2).enumerate().map(|(row, ends)| {
                    let entries = keys.slice(ends[0] as usize, (ends[1] - ends[0]) as usize);
                    if entries.null_count() > 0 {
                        faults.push(Fault { row, problem: Problem::Element });
                    }
                    entries.len() - entries.null_count()
                });
                offsets = OffsetBuffer::from_lengths(kept.collect::<Vec<_>>());
                let keep = arrow::array::BooleanArray::from(keys.into_inner());
                children = children
                    .iter()
                    .map(|child| arrow::compute::filter(child, &keep))
                    .collect::<Result<_, _>>()?;
            }
            let (field, pair) = ColumnType::map_entries(key, value);
            Arc::new(MapArray::try_new(
                field,
                offsets,
                StructArray::try_new(pair, children, None)?,
                nulls,
                false,
            )?)
        }
        ColumnType::Struct(members) => {
            Arc::new(StructArray::try_new(ColumnType::struct_fields(members), children, nulls)?)
        }
        _ => crate::bail!(Internal, "{target} is not a nested type"),
    };
    faults.sort_by_key(|fault| fault.row);
    faults.dedup_by_key(|fault| fault.row);
    Ok(Converted { array, faults })
}

/// The texts of one value's parts: elements, alternating keys and values, or members in declared order.
fn entries<'a>(text: &'a [u8], target: &ColumnType) -> Option<Vec<&'a [u8]>> {
    let (open, close) = if matches!(target, ColumnType::Array(_)) { (b"[", b"]") } else { (b"{", b"}") };
    let mut rest = text.trim_ascii().strip_prefix(open)?.strip_suffix(close)?.trim_ascii();
    let mut items = Vec::new();
    while !rest.is_empty() {
        let (item, after) = split_at(rest, b',')?;
        items.push(item);
        match after {
            Some([]) => return None,
            after => rest = after.unwrap_or_default(),
        }
    }
    let pair = |item| split_at(item, b':').and_then(|(key, value)| Some([key, value?]));
    match target {
        ColumnType::Map(..) => Some(items.into_iter().map(pair).collect::<Option<Vec<_>>>()?.concat()),
        ColumnType::Struct(members) => {
            let mut values = vec![&b"null"[..]; members.len()];
            let mut matched = items.is_empty();
            let pairs: Option<Vec<_>> = items.iter().map(|item| pair(item)).collect();
            for [name, value] in pairs.iter().flatten() {
                let name = String::from_utf8_lossy(&unquote(name, false)?).to_lowercase();
                if let Some(index) = members.iter().position(|(member, _)| *member == name) {
                    values[index] = value;
                    matched = true;
                }
            }
            if matched {
                Some(values)
            } else {
                (pairs.is_none() && items.len() == members.len()).then_some(items)
            }
        }
        _ => Some(items),
    }
}

/// Splits at the first `separator` outside quotes and brackets. `None` if those do not balance.
fn split_at(text: &[u8], separator: u8) -> Option<(&[u8], Option<&[u8]>)> {
    let (mut depth, mut quote, mut escaped, mut at_start) = (0_usize, None, false, true);
    for (index, &byte) in text.iter().enumerate() {
        match (quote, byte) {
            (Some(_), _) if escaped => escaped = false,
            (Some(_), b'\\') => escaped = true,
            (Some(open), _) if byte == open => quote = None,
            (Some(_), _) => {}
            // An apostrophe within a bare word is not a quote.
            (None, b'"' | b'\'') if at_start => quote = Some(byte),
            (None, b'[' | b'{') => depth += 1,
            (None, b']' | b'}') => depth = depth.checked_sub(1)?,
            (None, _) if byte == separator && depth == 0 => {
                return Some((text[..index].trim_ascii(), Some(text[index + 1..].trim_ascii())));
            }
            (None, _) => {}
        }
        if !byte.is_ascii_whitespace() {
            at_start = matches!(byte, b'[' | b'{' | b',' | b':');
        }
    }
    (depth == 0 && quote.is_none()).then_some((text, None))
}

fn unquote(text: &[u8], keep_quotes: bool) -> Part<'_> {
    match text {
        _ if text.eq_ignore_ascii_case(b"null") || text == b"\\N" => None,
        [open @ (b'"' | b'\''), inner @ .., close] if open == close && !keep_quotes => {
            if !inner.contains(&b'\\') {
                return Some(inner.into());
            }
            let mut json = jiter::Jiter::new(text);
            if let Ok(decoded) = json.next_str().map(str::to_owned)
                && json.finish().is_ok()
            {
                return Some(decoded.into_bytes().into());
            }
            let mut bytes = inner.iter().copied().peekable();
            let mut plain = Vec::new();
            while let Some(byte) = bytes.next() {
                plain.push(
                    bytes.next_if(|next| byte == b'\\' && (next == open || *next == b'\\')).unwrap_or(byte),
                );
            }
            Some(plain.into())
        }
        _ => Some(text.into()),
    }
}

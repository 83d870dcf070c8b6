//! Text: by a dictionary where it repeats, and otherwise as lengths and then bytes.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, DictionaryArray, StringArray, UInt16Array};
use arrow::datatypes::UInt16Type;
use parquet::basic::Encoding;
use parquet::data_type::ByteArray;
use parquet::errors::Result;
use parquet::file::statistics::{Statistics, ValueStatistics};

use super::{Chunk, PAGE_ROWS, Pages, bits, joined_nulls};

const PAGE_BYTES: usize = 256 << 10;
const MAX_ENTRIES: usize = 16 << 10;
/// A dictionary is given up unless a quarter of this many rows were repeats.
const TRIAL_ROWS: usize = 1024;
/// And also once it needs this many probes for one value, so that no input makes it slow.
const MAX_PROBES: usize = 64;
const MAX_BOUND_BYTES: usize = 64;

/// Ones and then zeros, from which a mask for any length up to [`WIDEST`] is cut.
const MASKS: [u8; 2 * WIDEST] = {
    let mut masks = [0; 2 * WIDEST];
    masks.split_at_mut(WIDEST).0.copy_from_slice(&[0xFF; WIDEST]);
    masks
};
const WIDEST: usize = 32;

/// The first words of a value, padded with zeros. Reading past its end saves a branch on its length.
#[inline(always)]
fn head<const N: usize>(bytes: &[u8], start: usize, length: usize) -> [u64; N] {
    let words =
        |bytes: &[u8]| bytes.as_chunks::<8>().0.first_chunk::<N>().map(|words| words.map(u64::from_le_bytes));
    let loaded = words(&bytes[start..]).or_else(|| {
        let mut padded = [0; WIDEST];
        padded[..bytes.len() - start].copy_from_slice(&bytes[start..]);
        words(&padded)
    });
    let (mut head, mask) =
        (loaded.unwrap_or([0; N]), words(&MASKS[WIDEST - length.min(8 * N)..]).unwrap_or([0; N]));
    for at in 0..N {
        head[at] &= mask[at];
    }
    head
}

/// The pieces as one dictionary array, if their values repeat.
pub(super) fn dictionary(pieces: &[ArrayRef]) -> Option<ArrayRef> {
    let is_short =
        pieces[0].as_string::<i32>().offsets().lengths().take(TRIAL_ROWS).all(|length| length <= 8);
    let (codes, entries) = if is_short { number::<1>(pieces) } else { number::<4>(pieces) }?;
    let codes = UInt16Array::new(codes.into(), joined_nulls(pieces));
    Some(Arc::new(DictionaryArray::try_new(codes, Arc::new(StringArray::from(entries))).ok()?))
}

/// Each value's code, and each code's value. Values are told apart by their first `N` words where they can be.
fn number<const N: usize>(pieces: &[ArrayRef]) -> Option<(Vec<u16>, Vec<&str>)> {
    let rows: usize = pieces.iter().map(Array::len).sum();
    let most = MAX_ENTRIES.min(rows / 2);
    // Each slot holds a code plus one.
    let mut slots = vec![0_u16; (4 * most + 2).next_power_of_two()];
    let (shift, wrap) = (u64::BITS - slots.len().ilog2(), slots.len() - 1);
    let (mut entries, mut codes) = (Vec::<([u64; N], &str)>::new(), Vec::with_capacity(rows));
    for piece in pieces.iter().map(|piece| piece.as_string::<i32>()) {
        let bytes = piece.value_data();
        for (row, ends) in piece.value_offsets().windows(2).enumerate() {
            let (start, length) = (ends[0] as usize, (ends[1] - ends[0]) as usize);
            let (head, is_long) = (head::<N>(bytes, start, length), length > 8 * N);
            let mut hash =
                length as u64 + if is_long { crc32fast::hash(piece.value(row).as_bytes()).into() } else { 0 };
            for word in head {
                hash = (hash.rotate_left(29) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            }
            let mut probes = 0;
            let slot = loop {
                let slot = ((hash >> shift) as usize + probes) & wrap;
                let Some((known, text)) = entries.get(usize::from(slots[slot]).wrapping_sub(1)) else {
                    break slot;
                };
                let difference =
                    (0..N).fold((text.len() ^ length) as u64, |all, at| all | known[at] ^ head[at]);
                if difference == 0 && (!is_long || *text == piece.value(row)) {
                    break slot;
                }
                probes += 1;
                if probes == MAX_PROBES {
                    return None;
                }
            };
            if slots[slot] == 0 {
                if entries.len() == most || codes.len() >= TRIAL_ROWS && entries.len() > codes.len() / 4 * 3 {
                    return None;
                }
                entries.push((head, piece.value(row)));
                slots[slot] = entries.len() as u16;
            }
            codes.push(slots[slot] - 1);
        }
    }
    Some((codes, entries.into_iter().map(|(_, text)| text).collect()))
}

pub(super) fn encode(pages: Pages, values: &ArrayRef) -> Result<Chunk> {
    let coded = match values.as_dictionary_opt::<UInt16Type>() {
        Some(_) => Some(Arc::clone(values)),
        None => dictionary(std::slice::from_ref(values)),
    };
    match coded {
        Some(coded) => by_dictionary(pages, coded.as_dictionary()),
        None => by_length(pages, values.as_string()),
    }
}

fn by_dictionary(mut pages: Pages, coded: &DictionaryArray<UInt16Type>) -> Result<Chunk> {
    let (entries, codes) = (coded.values().as_string::<i32>(), coded.keys().values());
    // The dictionary may be that of many row groups. Only this one's part is kept.
    let mut new_codes = vec![0_u16; entries.len()];
    pages.present(codes, 0..codes.len()).iter().for_each(|&code| new_codes[usize::from(code)] = 1);
    let (mut page, mut used) = (Vec::new(), Vec::new());
    for (code, new_code) in new_codes.iter_mut().enumerate().filter(|(_, is_used)| **is_used == 1) {
        let text = entries.value(code);
        *new_code = used.len() as u16;
        used.push(text);
        page.extend((text.len() as u32).to_le_bytes());
        page.extend(text.as_bytes());
    }
    pages.pages.push((page, used.len(), Encoding::PLAIN));
    let width = (usize::BITS - used.len().saturating_sub(1).leading_zeros()).max(1);
    for rows in pages.split(PAGE_ROWS) {
        let present = pages.present(codes, rows.clone());
        let present: Vec<u16> = present.iter().map(|&code| new_codes[usize::from(code)]).collect();
        pages.add(rows, Encoding::RLE_DICTIONARY, |out| bits::codes(&present, width, out));
    }
    let bounds = used.iter().copied().min().zip(used.iter().copied().max());
    pages.finish(statistics(bounds, coded.null_count()), true)
}

fn by_length(mut pages: Pages, values: &StringArray) -> Result<Chunk> {
    let (offsets, bytes) = (values.value_offsets(), values.value_data());
    let total = (offsets[values.len()] - offsets[0]) as usize;
    let lengths: Vec<i64> = offsets.windows(2).map(|ends| (ends[1] - ends[0]).into()).collect();
    for rows in pages.split((PAGE_BYTES * values.len() / total.max(1)).clamp(1, PAGE_ROWS)) {
        let present = pages.present(&lengths, rows.clone());
        let all = &bytes[offsets[rows.start] as usize..offsets[rows.end] as usize];
        pages.add(rows.clone(), Encoding::DELTA_LENGTH_BYTE_ARRAY, |out| {
            bits::deltas(&present, true, out);
            // Arrow lets a NULL have bytes.
            if present.iter().sum::<i64>() == all.len() as i64 {
                out.extend_from_slice(all);
            } else {
                values
                    .slice(rows.start, rows.len())
                    .iter()
                    .flatten()
                    .for_each(|text| out.extend(text.as_bytes()));
            }
        });
    }
    pages.finish(statistics(bounds(values), values.null_count()), true)
}

/// The least and greatest values. Their first bytes rule most others out, even if they begin alike as URLs do.
fn bounds(values: &StringArray) -> Option<(&str, &str)> {
    let (mut least, mut most) = (None, None);
    let (mut least_head, mut most_head) = ((u128::MAX, u128::MAX), (0, 0));
    for (row, ends) in values.value_offsets().windows(2).enumerate() {
        let words = head::<4>(values.value_data(), ends[0] as usize, (ends[1] - ends[0]) as usize);
        let half =
            |at: usize| u128::from(words[at].swap_bytes()) << 64 | u128::from(words[at + 1].swap_bytes());
        let head = (half(0), half(2));
        if (head <= least_head || head >= most_head) && values.is_valid(row) {
            let text = values.value(row);
            if least.is_none_or(|least| text < least) {
                (least, least_head) = (Some(text), head);
            }
            if most.is_none_or(|most| text > most) {
                (most, most_head) = (Some(text), head);
            }
        }
    }
    least.zip(most)
}

/// Long bounds are cut short, and the upper one is then raised so that it still bounds.
fn statistics(bounds: Option<(&str, &str)>, nulls: usize) -> Statistics {
    fn cut(text: &str) -> &str {
        &text[..text.floor_char_boundary(MAX_BOUND_BYTES)]
    }
    let raise = |(at, last): (usize, char), text: &str| {
        Some(format!("{}{}", &text[..at], char::from_u32(last as u32 + 1)?))
    };
    let upper = |text: &str| match cut(text) {
        whole if whole == text => Some(text.to_owned()),
        part => part.char_indices().rev().find_map(|last| raise(last, part)),
    };
    let stored = bounds.and_then(|(least, most)| Some((cut(least).to_owned(), upper(most)?)));
    let (least, most) =
        stored.map(|(least, most)| (least.into_bytes().into(), most.into_bytes().into())).unzip();
    let statistics = ValueStatistics::<ByteArray>::new(least, most, None, Some(nulls as u64), false)
        .with_min_is_exact(bounds.is_some_and(|(least, _)| least.len() <= MAX_BOUND_BYTES))
        .with_max_is_exact(bounds.is_some_and(|(_, most)| most.len() <= MAX_BOUND_BYTES));
    Statistics::ByteArray(statistics)
}

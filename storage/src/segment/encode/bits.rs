//! Parquet's two packings of integers: DELTA_BINARY_PACKED, and the hybrid of runs and packed bits.

use arrow::buffer::BooleanBuffer;
use quayside_types::varint::{varint, zigzag};
use quayside_types::vectorised;

const BLOCK: usize = 256;
const MINIBLOCKS: usize = 4;
const MINIBLOCK: usize = BLOCK / MINIBLOCKS;

/// Packs `values`, which must come in eights. `width` is at most 56, or 64.
#[inline(always)]
fn pack<T: Copy + Into<u64>>(values: &[T], width: u32, out: &mut Vec<u8>) {
    match width {
        0 => {}
        1..=7 => pack_by::<T, 8>(values, width, out),
        8..=14 => pack_by::<T, 4>(values, width, out),
        15..=28 => pack_by::<T, 2>(values, width, out),
        29..=56 => pack_by::<T, 1>(values, width, out),
        _ => values.iter().for_each(|&value| out.extend(value.into().to_le_bytes())),
    }
}

/// Every `N` values store a whole word, so that the loop has no branch.
#[inline(always)]
fn pack_by<T: Copy + Into<u64>, const N: usize>(values: &[T], width: u32, out: &mut Vec<u8>) {
    let (start, length) = (out.len(), values.len() / 8 * width as usize);
    out.resize(start + length + 8, 0);
    let (space, mut at, mut word, mut filled) = (&mut out[start..], 0, 0, 0);
    for group in values.as_chunks::<N>().0 {
        word |= group.iter().rfold(0, |joined, &value| joined << width | value.into()) << filled;
        filled += N as u32 * width;
        space[at..at + 8].copy_from_slice(&word.to_le_bytes());
        (at, word, filled) = (at + filled as usize / 8, word >> (filled & !7), filled & 7);
    }
    out.truncate(start + length);
}

/// The least and the greatest, or [`i64::MAX`] and [`i64::MIN`] of none.
pub(super) fn extremes(values: &[i64]) -> (i64, i64) {
    vectorised(
        #[inline(always)]
        || {
            values
                .iter()
                .fold((i64::MAX, i64::MIN), |(least, most), &value| (least.min(value), most.max(value)))
        },
    )
}

/// `is_narrow` values are 32-bit, and so are their differences.
pub(super) fn deltas(values: &[i64], is_narrow: bool, out: &mut Vec<u8>) {
    [BLOCK, MINIBLOCKS, values.len()].into_iter().for_each(|count| varint(count as u64, out));
    zigzag(values.first().copied().unwrap_or(0), out);
    out.reserve(values.len() * 2);
    vectorised(
        #[inline(always)]
        || {
            for start in (1..values.len()).step_by(BLOCK) {
                delta_block(&values[start - 1..values.len().min(start + BLOCK)], is_narrow, out);
            }
        },
    );
}

/// The first of `values` is the one before the block.
#[inline(always)]
fn delta_block(values: &[i64], is_narrow: bool, out: &mut Vec<u8>) {
    let (mut deltas, mut least, count) = ([0; BLOCK], i64::MAX, values.len() - 1);
    for ((delta, value), previous) in deltas.iter_mut().zip(&values[1..]).zip(values) {
        let wide = value.wrapping_sub(*previous);
        *delta = if is_narrow { i64::from(wide as i32) } else { wide };
        least = least.min(*delta);
    }
    deltas[count..].fill(least);
    zigzag(least, out);
    let widths = out.len();
    out.extend([0; MINIBLOCKS]);
    for (index, miniblock) in deltas.as_chunks::<MINIBLOCK>().0.iter().enumerate() {
        let (mut rests, mut all) = ([0; MINIBLOCK], 0);
        for (rest, delta) in rests.iter_mut().zip(miniblock) {
            *rest = delta.wrapping_sub(least) as u64;
            all |= *rest;
        }
        let width = if all >> 56 == 0 { u64::BITS - all.leading_zeros() } else { 64 };
        out[widths + index] = width as u8;
        pack(&rests, width, out);
    }
}

/// Dictionary codes or levels of `width` bits.
pub(super) fn runs(values: &[u16], width: u32, out: &mut Vec<u8>) {
    const STEP: usize = 32;
    let is_constant = |step: &[u16]| step.iter().all(|&code| code == step[0]);
    let mut rest = values;
    while let Some(&first) = rest.first() {
        let mut length = rest.iter().take_while(|&&code| code == first).count();
        if length >= STEP.min(rest.len()) {
            varint((length as u64) << 1, out);
            out.extend(&first.to_le_bytes()[..width.div_ceil(8) as usize]);
        } else {
            length = rest.chunks(STEP).take_while(|step| !is_constant(step)).map(<[u16]>::len).sum();
            varint((length.div_ceil(8) as u64) << 1 | 1, out);
            let (eights, last) = rest[..length].split_at(length / 8 * 8);
            pack(eights, width, out);
            pack(&[last, &[0; 7][..(8 - last.len()) % 8]].concat(), width, out);
        }
        rest = &rest[length..];
    }
}

/// Definition levels: one for a value, zero for NULL.
pub(super) fn validity(present: Option<BooleanBuffer>, rows: usize, out: &mut Vec<u8>) {
    match present.map(|present| (present.count_set_bits(), present)) {
        Some((count, present)) if count > 0 && count < rows => {
            varint((rows.div_ceil(8) as u64) << 1 | 1, out);
            out.extend(&present.sliced()[..rows.div_ceil(8)]);
        }
        same => {
            varint((rows as u64) << 1, out);
            out.push(u8::from(same.is_none_or(|(count, _)| count > 0)));
        }
    }
}

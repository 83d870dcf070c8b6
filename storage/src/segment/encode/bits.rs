//! Parquet's two packings of integers: DELTA_BINARY_PACKED, and the hybrid of runs and packed bits.

use arrow::buffer::BooleanBuffer;

const BLOCK: usize = 256;
const MINIBLOCKS: usize = 4;
const MINIBLOCK: usize = BLOCK / MINIBLOCKS;

fn varint(mut value: u64, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

fn zigzag(value: i64, out: &mut Vec<u8>) {
    varint((value << 1 ^ value >> 63) as u64, out);
}

/// Packs `values`, padded with zeros to `count`, a multiple of eight. `width` is at most 56, or 64.
#[inline]
fn pack(values: impl Iterator<Item = u64>, count: usize, width: u32, out: &mut Vec<u8>) {
    let (start, length) = (out.len(), count / 8 * width as usize);
    // Each value stores a whole word, so that the loop has no branch.
    out.resize(start + length + 8, 0);
    let (space, mut at, mut word, mut filled) = (&mut out[start..], 0, 0, 0);
    if width == 64 {
        space
            .as_chunks_mut()
            .0
            .iter_mut()
            .zip(values)
            .for_each(|(bytes, value)| *bytes = value.to_le_bytes());
    } else {
        for value in values {
            word |= value << filled;
            filled += width;
            space[at..at + 8].copy_from_slice(&word.to_le_bytes());
            (at, word, filled) = (at + filled as usize / 8, word >> (filled & !7), filled & 7);
        }
    }
    out.truncate(start + length);
}

/// `is_narrow` values are 32-bit, and so are their differences.
pub(super) fn deltas(values: &[i64], is_narrow: bool, out: &mut Vec<u8>) {
    [BLOCK, MINIBLOCKS, values.len()].into_iter().for_each(|count| varint(count as u64, out));
    zigzag(values.first().copied().unwrap_or(0), out);
    let mut block = [0; BLOCK];
    for start in (1..values.len()).step_by(BLOCK) {
        let block = &mut block[..BLOCK.min(values.len() - start)];
        for ((delta, value), previous) in block.iter_mut().zip(&values[start..]).zip(&values[start - 1..]) {
            let wide = value.wrapping_sub(*previous);
            *delta = if is_narrow { i64::from(wide as i32) } else { wide };
        }
        let least = block.iter().copied().min().unwrap_or(0);
        zigzag(least, out);
        let widths = out.len();
        out.extend([0; MINIBLOCKS]);
        for (index, miniblock) in block.chunks(MINIBLOCK).enumerate() {
            let rests = miniblock.iter().map(|delta| delta.wrapping_sub(least) as u64);
            let needed = u64::BITS - rests.clone().fold(0, |all, rest| all | rest).leading_zeros();
            let width = if needed > 56 { 64 } else { needed };
            out[widths + index] = width as u8;
            pack(rests, MINIBLOCK, width, out);
        }
    }
}

/// Dictionary codes of `width` bits.
pub(super) fn codes(values: &[u16], width: u32, out: &mut Vec<u8>) {
    const STEP: usize = 32;
    out.push(width as u8);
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
            pack(rest[..length].iter().map(|&code| code.into()), length.next_multiple_of(8), width, out);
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

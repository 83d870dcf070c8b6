//! Decimal digits, eight at a time in one word.

const ZEROS: u64 = u64::from_ne_bytes([b'0'; 8]);

/// The value of eight digits, the first of them in the lowest byte.
#[inline]
pub(super) fn eight(word: u64) -> Option<u64> {
    let digits = word ^ ZEROS;
    let pairs = (digits.wrapping_mul(10).wrapping_add(digits >> 8)) & 0x00FF_00FF_00FF_00FF;
    let fours = pairs.wrapping_mul(100).wrapping_add(pairs >> 16) & 0x0000_FFFF_0000_FFFF;
    ((digits.wrapping_add(0x7676_7676_7676_7676) | digits) & 0x8080_8080_8080_8080 == 0)
        .then_some((fours & 0xFFFF) * 10_000 + (fours >> 32))
}

/// The value of one to sixteen digits. Loads that overlap stand in for a loop over the length.
#[inline(always)]
pub(super) fn value(text: &[u8]) -> Option<u64> {
    let length = text.len();
    let word = match length {
        1..4 => {
            let byte = |at: usize| u64::from(text[at]) << (8 * at);
            byte(0) | byte(length / 2) | byte(length - 1)
        }
        4..=8 => {
            let (first, last) =
                (u32::from_le_bytes(*text.first_chunk()?), u32::from_le_bytes(*text.last_chunk()?));
            u64::from(first) | u64::from(last) << (8 * (length - 4))
        }
        9..=16 => {
            let (first, last) =
                (u64::from_le_bytes(*text.first_chunk()?), u64::from_le_bytes(*text.last_chunk()?));
            return Some(eight((first ^ ZEROS) << (8 * (16 - length)) ^ ZEROS)? * 100_000_000 + eight(last)?);
        }
        _ => return None,
    };
    eight((word ^ ZEROS) << (8 * (8 - length)) ^ ZEROS)
}

//! Limits on the sizes that a typed file gives for its own parts.
//!
//! The libraries allocate and recurse by these numbers as they find them. A failed allocation or a full
//! stack ends the process, where a panic would end one load, so each format checks its numbers first.

use quayside_types::{Result, bail};

/// A part may expand to this size, or by this ratio if that is more.
const FREE_BYTES: u64 = 256 << 20;
const MAX_RATIO: u64 = 1000;
const MAX_VALUES: u64 = 1 << 28;
const MAX_DEPTH: usize = 100;
/// Rows are decoded in batches of about this many bytes, and at worst of the second.
const BATCH_BYTES: u64 = 8 << 20;
const WORST_BATCH_BYTES: u64 = 16 << 20;

/// How many rows to decode at once. Each has about `stored` bytes, and gains at most `repeated` from dictionaries.
pub(super) fn rows_of_batch(stored: u64, repeated: u64) -> Result<usize> {
    quayside_watch::claim(stored.max(repeated) as usize).map_err(|error| error.about("a row of the file"))?;
    let rows = (BATCH_BYTES / stored.max(1)).min(WORST_BATCH_BYTES / repeated.max(1));
    Ok((rows as usize).clamp(1, super::BATCH_ROWS))
}

pub(super) fn check_expansion(part: &str, packed: u64, plain: u64) -> Result<()> {
    if plain > FREE_BYTES.max(packed.saturating_mul(MAX_RATIO)) {
        bail!(
            Limit,
            "{part} of {packed} bytes expands to over {} MiB and over {MAX_RATIO} times its size",
            FREE_BYTES >> 20
        );
    }
    if plain > BATCH_BYTES {
        quayside_watch::claim(plain as usize).map_err(|error| error.about(part))
    } else {
        Ok(())
    }
}

pub(super) fn check_values(part: &str, count: u64) -> Result<()> {
    if count > MAX_VALUES {
        bail!(Limit, "{part} claims {count} values, and the limit is {MAX_VALUES}");
    }
    Ok(())
}

pub(super) fn check_depth(depth: usize) -> Result<()> {
    if depth > MAX_DEPTH {
        bail!(Limit, "the file's schema is nested more than {MAX_DEPTH} deep");
    }
    Ok(())
}

/// Takes a number of seven bits to the byte, lowest first.
pub(super) fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let digits = bytes.split_off(..=bytes.iter().take(10).position(|byte| byte & 0x80 == 0)?)?;
    Some(digits.iter().rev().fold(0, |number, digit| number << 7 | u64::from(digit & 0x7F)))
}

pub(super) fn signed_varint(bytes: &mut &[u8]) -> Option<i64> {
    varint(bytes).map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

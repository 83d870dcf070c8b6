//! `json_hash`, which gives Doris's values by hashing each scalar as Doris's binary JSON holds it.

use std::collections::BTreeMap;

use quayside_types::json::{parts, unquote};
use quayside_types::{ColumnType, Result};

use crate::definition::{Definition, INT, attempt, define, int};
use crate::hash::murmur3_64;

const OBJECT: u64 = 10;
const ARRAY: u64 = 11;

/// A byte for the type, and then the value. An integer takes the narrowest type that holds it.
fn binary(scalar: &str) -> Vec<u8> {
    if let Some(content) = unquote(scalar) {
        return [&[8][..], &(content.len() as u32).to_le_bytes(), content.as_bytes()].concat();
    }
    if let Some(tag) = ["null", "true", "false"].iter().position(|word| *word == scalar) {
        return vec![tag as u8];
    }
    let Ok(integer) = scalar.parse::<i128>() else {
        return [&[7][..], &scalar.parse::<f64>().unwrap_or_default().to_le_bytes()].concat();
    };
    let fits = |(_, bytes): &(u8, usize)| matches!(integer >> (8 * bytes - 1), 0 | -1);
    let (tag, bytes) = [(3, 1), (4, 2), (5, 4), (6, 8)].into_iter().find(fits).unwrap_or((12, 16));
    [&[tag], &integer.to_le_bytes()[..bytes]].concat()
}

fn hash(value: &str, seed: u64) -> Result<u64> {
    let Some(parts) = parts(value) else { return Ok(murmur3_64(&binary(value), seed)) };
    quayside_watch::check()?;
    if value.starts_with('[') {
        return parts.into_iter().try_fold(seed ^ ARRAY, |seed, (_, element)| hash(element, seed));
    }
    // Of members with one name, the first counts.
    let mut members = BTreeMap::new();
    members.extend(parts.into_iter().rev());
    members.into_iter().try_fold(seed ^ OBJECT, |seed, (name, member)| {
        hash(member, murmur3_64(name.unwrap_or_default().as_bytes(), seed))
    })
}

pub(crate) fn definition() -> Definition {
    define("json_hash", &[ColumnType::Json], INT)
        .by_row(|row| attempt(hash(row.text(0), 0).map(|hash| int(hash as i64))))
        .aliases(&["jsonb_hash"])
        .doc(
            "A hash that the order of an object's members does not change. A number's type goes by its spelling: `1` is not `1.0`",
            "json_hash('123')",
            "5279066513252500087",
        )
}

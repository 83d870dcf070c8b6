//! A stored line that shows damage: a CRC-32 in eight hexadecimal digits, the JSON that it covers, and a line feed.

use quayside_types::{Result, error};
use serde::Serialize;
use serde::de::DeserializeOwned;

fn checksum_of(json: &[u8]) -> String {
    format!("{:08x}", crc32fast::hash(json))
}

pub fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    let json = serde_json::to_vec(value).map_err(|cause| error!(Internal, "{cause}"))?;
    Ok([checksum_of(&json).as_bytes(), &json, b"\n"].concat())
}

/// `None` if the line is damaged.
pub fn decode<T: DeserializeOwned>(line: &[u8]) -> Option<T> {
    let (checksum, json) = line.strip_suffix(b"\n")?.split_at_checked(8)?;
    (checksum == checksum_of(json).as_bytes()).then(|| serde_json::from_slice(json).ok())?
}

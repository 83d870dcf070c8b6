//! Places in a source's log.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::json;

/// A place in the log between two transactions. `Display` gives the JSON that `jobs()` shows.
///
/// It names its server, because the same place in another server's log means nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Position {
    Postgres { system_identifier: String, lsn: u64 },
    Mysql { server_uuid: String, place: BinlogPlace },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum BinlogPlace {
    /// The set of the transactions before it, as MySQL writes one.
    Gtids(String),
    File {
        name: String,
        offset: u64,
    },
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = match self {
            Self::Postgres { lsn, .. } => json!({ "lsn": lsn_text(*lsn) }),
            Self::Mysql { place: BinlogPlace::Gtids(gtids), .. } => json!({ "gtids": gtids }),
            Self::Mysql { place: BinlogPlace::File { name, offset }, .. } => {
                json!({ "file": name, "pos": offset.to_string() })
            }
        };
        write!(f, "{shown}")
    }
}

pub(crate) fn lsn_text(lsn: u64) -> String {
    format!("{:X}/{:X}", lsn >> 32, lsn as u32)
}

/// Reads PostgreSQL's `16/B374D848`, or Doris's plain number.
pub(crate) fn parse_lsn(text: &str) -> Option<u64> {
    let Some((high, low)) = text.split_once('/') else { return text.parse().ok() };
    let half = |digits| u32::from_str_radix(digits, 16).ok().map(u64::from);
    Some(half(high)? << 32 | half(low)?)
}

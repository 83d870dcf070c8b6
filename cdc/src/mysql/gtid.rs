//! A set of transactions, such as `3e11fa47-71ca-11e1-9e33-c80aa9429562:1-5:8:batch:1-2`.

use std::collections::BTreeMap;
use std::fmt;

use mysql_async::Sid;
use quayside_types::convert::uuid_text;
use quayside_types::{Result, error};

/// A server's UUID, and a tag that is mostly empty.
pub(super) type Origin = ([u8; 16], String);

/// For each origin, inclusive ranges in order that do not touch.
#[derive(Default)]
pub(super) struct GtidSet(BTreeMap<Origin, Vec<(u64, u64)>>);

impl GtidSet {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let wrong = || error!(Invalid, "'{text}' is not a set of GTIDs");
        let mut set = Self::default();
        for entry in text.split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
            let (uuid, parts) = entry.split_once(':').ok_or_else(wrong)?;
            let mut origin = Origin::default();
            hex::decode_to_slice(uuid.replace('-', ""), &mut origin.0).map_err(|_| wrong())?;
            for part in parts.split(':') {
                let (first, last) = part.split_once('-').unwrap_or((part, part));
                match (first.parse::<i64>(), last.parse::<i64>()) {
                    (Ok(first @ 1..), Ok(last)) if first <= last => {
                        set.insert(origin.clone(), first as u64, last as u64)
                    }
                    _ if part.starts_with(|letter: char| letter.is_ascii_alphabetic() || letter == '_') => {
                        origin.1 = part.to_ascii_lowercase();
                    }
                    _ => return Err(wrong()),
                }
            }
        }
        Ok(set)
    }

    pub(super) fn insert(&mut self, origin: Origin, first: u64, last: u64) {
        let ranges = self.0.entry(origin).or_default();
        ranges.insert(ranges.partition_point(|range| range.0 < first), (first, last));
        ranges.dedup_by(|next, kept| {
            let touches = next.0 <= kept.1.saturating_add(1);
            if touches {
                kept.1 = kept.1.max(next.1);
            }
            touches
        });
    }

    pub(super) fn sids(&self) -> Result<Vec<Sid<'static>>> {
        self.entries()
            .map(|entry| entry.parse().map_err(|_| error!(Invalid, "'{entry}' is not a set of GTIDs")))
            .collect()
    }

    fn entries(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|((uuid, tag), ranges)| {
            let tag = (!tag.is_empty()).then(|| tag.clone());
            let ranges =
                ranges.iter().map(
                    |(first, last)| if first == last { first.to_string() } else { format!("{first}-{last}") },
                );
            [uuid_text(uuid)].into_iter().chain(tag).chain(ranges).collect::<Vec<_>>().join(":")
        })
    }
}

impl fmt::Display for GtidSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.entries().collect::<Vec<_>>().join(","))
    }
}

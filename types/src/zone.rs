use std::fmt;

use chrono::{DateTime, Datelike, NaiveDateTime, Offset, TimeZone};
use chrono_tz::Tz;

use crate::calendar::{DAY, SECOND};
use crate::{Result, error};

/// A time zone. Instants and local times are both microseconds from 1970-01-01 00:00:00.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Zone {
    /// Seconds east of UTC.
    Fixed(i32),
    Named(Tz),
}

impl serde::Serialize for Zone {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> serde::Deserialize<'de> for Zone {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

impl Zone {
    pub const UTC: Self = Self::Named(Tz::UTC);

    pub fn parse(text: &str) -> Result<Self> {
        Self::from_bytes(text.trim().as_bytes()).ok_or_else(|| {
            error!(
                Invalid,
                "Unknown time zone '{text}': give an offset such as +08:00 or a name such as Asia/Tokyo"
            )
        })
    }

    pub fn from_bytes(text: &[u8]) -> Option<Self> {
        let text = std::str::from_utf8(text).ok()?;
        if let Some(offset) = text.strip_prefix(['+', '-']) {
            if !offset.bytes().all(|byte| byte.is_ascii_digit() || byte == b':') {
                return None;
            }
            let (hours, minutes) = match offset.split_once(':') {
                Some(parts) => parts,
                None if offset.len() > 2 => offset.split_at(offset.len() - 2),
                None => (offset, "00"),
            };
            let (hours, minutes) = (hours.parse::<u8>().ok()?, minutes.parse::<u8>().ok()?);
            let seconds = i32::from(hours) * 3600 + i32::from(minutes) * 60;
            let valid = matches!(minutes, 0 | 30 | 45) && seconds <= 14 * 3600;
            return valid.then_some(Self::Fixed(if text.starts_with('-') { -seconds } else { seconds }));
        }
        if text.eq_ignore_ascii_case("z") {
            Some(Self::UTC)
        } else if text.eq_ignore_ascii_case("cst") {
            // Doris reads CST as China Standard Time.
            Some(Self::Fixed(8 * 3600))
        } else {
            Tz::from_str_insensitive(text).ok().map(Self::Named)
        }
    }

    /// The zone in `TZ`, else the operating system's, else UTC.
    pub fn system() -> Self {
        let named = |name: String| Self::from_bytes(name.trim_start_matches(':').as_bytes());
        std::env::var("TZ")
            .ok()
            .and_then(named)
            .or_else(|| iana_time_zone::get_timezone().ok().and_then(named))
            .unwrap_or(Self::UTC)
    }

    /// In microseconds.
    pub fn offset_at(self, instant: i64) -> i64 {
        let seconds = match self {
            Self::Fixed(seconds) => seconds,
            Self::Named(zone) => DateTime::from_timestamp_micros(instant).map_or(0, |at| {
                zone.offset_from_utc_datetime(&in_known_year(at.naive_utc())).fix().local_minus_utc()
            }),
        };
        i64::from(seconds) * SECOND
    }

    pub fn to_local(self, instant: i64) -> i64 {
        instant.saturating_add(self.offset_at(instant))
    }

    /// A local time that a clock change repeats or skips is read with the offset from before the change.
    pub fn to_instant(self, local: i64) -> i64 {
        let before = local - self.offset_at(local - DAY);
        let after = local - self.offset_at(local + DAY);
        if self.to_local(before) != local && self.to_local(after) == local { after } else { before }
    }
}

/// The zone tables end with 2099. A later year has the clock changes of one with the same calendar.
fn in_known_year(at: NaiveDateTime) -> NaiveDateTime {
    if at.year() <= 2099 {
        return at;
    }
    let is_alike = |other: &NaiveDateTime| other.weekday() == at.weekday();
    (2072..=2099).rev().filter_map(|year| at.with_year(year)).find(is_alike).unwrap_or(at)
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(seconds) => {
                let sign = if *seconds < 0 { '-' } else { '+' };
                write!(f, "{sign}{:02}:{:02}", seconds.abs() / 3600, seconds.abs() / 60 % 60)
            }
            Self::Named(zone) => f.write_str(zone.name()),
        }
    }
}

//! Dates, times and decimals, from the integers and bytes that stand for them to text that keeps every digit.

use std::fmt::Write;

use quayside_types::calendar::{self, DAY, SECOND};
use quayside_types::{Result, bail, format};

/// No column holds nearly as many digits, and the work grows with their square.
const MAX_DECIMAL_BYTES: usize = 512;
const MAX_SCALE: u64 = 1200;

/// What an integer counts. `digits` are those of a second's fraction.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Clock {
    Date,
    Time {
        digits: u8,
    },
    /// Unless it `is_instant`, it is what a clock showed in some unknown zone.
    Timestamp {
        digits: u8,
        is_instant: bool,
    },
}

impl Clock {
    pub(super) fn of_logical_type(name: &str) -> Option<Self> {
        if name == "date" {
            return Some(Self::Date);
        }
        let (kind, unit) = name.rsplit_once('-')?;
        let digits = match unit {
            "millis" => 3,
            "micros" => 6,
            "nanos" => 9,
            _ => return None,
        };
        match kind {
            "time" => Some(Self::Time { digits }),
            "timestamp" => Some(Self::Timestamp { digits, is_instant: true }),
            "local-timestamp" => Some(Self::Timestamp { digits, is_instant: false }),
            _ => None,
        }
    }

    /// By the name of a Kafka Connect schema. Debezium writes instants as text, so none of these is one.
    pub(crate) fn of_debezium_name(name: &str) -> Option<Self> {
        let prefixes = ["io.debezium.time.", "org.apache.kafka.connect.data."];
        Some(match prefixes.iter().find_map(|prefix| name.strip_prefix(prefix))? {
            "Date" => Self::Date,
            "Time" => Self::Time { digits: 3 },
            "MicroTime" => Self::Time { digits: 6 },
            "NanoTime" => Self::Time { digits: 9 },
            "Timestamp" => Self::Timestamp { digits: 3, is_instant: false },
            "MicroTimestamp" => Self::Timestamp { digits: 6, is_instant: false },
            "NanoTimestamp" => Self::Timestamp { digits: 9, is_instant: false },
            _ => return None,
        })
    }

    /// A count outside the years 0 to 9999 gives text that no date column takes.
    pub(crate) fn write(self, count: i64, out: &mut String) {
        match self {
            Self::Date => match count.checked_mul(DAY).and_then(calendar::in_range) {
                Some(midnight) => format::write_date(calendar::date_of(midnight), out),
                None => _ = write!(out, "day {count} of the Unix epoch"),
            },
            Self::Time { digits } => {
                let per_second = 10_u64.pow(digits.into());
                let seconds = count.unsigned_abs() / per_second;
                let sign = if count < 0 { "-" } else { "" };
                _ = write!(out, "{sign}{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
                write_fraction(count.unsigned_abs() % per_second, digits, out);
            }
            Self::Timestamp { digits, is_instant } => {
                let per_second = 10_i64.pow(digits.into());
                let seconds = count.div_euclid(per_second);
                let Some(whole) = seconds.checked_mul(SECOND).and_then(calendar::in_range) else {
                    _ = write!(out, "second {seconds} of the Unix epoch");
                    return;
                };
                format::write_datetime(whole, Some(0), out);
                write_fraction(count.rem_euclid(per_second).unsigned_abs(), digits, out);
                out.extend(is_instant.then_some('Z'));
            }
        }
    }
}

fn write_fraction(fraction: u64, digits: u8, out: &mut String) {
    if fraction > 0 {
        _ = write!(out, ".{fraction:0width$}", width = usize::from(digits));
    }
}

/// `unscaled` is in two's complement, highest byte first.
pub(crate) fn write_decimal(unscaled: &[u8], scale: i64, out: &mut String) -> Result<()> {
    const GROUP: u64 = 1_000_000_000;
    if unscaled.len() > MAX_DECIMAL_BYTES || scale.unsigned_abs() > MAX_SCALE {
        bail!(Invalid, "a decimal of {} bytes with the scale {scale} is too long", unscaled.len());
    }
    let is_negative = unscaled.first().is_some_and(|byte| *byte >= 0x80);
    // Nine digits each, lowest first.
    let mut groups = vec![0_u64];
    let mut multiply_and_add = |factor: u64, mut carry: u64| {
        for group in &mut groups {
            let sum = *group * factor + carry;
            *group = sum % GROUP;
            carry = sum / GROUP;
        }
        groups.extend((carry > 0).then_some(carry));
    };
    for &byte in unscaled {
        multiply_and_add(256, u64::from(if is_negative { !byte } else { byte }));
    }
    multiply_and_add(1, is_negative.into());
    for _ in scale..0 {
        multiply_and_add(10, 0);
    }
    let mut digits = String::new();
    groups.iter().rev().for_each(|group| _ = write!(digits, "{group:09}"));
    let places = scale.max(0) as usize;
    out.extend(is_negative.then_some('-'));
    _ = write!(out, "{:0>width$}", digits.trim_start_matches('0'), width = places + 1);
    if places > 0 {
        out.insert(out.len() - places, '.');
    }
    Ok(())
}

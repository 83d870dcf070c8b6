//! Writes values as text. The copy and the log share these, so that they spell each value alike.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use chrono::{DateTime, Datelike, Timelike};
use quayside_types::Zone;
use quayside_types::calendar::{self, DAY, SECOND};

pub(crate) fn integer(value: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

pub(crate) fn float(value: impl ryu::Float, out: &mut Vec<u8>) {
    out.extend_from_slice(ryu::Buffer::new().format(value).as_bytes());
}

/// With leading zeros, to at least `width` digits.
#[inline]
pub(crate) fn padded(value: u32, width: usize, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value).as_bytes();
    out.resize(out.len() + width.saturating_sub(digits.len()), b'0');
    out.extend_from_slice(digits);
}

pub(crate) fn base64(bytes: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + bytes.len().div_ceil(3) * 4, 0);
    _ = STANDARD.encode_slice(bytes, &mut out[start..]);
}

pub(crate) fn json_string(text: &[u8], out: &mut Vec<u8>) {
    _ = serde_json::to_writer(out, &String::from_utf8_lossy(text));
}

/// A date and a time as a source has them, which need not be in the calendar.
#[derive(Clone, Copy, Default)]
pub(crate) struct Civil {
    pub date: [u32; 3],
    pub time: [u32; 3],
    pub micros: u32,
}

impl Civil {
    pub(crate) fn of_micros(micros: i64) -> Self {
        let at = DateTime::from_timestamp_micros(micros).unwrap_or_default().naive_utc();
        Self {
            date: [at.year().max(0) as u32, at.month(), at.day()],
            time: [at.hour(), at.minute(), at.second()],
            micros: at.nanosecond() / 1000,
        }
    }

    /// Reads `2024-02-29`, with or without `13:00:00` and a fraction.
    pub(crate) fn parse(text: &[u8]) -> Option<Self> {
        let ([year @ .., b'-', m1, m2, b'-', d1, d2], rest) = text.split_at_checked(10)? else { return None };
        let (time, micros) =
            if rest.is_empty() { ([0; 3], 0) } else { parse_time(rest.strip_prefix(b" ")?)? };
        Some(Self { date: [number(year)?, number(&[*m1, *m2])?, number(&[*d1, *d2])?], time, micros })
    }

    /// Microseconds since 1970, if the date is in the calendar.
    pub(crate) fn to_micros(self) -> Option<i64> {
        let days = calendar::days(self.date[0], self.date[1], self.date[2])?;
        let seconds = self.time.iter().fold(0, |high, &low| high * 60 + i64::from(low));
        Some(i64::from(days) * DAY + seconds * SECOND + i64::from(self.micros))
    }

    pub(crate) fn write_date(self, out: &mut Vec<u8>) {
        padded(self.date[0], 4, out);
        for part in &self.date[1..] {
            out.push(b'-');
            padded(*part, 2, out);
        }
    }

    /// With exactly `digits` of fraction.
    pub(crate) fn write_time(self, digits: u8, out: &mut Vec<u8>) {
        padded(self.time[0], 2, out);
        for part in &self.time[1..] {
            out.push(b':');
            padded(*part, 2, out);
        }
        if digits > 0 {
            out.push(b'.');
            let end = out.len() + usize::from(digits);
            padded(self.micros, 6, out);
            out.truncate(end);
        }
    }

    pub(crate) fn write(self, out: &mut Vec<u8>) {
        self.write_date(out);
        out.push(b' ');
        self.write_time(if self.micros == 0 { 0 } else { 6 }, out);
    }
}

/// Reads `13:00:00`, with or without a fraction, as its three parts and microseconds.
pub(crate) fn parse_time(text: &[u8]) -> Option<([u32; 3], u32)> {
    let ([h1, h2, b':', m1, m2, b':', s1, s2], rest) = text.split_at_checked(8)? else { return None };
    let micros = match rest {
        [] => 0,
        [b'.', digits @ ..] if digits.len() <= 6 => number(digits)? * 10_u32.pow(6 - digits.len() as u32),
        _ => return None,
    };
    Some(([number(&[*h1, *h2])?, number(&[*m1, *m2])?, number(&[*s1, *s2])?], micros))
}

/// The value of at most nine digits.
fn number(digits: &[u8]) -> Option<u32> {
    digits.iter().try_fold(0, |sum, digit| digit.is_ascii_digit().then(|| sum * 10 + u32::from(digit - b'0')))
}

/// Writes an instant as the time in `zone`. A key keeps its offset instead, since local times repeat.
pub(crate) fn instant(micros: i64, is_key: bool, zone: Zone, out: &mut Vec<u8>) {
    Civil::of_micros(if is_key { micros } else { zone.to_local(micros) }).write(out);
    if is_key {
        out.extend_from_slice(b"+00:00");
    }
}

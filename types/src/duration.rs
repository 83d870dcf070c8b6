//! TIME values: microseconds of either sign, of less than 839 hours, written as in `-120:00:07.25`.

use std::fmt::Write;

use crate::calendar::{self, SECOND};

pub const LONGEST: i64 = (839 * 3600 - 1) * SECOND;

/// Reads `H:MM[:SS[.f]]` or `HMMSS[.f]`. Gives its microseconds, and the digits of fraction that it has.
pub fn parse(written: &str) -> Option<(i64, u8)> {
    let written = written.trim();
    let sign = if written.starts_with('-') { -1 } else { 1 };
    let unsigned = written.strip_prefix(['-', '+']).unwrap_or(written);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let is_digits = |digits: &str| digits.bytes().all(|byte| byte.is_ascii_digit());
    let number = |digits: &str| digits.parse::<u32>().ok().filter(|_| is_digits(digits)).map(i64::from);
    let [hours, minutes, seconds] = match whole.split(':').map(number).collect::<Option<Vec<_>>>()?[..] {
        [packed] => [packed / 10_000, packed / 100 % 100, packed % 100],
        [hours, minutes] if whole == unsigned => [hours, minutes, 0],
        [hours, minutes, seconds] => [hours, minutes, seconds],
        _ => return None,
    };
    if hours > 838 || minutes > 59 || seconds > 59 || !is_digits(fraction) {
        return None;
    }
    let tenths_of_micros = number(&format!("{fraction:0<7.7}"))?;
    let micros = (hours * 3600 + minutes * 60 + seconds) * SECOND + (tenths_of_micros + 5) / 10;
    Some((sign * micros, fraction.len().min(6) as u8))
}

/// Rounds halves away from zero. `None` if it is too long.
pub fn round(micros: i64, digits: Option<u8>) -> Option<i64> {
    let tick = calendar::tick(digits.unwrap_or(6));
    let size = micros.checked_abs()?.checked_add(tick / 2)? / tick * tick;
    (size < LONGEST + SECOND).then_some(size * micros.signum())
}

pub fn write(micros: i64, digits: Option<u8>, out: &mut String) {
    let (sign, size) = (if micros < 0 { "-" } else { "" }, micros.saturating_abs());
    let seconds = size / SECOND;
    _ = write!(out, "{sign}{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    crate::format::write_fraction(size % SECOND, digits, out);
}

//! Postgres's binary NUMERIC, to and from decimal text of any width.
//!
//! It is 16-bit words: the count of digits, the power of 10,000 of the first, the sign, the scale, and
//! then the digits, in base 10,000.

use bytes::{BufMut, BytesMut};

const NEGATIVE: i16 = 0x4000;

pub(super) fn encode(text: &str, out: &mut BytesMut) {
    let size = text.trim_start_matches('-');
    let (whole, fraction) = size.split_once('.').unwrap_or((size, ""));
    let [before, after] = [whole, fraction].map(|part| part.len().next_multiple_of(4));
    let padded = format!("{whole:0>before$}{fraction:0<after$}");
    let mut digits: Vec<i16> = padded
        .as_bytes()
        .chunks(4)
        .map(|group| group.iter().fold(0, |sum, digit| sum * 10 + i16::from(digit - b'0')))
        .collect();
    let leading_zeros = digits.drain(..digits.iter().take_while(|&&digit| digit == 0).count()).len();
    while digits.pop_if(|digit| *digit == 0).is_some() {}
    let weight = if digits.is_empty() { 0 } else { (before / 4) as i16 - 1 - leading_zeros as i16 };
    let header = [
        digits.len() as i16,
        weight,
        if size.len() < text.len() { NEGATIVE } else { 0 },
        fraction.len() as i16,
    ];
    header.into_iter().chain(digits).for_each(|word| out.put_i16(word));
}

/// `None` for NaN, infinity, and anything far too long for a DECIMAL.
pub(super) fn decode(bytes: &[u8]) -> Option<String> {
    let words: Vec<i16> = bytes.as_chunks().0.iter().map(|word| i16::from_be_bytes(*word)).collect();
    let (&[count, weight @ -100..100, sign @ (0 | NEGATIVE), scale @ 0..400], digits) =
        words.split_first_chunk()?
    else {
        return None;
    };
    if usize::try_from(count) != Ok(digits.len()) || digits.iter().any(|digit| !(0..10_000).contains(digit)) {
        return None;
    }
    let group = |power: i16| {
        format!("{:04}", usize::try_from(weight - power).ok().and_then(|at| digits.get(at)).unwrap_or(&0))
    };
    let whole: String = (0..=weight.max(0)).rev().map(group).collect();
    let fraction: String = (1..=scale / 4 + 1).map(|place| group(-place)).collect();
    Some(format!("{}{whole}.{}", if sign == NEGATIVE { "-" } else { "" }, &fraction[..scale as usize]))
}

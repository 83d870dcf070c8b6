//! Most JSON lines repeat the keys, order and spacing of the line before. Such a line is read by
//! comparing what stands between its values with that line's, and any other is left to the parser.

use std::collections::HashSet;
use std::ops::Range;

use super::cells::Cell;

pub(super) struct Template<'a> {
    /// What comes before each value, and the fields that take it.
    steps: Vec<(&'a [u8], &'a [usize])>,
    end: &'a [u8],
}

impl<'a> Template<'a> {
    /// Takes the shape of a valid line, if that is objects of plain values. `member` gives what a key leads to from an
    /// object and the fields that take it, or `None` if the key needs the parser. So do two keys for one field.
    pub(super) fn of<Object: Copy>(
        line: &'a [u8],
        root: Object,
        member: impl Fn(Object, &str) -> Option<(Object, &'a [usize])>,
    ) -> Option<Self> {
        let after = |at: usize, wanted: u8| {
            let at = line.len() - line[at..].trim_ascii_start().len();
            (line.get(at) == Some(&wanted)).then_some(at + 1)
        };
        let (mut steps, mut gap, mut at) = (Vec::new(), 0, after(0, b'{')?);
        let (mut filled, mut open) = (HashSet::new(), vec![root]);
        while let Some(&object) = open.last() {
            let start = after(at, b'"')?;
            let end = string_end(line, start)?;
            let (inner, fields) = member(object, std::str::from_utf8(&line[start..end]).ok()?)?;
            if !fields.iter().all(|&field| filled.insert(field)) {
                return None;
            }
            let value = line.len() - line[after(end + 1, b':')?..].trim_ascii_start().len();
            if let Some(within) = after(value, b'{').filter(|_| fields.is_empty()) {
                open.push(inner);
                at = within;
                continue;
            }
            steps.push((&line[gap..value], fields));
            gap = plain_value(line, value, None)?.1;
            at = gap;
            while let Some(beyond) = after(at, b'}').filter(|_| !open.is_empty()) {
                open.pop();
                at = beyond;
            }
            at = if open.is_empty() { at } else { after(at, b',')? };
        }
        line[at..].trim_ascii().is_empty().then(|| Self { steps, end: &line[gap..] })
    }

    /// Fills `cells` from a line of `bytes`, and says whether it had this shape.
    #[inline]
    pub(super) fn read(
        &self,
        bytes: &[u8],
        line: Range<usize>,
        truths: Option<usize>,
        cells: &mut [Cell],
    ) -> bool {
        let (within, mut at) = (&bytes[..line.end], line.start);
        for &(gap, fields) in &self.steps {
            if !starts_with(&within[at..], gap) {
                return false;
            }
            let Some((cell, end)) = plain_value(within, at + gap.len(), truths) else { return false };
            fields.iter().for_each(|&field| cells[field] = cell);
            at = end;
        }
        within[at..] == *self.end
    }
}

/// Keys are short, so two words that overlap beat a call to compare memory.
#[inline]
fn starts_with(text: &[u8], start: &[u8]) -> bool {
    let Some(text) = text.get(..start.len()) else { return false };
    match start.len() {
        8..=16 => {
            text.first_chunk::<8>() == start.first_chunk() && text.last_chunk::<8>() == start.last_chunk()
        }
        17..=32 => {
            text.first_chunk::<16>() == start.first_chunk() && text.last_chunk::<16>() == start.last_chunk()
        }
        _ => text == start,
    }
}

const ONES: u64 = u64::from_ne_bytes([1; 8]);

/// The first position from `at` whose byte gets its high bit from `flags`. The input ends in zeros.
#[inline]
fn find(bytes: &[u8], mut at: usize, flags: impl Fn(u64) -> u64) -> usize {
    loop {
        let rest = &bytes[at..];
        let word = rest
            .first_chunk()
            .copied()
            .unwrap_or_else(|| std::array::from_fn(|at| *rest.get(at).unwrap_or(&0)));
        match flags(u64::from_le_bytes(word)) & ONES << 7 {
            0 => at += 8,
            found => return at + found.trailing_zeros() as usize / 8,
        }
    }
}

/// The closing quote of a string without escapes.
#[inline]
fn string_end(bytes: &[u8], start: usize) -> Option<usize> {
    let below = |word: u64, limit: u64| word.wrapping_sub(ONES * limit) & !word;
    let end = find(bytes, start, |word| {
        below(word, 0x20) | below(word ^ (ONES * 0x22), 1) | below(word ^ (ONES * 0x5C), 1)
    });
    (bytes.get(end) == Some(&b'"')).then_some(end)
}

#[inline]
fn digits_end(bytes: &[u8], start: usize) -> Option<usize> {
    let end = find(bytes, start, |word| (word ^ (ONES * 0x30)).wrapping_add(ONES * 0x76) | word);
    (end > start).then_some(end)
}

/// Like [`scalar`], but also for an array of them, which stays as written.
#[inline]
fn plain_value(bytes: &[u8], start: usize, truths: Option<usize>) -> Option<(Cell, usize)> {
    scalar(bytes, start, truths).or_else(|| array_end(bytes, start).map(|end| (Cell::at(start..end), end)))
}

fn array_end(bytes: &[u8], start: usize) -> Option<usize> {
    let mut at = match bytes[start..] {
        [b'[', b']', ..] => return Some(start + 2),
        [b'[', ..] => start + 1,
        _ => return None,
    };
    loop {
        at = scalar(bytes, at, None)?.1;
        at += match bytes[at..] {
            [b']', ..] => return Some(at + 1),
            [b',', b' ', ..] => 2,
            [b',', ..] => 1,
            _ => return None,
        };
    }
}

/// The value at `start`, and its end. The texts of `false` and `true` are at `truths`, or else stay as written.
#[inline(always)]
fn scalar(bytes: &[u8], start: usize, truths: Option<usize>) -> Option<(Cell, usize)> {
    let word = |word: &[u8], cell| bytes[start..].starts_with(word).then_some((cell, start + word.len()));
    match *bytes.get(start)? {
        b'"' => string_end(bytes, start + 1).map(|end| (Cell::at(start + 1..end), end + 1)),
        b'n' => word(b"null", Cell::NULL),
        b'f' => word(b"false", Cell::at(truths.map_or(start..start + 5, |at| at..at + 1))),
        b't' => word(b"true", Cell::at(truths.map_or(start..start + 4, |at| at + 1..at + 2))),
        first => {
            let whole = start + usize::from(first == b'-');
            let mut end = digits_end(bytes, whole)?;
            if (bytes[whole] == b'0') & (end > whole + 1) {
                return None;
            }
            if bytes.get(end) == Some(&b'.') {
                end = digits_end(bytes, end + 1)?;
            }
            Some((Cell::at(start..end), end))
        }
    }
}

//! Numbers the distinct keys among rows, from 0 and in the order in which they first appear.
//!
//! Each column numbers its own values, and two numbers are then numbered as a pair. So every search is for one 64-bit
//! word, whatever the key is:
//!
//! ```text
//! country  device    numbers  group
//! NO       phone     0 0      0
//! CH       phone     1 0      1
//! NO       tablet    0 1      2
//! CH       phone     1 0      1
//! ```
//!
//! Keys have one number only if their bits are equal. So 0 and -0 have two, which the caller must allow for.

use std::hash::BuildHasher;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringArray};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::hash_utils::RandomState;

use crate::scan::text_choice::head;

const NONE: u32 = u32::MAX;
/// The slots of this many rows are fetched from memory together.
const STEP: usize = 128;
/// A table of up to this many slots stays in the processor's cache.
const SMALL_TABLE: usize = 4096;
/// Text of up to this many bytes is its own word, with its length in the top byte.
const INLINE_BYTES: usize = 7;

pub(super) struct Numbering {
    columns: Vec<(Table, Originals)>,
    /// One for each column after the first.
    pairs: Vec<Table>,
}

/// A hash table from words to their numbers, with linear probing.
struct Table {
    slots: Vec<(u64, u32)>,
    count: u32,
    number_of_null: u32,
    /// Random, so that no input makes it slow.
    seed: u64,
}

/// The bytes of each number's value, where its word is only a hash of them.
#[derive(Default)]
struct Originals {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

/// What settles whether a row has the value of a number whose word it has.
trait Witness {
    fn agrees(&self, _row: usize, _number: u32) -> bool {
        true
    }

    /// `None` is NULL.
    fn note_new(&mut self, _row: Option<usize>) {}
}

/// The word is the whole value.
struct WordAlone;

impl Witness for WordAlone {}

struct ByBytes<'a, F>(&'a mut Originals, F);

impl<'v, F: Fn(usize) -> &'v [u8]> Witness for ByBytes<'_, F> {
    fn agrees(&self, row: usize, number: u32) -> bool {
        let (Self(Originals { bytes, ends }, value), number) = (self, number as usize);
        let value = value(row);
        value.len() <= INLINE_BYTES
            || *value == bytes[number.checked_sub(1).map_or(0, |before| ends[before])..ends[number]]
    }

    fn note_new(&mut self, row: Option<usize>) {
        self.0.bytes.extend_from_slice(row.map(&self.1).unwrap_or_default());
        self.0.ends.push(self.0.bytes.len());
    }
}

impl Table {
    fn new() -> Self {
        let seed = std::hash::RandomState::new().hash_one(0);
        Self { slots: vec![(0, NONE); 8 * STEP], count: 0, number_of_null: NONE, seed }
    }

    #[inline(always)]
    fn home(seed: u64, word: u64) -> usize {
        let product = u128::from(word ^ seed) * 0x9e37_79b9_7f4a_7c15;
        ((product as u64 ^ (product >> 64) as u64).wrapping_mul(0xd6e8_feb8_6659_fd93) >> 32) as usize
    }

    fn grow(&mut self) {
        let size = self.slots.len() * if self.slots.len() < 16 * SMALL_TABLE { 4 } else { 2 };
        for (word, number) in std::mem::replace(&mut self.slots, vec![(0, NONE); size]) {
            if number != NONE {
                let mut at = Self::home(self.seed, word) & (size - 1);
                while self.slots[at].1 != NONE {
                    at = (at + 1) & (size - 1);
                }
                self.slots[at] = (word, number);
            }
        }
    }

    fn number(&mut self, words: &[u64], nulls: Option<&NullBuffer>, mut witness: impl Witness) -> Vec<u32> {
        let (mut numbers, nulls) = (vec![0; words.len()], nulls.filter(|nulls| nulls.null_count() > 0));
        for (step, (words, numbers)) in words.chunks(STEP).zip(numbers.chunks_mut(STEP)).enumerate() {
            // A small table is kept emptier, since each collision costs a mispredicted branch.
            if (self.count as usize + STEP) * if self.slots.len() < 16 * SMALL_TABLE { 6 } else { 2 }
                > self.slots.len()
            {
                self.grow();
            }
            let Self { slots, count, number_of_null, seed } = self;
            let (slots, seed, mut homes) = (&mut slots[..], *seed, [0; STEP]);
            let wrap = slots.len() - 1;
            homes.iter_mut().zip(words).for_each(|(home, &word)| *home = Self::home(seed, word) & wrap);
            if slots.len() > SMALL_TABLE {
                std::hint::black_box(homes.iter().fold(0, |all, &home| all ^ slots[home].1));
            }
            for (row, ((&word, number), mut at)) in (step * STEP..).zip(words.iter().zip(numbers).zip(homes))
            {
                let is_null = nulls.is_some_and(|nulls| nulls.is_null(row));
                let (stored, found) = slots[at & wrap];
                if stored == word && found != NONE && !is_null && witness.agrees(row, found) {
                    *number = found;
                    continue;
                }
                let known = if is_null {
                    &mut *number_of_null
                } else {
                    while slots[at].1 != NONE && !(slots[at].0 == word && witness.agrees(row, slots[at].1)) {
                        at = (at + 1) & wrap;
                    }
                    if slots[at].1 == NONE {
                        slots[at].0 = word;
                    }
                    &mut slots[at].1
                };
                if *known == NONE {
                    (*known, *count) = (*count, *count + 1);
                    witness.note_new((!is_null).then_some(row));
                }
                *number = *known;
            }
        }
        numbers
    }

    fn number_column(&mut self, values: &ArrayRef, originals: &mut Originals) -> Vec<u32> {
        let (data, rows, seed) = (values.to_data(), values.len(), self.seed);
        let hash = |bytes: &[u8]| RandomState::with_seed(seed).hash_one(bytes) | 0xFF << 56;
        if let Some(texts) = values.as_string_opt::<i32>() {
            let (words, are_inline) = text_words(texts, hash);
            let witness = ByBytes(originals, |row| texts.value(row).as_bytes());
            return if are_inline {
                self.number(&words, values.nulls(), Inline(witness))
            } else {
                self.number(&words, values.nulls(), witness)
            };
        }
        let words: Vec<u64> = match values.data_type().primitive_width() {
            Some(1) => data.buffer::<u8>(0)[..rows].iter().map(|&value| value.into()).collect(),
            Some(2) => data.buffer::<u16>(0)[..rows].iter().map(|&value| value.into()).collect(),
            Some(4) => data.buffer::<u32>(0)[..rows].iter().map(|&value| value.into()).collect(),
            Some(8) => return self.number(&data.buffer::<u64>(0)[..rows], values.nulls(), WordAlone),
            Some(width) => {
                let bytes = &data.buffers()[0][data.offset() * width..][..rows * width];
                let words = Vec::from_iter(bytes.chunks(width).map(hash));
                return self.number(
                    &words,
                    values.nulls(),
                    ByBytes(originals, |row| &bytes[row * width..][..width]),
                );
            }
            None => values.as_boolean().values().iter().map(u64::from).collect(),
        };
        self.number(&words, values.nulls(), WordAlone)
    }
}

/// For text that is all short. New values are still noted, as later text may be long.
struct Inline<W>(W);

impl<W: Witness> Witness for Inline<W> {
    fn note_new(&mut self, row: Option<usize>) {
        self.0.note_new(row);
    }
}

/// Also says whether every value is its own word.
fn text_words(texts: &StringArray, hash: impl Fn(&[u8]) -> u64) -> (Vec<u64>, bool) {
    let (bytes, mut are_inline) = (texts.value_data(), true);
    let word = |ends: &[i32]| {
        let (start, length) = (ends[0] as usize, (ends[1] - ends[0]) as usize);
        if length > INLINE_BYTES {
            are_inline = false;
            return hash(&bytes[start..start + length]);
        }
        head(bytes, start, length)
    };
    (texts.value_offsets().windows(2).map(word).collect(), are_inline)
}

impl Numbering {
    pub(super) fn supports(of: &DataType) -> bool {
        of.is_primitive() || matches!(of, DataType::Utf8 | DataType::Boolean)
    }

    /// For keys of at least one column.
    pub(super) fn new(columns: usize) -> Self {
        Self {
            columns: (0..columns).map(|_| (Table::new(), Originals::default())).collect(),
            pairs: (1..columns).map(|_| Table::new()).collect(),
        }
    }

    /// How many numbers it has given out.
    pub(super) fn count(&self) -> usize {
        self.pairs.last().unwrap_or(&self.columns[0].0).count as usize
    }

    pub(super) fn bytes(&self) -> usize {
        let tables = self.columns.iter().map(|(table, _)| table).chain(&self.pairs);
        let originals = self.columns.iter().map(|(_, kept)| kept.bytes.capacity() + 8 * kept.ends.capacity());
        tables.map(|table| size_of_val(&table.slots[..])).chain(originals).sum()
    }

    pub(super) fn number(&mut self, keys: &[ArrayRef]) -> Vec<u32> {
        let mut each = self
            .columns
            .iter_mut()
            .zip(keys)
            .map(|((table, kept), values)| table.number_column(values, kept));
        let first = each.next().unwrap_or_default();
        self.pairs.iter_mut().zip(each).fold(first, |so_far, (pairs, next)| {
            let words =
                so_far.iter().zip(next).map(|(&first, second)| u64::from(first) << 32 | u64::from(second));
            pairs.number(&Vec::from_iter(words), None, WordAlone)
        })
    }
}

//! Numbers the distinct keys among rows, from 0 and in the order in which they first appear.
//!
//! Each value becomes one 64-bit *word*: the value itself if it fits, and otherwise its hash. A key of several columns
//! has the hash of their words. So every search is for one word, and only where that is a hash is more compared:
//!
//! ```text
//! key             word              also compared
//! 17              17
//! 'phone'         its bytes
//! 'Longyearbyen'  a hash            the bytes
//! (17, 'phone')   a hash of both    each column's word
//! ```
//!
//! Keys have one number only if their bits are equal. So 0 and -0 have two, which the caller must allow for.

mod words;

use std::hash::BuildHasher;

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::DataType;

use self::words::{Originals, Words};

const NONE: u32 = u32::MAX;
/// The slots of this many rows are fetched from memory together.
const STEP: usize = 128;
/// A table of up to this many slots stays in the processor's cache.
const SMALL_TABLE: usize = 4096;

pub(super) struct Numbering {
    table: Table,
    /// For a key of several columns, each number's words and then a bit for each NULL among them.
    words: Vec<u64>,
    /// One for each column.
    originals: Vec<Originals>,
}

/// A hash table from words to their numbers, with linear probing.
struct Table {
    slots: Vec<(u64, u32)>,
    count: u32,
    number_of_null: u32,
    /// Random, so that no input makes it slow.
    seed: u64,
    /// The rows of the last batch that got new numbers.
    firsts: Vec<u32>,
}

/// What settles whether a row has the key of a number whose word it has.
trait Witness {
    fn agrees(&self, row: usize, number: u32) -> bool;

    fn note_new(&mut self, row: usize);
}

/// For one column. Unless `HAS_HASHES`, each word of the batch is a whole value, though later ones may not be.
struct OneColumn<'a, const HAS_HASHES: bool>(&'a Words<'a>, &'a mut Originals);

impl<const HAS_HASHES: bool> Witness for OneColumn<'_, HAS_HASHES> {
    #[inline(always)]
    fn agrees(&self, row: usize, number: u32) -> bool {
        !HAS_HASHES || self.1.agrees(number, self.0, row)
    }

    #[inline(always)]
    fn note_new(&mut self, row: usize) {
        self.1.push(self.0, row);
    }
}

struct SeveralColumns<'a> {
    columns: &'a [Words<'a>],
    /// The batch's words, laid out as those that are kept.
    rows: &'a [u64],
    kept: &'a mut Vec<u64>,
    originals: &'a mut [Originals],
    /// The columns of the batch that have hashes.
    hashed: Vec<usize>,
}

impl Witness for SeveralColumns<'_> {
    #[inline(always)]
    fn agrees(&self, row: usize, number: u32) -> bool {
        let width = self.columns.len() + 1;
        let (given, kept) =
            (&self.rows[row * width..][..width], &self.kept[number as usize * width..][..width]);
        given.iter().zip(kept).all(|(given, kept)| given == kept)
            && self.hashed.iter().all(|&at| self.originals[at].agrees(number, &self.columns[at], row))
    }

    #[inline(always)]
    fn note_new(&mut self, row: usize) {
        let width = self.columns.len() + 1;
        self.kept.extend_from_slice(&self.rows[row * width..][..width]);
        self.originals.iter_mut().zip(self.columns).for_each(|(originals, words)| originals.push(words, row));
    }
}

#[inline(always)]
fn mix(word: u64) -> u64 {
    let product = u128::from(word) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

impl Table {
    fn new() -> Self {
        let seed = std::hash::RandomState::new().hash_one(0);
        Self { slots: vec![(0, NONE); 8 * STEP], count: 0, number_of_null: NONE, seed, firsts: Vec::new() }
    }

    #[inline(always)]
    fn home(seed: u64, word: u64) -> usize {
        (mix(word ^ seed).wrapping_mul(0xd6e8_feb8_6659_fd93) >> 32) as usize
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
        self.firsts.clear();
        for (step, (words, numbers)) in words.chunks(STEP).zip(numbers.chunks_mut(STEP)).enumerate() {
            // A small table is kept emptier, since each collision costs a mispredicted branch.
            if (self.count as usize + STEP) * if self.slots.len() < 16 * SMALL_TABLE { 6 } else { 2 }
                > self.slots.len()
            {
                self.grow();
            }
            let Self { slots, count, number_of_null, seed, firsts } = self;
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
                    witness.note_new(row);
                    firsts.push(row as u32);
                }
                *number = *known;
            }
        }
        numbers
    }
}

impl Numbering {
    pub(super) fn supports(key: &[DataType]) -> bool {
        (1..=u64::BITS as usize).contains(&key.len())
            && key.iter().all(|of| of.is_primitive() || matches!(of, DataType::Utf8 | DataType::Boolean))
    }

    pub(super) fn new(columns: usize) -> Self {
        Self { table: Table::new(), words: Vec::new(), originals: vec![Originals::default(); columns] }
    }

    /// Forgets every key. It keeps its size, which saves growing to that again.
    pub(super) fn clear(&mut self) {
        self.table.slots.fill((0, NONE));
        (self.table.count, self.table.number_of_null) = (0, NONE);
        self.words.clear();
        self.originals.iter_mut().for_each(Originals::clear);
    }

    /// How many numbers it has given out.
    pub(super) fn count(&self) -> usize {
        self.table.count as usize
    }

    /// The rows that got new numbers in the last call.
    pub(super) fn firsts(&self) -> &[u32] {
        &self.table.firsts
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&self.table.slots[..])
            + 8 * self.words.capacity()
            + self.originals.iter().map(Originals::bytes).sum::<usize>()
    }

    pub(super) fn number(&mut self, keys: &[ArrayRef]) -> Vec<u32> {
        let (table, originals) = (&mut self.table, &mut self.originals[..]);
        let columns = Vec::from_iter(keys.iter().map(|values| Words::of(values, table.seed)));
        if let ([column], [originals]) = (&columns[..], &mut *originals) {
            return if column.has_hashes {
                table.number(&column.words, keys[0].nulls(), OneColumn::<true>(column, originals))
            } else {
                table.number(&column.words, keys[0].nulls(), OneColumn::<false>(column, originals))
            };
        }
        let (count, width) = (keys[0].len(), keys.len() + 1);
        let (mut rows, mut hashes) = (vec![0; count * width], vec![table.seed; count]);
        for (at, (column, values)) in columns.iter().zip(keys).enumerate() {
            for ((row, hash), &word) in rows.chunks_exact_mut(width).zip(&mut hashes).zip(column.words.iter())
            {
                (row[at], *hash) = (word, mix(*hash ^ word));
            }
            for row in
                values.nulls().map(|present| !present.inner()).iter().flat_map(|nulls| nulls.set_indices())
            {
                rows[row * width + keys.len()] |= 1 << at;
                hashes[row] = !hashes[row];
            }
        }
        let hashed = (0..keys.len()).filter(|&at| columns[at].has_hashes).collect();
        table.number(
            &hashes,
            None,
            SeveralColumns { columns: &columns, rows: &rows, kept: &mut self.words, originals, hashed },
        )
    }
}

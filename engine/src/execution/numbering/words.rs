//! A column's values as 64-bit words, and the bytes of those whose word is only a hash.

use std::hash::BuildHasher;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::buffer::{Buffer, ScalarBuffer};
use datafusion::common::hash_utils::RandomState;

use crate::scan::text_choice::head;

/// Text of up to this many bytes is its own word, with its length in the top byte.
const INLINE_BYTES: usize = 7;
/// The top byte of a hash, which tells it from short text.
const HASHED: u64 = 0xFF << 56;

pub(super) struct Words<'a> {
    /// NULL is 0.
    pub(super) words: ScalarBuffer<u64>,
    pub(super) has_hashes: bool,
    source: Source<'a>,
}

enum Source<'a> {
    /// Every value of the type is its own word.
    Narrow,
    Text {
        bytes: &'a [u8],
        ends: &'a [i32],
    },
    Wide {
        bytes: Buffer,
        width: usize,
    },
}

impl<'a> Words<'a> {
    pub(super) fn of(values: &'a ArrayRef, seed: u64) -> Self {
        let (data, rows, hasher) = (values.to_data(), values.len(), RandomState::with_seed(seed));
        let (mut has_hashes, mut source) = (false, Source::Narrow);
        let mut hash = |bytes: &[u8]| {
            has_hashes = true;
            hasher.hash_one(bytes) | HASHED
        };
        let mut words: ScalarBuffer<u64> = match values.data_type().primitive_width() {
            Some(1) => data.buffer::<u8>(0)[..rows].iter().map(|&value| u64::from(value)).collect(),
            Some(2) => data.buffer::<u16>(0)[..rows].iter().map(|&value| u64::from(value)).collect(),
            Some(4) => data.buffer::<u32>(0)[..rows].iter().map(|&value| u64::from(value)).collect(),
            Some(8) => ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), rows),
            Some(width) => {
                let bytes = data.buffers()[0].slice_with_length(data.offset() * width, rows * width);
                let words = bytes.chunks(width).map(hash).collect();
                source = Source::Wide { bytes, width };
                words
            }
            None if let Some(texts) = values.as_string_opt::<i32>() => {
                let (bytes, ends) = (texts.value_data(), texts.value_offsets());
                source = Source::Text { bytes, ends };
                let word = |ends: &[i32]| match (ends[0] as usize, (ends[1] - ends[0]) as usize) {
                    (start, length @ ..=INLINE_BYTES) => head(bytes, start, length),
                    (start, length) => hash(&bytes[start..start + length]),
                };
                ends.windows(2).map(word).collect()
            }
            None => values.as_boolean().values().iter().map(u64::from).collect(),
        };
        if let Some(present) = values.nulls().filter(|present| present.null_count() > 0) {
            words = words
                .iter()
                .zip(present)
                .map(|(&word, is_present)| if is_present { word } else { 0 })
                .collect();
        }
        Self { words, has_hashes, source }
    }

    /// Empty for a value that is its own word.
    #[inline(always)]
    fn hashed_bytes(&self, row: usize) -> &[u8] {
        match &self.source {
            Source::Text { bytes, ends } if self.words[row] >= HASHED => {
                &bytes[ends[row] as usize..ends[row + 1] as usize]
            }
            Source::Wide { bytes, width } if self.words[row] >= HASHED => &bytes[row * width..][..*width],
            _ => &[],
        }
    }
}

/// One column's hashed bytes for each number.
#[derive(Clone, Default)]
pub(super) struct Originals {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Originals {
    /// For a row that has the number's word.
    #[inline(always)]
    pub(super) fn agrees(&self, number: u32, words: &Words, row: usize) -> bool {
        let (given, number) = (words.hashed_bytes(row), number as usize);
        given.is_empty()
            || *given
                == self.bytes[number.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[number]]
    }

    #[inline(always)]
    pub(super) fn push(&mut self, words: &Words, row: usize) {
        if !matches!(words.source, Source::Narrow) {
            self.bytes.extend_from_slice(words.hashed_bytes(row));
            self.ends.push(self.bytes.len());
        }
    }

    pub(super) fn clear(&mut self) {
        self.bytes.clear();
        self.ends.clear();
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes.capacity() + 8 * self.ends.capacity()
    }
}

//! Finds separators and delimiters 64 bytes at a time, as masks with a bit for each byte.

use crate::options::CsvOptions;

/// The separators and delimiters that are not inside quotes.
pub(super) struct Marks {
    /// For each 64 bytes, all that end a field, and those among them that end a record.
    pub(super) blocks: Vec<(u64, u64)>,
    pub(super) has_quotes: bool,
    pub(super) has_quoted_delimiter: bool,
}

impl Marks {
    /// `None` where only a scan byte by byte can tell: with long separators or escapes, or if a quote
    /// opens in the middle of a field, which makes it plain text.
    pub(super) fn find(options: &CsvOptions, bytes: &[u8]) -> Option<Self> {
        let (&[separator], &[delimiter]) = (&options.separator[..], &options.delimiter[..]) else {
            return None;
        };
        let occurring = |byte: Option<u8>| byte.filter(|&byte| memchr::memchr(byte, bytes).is_some());
        let quote = occurring(options.enclose);
        if occurring(options.escape.filter(|_| options.escape != options.enclose)).is_some() {
            return None;
        }
        let (whole, rest) = bytes.as_chunks::<64>();
        let mut last = [0; 64];
        last[..rest.len()].copy_from_slice(rest);
        let mut marks = Self {
            blocks: Vec::with_capacity(whole.len() + 1),
            has_quotes: quote.is_some(),
            has_quoted_delimiter: false,
        };
        let (mut was_inside, mut may_open_first) = (0, 1);
        for (block, real) in
            whole.iter().map(|block| (block, u64::MAX)).chain([(&last, (1 << rest.len()) - 1)])
        {
            let delimiters = mask(block, delimiter) & real;
            let (ends, mut inside) = (delimiters | mask(block, separator) & real, 0);
            if let Some(quote) = quote {
                let quotes = mask(block, quote) & real;
                // Set from each opening quote up to the one that closes it. A doubled quote closes and opens.
                inside = [1, 2, 4, 8, 16, 32].iter().fold(quotes, |odd, step| odd ^ odd << step) ^ was_inside;
                if quotes & inside & !((ends | quotes) << 1 | may_open_first) != 0 {
                    return None;
                }
                (was_inside, may_open_first) = ((inside as i64 >> 63) as u64, (ends | quotes) >> 63);
                marks.has_quoted_delimiter |= delimiters & inside != 0;
            }
            marks.blocks.push((ends & !inside, delimiters & !inside));
        }
        Some(marks)
    }

    /// Where the last record that has its delimiter ends.
    pub(super) fn last_record_end(&self) -> Option<usize> {
        let block = self.blocks.iter().rposition(|&(_, delimiters)| delimiters != 0)?;
        Some(block * 64 + 64 - self.blocks[block].1.leading_zeros() as usize)
    }
}

#[cfg(not(target_arch = "x86_64"))]
#[inline]
fn mask(block: &[u8; 64], wanted: u8) -> u64 {
    block.as_chunks::<8>().0.iter().rfold(0, |mask, lane| {
        let hits = u64::from_le_bytes(lane.map(|byte| u8::from(byte == wanted)));
        mask << 8 | hits.wrapping_mul(0x0102_0408_1020_4080) >> 56
    })
}

#[cfg(target_arch = "x86_64")]
#[inline]
fn mask(block: &[u8; 64], wanted: u8) -> u64 {
    use std::arch::x86_64::{_mm_cmpeq_epi8, _mm_loadu_si128, _mm_movemask_epi8, _mm_set1_epi8};
    block.as_chunks::<16>().0.iter().rfold(0, |mask, lane| {
        // SAFETY: every x86-64 processor has SSE2, and the unaligned load reads exactly `lane`.
        let bits = unsafe {
            _mm_movemask_epi8(_mm_cmpeq_epi8(
                _mm_loadu_si128(lane.as_ptr().cast()),
                _mm_set1_epi8(wanted as i8),
            ))
        };
        mask << 16 | u64::from(bits as u16)
    })
}

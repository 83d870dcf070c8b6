//! Adds up a stream of unsigned numbers in either of ORC's run-length encodings, without keeping them.
//!
//! A sum stops where the stream is damaged, as the library's reading will. A negative number counts as huge.

use crate::columnar::claims::{signed_varint, varint};

/// The bit widths above 24 that version 2 has.
const WIDE: [u32; 8] = [26, 28, 30, 32, 40, 48, 56, 64];

pub(super) fn sum(mut bytes: &[u8], is_version_2: bool) -> u64 {
    let (mut total, run) = (Total(0), if is_version_2 { Total::add_run_2 } else { Total::add_run_1 });
    while run(&mut total, &mut bytes).is_some() {}
    total.0
}

struct Total(u64);

fn width(code: u8) -> u32 {
    usize::from(code).checked_sub(24).map_or(u32::from(code) + 1, |wide| WIDE[wide])
}

/// Takes `count` numbers of `width` bits, highest bit first.
fn unpack<'a>(bytes: &mut &'a [u8], count: usize, width: u32) -> Option<impl Iterator<Item = u64> + use<'a>> {
    let packed = bytes.split_off(..(count * width as usize).div_ceil(8))?;
    let bit = |at: usize| u64::from(packed[at / 8] >> (7 - at % 8) & 1);
    let number = move |start: usize| (start..start + width as usize).fold(0, |high, at| high << 1 | bit(at));
    Some((0..count).map(move |index| number(index * width as usize)))
}

impl Total {
    fn add(&mut self, numbers: impl IntoIterator<Item = u64>) {
        self.0 = numbers.into_iter().fold(self.0, u64::saturating_add);
    }

    fn add_steps(&mut self, first: u64, steps: impl Iterator<Item = i64>) {
        self.add([first]);
        self.add(steps.scan(first, |last, step| {
            *last = last.wrapping_add_signed(step);
            Some(*last)
        }));
    }

    fn add_run_1(&mut self, bytes: &mut &[u8]) -> Option<()> {
        let head = *bytes.split_off_first()? as i8;
        if head < 0 {
            return (head..0).try_for_each(|_| varint(bytes).map(|number| self.add([number])));
        }
        let step = *bytes.split_off_first()? as i8;
        self.add_steps(varint(bytes)?, std::iter::repeat_n(step.into(), head as usize + 2));
        Some(())
    }

    fn add_run_2(&mut self, bytes: &mut &[u8]) -> Option<()> {
        const SHORT_REPEAT: u8 = 0;
        const DIRECT: u8 = 1;
        const PATCHED_BASE: u8 = 2;
        let head = *bytes.split_off_first()?;
        if head >> 6 == SHORT_REPEAT {
            let number = unpack(bytes, 1, 8 * (u32::from(head >> 3) + 1))?.next()?;
            self.add([number.saturating_mul(u64::from(head & 7) + 3)]);
            return Some(());
        }
        let (code, count) =
            (head >> 1 & 31, usize::from(head & 1) * 256 + usize::from(*bytes.split_off_first()?) + 1);
        match head >> 6 {
            DIRECT => self.add(unpack(bytes, count, width(code))?),
            PATCHED_BASE => {
                let (third, fourth) = (*bytes.split_off_first()?, *bytes.split_off_first()?);
                let base = unpack(bytes, 1, 8 * (u32::from(third >> 5) + 1))?.next()?;
                self.add(unpack(bytes, count, width(code))?.map(|number| number.saturating_add(base)));
                // Each patch is the high bits of one number, after its distance from the last.
                let (patch_bits, gap_bits) = (width(third & 31), u32::from(fourth >> 5) + 1);
                let entry_bits = (0..32).map(width).find(|&bits| bits >= patch_bits + gap_bits)?;
                let unit = 1_u64.checked_shl(width(code)).unwrap_or(u64::MAX);
                let entries = unpack(bytes, usize::from(fourth & 31), entry_bits)?;
                self.add(entries.map(|entry| (entry % (1 << patch_bits)).saturating_mul(unit)));
            }
            _ => match (varint(bytes)?, signed_varint(bytes)?) {
                (first, step) if code == 0 => self.add_steps(first, std::iter::repeat_n(step, count - 1)),
                (first, step) => {
                    let sizes = unpack(bytes, count.checked_sub(2)?, width(code))?.map(|size| size as i64);
                    let steps = sizes.map(|size| if step > 0 { size } else { size.wrapping_neg() });
                    self.add_steps(first, [step].into_iter().chain(steps));
                }
            },
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::sum;

    /// The encodings are the examples in ORC's specification.
    #[test]
    fn each_kind_of_run_is_added_up() {
        let patched = [
            0x8e, 0x13, 0x2b, 0x21, 0x07, 0xd0, 0x1e, 0x00, 0x14, 0x70, 0x28, 0x32, 0x3c, 0x46, 0x50, 0x5a,
            0x64, 0x6e, 0x78, 0x82, 0x8c, 0x96, 0xa0, 0xaa, 0xb4, 0xbe, 0xfc, 0xe8,
        ];
        let runs: [(&[u8], bool, u64); 7] = [
            (&[0x61, 0x00, 0x07], false, 700),
            (&[0x61, 0xff, 0x64], false, 5050),
            (&[0xfb, 0x02, 0x03, 0x06, 0x07, 0x0b], false, 29),
            (&[0x0a, 0x27, 0x10], true, 50_000),
            (
                &[0x5e, 0x03, 0x5c, 0xa1, 0xab, 0x1e, 0xde, 0xad, 0xbe, 0xef],
                true,
                23713 + 43806 + 57005 + 48879,
            ),
            (&patched, true, 2030 + 2000 + 2020 + 1_000_000 + (2040..=2190).step_by(10).sum::<u64>()),
            (&[0xc6, 0x09, 0x02, 0x02, 0x22, 0x42, 0x42, 0x46], true, 129),
        ];
        for (run, is_version_2, expected) in runs {
            assert_eq!(sum(&run.repeat(2), is_version_2), 2 * expected, "{run:x?}");
        }
    }
}

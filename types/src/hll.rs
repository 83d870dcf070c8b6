//! HLL values: HyperLogLog sketches in Doris's binary layout, so that `hll_from_base64` reads its exports.
//!
//! The first byte gives the form. 0: empty. 1: a count byte and that many 64-bit hashes. 2: a 32-bit
//! count and that many pairs of a 16-bit index and a register. 3: all the registers. Little-endian.

use std::collections::BTreeSet;

use crate::{Result, error};

const INDEX_BITS: u32 = 14;
const REGISTERS: usize = 1 << INDEX_BITS;
const MAX_HASHES: usize = 160;
const MAX_SPARSE: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hll {
    /// Small sets keep their hashes and so count exactly.
    Hashes(BTreeSet<u64>),
    Registers(Vec<u8>),
}

impl Default for Hll {
    fn default() -> Self {
        Self::Hashes(BTreeSet::new())
    }
}

impl Hll {
    pub fn of(value: &[u8]) -> Self {
        Self::Hashes(BTreeSet::from([murmur64a(value)]))
    }

    fn insert(&mut self, hash: u64) {
        match self {
            Self::Hashes(hashes) => {
                hashes.insert(hash);
                if hashes.len() > MAX_HASHES {
                    self.merge(Self::Registers(vec![0; REGISTERS]));
                }
            }
            Self::Registers(registers) => {
                let rank = (hash >> INDEX_BITS | 1 << (64 - INDEX_BITS)).trailing_zeros() as u8 + 1;
                let register = &mut registers[hash as usize % REGISTERS];
                *register = rank.max(*register);
            }
        }
    }

    pub fn merge(&mut self, other: Self) {
        match (&mut *self, other) {
            (_, Self::Hashes(hashes)) => hashes.into_iter().for_each(|hash| self.insert(hash)),
            (Self::Registers(ours), Self::Registers(theirs)) => {
                ours.iter_mut().zip(theirs).for_each(|(ours, theirs)| *ours = theirs.max(*ours));
            }
            (Self::Hashes(_), registers) => {
                let hashes = std::mem::replace(self, registers);
                self.merge(hashes);
            }
        }
    }

    /// Ertl's estimator (arXiv:1702.01284), which needs no bias tables.
    pub fn cardinality(&self) -> i64 {
        let registers = match self {
            Self::Hashes(hashes) => return hashes.len() as i64,
            Self::Registers(registers) => registers,
        };
        let count = REGISTERS as f64;
        let mut empty = registers.iter().filter(|&&rank| rank == 0).count() as f64 / count;
        if empty == 1.0 {
            return 0;
        }
        let (mut sigma, mut weight) = (empty, 1.0);
        while empty > 0.0 {
            empty *= empty;
            sigma += empty * weight;
            weight *= 2.0;
        }
        let filled: f64 =
            registers.iter().filter(|&&rank| rank > 0).map(|&rank| 0.5_f64.powi(rank.into())).sum();
        (count * count / (2.0 * std::f64::consts::LN_2) / (count * sigma + filled)).round() as i64
    }

    pub fn encode(&self) -> Vec<u8> {
        match self {
            Self::Hashes(hashes) if hashes.is_empty() => vec![0],
            Self::Hashes(hashes) => [1, hashes.len() as u8]
                .into_iter()
                .chain(hashes.iter().flat_map(|hash| hash.to_le_bytes()))
                .collect(),
            Self::Registers(registers) => {
                let filled = || registers.iter().enumerate().filter(|(_, rank)| **rank > 0);
                match filled().count() {
                    count @ ..=MAX_SPARSE => [2]
                        .into_iter()
                        .chain((count as u32).to_le_bytes())
                        .chain(filled().flat_map(|(index, &rank)| [index as u8, (index >> 8) as u8, rank]))
                        .collect(),
                    _ => [&[3], &registers[..]].concat(),
                }
            }
        }
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let invalid = || error!(Invalid, "the value is not an HLL sketch");
        match *bytes {
            [0] => Ok(Self::default()),
            [1, count, ref hashes @ ..] if hashes.len() == usize::from(count) * 8 => {
                let mut sketch = Self::default();
                hashes.as_chunks().0.iter().for_each(|hash| sketch.insert(u64::from_le_bytes(*hash)));
                Ok(sketch)
            }
            [2, a, b, c, d, ref pairs @ ..]
                if pairs.len() == u32::from_le_bytes([a, b, c, d]) as usize * 3 =>
            {
                let mut registers = vec![0; REGISTERS];
                for &[low, high, rank] in pairs.as_chunks().0 {
                    *registers.get_mut(usize::from(u16::from_le_bytes([low, high]))).ok_or_else(invalid)? =
                        rank;
                }
                Ok(Self::Registers(registers))
            }
            [3, ref registers @ ..] if registers.len() == REGISTERS => {
                Ok(Self::Registers(registers.to_vec()))
            }
            _ => Err(invalid()),
        }
    }
}

/// MurmurHash64A with Doris's seed.
fn murmur64a(bytes: &[u8]) -> u64 {
    const MULTIPLIER: u64 = 0xc6a4_a793_5bd1_e995;
    let scramble = |value: u64| value ^ value >> 47;
    let (words, tail) = bytes.as_chunks();
    let mut hash = 0xadc8_3b19 ^ (bytes.len() as u64).wrapping_mul(MULTIPLIER);
    for word in words {
        let word = scramble(u64::from_le_bytes(*word).wrapping_mul(MULTIPLIER)).wrapping_mul(MULTIPLIER);
        hash = (hash ^ word).wrapping_mul(MULTIPLIER);
    }
    if !tail.is_empty() {
        hash =
            (hash ^ tail.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte))).wrapping_mul(MULTIPLIER);
    }
    scramble(scramble(hash).wrapping_mul(MULTIPLIER))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_survives_encoding_and_counts_closely() {
        let mut sketch = Hll::default();
        for count in 1..=200_000_i64 {
            sketch.merge(Hll::of(count.to_string().as_bytes()));
            if [1, 160, 161, 3000, 40_000, 200_000].contains(&count) {
                assert_eq!(Hll::decode(&sketch.encode()).unwrap(), sketch);
                let tolerance = if count <= 160 { 0 } else { count / 50 };
                assert!(
                    (sketch.cardinality() - count).abs() <= tolerance,
                    "{} for {count}",
                    sketch.cardinality()
                );
            }
        }
    }
}

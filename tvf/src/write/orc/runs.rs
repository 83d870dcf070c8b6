//! ORC's run-length encodings of bits, bytes and integers, in their first version.

use quayside_types::varint::{varint, zigzag};

const SHORTEST_RUN: usize = 3;
const LONGEST_RUN: usize = 130;
const MOST_LITERALS: usize = 128;

/// Runs of one value, and the literals between them. `run_mark` comes between a run's length and its value.
fn encode<T: Copy + PartialEq>(
    mut values: &[T],
    run_mark: &[u8],
    write: impl Fn(T, &mut Vec<u8>),
) -> Vec<u8> {
    let (mut out, is_run) = (Vec::new(), |next: &[T]| next[0] == next[1] && next[1] == next[2]);
    while let Some(&first) = values.first() {
        let mut length = values.iter().take(LONGEST_RUN).take_while(|&&value| value == first).count();
        if length >= SHORTEST_RUN {
            out.push((length - SHORTEST_RUN) as u8);
            out.extend_from_slice(run_mark);
            write(first, &mut out);
        } else {
            let next_run = values.windows(SHORTEST_RUN).take(MOST_LITERALS).position(is_run);
            length = next_run.unwrap_or(values.len().min(MOST_LITERALS));
            out.push((length as u8).wrapping_neg());
            values[..length].iter().for_each(|&value| write(value, &mut out));
        }
        values = &values[length..];
    }
    out
}

pub(super) fn bytes(values: &[u8]) -> Vec<u8> {
    encode(values, &[], |byte, out| out.push(byte))
}

/// The first is a byte's highest bit.
pub(super) fn bits(values: impl Iterator<Item = bool>) -> Vec<u8> {
    let byte = |eight: &[bool]| eight.iter().enumerate().map(|(at, &bit)| u8::from(bit) << (7 - at)).sum();
    bytes(&Vec::from_iter(Vec::from_iter(values).chunks(8).map(byte)))
}

/// The mark of a run of integers is its step, which is always zero here.
pub(super) fn signed(values: impl Iterator<Item = i64>) -> Vec<u8> {
    encode(&Vec::from_iter(values), &[0], zigzag)
}

pub(super) fn unsigned(values: impl Iterator<Item = i64>) -> Vec<u8> {
    encode(&Vec::from_iter(values), &[0], |value, out| varint(value as u64, out))
}

/// A decimal's digits, which have no runs.
pub(super) fn unbounded(values: &[i128]) -> Vec<u8> {
    let mut out = Vec::new();
    values.iter().for_each(|&value| zigzag(value, &mut out));
    out
}

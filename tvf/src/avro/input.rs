//! The primitives of Avro's binary encoding.

use quayside_types::{Error, Result, bail, error};

/// A record may come to this many values, and to the second number more for each of its bytes.
const FREE_VALUES: usize = 1 << 20;
const VALUES_PER_BYTE: usize = 16;
const VALUES_BETWEEN_CHECKS: usize = 1 << 16;
/// About how much memory a decoded value takes.
const VALUE_BYTES: usize = 16;

/// The bytes from the start of one record on.
pub(crate) struct Input<'a> {
    rest: &'a [u8],
    length: usize,
    values: usize,
    next_check: usize,
}

fn cut_short() -> Error {
    error!(Invalid, "it ends in the middle of a value")
}

impl<'a> Input<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, length: bytes.len(), values: 0, next_check: VALUES_BETWEEN_CHECKS }
    }

    pub(crate) fn rest(&self) -> &'a [u8] {
        self.rest
    }

    /// About how much memory the record has come to.
    pub(crate) fn decoded_bytes(&self) -> usize {
        self.values * VALUE_BYTES + self.length - self.rest.len()
    }

    /// Counts one value, which repeats `copied` bytes of the schema, such as a field's name.
    pub(crate) fn count_value(&mut self, copied: usize) -> Result<()> {
        self.values += 1 + copied / VALUE_BYTES;
        if self.values < self.next_check {
            return Ok(());
        }
        let taken = self.length - self.rest.len();
        if self.values > FREE_VALUES + VALUES_PER_BYTE * taken {
            bail!(Invalid, "{taken} bytes claim to hold over {FREE_VALUES} values");
        }
        self.next_check = self.values + VALUES_BETWEEN_CHECKS;
        quayside_watch::claim(VALUES_BETWEEN_CHECKS * VALUE_BYTES)
    }

    pub(crate) fn fixed(&mut self, length: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..length).ok_or_else(cut_short)
    }

    pub(crate) fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.fixed(N)?.try_into().map_err(|_| cut_short())
    }

    pub(crate) fn long(&mut self) -> Result<i64> {
        let mut zigzag = 0_u64;
        for (place, &byte) in self.rest.iter().enumerate() {
            if place == 9 && byte > 1 {
                bail!(Invalid, "a number has more than 64 bits");
            }
            zigzag |= u64::from(byte & 0x7F) << (7 * place);
            if byte < 0x80 {
                self.rest = &self.rest[place + 1..];
                return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        Err(cut_short())
    }

    pub(crate) fn int(&mut self) -> Result<i32> {
        let number = self.long()?;
        number.try_into().map_err(|_| error!(Invalid, "{number} is too large for an int"))
    }

    pub(crate) fn boolean(&mut self) -> Result<bool> {
        match self.array()? {
            [0] => Ok(false),
            [1] => Ok(true),
            [other] => bail!(Invalid, "a boolean is {other}"),
        }
    }

    pub(crate) fn bytes(&mut self) -> Result<&'a [u8]> {
        let length = self.long()?;
        self.fixed(length.try_into().map_err(|_| error!(Invalid, "a length is {length}"))?)
    }

    /// A `fixed` of this size, or else `bytes`.
    pub(crate) fn sized(&mut self, size: Option<usize>) -> Result<&'a [u8]> {
        match size {
            Some(size) => self.fixed(size),
            None => self.bytes(),
        }
    }

    pub(crate) fn string(&mut self) -> Result<&'a str> {
        simdutf8::basic::from_utf8(self.bytes()?).map_err(|_| error!(Invalid, "a string is not UTF-8"))
    }

    /// The branch of a union, or the symbol of an enum.
    pub(crate) fn choice<'c, T>(&mut self, choices: &'c [T]) -> Result<&'c T> {
        let index = self.long()?;
        let chosen = usize::try_from(index).ok().and_then(|index| choices.get(index));
        chosen.ok_or_else(|| error!(Invalid, "a union or enum of {} has no choice {index}", choices.len()))
    }

    /// Calls `item` for each item of an array or map, and returns how many there were.
    pub(crate) fn items(&mut self, mut item: impl FnMut(&mut Self) -> Result<()>) -> Result<usize> {
        let mut total = 0;
        loop {
            let count = self.long()?;
            if count == 0 {
                return Ok(total);
            }
            if count < 0 {
                // The size in bytes, for readers that skip the items.
                self.long()?;
            }
            for _ in 0..count.unsigned_abs() {
                item(self)?;
                total += 1;
            }
        }
    }
}

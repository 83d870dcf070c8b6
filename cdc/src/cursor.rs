//! Reads the fields of a message. One that ends early is an error, never a panic.

use quayside_types::Result;

use crate::errors::malformed;

#[derive(Clone, Copy)]
pub(crate) struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub(crate) fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or_else(|| malformed("message"))
    }

    #[inline]
    pub(crate) fn byte(&mut self) -> Result<u8> {
        Ok(self.take(1)?[0])
    }

    #[inline]
    pub(crate) fn big_endian(&mut self, width: usize) -> Result<u64> {
        Ok(big_endian(self.take(width)?))
    }

    #[inline]
    pub(crate) fn little_endian(&mut self, width: usize) -> Result<u64> {
        Ok(little_endian(self.take(width)?))
    }

    /// Bytes after their length, which is little-endian and `width` bytes wide.
    #[inline]
    pub(crate) fn counted(&mut self, width: usize) -> Result<&'a [u8]> {
        let length = self.little_endian(width)?;
        self.take(length as usize)
    }

    /// Text that ends with a zero byte.
    pub(crate) fn terminated(&mut self) -> Result<String> {
        let length = memchr::memchr(0, self.0).ok_or_else(|| malformed("message"))?;
        Ok(String::from_utf8_lossy(&self.take(length + 1)?[..length]).into_owned())
    }

    /// MySQL's integer of variable width.
    pub(crate) fn packed(&mut self) -> Result<usize> {
        Ok(match self.byte()? {
            252 => self.little_endian(2)?,
            253 => self.little_endian(3)?,
            254 => self.little_endian(8)?,
            small => small.into(),
        } as usize)
    }

    /// Bytes after their [packed](Self::packed) length.
    pub(crate) fn packed_bytes(&mut self) -> Result<&'a [u8]> {
        let length = self.packed()?;
        self.take(length)
    }
}

#[inline]
pub(crate) fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |high, &low| high << 8 | u64::from(low))
}

#[inline]
pub(crate) fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |high, &low| high << 8 | u64::from(low))
}

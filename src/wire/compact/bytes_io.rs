//! The dialect's primitives. A length is only ever used to slice the record, never to allocate.

use alloc::vec::Vec;

use crate::wire::WireError;

#[derive(Clone, Copy)]
pub(in crate::wire) struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    pub(in crate::wire) fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    pub(in crate::wire) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(in crate::wire) fn rest(&mut self) -> &'a [u8] {
        core::mem::take(&mut self.0)
    }

    pub(in crate::wire) fn take(&mut self, length: u64) -> Result<&'a [u8], WireError> {
        let length = usize::try_from(length).map_err(|_| WireError::Truncated)?;
        self.0.split_off(..length).ok_or(WireError::Truncated)
    }

    pub(in crate::wire) fn array<const N: usize>(&mut self) -> Result<[u8; N], WireError> {
        let (array, rest) = self.0.split_first_chunk().ok_or(WireError::Truncated)?;
        self.0 = rest;
        Ok(*array)
    }

    pub(in crate::wire) fn byte(&mut self) -> Result<u8, WireError> {
        self.array().map(|[byte]| byte)
    }

    pub(in crate::wire) fn flag(&mut self) -> Result<bool, WireError> {
        match self.byte()? {
            byte @ (0 | 1) => Ok(byte == 1),
            _ => Err(WireError::bad("flag")),
        }
    }

    /// Unsigned LEB128 in its shortest form, which has to fit `T`.
    pub(in crate::wire) fn varint<T: TryFrom<u64>>(&mut self) -> Result<T, WireError> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            let (is_padded, overflows) = (byte == 0 && shift > 0, byte > 1 && shift == 63);
            if is_padded || overflows {
                break;
            } else if byte < 0x80 {
                return T::try_from(value).map_err(|_| WireError::bad("number"));
            }
        }
        Err(WireError::bad("number"))
    }

    pub(in crate::wire) fn text(&mut self) -> Result<&'a str, WireError> {
        let length = self.varint()?;
        utf8(self.take(length)?)
    }
}

pub(in crate::wire) fn utf8(bytes: &[u8]) -> Result<&str, WireError> {
    core::str::from_utf8(bytes).map_err(|_| WireError::bad("UTF-8 text"))
}

pub(in crate::wire) trait WriteBinary {
    fn put(&mut self, bytes: &[u8]) -> &mut Self;

    fn varint(&mut self, value: impl Into<u64>) -> &mut Self {
        let mut value = value.into();
        while value >= 0x80 {
            self.put(&[value as u8 | 0x80]);
            value >>= 7;
        }
        self.put(&[value as u8])
    }

    fn text(&mut self, text: &str) -> &mut Self {
        self.varint(text.len() as u64).put(text.as_bytes())
    }
}

impl WriteBinary for Vec<u8> {
    fn put(&mut self, bytes: &[u8]) -> &mut Self {
        self.extend_from_slice(bytes);
        self
    }
}

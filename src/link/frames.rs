//! Noise messages on a stream, each behind its length in two big-endian bytes.

use alloc::vec::Vec;

use bytes::Bytes;

pub(super) const TAG_BYTES: usize = 16;

/// Appends a message of `length` bytes, which `write` fills in.
pub(super) fn append(
    out: &mut Vec<u8>,
    length: usize,
    write: impl FnOnce(&mut [u8]) -> Result<usize, snow::Error>,
) {
    out.extend(u16::try_from(length).expect("a message fits its prefix").to_be_bytes());
    let start = out.len();
    // `snow` wants room for a tag, even in the one message that has none.
    out.resize(start + length + TAG_BYTES, 0);
    let written = write(&mut out[start..]).expect("it is our turn, and there is room");
    debug_assert_eq!(written, length);
    out.truncate(start + length);
}

/// Joins reads into pieces of a known length.
#[derive(Debug, Default)]
pub(super) struct Reader {
    partial: Vec<u8>,
    length: Option<usize>,
}

impl Reader {
    /// Takes the next `length` bytes. If they have not all come, `read` is left empty.
    pub(super) fn take(&mut self, length: usize, read: &mut Bytes) -> Option<Bytes> {
        if self.partial.is_empty() && read.len() >= length {
            return Some(read.split_to(length));
        }
        let missing = length - self.partial.len();
        self.partial.extend_from_slice(&read.split_to(missing.min(read.len())));
        (self.partial.len() == length).then(|| core::mem::take(&mut self.partial).into())
    }

    /// The length of the next message, as soon as that is known.
    pub(super) fn length(&mut self, read: &mut Bytes) -> Option<usize> {
        if self.length.is_none() {
            let prefix = self.take(2, read)?;
            self.length = Some(u16::from_be_bytes([prefix[0], prefix[1]]).into());
        }
        self.length
    }

    pub(super) fn message(&mut self, read: &mut Bytes) -> Option<Bytes> {
        let length = self.length(read)?;
        self.take(length, read).inspect(|_| self.length = None)
    }
}

//! Records on a stream: a 4-byte big-endian length, then that many bytes.

use alloc::vec::Vec;

use bytes::{Buf, Bytes};

use super::WireError;

/// The four bytes to write before `record`.
///
/// # Panics
///
/// If the record is 4 GiB or longer, which no codec writes.
pub fn length_prefix(record: &[u8]) -> [u8; 4] {
    u32::try_from(record.len()).expect("a record is shorter than 4 GiB").to_be_bytes()
}

/// Cuts a stream into records, however the stream was split into reads.
///
/// ```
/// # use nostr_sansio::{Bytes, wire::RecordReader};
/// let mut reader = RecordReader::new(1024);
/// let mut read = Bytes::from_static(b"\0\0\0\x02hi\0\0\0\x03y");
/// assert_eq!(reader.next_record(&mut read), Some(Ok("hi".into())));
/// assert_eq!(reader.next_record(&mut read), None);
/// assert_eq!(reader.next_record(&mut "ou".into()), Some(Ok("you".into())));
/// ```
#[derive(Clone, Debug)]
pub struct RecordReader {
    limit: usize,
    state: State,
}

#[derive(Clone, Debug)]
enum State {
    Prefix { length: u32, missing: u8 },
    Body { length: usize, partial: Vec<u8> },
    Skip { remaining: usize },
}

const START: State = State::Prefix { length: 0, missing: 4 };

impl RecordReader {
    /// A reader at the start of a stream, for records of up to `max_record_bytes`.
    pub fn new(max_record_bytes: usize) -> Self {
        Self { limit: max_record_bytes, state: START }
    }

    /// How much of a record it holds while it waits for the rest.
    pub(crate) fn unfinished_bytes(&self) -> usize {
        match &self.state {
            State::Body { partial, .. } => partial.len(),
            State::Prefix { .. } | State::Skip { .. } => 0,
        }
    }

    /// Takes the next record from the front of `read`. Call it until it returns `None`, at which
    /// point `read` is empty. A record that arrived in one read is not copied.
    ///
    /// An oversized record is an error as soon as its length is known. Its bytes are skipped and
    /// never buffered, and the records after it are read as usual.
    pub fn next_record(&mut self, read: &mut Bytes) -> Option<Result<Bytes, WireError>> {
        loop {
            match &mut self.state {
                State::Prefix { length, missing: 0 } => {
                    let length = *length as usize;
                    if let Err(error) = WireError::check_size(length, self.limit) {
                        self.state = State::Skip { remaining: length };
                        return Some(Err(error));
                    }
                    self.state = State::Body { length, partial: Vec::new() };
                }
                State::Prefix { length, missing } => {
                    *length = *length << 8 | u32::from(read.try_get_u8().ok()?);
                    *missing -= 1;
                }
                State::Body { length, partial } => {
                    let record = complete(partial, *length, read)?;
                    self.state = START;
                    return Some(Ok(record));
                }
                State::Skip { remaining } if *remaining > read.len() => {
                    *remaining -= read.len();
                    read.clear();
                    return None;
                }
                State::Skip { remaining } => {
                    read.advance(*remaining);
                    self.state = START;
                }
            }
        }
    }
}

/// Moves bytes from `read` into a record of `length` bytes, and returns it once it is whole.
fn complete(partial: &mut Vec<u8>, length: usize, read: &mut Bytes) -> Option<Bytes> {
    if partial.is_empty() && read.len() >= length {
        return Some(read.split_to(length));
    }
    let missing = length - partial.len();
    let chunk = read.split_to(missing.min(read.len()));
    // Memory follows the bytes that arrived, not the length that was declared.
    if partial.capacity() - partial.len() < chunk.len() {
        partial.reserve_exact(partial.len().max(chunk.len()).min(missing));
    }
    partial.extend_from_slice(&chunk);
    (partial.len() == length).then(|| core::mem::take(partial).into())
}

//! A link after its handshake. Each message starts with a byte that says what it holds.

use alloc::vec;
use alloc::vec::Vec;

use bytes::{Buf, Bytes};
use snow::TransportState;

use super::api::{Channel, Reason};
use super::frames::{self, Reader, TAG_BYTES};

/// The most that one Noise message carries for a channel.
pub const MAX_CHUNK_BYTES: usize = u16::MAX as usize - TAG_BYTES - 1;

const KEEPALIVE: u8 = 0;
const MESH: u8 = 1;
const MEMBERSHIP: u8 = 2;
const REFUSAL: u8 = 3;

#[derive(Debug)]
pub(super) struct Session {
    cipher: TransportState,
    reader: Reader,
}

/// What an authentic message held.
pub(super) enum Opened {
    Data(Channel, Bytes),
    /// A keepalive, or something from a later release.
    Nothing,
}

impl Session {
    pub(super) fn new(cipher: TransportState) -> Self {
        Self { cipher, reader: Reader::default() }
    }

    pub(super) fn seal(&mut self, channel: Channel, bytes: &[u8]) -> Bytes {
        let kind = match channel {
            Channel::Mesh => MESH,
            Channel::Membership => MEMBERSHIP,
        };
        self.seal_all(kind, bytes.chunks(MAX_CHUNK_BYTES))
    }

    pub(super) fn keepalive(&mut self) -> Bytes {
        self.seal_all(KEEPALIVE, [&[][..]])
    }

    pub(super) fn refusal(&mut self) -> Bytes {
        self.seal_all(REFUSAL, [&[][..]])
    }

    fn seal_all<'a>(&mut self, kind: u8, chunks: impl IntoIterator<Item = &'a [u8]>) -> Bytes {
        let mut out = Vec::new();
        for chunk in chunks {
            let plain = [&[kind], chunk].concat();
            out.reserve(2 + plain.len() + 2 * TAG_BYTES);
            frames::append(&mut out, plain.len() + TAG_BYTES, |message| {
                self.cipher.write_message(&plain, message)
            });
        }
        out.into()
    }

    /// Opens the next message, or returns `None` with `read` empty.
    pub(super) fn open(&mut self, read: &mut Bytes) -> Result<Option<Opened>, Reason> {
        let Some(message) = self.reader.message(read) else { return Ok(None) };
        let mut plain = vec![0; message.len()];
        let length = self.cipher.read_message(&message, &mut plain).or(Err(Reason::Tampered))?;
        plain.truncate(length);
        let mut plain = Bytes::from(plain);
        Ok(Some(match plain.try_get_u8() {
            Ok(MESH) => Opened::Data(Channel::Mesh, plain),
            Ok(MEMBERSHIP) => Opened::Data(Channel::Membership, plain),
            Ok(REFUSAL) => return Err(Reason::Refused),
            _ => Opened::Nothing,
        }))
    }
}

//! Reads events from JSON Lines, pretty-printed JSON or JSON arrays. A bad one loses only itself.

use std::io::{BufReader, Read};

use anyhow::{Result, anyhow, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use nostr_sansio::VerifiedEvent;
use nostr_sansio::database::read_line;
use nostr_sansio::filter::{Mark, Origin};
use nostr_sansio::wire::array;
use serde::de::IgnoredAny;

use crate::text::{Text, text_of};

/// Leaves room for a 1 MiB event in which every character is escaped.
const MAX_VALUE_BYTES: usize = 8 << 20;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// How the files of gzip, zstd, xz, bzip2 and zip start.
const COMPRESSED: [&[u8]; 5] =
    [b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh", b"PK\x03\x04"];
const UNMARKED_UTF_16: [&[u8]; 4] = [b"{\0", b"\0{", b"[\0", b"\0["];

/// The number of the line on which a value starts, and its event or what is wrong with it.
pub type Line = (u64, Result<VerifiedEvent>);

/// Likewise, with how far the event may go, which a line of an export can say.
pub type MarkedLine = (u64, Result<Marked>);
type Marked = (VerifiedEvent, Mark);

pub fn read(input: impl Read) -> impl Iterator<Item = Line> {
    read_marked(input).map(|(number, marked)| (number, marked.map(|(event, _)| event)))
}

pub fn read_marked(input: impl Read) -> impl Iterator<Item = MarkedLine> {
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
    Events {
        text: text_of(BufReader::new(text), MAX_VALUE_BYTES + 1),
        open_lists: 0,
        is_given_up: false,
    }
}

struct Events<Bytes> {
    text: Text<Bytes>,
    /// Arrays of events are read one element at a time, so that they can have any length.
    open_lists: usize,
    is_given_up: bool,
}

impl<Bytes: Iterator<Item = u8>> Iterator for Events<Bytes> {
    type Item = MarkedLine;

    fn next(&mut self) -> Option<MarkedLine> {
        if self.is_given_up {
            return None;
        }
        let first = self.skip_to_value();
        let line = self.text.line;
        let event = match first {
            Some(_) if line == 1 && COMPRESSED.iter().any(|start| self.is_at(start)) => {
                self.is_given_up = true;
                Err(anyhow!("the input is compressed, so unpack it first"))
            }
            Some(_) if line == 1 && UNMARKED_UTF_16.iter().any(|start| self.is_at(start)) => {
                self.is_given_up = true;
                Err(anyhow!("the input is UTF-16 without a byte order mark, so save it as UTF-8"))
            }
            Some(b'{' | b'[') => self.value(),
            Some(_) if self.open_lists > 0 => self.value(),
            Some(_) => parse(&self.text.take_line()),
            None => Err(self.early_end()?),
        };
        Some((line, event))
    }
}

impl<Bytes: Iterator<Item = u8>> Events<Bytes> {
    /// Returns the value's first byte.
    fn skip_to_value(&mut self) -> Option<u8> {
        loop {
            let mut length = 1;
            match self.text.peek(0)? {
                b'[' if self.opens_list() => self.open_lists += 1,
                b']' if self.open_lists > 0 => self.open_lists -= 1,
                b',' if self.open_lists > 0 => {}
                byte if byte.is_ascii_whitespace() => {}
                // Files joined with `cat` have their byte order marks in the middle.
                _ if self.is_at(BYTE_ORDER_MARK) => length = BYTE_ORDER_MARK.len(),
                byte => return Some(byte),
            }
            self.text.take(length);
        }
    }

    /// Whether the `[` ahead starts a list, and not a message such as `["EVENT",…]`.
    fn opens_list(&mut self) -> bool {
        let inside = self.text.span(1, |byte| byte.is_ascii_whitespace());
        matches!(
            self.text.peek(inside),
            Some(b'{' | b'[' | b']' | b'n' | b't' | b'f' | b'-' | b'0'..=b'9')
        )
    }

    fn is_at(&mut self, bytes: &[u8]) -> bool {
        bytes.iter().enumerate().all(|(offset, byte)| self.text.peek(offset) == Some(*byte))
    }

    fn value(&mut self) -> Result<Marked> {
        let reader = serde_json::Deserializer::from_reader(self.text.lookahead());
        let mut values = reader.into_iter::<IgnoredAny>();
        let (value, length) = (values.next(), values.byte_offset());
        drop(values);
        let Some(Err(error)) = value else { return parse(&self.text.take(length)) };

        // The lines that it ran into may be events of their own, so only its first is given up.
        let (first_line, column) = (self.text.line, self.text.column);
        let rest = self.text.take_line();
        if let b"{" | b"[" = rest.trim_ascii() {
            self.skip_block(column);
            bail!("not valid JSON, at line {}", first_line + error.line() as u64 - 1);
        } else if self.open_lists > 0 && rest.trim_ascii_end().ends_with(b"]") {
            self.open_lists -= 1;
            bail!("not valid JSON after byte {column}, so the rest of the line is skipped");
        }
        parse(&rest)
    }

    /// Skips the indented lines and the closing bracket of a pretty-printed value.
    fn skip_block(&mut self, column: usize) {
        loop {
            let indent = self.text.span(0, |byte| matches!(byte, b' ' | b'\t'));
            match self.text.peek(indent) {
                Some(b'}' | b']') if indent == column => return drop(self.text.take(indent + 1)),
                Some(_) if indent > column => drop(self.text.take_line()),
                _ => return,
            }
        }
    }

    /// Says once why the text should not have ended here.
    fn early_end(&mut self) -> Option<anyhow::Error> {
        let is_cut = std::mem::take(&mut self.open_lists) > 0;
        match self.text.error.try_recv() {
            Ok(error) => Some(anyhow!("cannot read on: {error}")),
            Err(_) => is_cut.then(|| anyhow!("the input ends inside an array")),
        }
    }
}

fn parse(json: &[u8]) -> Result<Marked> {
    ensure!(json.len() <= MAX_VALUE_BYTES, "too large: the line exceeds {MAX_VALUE_BYTES} bytes");
    match json.trim_ascii() {
        wrapped @ [b'[', ..] => match array::Codec::new(MAX_VALUE_BYTES).decode(wrapped) {
            Ok(array::Message::Event { event, .. }) => Ok((event, Mark::new(Origin::Client))),
            Ok(_) => bail!(r#"expected one event or ["EVENT",…] on each line"#),
            Err(error) => bail!(r#"expected one event or ["EVENT",…] on each line: {error}"#),
        },
        json => Ok(read_line(json)?),
    }
}

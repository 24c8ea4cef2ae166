//! A stream of text in which a reader can look ahead, and so go back after a bad value.

use std::io::{self, BufRead, Read};

use bytes::BytesMut;

pub struct Text<R> {
    input: Option<R>,
    /// What has been read, and not yet passed.
    ahead: BytesMut,
    max_ahead: usize,
    /// Where the next byte is. Lines count from 1, and columns from 0.
    pub line: u64,
    pub column: usize,
    /// Why the text ended early.
    pub error: Option<io::Error>,
}

impl<R: BufRead> Text<R> {
    pub fn new(input: R, max_ahead: usize) -> Self {
        let ahead = BytesMut::new();
        Self { input: Some(input), ahead, max_ahead, line: 1, column: 0, error: None }
    }

    /// The byte `offset` places on. It reads no further, so a line on a pipe is handled at once.
    pub fn peek(&mut self, offset: usize) -> Option<u8> {
        if offset >= self.max_ahead {
            return None;
        }
        while offset >= self.ahead.len() {
            let input = self.input.as_mut()?;
            match input.fill_buf() {
                Ok([]) => self.input = None,
                Ok(bytes) => {
                    self.ahead.extend_from_slice(bytes);
                    let length = bytes.len();
                    input.consume(length);
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => (self.input, self.error) = (None, Some(error)),
            }
        }
        Some(self.ahead[offset])
    }

    /// The offset of the first byte from `offset` on that is not of the class, or of the end.
    pub fn span(&mut self, mut offset: usize, class: impl Fn(u8) -> bool) -> usize {
        while self.peek(offset).is_some_and(&class) {
            offset += 1;
        }
        offset
    }

    /// Reads what is ahead without passing it.
    pub fn lookahead(&mut self) -> impl Read {
        Lookahead { text: self, offset: 0 }
    }

    /// Passes bytes that have been looked at.
    pub fn take(&mut self, length: usize) -> BytesMut {
        let taken = self.ahead.split_to(length);
        for &byte in &taken[..] {
            let is_break = byte == b'\n';
            self.line += u64::from(is_break);
            self.column = if is_break { 0 } else { self.column + 1 };
        }
        taken
    }

    /// Passes the rest of the line, however long. Returns its start, as far as one can look ahead.
    pub fn take_line(&mut self) -> BytesMut {
        let take_part = |text: &mut Self| {
            let length = text.span(0, |byte| byte != b'\n');
            text.take(length)
        };
        let start = take_part(self);
        while !take_part(self).is_empty() {}
        if self.peek(0).is_some() {
            self.take(1);
        }
        start
    }
}

struct Lookahead<'a, R> {
    text: &'a mut Text<R>,
    offset: usize,
}

impl<R: BufRead> Read for Lookahead<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.text.peek(self.offset).is_none() {
            return Ok(0);
        }
        let end = self.text.ahead.len().min(self.text.max_ahead);
        let length = Read::read(&mut &self.text.ahead[self.offset..end], buffer)?;
        self.offset += length;
        Ok(length)
    }
}

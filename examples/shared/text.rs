//! A reader's place in a text: its line and column, and the bytes that come next.

use std::collections::VecDeque;
use std::io::{self, BufRead, Read};
use std::sync::mpsc;

use iter_read::IterRead;

pub struct Text<Bytes> {
    /// What has been read, and not yet passed.
    ahead: VecDeque<u8>,
    unread: Bytes,
    max_ahead: usize,
    /// Where the next byte is. Lines count from 1, and columns from 0.
    pub line: u64,
    pub column: usize,
    /// Why the text ended early.
    pub error: mpsc::Receiver<io::Error>,
}

pub fn text_of(input: impl BufRead, max_ahead: usize) -> Text<impl Iterator<Item = u8>> {
    let (failed, error) = mpsc::channel();
    let bytes = input.bytes().map_while(move |byte| byte.map_err(|it| failed.send(it)).ok());
    Text { ahead: VecDeque::new(), unread: bytes.fuse(), max_ahead, line: 1, column: 0, error }
}

impl<Bytes: Iterator<Item = u8>> Text<Bytes> {
    /// The byte `offset` places on. It reads no further, so a line on a pipe is handled at once.
    pub fn peek(&mut self, offset: usize) -> Option<u8> {
        while self.ahead.len() <= offset && self.ahead.len() < self.max_ahead {
            self.ahead.push_back(self.unread.next()?);
        }
        self.ahead.get(offset).copied()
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
        IterRead::new((0..).map_while(|offset| self.peek(offset)))
    }

    /// Passes bytes that have been looked at.
    pub fn take(&mut self, length: usize) -> Vec<u8> {
        let taken = Vec::from_iter(self.ahead.drain(..length));
        for &byte in &taken {
            let is_break = byte == b'\n';
            self.line += u64::from(is_break);
            self.column = if is_break { 0 } else { self.column + 1 };
        }
        taken
    }

    /// Passes the rest of the line, however long. Returns its start, as far as one can look ahead.
    pub fn take_line(&mut self) -> Vec<u8> {
        let length = self.span(0, |byte| byte != b'\n');
        let start = self.take(length);
        if self.ahead.pop_front().is_some() || self.unread.any(|byte| byte == b'\n') {
            (self.line, self.column) = (self.line + 1, 0);
        }
        start
    }
}

//! Lines of text on standard input.

use std::io::{self, BufRead, BufReader, Read};

use anyhow::{Context, Result, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;
use futures_util::{Stream, stream};
use tokio::sync::mpsc;

/// Twice encrypted, a longer one is past the 64 KiB that many clients can open (NIP-44).
const MAX_LINE_BYTES: usize = 40_000;

/// Each line that is not blank, with its number. A bad one loses only itself.
pub fn lines_of_stdin() -> impl Stream<Item = (u64, Result<String>)> {
    let (sender, mut receiver) = mpsc::channel(256);
    std::thread::spawn(move || {
        let mut input = decoded(io::stdin().lock());
        for number in 1.. {
            let (line, has_failed) = match read_line(&mut input) {
                Ok(line) if line.is_empty() => return,
                Ok(line) if line.trim_ascii().is_empty() => continue,
                Ok(line) => (text_of(line), false),
                Err(error) => (Err(error).context("cannot read on"), true),
            };
            if sender.blocking_send((number, line)).is_err() || has_failed {
                return;
            }
        }
    });
    stream::poll_fn(move |context| receiver.poll_recv(context))
}

/// The decoder waits for three bytes, which a first line such as `y` does not have.
fn decoded(mut input: impl BufRead + 'static) -> Box<dyn BufRead> {
    if input.fill_buf().is_ok_and(|start| start.first().is_some_and(u8::is_ascii)) {
        return Box::new(input);
    }
    let mut decoder = DecodeReaderBytesBuilder::new();
    Box::new(BufReader::new(decoder.utf8_passthru(true).strip_bom(true).build(input)))
}

/// Of a line that is too long, it keeps only enough to show that.
fn read_line(input: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    input.take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut line)?;
    if line.len() > MAX_LINE_BYTES && !line.ends_with(b"\n") {
        input.skip_until(b'\n')?;
    }
    Ok(line)
}

fn text_of(line: Vec<u8>) -> Result<String> {
    if line.len() > MAX_LINE_BYTES {
        bail!("it is longer than {MAX_LINE_BYTES} bytes");
    }
    let text = String::from_utf8(line).context("it is not UTF-8")?;
    Ok(text.trim_end_matches(['\r', '\n']).to_owned())
}

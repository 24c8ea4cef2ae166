//! Reads events from JSON Lines. A bad line loses only itself.

use std::io::{self, BufRead, BufReader, Read};

use anyhow::{anyhow, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;
use nostr_sansio::VerifiedEvent;
use nostr_sansio::wire::array;

/// Leaves room for a 1 MiB event in which every character is escaped.
const MAX_LINE_BYTES: usize = 8 << 20;

/// A line's number, and its event or what is wrong with it.
pub type Line = (u64, anyhow::Result<VerifiedEvent>);

pub fn read(input: impl Read) -> impl Iterator<Item = Line> {
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
    let mut reader = Some(BufReader::new(text));
    let lines = (1..).map_while(move |number| match read_line(reader.as_mut()?) {
        Ok(line) if line.is_empty() => None,
        Ok(line) => Some(parse(&line).transpose().map(|event| (number, event))),
        Err(error) => {
            reader = None;
            Some(Some((number, Err(anyhow!("cannot read on: {error}")))))
        }
    });
    lines.flatten()
}

/// Keeps at most one byte past the limit.
fn read_line(reader: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    reader.take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut line)?;
    if line.len() > MAX_LINE_BYTES && !line.ends_with(b"\n") {
        reader.skip_until(b'\n')?;
    }
    Ok(line)
}

/// `None` for a blank line.
fn parse(line: &[u8]) -> anyhow::Result<Option<VerifiedEvent>> {
    if line.len() > MAX_LINE_BYTES {
        bail!("too large: the line exceeds {MAX_LINE_BYTES} bytes");
    }
    // Files joined with `cat` have their byte order marks in the middle.
    match line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii() {
        [] => Ok(None),
        wrapped @ [b'[', ..] => match array::Codec::new(MAX_LINE_BYTES).decode(wrapped) {
            Ok(array::Message::Event { event, .. }) => Ok(Some(event)),
            Ok(_) => bail!(r#"expected one event or ["EVENT",…] on each line"#),
            Err(error) => bail!(r#"expected one event or ["EVENT",…] on each line: {error}"#),
        },
        json => Ok(Some(VerifiedEvent::from_json(json)?)),
    }
}

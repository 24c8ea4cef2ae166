//! A plain Nostr client that blocks, and does as little as it can.

use std::net::TcpStream;

use anyhow::{Context, Result, bail, ensure};
use nostr_sansio::Filter;
use tungstenite::stream::MaybeTlsStream;
use tungstenite::{Message, Utf8Bytes, WebSocket};

use crate::node::Running;

/// How many events go out before their `OK`s are read. Two such are on their way at once.
const WINDOW: usize = 500;

pub struct Client(WebSocket<MaybeTlsStream<TcpStream>>);

impl Client {
    pub fn connect(node: &Running) -> Result<Self> {
        let socket = tungstenite::connect(node.url())?.0;
        if let MaybeTlsStream::Plain(stream) = socket.get_ref() {
            stream.set_nodelay(true)?;
        }
        Ok(Self(socket))
    }

    fn next(&mut self) -> Result<Utf8Bytes> {
        loop {
            if let Message::Text(text) = self.0.read()? {
                return Ok(text);
            }
        }
    }

    /// Each takes the place of the last.
    pub fn req(&mut self, filter: &Filter) -> Result<usize> {
        self.0.send(format!(r#"["REQ","s",{}]"#, filter.as_json()).into())?;
        let mut events = 0;
        loop {
            match self.next()? {
                text if text.starts_with(r#"["EVENT""#) => events += 1,
                text if text.starts_with(r#"["EOSE""#) => return Ok(events),
                text => bail!("{text}"),
            }
        }
    }

    pub fn count(&mut self, filter: &Filter) -> Result<usize> {
        self.0.send(format!(r#"["COUNT","c",{}]"#, filter.as_json()).into())?;
        let answer: serde_json::Value = self.next()?.parse()?;
        Ok(answer[2]["count"].as_u64().with_context(|| answer.to_string())?.try_into()?)
    }

    pub fn publish(&mut self, events: &[String]) -> Result<usize> {
        let mut unanswered = 0;
        for window in events.chunks(WINDOW) {
            for event in window {
                self.0.write(format!(r#"["EVENT",{event}]"#).into())?;
            }
            self.0.flush()?;
            self.read_verdicts(unanswered)?;
            unanswered = window.len();
        }
        self.read_verdicts(unanswered)?;
        Ok(events.len())
    }

    fn read_verdicts(&mut self, count: usize) -> Result<()> {
        for _ in 0..count {
            let text = self.next()?;
            ensure!(text.contains(",true,") || text.contains("a newer version"), "{text}");
        }
        Ok(())
    }
}

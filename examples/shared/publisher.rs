//! The events of a file, one at a time, and the count of what became of them.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, bail};
use nostr_sansio::mesh::Action;
use nostr_sansio::{EventId, RequestId, VerifiedEvent};
use tokio::sync::mpsc;

use crate::events::{self, Line};

#[derive(Debug)]
pub struct Publisher {
    /// `None` once they have ended.
    lines: Option<mpsc::Receiver<Line>>,
    /// The event whose outcome we are waiting for.
    current: Option<EventId>,
    pub published: u64,
    pub refused: u64,
}

impl Publisher {
    /// Reads a file, or standard input for `-`. Without a path it never has an event.
    pub fn open(path: Option<&Path>) -> anyhow::Result<Self> {
        let input: Box<dyn Read + Send> = match path {
            None => return Ok(Self { lines: None, current: None, published: 0, refused: 0 }),
            Some(path) if path == Path::new("-") => Box::new(io::stdin()),
            Some(path) if path.is_dir() => bail!("cannot read {path:?}: it is a directory"),
            Some(path) => {
                Box::new(File::open(path).with_context(|| format!("cannot read {path:?}"))?)
            }
        };
        Ok(Self::new(events::read(input)))
    }

    /// `lines` runs on a thread of its own, since reading blocks and verifying takes time.
    pub fn new(mut lines: impl Iterator<Item = Line> + Send + 'static) -> Self {
        let (sender, receiver) = mpsc::channel(256);
        std::thread::spawn(move || lines.try_for_each(|line| sender.blocking_send(line).ok()));
        Self { lines: Some(receiver), current: None, published: 0, refused: 0 }
    }

    /// The lines alone, for a caller that does not wait for each outcome.
    pub fn into_lines(self) -> Option<mpsc::Receiver<Line>> {
        self.lines
    }

    /// The next event, once the last one has its outcome, or `None` once at the end. Its token is
    /// its line. It is safe to cancel.
    pub async fn next(&mut self) -> Option<(RequestId, VerifiedEvent)> {
        while let (Some(lines), None) = (&mut self.lines, self.current) {
            match lines.recv().await {
                Some((line, Ok(event))) => {
                    self.current = Some(event.id());
                    return Some((RequestId(line), event));
                }
                Some((line, Err(error))) => self.refuse(line, error),
                None => {
                    self.lines = None;
                    return None;
                }
            }
        }
        std::future::pending().await
    }

    /// Takes note of an action if it is an outcome, and returns the event if that was published.
    pub fn observe(&mut self, action: &Action) -> Option<EventId> {
        let Action::Published { request, result, .. } = action else { return None };
        let id = self.current.take()?;
        match result {
            Ok(()) => self.published += 1,
            Err(error) => self.refuse(request.0, format!("event {id}: {error}")),
        }
        result.is_ok().then_some(id)
    }

    fn refuse(&mut self, line: u64, cause: impl Display) {
        self.refused += 1;
        tracing::warn!("line {line}: {cause}");
    }
}

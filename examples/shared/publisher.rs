//! Feeds events from JSON Lines to a mesh, as fast as it accepts them.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, bail};
use nostr_sansio::mesh::{Action, Input, PublishError};
use nostr_sansio::{RequestId, VerifiedEvent};
use tokio::sync::mpsc;

use crate::lines::{self, Line};

pub struct Publisher {
    lines: mpsc::Receiver<Line>,
    /// The event whose outcome we are waiting for.
    current: Option<(u64, VerifiedEvent)>,
    state: State,
    pub published: u64,
    pub refused: u64,
}

#[derive(PartialEq)]
enum State {
    Reading,
    Waiting,
    Retrying,
    Done,
}

impl Publisher {
    /// Reads a file, or standard input for `-`.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let input: Box<dyn Read + Send> = if path == Path::new("-") {
            Box::new(io::stdin())
        } else if path.is_dir() {
            bail!("cannot read {path:?}: it is a directory");
        } else {
            Box::new(File::open(path).with_context(|| format!("cannot read {path:?}"))?)
        };
        Ok(Self::new(lines::read(input)))
    }

    /// `lines` runs on a thread of its own, since reading blocks and verifying takes time.
    pub fn new(mut lines: impl Iterator<Item = Line> + Send + 'static) -> Self {
        let (sender, receiver) = mpsc::channel(256);
        std::thread::spawn(move || lines.try_for_each(|line| sender.blocking_send(line).ok()));
        Self { lines: receiver, current: None, state: State::Reading, published: 0, refused: 0 }
    }

    /// The next event to publish, or `None` once at the end. It is safe to cancel.
    pub async fn next(&mut self) -> Option<Input> {
        while self.state == State::Reading {
            match self.lines.recv().await {
                Some((line, Ok(event))) => {
                    (self.current, self.state) = (Some((line, event)), State::Retrying)
                }
                Some((line, Err(error))) => self.refuse(line, error),
                None => {
                    self.state = State::Done;
                    return None;
                }
            }
        }
        let (State::Retrying, Some((line, event))) = (&self.state, &self.current) else {
            return std::future::pending().await;
        };
        self.state = State::Waiting;
        Some(Input::Publish { request: RequestId(*line), event: event.clone() })
    }

    /// Takes note of an action if it concerns publishing.
    pub fn observe(&mut self, action: &Action) {
        match (action, &self.current) {
            (Action::Published { result: Err(PublishError::Busy), .. }, _) => {}
            (Action::Ready, Some(_)) => self.state = State::Retrying,
            (Action::Published { result, .. }, Some((line, event))) => {
                match result {
                    Ok(()) => self.published += 1,
                    Err(error) => self.refuse(*line, format!("event {}: {error}", event.id())),
                }
                (self.current, self.state) = (None, State::Reading);
            }
            _ => {}
        }
    }

    fn refuse(&mut self, line: u64, cause: impl Display) {
        self.refused += 1;
        eprintln!("line {line}: {cause}");
    }
}

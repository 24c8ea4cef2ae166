//! The thread that writes. Events that wait together share a commit, and each is answered after it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use nostr_sansio::database;
use nostr_sansio::filter::Mark;
use nostr_sansio::moderation::Update;
use nostr_sansio::router::{Answer, AttemptId, PublishOutcome};
use nostr_sansio::store::Insertion;
use nostr_sansio::store::backend::{Tables, WordIndex};
use nostr_sansio::{EventId, Excerpt, RequestId, Timestamp, VerifiedEvent, outbox};

use crate::database::insert_some;
use crate::error::Cause;
use crate::moderation::{self, Done};
use crate::reader::Message;
use crate::shared::Shared;
use crate::words;

/// The clock can jump, and a purge can fail, so the writer never sleeps for longer.
const MAX_SLEEP: Duration = Duration::from_secs(60);

/// How long new events gather before their words are indexed. Until then a search reads the events.
const WORDS_WAIT: Duration = Duration::from_secs(1);

/// A record to save, with the token of its answer. `None` erases.
type Save = Option<(RequestId, outbox::Record)>;

pub(crate) enum Write {
    Event(AttemptId, VerifiedEvent, Mark),
    Outbox(EventId, Save),
    Moderation(database::Write, Done),
}

pub(crate) struct Writer {
    shared: Arc<Shared>,
    reader: Sender<Message>,
    queue: VecDeque<(AttemptId, VerifiedEvent, Mark)>,
    saves: VecDeque<(EventId, Save)>,
    moderation: VecDeque<(database::Write, Done)>,
    answered: u64,
}

impl Writer {
    pub(crate) fn new(shared: Arc<Shared>, reader: Sender<Message>) -> Self {
        let (queue, saves, moderation) = Default::default();
        Self { shared, reader, queue, saves, moderation, answered: 0 }
    }

    /// Ends when the inbox is closed and all that it held is written.
    pub(crate) fn run(mut self, inbox: &Receiver<Write>) {
        let index = self.shared.database.read(|tables| tables.word_index());
        if index.is_ok_and(|index| index != WordIndex::Whole) {
            tracing::info!("indexing the words of the stored events, in the background");
        }
        let mut words_due = Some(Instant::now());
        loop {
            for write in inbox.try_iter() {
                self.enqueue(write);
            }
            let now = (self.shared.clock)();
            // An insert would do this itself, but all in one transaction.
            let sleep = self.purge(now).unwrap_or_else(|error| {
                tracing::warn!("cannot purge expired events: {error}");
                MAX_SLEEP
            });
            let has_writes = !self.queue.is_empty() || !self.saves.is_empty();
            if has_writes {
                self.commit_some(now);
                words_due.get_or_insert(Instant::now() + WORDS_WAIT);
            }
            if words_due.is_some_and(|due| due <= Instant::now()) {
                words_due = self.index_words().map(|wait| Instant::now() + wait);
            }
            if self.moderate_some(now) || has_writes {
                continue;
            }
            let wait = words_due.map(|due| due.saturating_duration_since(Instant::now()));
            match inbox.recv_timeout(wait.unwrap_or(sleep).min(sleep)) {
                Ok(write) => self.enqueue(write),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn enqueue(&mut self, write: Write) {
        match write {
            Write::Event(attempt, event, mark) => self.queue.push_back((attempt, event, mark)),
            Write::Outbox(id, save) => self.saves.push_back((id, save)),
            Write::Moderation(write, done) => self.moderation.push_back((write, done)),
        }
    }

    /// Takes one step, and returns how long to wait before the next, if one is needed.
    fn index_words(&self) -> Option<Duration> {
        match words::step(&self.shared) {
            Ok(has_more) => has_more.then_some(Duration::ZERO),
            Err(error) => {
                tracing::warn!("cannot index the words of the stored events: {error}");
                Some(MAX_SLEEP)
            }
        }
    }

    /// A ban goes in steps, between which others' events are written. Returns whether there was work.
    fn moderate_some(&mut self, now: Timestamp) -> bool {
        let Some((write, done)) = self.moderation.pop_front() else { return false };
        let Shared { database, rules, .. } = &*self.shared;
        match database.write(|tables| moderation::step(tables, rules, now, &write)) {
            Ok(None) => self.moderation.push_front((write, done)),
            Ok(Some(is_new)) => {
                if let database::Write::Change(change) = write {
                    self.shared.moderation_updates.wait()(Update::One(change));
                }
                done(Ok(is_new));
            }
            Err(error) => done(Err(Excerpt::new(error))),
        }
        true
    }

    /// Removes what has expired, and returns how long it is until more does.
    fn purge(&self, now: Timestamp) -> Result<Duration, Cause> {
        let Shared { database, rules, .. } = &*self.shared;
        loop {
            match database.read(|tables| rules.next_expiry(tables))? {
                Some(at) if at <= now => {
                    database.repeat((), |tables, ()| rules.expire_one(tables, now))?
                }
                Some(at) => {
                    return Ok(MAX_SLEEP.min(Duration::from_secs(at.as_secs() - now.as_secs())));
                }
                None => return Ok(MAX_SLEEP),
            }
        }
    }

    fn commit_some(&mut self, now: Timestamp) {
        let events = || self.queue.iter().map(|(_, event, mark)| (event, *mark));
        let committed = self.shared.database.write(|tables| {
            // The outbox goes first, so that no crash leaves an event stored that will never be sent.
            for (saved, (id, save)) in self.saves.iter().enumerate() {
                if tables.is_full() {
                    return Ok((saved, Vec::new()));
                }
                tables.set_outbox(id, save.as_ref().map(|(_, record)| record))?;
            }
            let verdicts = insert_some(tables, &self.shared.rules, now, events())?;
            let mut versions = Vec::new();
            for ((event, mark), verdict) in events().zip(&verdicts) {
                if *verdict == Ok(Insertion::Stored) && may_replace(event) {
                    versions.push((event.clone(), mark));
                }
            }
            _ = self.reader.send(Message::Replacing(versions));
            Ok((self.saves.len(), verdicts))
        });
        let (saved, error, outcomes): (_, _, Vec<_>) = match committed {
            Ok((saved, verdicts)) => (saved, None, verdicts.into_iter().map(Into::into).collect()),
            Err(error) => {
                tracing::warn!("cannot store events: {error}");
                let outcomes = vec![PublishOutcome::Failed(Excerpt::new(&error)); self.queue.len()];
                (self.saves.len(), Some(Excerpt::new(error)), outcomes)
            }
        };
        for (request, _) in self.saves.drain(..saved).filter_map(|(_, save)| save) {
            self.shared.outbox_answers.wait()(outbox::Saved { request, error: error.clone() });
        }
        self.answered += outcomes.len() as u64;
        _ = self.reader.send(Message::Written(self.answered));
        self.shared.written.store(self.answered, Ordering::Release);
        for ((attempt, event, _), outcome) in self.queue.drain(..outcomes.len()).zip(outcomes) {
            self.shared.queued_bytes.fetch_sub(event.size(), Ordering::Relaxed);
            self.shared.answer(Answer::Published { attempt, outcome });
        }
    }
}

fn may_replace(event: &VerifiedEvent) -> bool {
    event.kind().is_replaceable() || event.kind().is_addressable()
}

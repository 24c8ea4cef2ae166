//! The thread that writes. Events that wait together share a commit, and each is answered after it.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use nostr_sansio::database::{self, Written};
use nostr_sansio::filter::Mark;
use nostr_sansio::router::{Answer, AttemptId, PublishOutcome};
use nostr_sansio::{EventId, Excerpt, RequestId, VerifiedEvent, outbox};

use crate::connection::Session;
use crate::error::Result;
use crate::reader::Readers;
use crate::shared::Shared;
use crate::{changes, moderation};

/// How often expired events and the log's old rows are removed.
const UPKEEP_EVERY: Duration = Duration::from_secs(60);

/// A record to save, with the token of its answer. `None` erases.
type Save = Option<(RequestId, outbox::Record)>;
type Done = Box<dyn FnOnce(Written) + Send>;

pub(crate) enum Write {
    Event(AttemptId, VerifiedEvent, Mark),
    Outbox(EventId, Save),
    Moderation(database::Write, Done),
}

pub(crate) struct Writer<'a> {
    shared: &'a Shared,
    readers: &'a Readers,
    session: Session,
    events: VecDeque<(AttemptId, VerifiedEvent, Mark)>,
    saves: Vec<(EventId, Save)>,
    /// The outbox's erasures that have failed. Nobody waits for them, so they go with the next commit.
    erasures: Vec<EventId>,
    moderation: VecDeque<(database::Write, Done)>,
    has_failed: bool,
}

impl<'a> Writer<'a> {
    pub(crate) fn new(shared: &'a Shared, readers: &'a Readers) -> Self {
        let (events, saves, erasures, moderation, has_failed) = Default::default();
        let session = shared.session();
        Self { shared, readers, session, events, saves, erasures, moderation, has_failed }
    }

    /// Ends when the inbox is closed and all that it held is written.
    pub(crate) fn run(mut self, inbox: &Receiver<Write>) {
        let mut upkeep_at = Instant::now();
        loop {
            if upkeep_at <= Instant::now() {
                if let Err(error) = self.keep_up() {
                    tracing::debug!("cannot remove expired events: {error}");
                }
                upkeep_at = Instant::now() + UPKEEP_EVERY.min(self.shared.config.live_window);
            }
            for write in inbox.try_iter() {
                self.enqueue(write);
            }
            let has_writes = !self.events.is_empty() || !self.saves.is_empty();
            if has_writes {
                self.commit_some();
            }
            if self.moderate_some() || has_writes {
                continue;
            }
            match inbox.recv_timeout(upkeep_at.saturating_duration_since(Instant::now())) {
                Ok(write) => self.enqueue(write),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn enqueue(&mut self, write: Write) {
        match write {
            Write::Event(attempt, event, mark) => self.events.push_back((attempt, event, mark)),
            Write::Outbox(id, save) => self.saves.push((id, save)),
            Write::Moderation(write, done) => self.moderation.push_back((write, done)),
        }
    }

    fn keep_up(&mut self) -> Result<()> {
        let Shared { store, config, clock, .. } = self.shared;
        let now = clock();
        store.repeat(&mut self.session, |view| store.rules.expire_one(view, now))?;
        store.write(&mut self.session, |_| Ok(()), |()| vec![changes::prune(config.live_window)])
    }

    fn commit_some(&mut self) {
        let Shared { store, owner, clock, .. } = self.shared;
        let (now, events) = (clock(), || self.events.iter().map(|(_, event, mark)| (event, *mark)));
        let committed = store.write(
            &mut self.session,
            |view| store.insert_some(view, now, events()),
            |verdicts| {
                let erasures = self.erasures.iter().map(|id| (*id, None));
                let saves =
                    self.saves.iter().map(|(id, save)| (*id, save.as_ref().map(|it| &it.1)));
                let mut statements = owner.write(erasures.chain(saves));
                statements.extend(changes::add_events(store.codec, events().zip(verdicts)));
                statements
            },
        );
        let (error, outcomes): (_, Vec<_>) = match committed {
            Ok(verdicts) => {
                self.erasures.clear();
                (None, verdicts.into_iter().map(Into::into).collect())
            }
            Err(error) => {
                if !self.has_failed {
                    tracing::warn!("cannot store events: {error}");
                }
                let error = Excerpt::new(error);
                (Some(error.clone()), vec![PublishOutcome::Failed(error); self.events.len()])
            }
        };
        self.has_failed = error.is_some();
        for (id, save) in self.saves.drain(..) {
            if let Some((request, _)) = save {
                self.shared.outbox_answers.wait()(outbox::Saved { request, error: error.clone() });
            } else if self.has_failed {
                self.erasures.push(id);
            }
        }
        self.readers.on_written(outcomes.len() as u64);
        for ((attempt, event, _), outcome) in self.events.drain(..outcomes.len()).zip(outcomes) {
            self.shared.queued_bytes.fetch_sub(event.size(), Ordering::Relaxed);
            self.shared.answer(Answer::Published { attempt, outcome });
        }
    }

    /// A ban goes in steps, between which others' events are written. Returns whether there was work.
    fn moderate_some(&mut self) -> bool {
        let Some((write, done)) = self.moderation.pop_front() else { return false };
        match self.moderate(&write) {
            Ok(None) => self.moderation.push_front((write, done)),
            Ok(Some(is_new)) => done(Ok(is_new)),
            Err(error) => done(Err(Excerpt::new(error))),
        }
        true
    }

    /// `None` if there is more to do, and otherwise whether it was new.
    fn moderate(&mut self, write: &database::Write) -> Result<Option<bool>> {
        let (Shared { store, moderation: updates, .. }, session) = (self.shared, &mut self.session);
        match write {
            database::Write::Claim(claim) => {
                session.with(|it| moderation::claim(it, claim)).map(Some)
            }
            database::Write::Change(change) => {
                let keep =
                    |&is_done: &bool| if is_done { moderation::keep(change) } else { Vec::new() };
                if !store.write(session, |view| store.rules.moderate(view, change), keep)? {
                    return Ok(None);
                }
                session.with(|connection| updates.send_new(connection))?;
                Ok(Some(true))
            }
        }
    }
}

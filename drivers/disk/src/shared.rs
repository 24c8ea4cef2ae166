//! What a disk and its two threads have in common.

use std::fmt;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Mutex, OnceLock};

use nostr_sansio::database::Job;
use nostr_sansio::moderation::Update;
use nostr_sansio::router::Answer;
use nostr_sansio::store::backend::Rules;
use nostr_sansio::{Excerpt, Timestamp, outbox};

use crate::config::Config;
use crate::database::Database;

pub(crate) struct Shared {
    pub(crate) config: Config,
    pub(crate) database: Database,
    pub(crate) rules: Rules,
    pub(crate) clock: Box<dyn Fn() -> Timestamp + Send + Sync>,
    pub(crate) answers: OnceLock<Box<dyn Fn(Answer) + Send + Sync>>,
    pub(crate) outbox_answers: OnceLock<Box<dyn Fn(outbox::Saved) + Send + Sync>>,
    pub(crate) moderation_updates: OnceLock<Box<dyn Fn(Update) + Send + Sync>>,
    /// The summed size of the events that the writer has yet to answer for.
    pub(crate) queued_bytes: AtomicUsize,
    /// How many publishes it has dealt with.
    pub(crate) written: AtomicU64,
    /// Held while pending words are indexed, so that no other thread removes their events meanwhile.
    pub(crate) indexing: Mutex<()>,
}

impl Shared {
    pub(crate) fn new(
        config: Config,
        database: Database,
        rules: Rules,
        clock: Box<dyn Fn() -> Timestamp + Send + Sync>,
    ) -> Self {
        let (answers, outbox_answers, moderation_updates, queued_bytes, written, indexing) =
            Default::default();
        Self {
            config,
            database,
            rules,
            clock,
            answers,
            outbox_answers,
            moderation_updates,
            queued_bytes,
            written,
            indexing,
        }
    }

    /// Sends the events that a job finds with this much work. Returns its last answer, if it is over.
    pub(crate) fn take_turn(&self, job: &mut Job, work: usize) -> Option<Answer> {
        let send = |events| self.answer(events);
        let turn = self.database.read(|tables| job.take_turn((&self.rules, tables), work, send));
        turn.unwrap_or_else(|error| {
            tracing::warn!("cannot read events: {error}");
            Some(Answer::Failed { attempt: job.attempt(), reason: Excerpt::new(error) })
        })
    }

    /// Waits until the disk is started.
    pub(crate) fn answer(&self, answer: Answer) {
        self.answers.wait()(answer);
    }
}

impl fmt::Debug for Shared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shared").field("database", &self.database).finish_non_exhaustive()
    }
}

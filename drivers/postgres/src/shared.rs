//! What a handle and its threads have in common.

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};

use nostr_sansio::router::Answer;
use nostr_sansio::{Timestamp, outbox};

use crate::config::Config;
use crate::connection::{Address, Session};
use crate::moderation::Updates;
use crate::outbox::Owner;
use crate::store::Store;

pub(crate) struct Shared {
    pub(crate) config: Config,
    pub(crate) address: Arc<Address>,
    pub(crate) store: Store,
    pub(crate) owner: Owner,
    pub(crate) clock: Box<dyn Fn() -> Timestamp + Send + Sync>,
    pub(crate) answers: OnceLock<Box<dyn Fn(Answer) + Send + Sync>>,
    pub(crate) outbox_answers: OnceLock<Box<dyn Fn(outbox::Saved) + Send + Sync>>,
    pub(crate) moderation: Updates,
    /// The summed size of the events that the writer has yet to answer for.
    pub(crate) queued_bytes: AtomicUsize,
}

impl Shared {
    pub(crate) fn session(&self) -> Session {
        Session::new(self.address.clone())
    }

    pub(crate) fn answer(&self, answer: Answer) {
        self.answers.wait()(answer);
    }
}

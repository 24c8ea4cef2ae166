//! `nostr-lmdb` as a source from outside the library: it answers `Fetch` and `Publish`.

use std::path::Path;

use anyhow::Context;
use futures_util::future::join_all;
use nostr_database::{NostrDatabase, RejectedReason, SaveEventStatus};
use nostr_lmdb::NostrLmdb;
use nostr_sansio::event::VerificationCache;
use nostr_sansio::router::{Action, AttemptId, FetchOutcome, Input, PublishOutcome};
use nostr_sansio::store::{self, Refusal};
use nostr_sansio::{Event, Excerpt, Filter, Timestamp, VerifiedEvent};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::clock::random_seed;

/// With this many requests unanswered, the gateway stops reading. That bounds both channels.
const MAX_UNANSWERED: usize = 256;
/// Events that are read again and again have their signatures checked once.
const VERIFICATION_CACHE: usize = 65_536;

pub struct Database {
    requests: UnboundedSender<Action>,
    answers: UnboundedReceiver<Input>,
    unanswered: usize,
}

impl Database {
    /// Without a directory there is no database, and the provider has no route to it.
    pub async fn open(directory: Option<&Path>) -> anyhow::Result<Self> {
        let ((requests, inbox), (outbox, answers)) = (unbounded_channel(), unbounded_channel());
        if let Some(directory) = directory {
            // The in-memory store and the mesh do not honour NIP-62 either.
            let lmdb = NostrLmdb::builder(directory).process_nip62(false).build().await;
            let lmdb = lmdb.with_context(|| format!("cannot open the database {directory:?}"))?;
            let runtime = tokio::runtime::Builder::new_current_thread().build()?;
            std::thread::spawn(move || runtime.block_on(serve(lmdb, inbox, outbox)));
        }
        Ok(Self { requests, answers, unanswered: 0 })
    }

    pub fn submit(&mut self, request: Action) {
        if let Action::Fetch { .. } | Action::Publish { .. } = request {
            self.unanswered += 1;
            self.requests.send(request).expect("the database thread runs for ever");
        }
    }

    pub fn is_behind(&self) -> bool {
        self.unanswered >= MAX_UNANSWERED
    }

    /// It is safe to cancel.
    pub async fn next(&mut self) -> Input {
        let Some(answer) = self.answers.recv().await else { return std::future::pending().await };
        self.unanswered -= usize::from(!matches!(answer, Input::Events { .. }));
        answer
    }
}

async fn serve(lmdb: NostrLmdb, mut inbox: UnboundedReceiver<Action>, out: UnboundedSender<Input>) {
    let mut signatures = VerificationCache::new(VERIFICATION_CACHE, random_seed());
    let mut batch = Vec::new();
    while inbox.recv_many(&mut batch, usize::MAX).await > 0 {
        let answer = |input| _ = out.send(input);
        // Writes that wait together share one commit, and go before the reads that must see them.
        let writes = batch.iter().filter_map(|request| match request {
            Action::Publish { attempt, event, .. } => Some((*attempt, event)),
            _ => None,
        });
        let outcomes = join_all(writes.clone().map(|(_, event)| save(&lmdb, event))).await;
        for ((attempt, event), outcome) in writes.zip(outcomes) {
            // One event that LMDB cannot take fails its whole commit.
            let is_failed = matches!(outcome, PublishOutcome::Failed(_));
            let outcome = if is_failed { save(&lmdb, event).await } else { outcome };
            answer(Input::Published { attempt, outcome });
        }
        for request in batch.drain(..) {
            if let Action::Fetch { attempt, filters, .. } = request {
                answer(fetch(&lmdb, attempt, filters, &mut signatures, answer).await);
            }
        }
    }
}

/// Returns once the event is committed and synced.
async fn save(lmdb: &NostrLmdb, event: &VerifiedEvent) -> PublishOutcome {
    let refused = |refusal: Refusal| PublishOutcome::Refused(Excerpt::new(refusal));
    if let Err(refusal) = store::Config::default().check(Timestamp::now(), event) {
        return refused(refusal);
    }
    match lmdb.save_event(&Event::from(event)).await {
        Ok(SaveEventStatus::Success) => PublishOutcome::Accepted,
        Ok(SaveEventStatus::Rejected(reason)) => match reason {
            RejectedReason::Ephemeral => PublishOutcome::Accepted,
            RejectedReason::Duplicate => PublishOutcome::Duplicate,
            RejectedReason::Deleted => refused(Refusal::Deleted),
            RejectedReason::Expired => refused(Refusal::Expired),
            RejectedReason::Replaced => refused(Refusal::Superseded),
            RejectedReason::InvalidDelete => {
                PublishOutcome::Refused(Excerpt::new("invalid: it deletes another author's event"))
            }
            RejectedReason::Vanished | RejectedReason::Other => refused(Refusal::NotRetained),
        },
        Err(error) => PublishOutcome::Failed(Excerpt::new(error)),
    }
}

/// Gives each filter's events to `answer`, and returns the input that ends the fetch.
async fn fetch(
    lmdb: &NostrLmdb,
    attempt: AttemptId,
    filters: Vec<Filter>,
    signatures: &mut VerificationCache,
    answer: impl Fn(Input),
) -> Input {
    for mut filter in filters {
        // With IDs, LMDB would stop at the first that it finds instead of the newest.
        filter.limit = filter.limit.filter(|_| filter.ids.is_none());
        let events = match lmdb.query(filter).await {
            Ok(events) => events,
            Err(error) => {
                eprintln!("store: cannot read: {error}");
                return Input::Failed { attempt, reason: Excerpt::new(error) };
            }
        };
        let verify = |event: &Event| signatures.verify_json(&event.as_json()).ok();
        answer(Input::Events { attempt, events: events.iter().filter_map(verify).collect() });
    }
    Input::Fetched { attempt, outcome: FetchOutcome::Complete }
}

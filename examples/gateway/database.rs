//! A source from outside the library: a thread that answers `Fetch` and `Publish` from LMDB.

use std::path::Path;

use futures_util::future::join_all;
use nostr_sansio::router::{Action, AttemptId, FetchOutcome, Input, PublishOutcome};
use nostr_sansio::{Excerpt, Filter, VerifiedEvent};
use nostr_sansio_tokio::{Answers, Source};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::lmdb::Lmdb;

pub struct Database {
    requests: UnboundedSender<Action>,
    unstarted: Option<(Lmdb, UnboundedReceiver<Action>, Runtime)>,
}

impl Database {
    pub async fn open(directory: &Path) -> anyhow::Result<Self> {
        let ((requests, inbox), lmdb) = (unbounded_channel(), Lmdb::open(directory).await?);
        // Each read takes a blocking thread, and LMDB has room for few readers.
        let runtime = Builder::new_current_thread().max_blocking_threads(1).build()?;
        Ok(Self { requests, unstarted: Some((lmdb, inbox, runtime)) })
    }
}

impl Source for Database {
    fn start(&mut self, answers: &Answers) {
        let ((lmdb, inbox, runtime), answers) = (self.unstarted.take().unwrap(), answers.clone());
        std::thread::spawn(move || runtime.block_on(serve(lmdb, inbox, answers)));
    }

    fn ask(&mut self, request: Action, _: &Answers) {
        _ = self.requests.send(request);
    }
}

async fn serve(lmdb: Lmdb, mut inbox: UnboundedReceiver<Action>, out: Answers) {
    let mut batch = Vec::new();
    while inbox.recv_many(&mut batch, usize::MAX).await > 0 {
        // Writes that wait together share commits, and go before the reads that must see them.
        let writes = batch.iter().filter_map(|request| match request {
            Action::Publish { attempt, event, .. } => Some((*attempt, event)),
            _ => None,
        });
        let saved = join_all(writes.clone().map(|(_, event)| lmdb.save(event))).await;
        for ((attempt, event), saved) in writes.zip(saved) {
            let outcome = finish_write(&lmdb, event, saved.ok()).await;
            let published = outcome.map(|outcome| Input::Published { attempt, outcome });
            out.send(published.unwrap_or_else(|error| failure(attempt, &error)));
        }
        for request in batch.drain(..) {
            if let Action::Fetch { attempt, filters, .. } = request {
                let fetched = fetch(&lmdb, attempt, filters, &out).await;
                out.send(fetched.unwrap_or_else(|error| failure(attempt, &error)));
            }
        }
    }
}

async fn finish_write(
    lmdb: &Lmdb,
    event: &VerifiedEvent,
    saved: Option<PublishOutcome>,
) -> anyhow::Result<PublishOutcome> {
    let outcome = match saved {
        Some(outcome) => outcome,
        // One event that LMDB cannot take fails its whole commit, so each tries again alone.
        None => lmdb.save(event).await?,
    };
    // Also for a duplicate, since a crash may have come between the two steps.
    if outcome.is_accepted() {
        lmdb.apply(event).await?;
    }
    Ok(outcome)
}

/// Sends each filter's events, and returns the input that ends the fetch.
async fn fetch(
    lmdb: &Lmdb,
    attempt: AttemptId,
    filters: Vec<Filter>,
    out: &Answers,
) -> anyhow::Result<Input> {
    for filter in filters {
        out.send(Input::Events { attempt, events: lmdb.query(filter).await? });
    }
    Ok(Input::Fetched { attempt, outcome: FetchOutcome::Complete })
}

fn failure(attempt: AttemptId, error: &anyhow::Error) -> Input {
    let reason = Excerpt::new(error);
    eprintln!("store: {reason}");
    Input::Failed { attempt, reason }
}

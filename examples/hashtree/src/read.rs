//! Queries. The index only proposes candidates, and the crate's own rules decide.

use std::cmp::Reverse;
use std::collections::HashMap;

use hashtree_core::Store;
use hashtree_nostr::{ListEventsOptions, StoredNostrEvent};
use nostr_sansio::filter::{CompiledFilter, deletes};
use nostr_sansio::router::{Answer, AttemptId, FetchOutcome};
use nostr_sansio::{Filter, Kind, VerifiedEvent};

use crate::{HashtreeSource, Result};

/// The index's deletion requests, by author.
pub(crate) struct Deletions(HashMap<String, Vec<StoredNostrEvent>>);

impl Deletions {
    pub(crate) fn cover(&self, event: &VerifiedEvent) -> bool {
        let requests = self.0.get(&event.author().to_hex()).into_iter().flatten();
        requests.filter_map(verify).any(|request| deletes(&request, event))
    }
}

impl<S: Store> HashtreeSource<S> {
    pub(crate) async fn fetch(
        &self,
        attempt: AttemptId,
        filters: &[Filter],
    ) -> Result<Vec<Answer>> {
        let (deletions, mut events) = (self.deletions().await?, Vec::new());
        for filter in filters {
            let mut candidates = self.candidates(filter).await?;
            candidates.sort_by(|a, b| standard_order(a).cmp(&standard_order(b)));
            let (compiled, limit) = (CompiledFilter::new(filter), filter.limit);
            // Lazily, so that no signature past the limit is checked.
            let verified = candidates.iter().filter_map(verify);
            let live = verified.filter(|event| compiled.matches(event) && !deletions.cover(event));
            events.extend(live.take(limit.unwrap_or(usize::MAX)));
        }
        let outcome = FetchOutcome::Complete;
        Ok(vec![Answer::Events { attempt, events }, Answer::Fetched { attempt, outcome }])
    }

    pub(crate) async fn deletions(&self) -> Result<Deletions> {
        let (kind, mut by_author) = (Kind::EventDeletion.as_u16().into(), HashMap::new());
        for request in
            self.index.list_by_kind(self.root(), kind, ListEventsOptions::default()).await?
        {
            by_author.entry(request.pubkey.clone()).or_insert_with(Vec::new).push(request);
        }
        Ok(Deletions(by_author))
    }

    /// Asks only for what the index gets right.
    async fn candidates(&self, filter: &Filter) -> Result<Vec<StoredNostrEvent>> {
        // The index would search for a phrase, and so miss what has the words apart.
        let mut wider = Filter { limit: None, search: None, ..filter.clone() };
        // It does not index empty tag values.
        wider.generic_tags.retain(|_, values| !values.contains(""));
        // It stops at the first entry before `since`, and mixes the entries of `a` and `a:1`.
        if !wider.generic_tags.is_empty() {
            wider.since = None;
        }
        let wider: hashtree_nostr_types::Filter =
            serde_json::from_value(serde_json::to_value(wider)?)?;
        self.index.query_events(self.root(), &wider, usize::MAX).await
    }
}

fn standard_order(event: &StoredNostrEvent) -> impl Ord {
    (Reverse(event.created_at), &event.id)
}

pub(crate) fn verify(event: &StoredNostrEvent) -> Option<VerifiedEvent> {
    VerifiedEvent::from_json(serde_json::to_vec(event).ok()?).ok()
}

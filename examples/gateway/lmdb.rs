//! `nostr-lmdb` under the same rules as the in-memory store.
//!
//! Deletion requests are carried out here, because LMDB cuts an address short at a colon in its
//! identifier: it would miss `a:b`, and delete `a`.

use std::cell::RefCell;
use std::path::Path;

use anyhow::Context;
use nostr_database::{NostrDatabase, RejectedReason, SaveEventStatus};
use nostr_lmdb::NostrLmdb;
use nostr_sansio::event::VerificationCache;
use nostr_sansio::filter::deletes;
use nostr_sansio::router::PublishOutcome;
use nostr_sansio::store::{self, Refusal};
use nostr_sansio::{Event, EventId, Excerpt, Filter, Kind, Timestamp, VerifiedEvent};

use nostr_sansio_tokio::random_seed;

/// Events that are read again and again have their signatures checked once.
const VERIFICATION_CACHE: usize = 65_536;

pub struct Lmdb {
    events: NostrLmdb,
    signatures: RefCell<VerificationCache>,
}

impl Lmdb {
    pub async fn open(directory: &Path) -> anyhow::Result<Self> {
        let builder = NostrLmdb::builder(directory).process_nip09(false).process_nip62(false);
        let events = builder.build().await;
        Ok(Self {
            events: events.with_context(|| format!("cannot open the database {directory:?}"))?,
            signatures: VerificationCache::new(VERIFICATION_CACHE, random_seed()).into(),
        })
    }

    pub async fn query(&self, mut filter: Filter) -> anyhow::Result<Vec<VerifiedEvent>> {
        // With IDs, LMDB would stop at the first that it finds instead of the newest.
        filter.limit = filter.limit.filter(|_| filter.ids.is_none());
        let events = self.events.query(filter).await?;
        let verify = |event: &Event| self.signatures.borrow_mut().verify_json(event.as_json()).ok();
        Ok(events.iter().filter_map(verify).collect())
    }

    /// Returns once the event is committed and synced. Follow it with [`Self::apply`].
    pub async fn save(&self, event: &VerifiedEvent) -> anyhow::Result<PublishOutcome> {
        let refused = |refusal: Refusal| Ok(PublishOutcome::Refused(Excerpt::new(refusal)));
        let plain = Event::from(event);
        if let Err(refusal) = store::Config::default().check(Timestamp::now(), event) {
            return refused(refusal);
        }
        let requests = Filter::new().author(event.author()).kind(Kind::EventDeletion);
        let by_address = plain.coordinate().map(|address| requests.clone().coordinate(&address));
        for filter in by_address.into_iter().chain([requests.event(event.id())]) {
            if self.query(filter).await?.iter().any(|request| deletes(request, event)) {
                return refused(Refusal::Deleted);
            }
        }
        match self.events.save_event(&plain).await? {
            SaveEventStatus::Success => Ok(PublishOutcome::Accepted),
            SaveEventStatus::Rejected(reason) => match reason {
                RejectedReason::Ephemeral => Ok(PublishOutcome::Accepted),
                RejectedReason::Duplicate => Ok(PublishOutcome::Duplicate),
                RejectedReason::Replaced => refused(Refusal::Superseded),
                RejectedReason::Deleted => refused(Refusal::Deleted),
                _ => refused(Refusal::NotRetained),
            },
        }
    }

    /// Removes what the event deletes, if it is a deletion request.
    pub async fn apply(&self, request: &VerifiedEvent) -> anyhow::Result<()> {
        if request.kind() != Kind::EventDeletion {
            return Ok(());
        }
        let tags = Event::from(request).tags;
        let named =
            |name| tags.iter().filter(move |tag| tag.kind() == name).flat_map(|t| t.content());
        let ids: Vec<_> = named("e").flat_map(EventId::from_hex).collect();
        let kinds = named("a").filter_map(|address| address.split(':').next()?.parse::<u16>().ok());
        let kinds: Vec<_> = kinds.map(Kind::from_u16).collect();

        // To LMDB an empty list means "any".
        let by_id = (!ids.is_empty()).then(|| Filter::new().ids(ids));
        let by_kind = (!kinds.is_empty()).then(|| Filter::new().kinds(kinds));
        for filter in by_id.into_iter().chain(by_kind) {
            let mut targets = self.query(filter.author(request.author())).await?;
            targets.retain(|target| deletes(request, target));
            if !targets.is_empty() {
                self.events
                    .delete(Filter::new().ids(targets.iter().map(VerifiedEvent::id)))
                    .await?;
            }
        }
        Ok(())
    }
}

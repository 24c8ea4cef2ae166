//! What a simulated node keeps through a crash: its events, and its outbox.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use nostr::event::EventId;
use nostr::types::Timestamp;

use crate::error::Excerpt;
use crate::id::SourceId;
use crate::outbox;
use crate::provider::{Action, Input};
use crate::router::{self, FetchOutcome, PublishOutcome, Route, SourceKind};
use crate::seed::Seed;
use crate::store::{self, EventStore, Insertion};

const FULL: &str = "the disk is full";

#[derive(Clone, Debug)]
pub(super) struct Disk {
    pub(super) events: EventStore,
    pub(super) is_full: bool,
    outbox: BTreeMap<EventId, outbox::Record>,
}

impl Disk {
    pub(super) const SOURCE: SourceId = SourceId(1 << 32);

    pub(super) fn new(seed: Seed) -> Self {
        let events = EventStore::new(store::Config::default(), seed).expect("the defaults hold");
        Self { events, is_full: false, outbox: BTreeMap::new() }
    }

    pub(super) fn route() -> Route {
        let route = Route::new(Self::SOURCE, SourceKind::LocalIndex);
        route.with_capability(Route::VET).with_capability(Route::LIST).with_capability(Route::MARKS)
    }

    pub(super) fn serves(action: &Action) -> bool {
        match action {
            Action::Source(action) => action.source() == Self::SOURCE,
            Action::Outbox(outbox::Action::Save { .. } | outbox::Action::Erase { .. }) => true,
            _ => false,
        }
    }

    pub(super) fn restore(&self) -> Input {
        Input::RestoreOutbox { records: self.outbox.values().cloned().collect() }
    }

    pub(super) fn carry_out(&mut self, now: Timestamp, action: Action) -> Vec<Input> {
        match action {
            Action::Source(action) => {
                self.answer(now, action).into_iter().map(Input::Source).collect()
            }
            Action::Outbox(outbox::Action::Save { request, .. }) if self.is_full => {
                [Input::Saved(outbox::Saved { request, error: Some(Excerpt::new(FULL)) })].into()
            }
            Action::Outbox(outbox::Action::Save { request, event_id, record }) => {
                self.outbox.insert(event_id, record);
                [Input::Saved(outbox::Saved { request, error: None })].into()
            }
            Action::Outbox(outbox::Action::Erase { event_id }) => {
                self.outbox.remove(&event_id);
                Vec::new()
            }
            other => unreachable!("a disk does not serve {other:?}"),
        }
    }

    fn answer(&mut self, now: Timestamp, action: router::Ask) -> Vec<router::Answer> {
        use router::{Answer as I, Ask as A};
        match action {
            A::Fetch { attempt, filters, audience, .. } => {
                let found = self.events.fetch(now, &filters, None, &audience);
                let outcome = FetchOutcome::of_store(found.is_complete, found.evicted);
                [I::Events { attempt, events: found.events }, I::Fetched { attempt, outcome }]
                    .into()
            }
            A::List { attempt, listing, .. } => {
                let found =
                    self.events.list(now, &listing.filter, &listing.audience, listing.max_items);
                [I::Listed { attempt, items: found.items, is_complete: found.is_complete }].into()
            }
            A::Vet { attempt, events, .. } => {
                let obsolete = events.iter().filter(|event| self.events.is_obsolete(event));
                [I::Vetted { attempt, obsolete: obsolete.map(|event| event.id()).collect() }].into()
            }
            A::Publish { attempt, .. } if self.is_full => {
                [I::Published { attempt, outcome: PublishOutcome::Failed(Excerpt::new(FULL)) }]
                    .into()
            }
            A::Publish { attempt, event, mark, .. } => {
                let outcome = match self.events.insert_marked(now, event, mark) {
                    Ok(Insertion::Duplicate) => PublishOutcome::Duplicate,
                    Ok(_) => PublishOutcome::Accepted,
                    Err(refusal) => PublishOutcome::Refused(Excerpt::new(refusal)),
                };
                [I::Published { attempt, outcome }].into()
            }
            _ => Vec::new(),
        }
    }
}

//! One pass through a source's history. A relay's is compared with what the local indexes hold, filter
//! by filter, and any other source's is fetched.

use alloc::vec::Vec;

use nostr::filter::Filter;

use super::desk::{Desk, Errand};
use crate::error::Excerpt;
use crate::id::{RequestId, SourceId};
use crate::provider::relays::fetched;
use crate::provider::step::{FeedId, Message, Pull, Step};
use crate::relay::client::{self, Direction, SyncReport};
use crate::router::{self, FetchOutcome, Listing, Query};

/// Two pages.
const FEW_EVENTS: usize = 1_000;

#[derive(Clone, Debug)]
pub(super) struct Backfill {
    feed: FeedId,
    source: SourceId,
    /// Tells its events at the gate from those of an earlier one.
    pub(super) number: u64,
    /// Yet to be compared. The last is under way.
    filters: Vec<Filter>,
    open: Option<RequestId>,
    /// Its events that are at the gate.
    pub(super) unruled: usize,
    /// Its first flaw.
    pub(super) outcome: FetchOutcome,
    /// Whether only the differences have crossed.
    is_reconciled: bool,
    /// Those that were here, and those that have come: about the most that the source has.
    pub(super) events: usize,
}

impl Backfill {
    /// `query` names the source.
    pub(super) fn start(
        step: &mut Step<'_>,
        desk: &mut Desk,
        (feed, source): (FeedId, SourceId),
        query: Query,
    ) -> Self {
        let (request, is_relay) =
            (desk.open(feed, Errand::Read(source)), step.config.relay(source));
        let is_relay = is_relay.is_some();
        let backfill = Self {
            feed,
            source,
            number: request.0,
            filters: if is_relay { query.filters.clone() } else { Vec::new() },
            open: Some(request),
            unruled: 0,
            outcome: FetchOutcome::Complete,
            is_reconciled: is_relay && step.config.keep && step.local_indexes().next().is_some(),
            events: 0,
        };
        match backfill.filters.last() {
            Some(filter) => list(step, request, filter),
            None => step.request(router::Input::Query { request, query }),
        }
        backfill
    }

    pub(super) fn is_over(&self) -> bool {
        self.open.is_none() && self.unruled == 0
    }

    /// Whether another would cost little.
    pub(super) fn is_cheap(&self) -> bool {
        self.is_reconciled || self.events <= FEW_EVENTS
    }

    pub(super) fn note(&mut self, outcome: FetchOutcome) {
        if self.outcome == FetchOutcome::Complete {
            self.outcome = outcome;
        }
    }

    /// Takes the router's last word on a step, whose events have been taken out.
    pub(super) fn on_read(
        &mut self,
        step: &mut Step<'_>,
        desk: &mut Desk,
        outcome: router::Action,
    ) {
        self.open = None;
        match (outcome, self.filters.last()) {
            // What was not listed merely comes again.
            (router::Action::ListDone { items, .. }, Some(filter)) => {
                self.events += items.len();
                let errand = *self.open.insert(desk.open(self.feed, Errand::Sync(self.source)));
                let (relay, request, filter) = (self.source, Pull::token(errand), filter.clone());
                let sync = client::Input::Sync {
                    relay,
                    request,
                    filter,
                    direction: Direction::Down,
                    items,
                };
                step.send(Message::ToRelay(sync.into()));
            }
            (router::Action::QueryDone { report, .. }, _) => {
                report.missing().for_each(|fetch| self.note(fetch.outcome.clone()));
            }
            (router::Action::Refused { reason, .. }, _) => {
                self.note(FetchOutcome::Failed(Excerpt::new(reason)));
            }
            (other, _) => unreachable!("a backfill cannot end in {other:?}"),
        }
    }

    pub(super) fn on_synced(&mut self, step: &mut Step<'_>, desk: &mut Desk, report: SyncReport) {
        self.is_reconciled &= report.is_reconciled;
        self.events += report.received;
        self.note(fetched(report.outcome));
        self.filters.pop();
        self.open = self.filters.last().map(|filter| {
            let request = desk.open(self.feed, Errand::Read(self.source));
            list(step, request, filter);
            request
        });
    }

    pub(super) fn cancel(self, step: &mut Step<'_>, desk: &mut Desk) {
        let Some(open) = self.open else { return };
        if let Some((_, Errand::Sync(relay))) = desk.errands.get(open).copied() {
            desk.errands.remove(open);
            let cancel = client::Input::Cancel { relay, request: Pull::token(open) };
            step.send(Message::ToRelay(cancel.into()));
        }
        desk.errands.cancel(step, open);
    }
}

fn list(step: &mut Step<'_>, request: RequestId, filter: &Filter) {
    let listing = Listing::new(filter.clone(), step.config.client.max_sync_events);
    step.request(router::Input::List { request, listing });
}

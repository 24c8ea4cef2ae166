//! The parts of a router, and the session in which they work together.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use super::attempts::Attempts;
use super::counts::Counts;
use super::feeds::Feeds;
use super::gate::{Gate, Known};
use super::intake::Intake;
use super::jobs::Jobs;
use super::lists::{Directory, Lists, Reading, TemporaryRelays, Visits};
use super::owner::{Asker, FeedId, Owner, Ticket};
use super::posts::Posts;
use super::publish::Publishes;
use super::setup::Setup;
use super::step::Step;
use crate::error::ConfigError;
use crate::event::VerificationCache;
use crate::machine::Machine;
use crate::nip65::{self, Planner};
use crate::seed::Seed;
use crate::time::{Instant, earliest};

/// ID and signature pairs remembered, so that an unverified event which several sources send is
/// checked once.
const VERIFICATION_CACHE: usize = 4_096;

/// The size of every table of a [`Router`](super::Router).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(default))]
#[non_exhaustive]
pub struct RetainedState {
    /// Requests that await their end.
    pub requests: usize,
    /// Open subscriptions, those that look up relay lists included.
    pub subscriptions: usize,
    /// The queries, listings, writes and syncs that are under way for all of those.
    pub jobs: usize,
    /// Attempts that are open, or wait to be retried.
    pub attempts: usize,
    /// Events that open queries have received.
    pub fetched_events: usize,
    /// Events that wait for a local index to vet them.
    pub held_events: usize,
    /// IDs that subscriptions remember so as not to repeat them.
    pub seen_ids: usize,
    /// IDs remembered so that an event is taken in once.
    pub taken_in: usize,
}

#[derive(Clone, Debug)]
pub(super) struct Parts {
    /// Askers' queries, listings and syncs, and their subscriptions, each with its feed.
    pub(super) requests: BTreeMap<Ticket, Option<FeedId>>,
    /// Whether the application has been refused as busy.
    pub(super) owes_ready: bool,
    pub(super) publishes: Publishes,
    pub(super) counts: Counts,
    pub(super) feeds: Feeds,
    pub(super) jobs: Jobs,
    pub(super) verifier: VerificationCache,
    pub(super) gate: Gate,
    pub(super) intake: Intake,
    pub(super) posts: Option<Posts>,
    pub(super) lists: Option<Lists>,
    pub(super) temporary_relays: TemporaryRelays,
}

/// A router at one moment. Its calls ask nothing of anybody at once, but leave
/// [outputs](super::Output) for its owner to take.
pub(crate) struct Session<'a> {
    pub(super) parts: &'a mut Parts,
    pub(super) step: Step<'a>,
    pub(super) known: &'a dyn Known,
}

impl Parts {
    pub(super) fn new(setup: &Setup, seed: Seed) -> Result<Self, ConfigError> {
        let nip65 = &setup.provider_settings.nip65;
        let posts = |own| {
            Posts::new(own, nip65.clone(), seed.derive("outbox")).map_err(|e| e.within("outbox"))
        };
        let lists = |own: nip65::Config| {
            let planner =
                Planner::new(own.clone(), seed.derive("nip65")).map_err(|e| e.within("nip65"))?;
            Ok(Lists {
                directory: Directory::new(own),
                reading: Reading::new(planner),
                visits: Visits::default(),
            })
        };
        Ok(Self {
            requests: BTreeMap::new(),
            owes_ready: false,
            publishes: Publishes::default(),
            counts: Counts::default(),
            feeds: Feeds::new(&setup.config, seed.derive("feeds"))?,
            jobs: Jobs::new(seed),
            verifier: VerificationCache::new(VERIFICATION_CACHE, seed.derive("verifier")),
            gate: Gate::new(setup, seed.derive("gate")),
            intake: Intake::new(setup, seed),
            posts: setup.provider_settings.outbox.clone().map(posts).transpose()?,
            lists: nip65.clone().map(lists).transpose()?,
            temporary_relays: TemporaryRelays::new(seed.salt("listed relays")),
        })
    }

    pub(super) fn is_in_use(&self, ticket: Ticket) -> bool {
        self.requests.contains_key(&ticket)
            || ticket.asker == Asker::Application && self.publishes.contains(ticket.request)
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        earliest([
            self.feeds.next_deadline(),
            self.posts.as_ref().and_then(Posts::next_deadline),
            self.lists.as_ref().and_then(|lists| lists.reading.planner().next_deadline()),
            self.lists.as_ref().and_then(|lists| lists.visits.next_deadline()),
        ])
    }

    /// The askers' requests that wait at the gate, the local indexes or the outbox.
    pub(super) fn waiting_tickets(&self) -> BTreeSet<Ticket> {
        let owners = self.intake.senders().chain(self.posts.iter().flat_map(Posts::owners));
        let tickets = owners.filter_map(|owner| match owner {
            Owner::Asker(ticket) => Some(ticket),
            _ => None,
        });
        tickets.chain(self.gate.tickets()).collect()
    }

    pub(super) fn retained_state(&self, attempts: &Attempts) -> RetainedState {
        let Jobs { queries, listings, writes, syncs } = &self.jobs;
        RetainedState {
            requests: self.requests.len() + self.publishes.len() + self.waiting_tickets().len(),
            subscriptions: self.feeds.len(),
            jobs: queries.len() + listings.len() + writes.len() + syncs.len(),
            attempts: attempts.len(),
            fetched_events: queries.fetched_events(),
            held_events: self.gate.held_events(),
            seen_ids: self.feeds.seen_ids(),
            taken_in: self.intake.remembered(),
        }
    }

    pub(super) fn check_invariants(&self, setup: &Setup, attempts: &Attempts) {
        assert!(self.requests.len() <= setup.config.max_requests);
        self.feeds.check_invariants(&setup.config);
        self.jobs.queries.check_invariants(&setup.config);
        self.jobs.writes.check_invariants(&setup.config);
        self.gate.check_invariants();
        self.intake.check_invariants(&self.jobs);
        if let Some(posts) = &self.posts {
            posts.check_invariants(&self.jobs);
        }
        let held = self.jobs.attempts().chain(self.feeds.attempts()).chain(self.gate.attempts());
        attempts.check_invariants(Vec::from_iter(held));
    }
}

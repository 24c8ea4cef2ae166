//! Where a query is asked: at the configured sources at once, and at its parties' relays as their lists
//! become known.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use nostr::filter::Filter;
use nostr::types::RelayUrl;

use super::directory::{Changes, Directory, name_of};
use super::temporary_relays::TemporaryRelays;
use crate::id::SourceId;
use crate::nip65::Party;
use crate::router::feeds::Proof;
use crate::router::hole::Holes;
use crate::router::jobs::Jobs;
use crate::router::owner::{Owner, RequestInfo};
use crate::router::plan::{Plan, filters_for};
use crate::router::step::Step;
use crate::router::{HoleCause, Query, Role};
use crate::time::Instant;

/// The routed queries, which `max_requests` bounds.
#[derive(Clone, Debug, Default)]
pub(in crate::router) struct Visits {
    open: BTreeMap<Owner, Visit>,
    /// The relays that are acquired for them, each with how often.
    visited: BTreeMap<SourceId, usize>,
}

#[derive(Clone, Debug)]
struct Visit {
    filters: Vec<Filter>,
    plan: Plan,
    /// `None` once the query has been told that the plan is through.
    deadline: Option<Instant>,
    /// Whether the lists may have changed since they were last read.
    is_outdated: bool,
    is_looked_up: bool,
    /// Every relay that is known for a party, and those of them that have yet to be asked.
    known: BTreeSet<(RelayUrl, Party)>,
    waiting: BTreeMap<RelayUrl, BTreeSet<Party>>,
    /// Those that are acquired, and are asked once they have become sources.
    starting: Vec<(SourceId, RelayUrl, BTreeSet<Party>)>,
    acquired: Vec<SourceId>,
    holes: Holes,
}

impl Visits {
    pub(in crate::router) fn next_deadline(&self) -> Option<Instant> {
        self.open.values().filter_map(|visit| visit.deadline).min()
    }

    pub(in crate::router) fn start(
        &mut self,
        step: &mut Step<'_>,
        (jobs, directory, temporary_relays): (&mut Jobs, &mut Directory, &mut TemporaryRelays),
        owner: Owner,
        (mut query, plan): (Query, Plan),
    ) {
        // Its request ID may have been used a moment ago.
        self.end(owner, directory, temporary_relays);
        query.apply_limit();
        directory.want_for(plan.parties.iter());
        let (filters, (known, waiting, starting, acquired, holes)) =
            (query.filters.clone(), Default::default());
        let deadline =
            Some(jobs.queries.start_planning(step, owner, RequestInfo::default(), query));
        let (is_outdated, is_looked_up) = (true, false);
        let visit = Visit {
            filters,
            plan,
            deadline,
            is_outdated,
            is_looked_up,
            known,
            waiting,
            starting,
            acquired,
            holes,
        };
        self.open.insert(owner, visit);
    }

    /// Acquires the relays whose turn it is, and ends the plans that are through.
    pub(in crate::router) fn on_idle(
        &mut self,
        step: &mut Step<'_>,
        (jobs, directory, temporary_relays): (&mut Jobs, &mut Directory, &mut TemporaryRelays),
        changes: &Changes,
    ) {
        for owner in
            Vec::from_iter(self.open.keys().filter(|it| !jobs.queries.contains(**it)).copied())
        {
            self.end(owner, directory, temporary_relays);
        }
        for visit in self.open.values_mut().filter(|visit| visit.deadline.is_some()) {
            visit.is_outdated |= !changes.lookups.is_empty();
            if directory.knows_blocked() && core::mem::take(&mut visit.is_outdated) {
                visit.read_lists(step, directory);
            }
        }
        let most = directory.config().max_connections;
        if self.visited.len() >= most && self.open.values().any(|visit| !visit.waiting.is_empty()) {
            self.leave_idle_relays(jobs, temporary_relays);
        }
        for (&owner, visit) in &mut self.open {
            // Those that most of its parties list go first.
            while let Some(url) = visit.next_relay(|url| {
                self.visited.len() < most
                    || self.visited.contains_key(&temporary_relays.source_at(step.setup, url))
            }) {
                let (source, parties) =
                    (temporary_relays.acquire(step.setup, &url), visit.waiting.remove(&url));
                *self.visited.entry(source).or_default() += 1;
                visit.acquired.push(source);
                visit.starting.push((source, url, parties.unwrap_or_default()));
            }
            if visit.is_looked_up && visit.waiting.is_empty() && visit.starting.is_empty() {
                visit.end_plan(step, jobs, directory, owner);
            }
        }
    }

    /// Call it once the relays that are acquired have become sources. Returns whether it has done anything.
    pub(in crate::router) fn ask_acquired(&mut self, step: &mut Step<'_>, jobs: &mut Jobs) -> bool {
        let mut has_asked = false;
        for (&owner, visit) in &mut self.open {
            for (source, url, parties) in core::mem::take(&mut visit.starting) {
                let pieces = visit.plan.pieces(|party| parties.contains(party));
                let filters =
                    filters_for(&visit.filters, &pieces).into_iter().map(|(_, filter)| filter);
                if !jobs.queries.add_relay(step, owner, source, filters.collect()) {
                    for party in &parties {
                        visit.holes.add(HoleCause::NotAllowed, Some(&url), party)
                    }
                }
                has_asked = true;
            }
        }
        has_asked
    }

    pub(in crate::router) fn tick(
        &mut self,
        step: &mut Step<'_>,
        jobs: &mut Jobs,
        directory: &Directory,
    ) {
        for (&owner, visit) in &mut self.open {
            if visit.deadline.is_some_and(|deadline| deadline <= step.now.monotonic) {
                visit.read_lists(step, directory);
                visit.end_plan(step, jobs, directory, owner);
            }
        }
    }

    /// A relay is otherwise kept to the query's end, since it may be asked for more.
    fn leave_idle_relays(&mut self, jobs: &Jobs, temporary_relays: &mut TemporaryRelays) {
        for (&owner, Visit { acquired, starting, .. }) in &mut self.open {
            let is_idle = |source: &mut SourceId| {
                !jobs.queries.is_asking(owner, *source)
                    && starting.iter().all(|(other, ..)| other != source)
            };
            for source in acquired.extract_if(.., is_idle) {
                leave(&mut self.visited, temporary_relays, source);
            }
        }
    }

    fn end(
        &mut self,
        owner: Owner,
        directory: &mut Directory,
        temporary_relays: &mut TemporaryRelays,
    ) {
        if let Some(visit) = self.open.remove(&owner) {
            directory.release_for(visit.plan.parties.iter());
            for source in visit.acquired {
                leave(&mut self.visited, temporary_relays, source);
            }
        }
    }
}

fn leave(
    visited: &mut BTreeMap<SourceId, usize>,
    temporary_relays: &mut TemporaryRelays,
    source: SourceId,
) {
    temporary_relays.release(source);
    visited.entry(source).and_modify(|temporary_relays| *temporary_relays -= 1);
    visited.retain(|_, temporary_relays| *temporary_relays > 0);
}

impl Visit {
    fn read_lists(&mut self, step: &Step<'_>, directory: &Directory) {
        self.is_looked_up = true;
        for party in &self.plan.parties {
            let proof = name_of(party).map(|name| directory.progress(&name).proof);
            self.is_looked_up &= proof != Some(Proof::Pending);
            for url in directory.party_relays(step.setup, party).relays {
                let configured = step.setup.configured_at(&url);
                let is_asked = configured
                    .is_some_and(|it| step.setup.uses_for(it, Role::Query, &Default::default()));
                if !is_asked && self.known.insert((url.clone(), party.clone())) {
                    self.waiting.entry(url).or_default().insert(party.clone());
                }
            }
        }
    }

    fn next_relay(&self, has_room: impl Fn(&RelayUrl) -> bool) -> Option<RelayUrl> {
        let open = self.waiting.iter().filter(|(url, _)| has_room(url));
        open.max_by_key(|(_, parties)| parties.len()).map(|(url, _)| url.clone())
    }

    fn end_plan(
        &mut self,
        step: &mut Step<'_>,
        jobs: &mut Jobs,
        directory: &Directory,
        owner: Owner,
    ) {
        if self.deadline.take().is_none() {
            return;
        }
        let starting = self.starting.drain(..).map(|(_, url, parties)| (url, parties));
        for (url, parties) in core::mem::take(&mut self.waiting).into_iter().chain(starting) {
            for party in &parties {
                self.holes.add(HoleCause::NoRoom, Some(&url), party);
            }
        }
        for party in &self.plan.parties {
            directory.add_holes(step.setup, party, &mut self.holes);
        }
        let holes = [self.plan.holes.clone(), self.holes.of(&self.plan.parties)].concat();
        jobs.queries.end_plan(step, owner, holes);
    }
}

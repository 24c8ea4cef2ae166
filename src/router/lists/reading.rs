//! Where the feeds are read: their parties' lists go to the planner, and its plan to the feeds.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use nostr::event::Kind;

use super::directory::{Changes, Directory, name_of};
use super::temporary_relays::TemporaryRelays;
use crate::id::SourceId;
use crate::machine::Machine;
use crate::nip65::{Input, Party, Planner, RelayList};
use crate::router::feeds::{FeedNews, Feeds, RelayPlan};
use crate::router::hole::Holes;
use crate::router::step::Step;
use crate::router::{HoleCause, Role};

#[derive(Clone, Debug)]
pub(in crate::router) struct Reading {
    planner: Planner,
    parties: BTreeSet<Party>,
    /// Those whose relays the planner has yet to be told.
    untold: BTreeSet<Party>,
    acquired: Vec<SourceId>,
    needs_relay_plan: bool,
    has_new_relays: bool,
    /// Whether the planner is to hear who is silent, once the spread has been read.
    awaits_silence: bool,
}

impl Reading {
    pub(in crate::router) fn new(planner: Planner) -> Self {
        let (parties, untold, acquired, needs_relay_plan, awaits_silence) = Default::default();
        Self {
            planner,
            parties,
            untold,
            acquired,
            needs_relay_plan,
            has_new_relays: true,
            awaits_silence,
        }
    }

    pub(in crate::router) fn planner(&self) -> &Planner {
        &self.planner
    }

    pub(in crate::router) fn tell(&mut self, step: &Step<'_>, input: Input) {
        self.needs_relay_plan |= !self.planner.handle_input(step.now, input).is_empty();
    }

    /// The configured relays, or the policy, may have changed.
    pub(in crate::router) fn on_rerouted(&mut self) {
        self.has_new_relays = true;
    }

    pub(in crate::router) fn on_news(&mut self, step: &Step<'_>, news: &FeedNews) {
        if let &FeedNews::Asked(source, outcome) = news
            && let Some(url) = step.setup.url(source)
        {
            self.tell(step, Input::Asked { relay: url.clone(), outcome });
        }
    }

    pub(in crate::router) fn on_idle(
        &mut self,
        step: &Step<'_>,
        (directory, changes): (&mut Directory, &Changes),
        feeds: &mut Feeds,
        temporary_relays: &mut TemporaryRelays,
    ) {
        if let Some(parties) = feeds.take_parties().filter(|parties| *parties != self.parties) {
            directory.want_for(parties.difference(&self.parties));
            directory.release_for(self.parties.difference(&parties));
            self.untold.retain(|party| parties.contains(party));
            self.untold.extend(parties.difference(&self.parties).cloned());
            self.parties.clone_from(&parties);
            self.tell(step, Input::Follow { authors: parties });
        }
        let has_new_relays = !self.parties.is_empty() && core::mem::take(&mut self.has_new_relays);
        if has_new_relays {
            let relays =
                step.setup.configured().filter(|(at, _)| step.setup.uses(*at, Role::Query));
            let relays = relays.map(|(_, url)| url.clone()).collect();
            self.tell(step, Input::Configured { relays });
        }
        if has_new_relays || changes.lists.iter().any(|(kind, _)| *kind == Kind::BlockedRelays) {
            self.untold.clone_from(&self.parties);
        }
        for &(_, key) in &changes.lists {
            let roles = [Party::Author(key), Party::Mentioned(key), Party::Recipient(key)];
            self.untold.extend(roles.into_iter().filter(|party| self.parties.contains(party)));
        }
        self.needs_relay_plan |= !changes.lookups.is_empty() && !self.parties.is_empty();
        if directory.knows_blocked() {
            self.tell_lists(step, directory, feeds);
        }
        if self.planner.plan().is_some() && core::mem::take(&mut self.needs_relay_plan) {
            let relay_plan = self.relay_plan(step, directory, temporary_relays);
            self.awaits_silence |= relay_plan.holes.has(HoleCause::NoRoom);
            feeds.set_relay_plan(relay_plan);
        } else if let Some(authors) = self.awaits_silence.then(|| feeds.silent()).flatten()
            && self.planner.plan().is_some()
            && !feeds.relay_plan().holes.has(HoleCause::LookingUp)
        {
            self.awaits_silence = false;
            self.tell(step, Input::Silent { authors });
        }
    }

    fn tell_lists(&mut self, step: &Step<'_>, directory: &Directory, feeds: &mut Feeds) {
        for party in core::mem::take(&mut self.untold) {
            let found = directory.party_relays(step.setup, &party);
            let list = RelayList {
                write: found.relays,
                has_unusable: found.has_unusable,
                ..RelayList::default()
            };
            feeds.note_stale(party.clone());
            self.needs_relay_plan = true;
            self.tell(step, Input::List { author: party, list });
        }
    }

    fn relay_plan(
        &mut self,
        step: &Step<'_>,
        directory: &Directory,
        temporary_relays: &mut TemporaryRelays,
    ) -> RelayPlan {
        let plan = self.planner.plan().expect("the caller has seen it");
        let parties = plan
            .relays
            .iter()
            .map(|(url, all)| (temporary_relays.acquire(step.setup, url), all.clone()));
        let parties = BTreeMap::from_iter(parties);
        let earlier = core::mem::replace(&mut self.acquired, parties.keys().copied().collect());
        for source in earlier {
            temporary_relays.release(source);
        }

        let mut holes = Holes::default();
        for party in &self.parties {
            if self.untold.contains(party) {
                holes.add(HoleCause::LookingUp, None, party);
                continue;
            }
            for url in directory.add_holes(step.setup, party, &mut holes) {
                if !plan.relays.get(&url).is_some_and(|all| all.contains(party)) {
                    let has_failed = self.planner.has_failed(&url);
                    holes.add(
                        if has_failed { HoleCause::Unreachable } else { HoleCause::NoRoom },
                        Some(&url),
                        party,
                    );
                }
            }
        }
        // Someone whose list may yet be found is asked for nowhere.
        let progress = |party: &Party| {
            name_of(party).map(|name| directory.progress(&name)).unwrap_or_default()
        };
        let unlisted =
            plan.unlisted.iter().filter(|it| progress(it).is_reported && !self.untold.contains(it));
        let fallback = BTreeSet::from_iter(unlisted.chain(&plan.uncovered).cloned());
        let is_uncovered = |party: &&Party| {
            matches!(party, Party::Author(_))
                && (plan.uncovered.contains(party) || !progress(party).is_answered)
        };
        let uncovered = fallback.iter().filter(is_uncovered).cloned().collect();
        RelayPlan { planned: self.parties.clone(), parties, fallback, uncovered, holes }
    }
}

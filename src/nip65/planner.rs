//! The machine, which plans again shortly after anything has changed.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec;
use alloc::vec::Vec;
use core::time::Duration;

use nostr::types::RelayUrl;

use super::api::{Input, Outcome, Plan, RetainedState};
use super::config::Config;
use super::cover::{Candidate, cover};
use super::list::RelayList;
use super::party::Party;
use super::standing::Standing;
use crate::error::ConfigError;
use crate::machine::Machine;
use crate::seed::{Salt, Seed};
use crate::time::{Clock, Instant, Now, earliest};

/// A plan visits every author, so changes that come together share one.
const GATHER: Duration = Duration::from_millis(20);
/// After this long with no list, the next one is news and no part of a lookup.
const LIST_PAUSE: Duration = Duration::from_secs(30);

/// Chooses relays for the followed authors. See the [module](super).
///
/// ```
/// use std::time::Duration;
/// use nostr_sansio::nip65::{Config, Input, Party, Planner, RelayList};
/// use nostr_sansio::{Machine, Now, Seed, Tag, VerifiedEvent};
///
/// let key = nostr_sansio::SecretKey::from_slice(&[1; 32])?;
/// let tags = [["r", "WSS://Relay.Example.com:443/"], ["r", "ws://192.168.0.1"]].map(Tag::parse);
/// let event = VerifiedEvent::sign(&key, 1.into(), 10_002.into(), tags.into_iter().flatten(), "")?;
///
/// let mut planner = Planner::new(Config::default(), Seed::insecure(1))?;
/// let (author, list) = (Party::Author(event.author()), RelayList::new(&event, planner.config()));
/// let mut now = Now::new(Duration::ZERO, Duration::ZERO);
/// _ = planner.handle_input(now, Input::Follow { authors: [author.clone()].into() });
/// _ = planner.handle_input(now, Input::List { author: author.clone(), list });
/// now.monotonic = planner.next_deadline().unwrap();
/// let plan = planner.handle_input(now, Input::Tick).remove(0);
/// assert_eq!(plan.relays, [("wss://relay.example.com".parse()?, [author].into())].into());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Planner {
    config: Config,
    clock: Clock,
    salt: Salt,
    /// Each author's list, without its read relays.
    authors: BTreeMap<Party, RelayList>,
    configured: BTreeSet<RelayUrl>,
    /// As of the last plan, the relays that are configured or in a list.
    relays: BTreeMap<RelayUrl, Standing>,
    plan: Plan,
    /// The relay that is being tried for silent authors, and those of them who list it.
    scout: Option<(RelayUrl, Vec<Party>)>,
    /// When to plan for what has changed.
    due: Option<Instant>,
    /// While lists keep coming: when the first and the latest came.
    lookup: Option<(Instant, Instant)>,
    /// When the next backoff ends.
    retry_at: Option<Instant>,
}

impl Planner {
    /// A planner that follows nobody.
    ///
    /// # Errors
    ///
    /// If a setting is out of range. The error names the field.
    pub fn new(config: Config, seed: Seed) -> Result<Self, ConfigError> {
        config.validate()?;
        let (clock, authors, configured, relays, plan, scout, due, lookup, retry_at) =
            Default::default();
        let salt = seed.salt("planner");
        Ok(Self {
            config,
            clock,
            salt,
            authors,
            configured,
            relays,
            plan,
            scout,
            due,
            lookup,
            retry_at,
        })
    }

    /// The settings in force.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The latest plan, unless something has changed since.
    pub fn plan(&self) -> Option<&Plan> {
        self.due.is_none().then_some(&self.plan)
    }

    /// Whether a relay is left alone because it has failed.
    pub(crate) fn has_failed(&self, relay: &RelayUrl) -> bool {
        self.relays.get(relay).is_some_and(Standing::has_failed)
    }

    /// The size of every table.
    pub fn retained_state(&self) -> RetainedState {
        RetainedState { authors: self.authors.len(), relays: self.relays.len() }
    }

    /// Each plan makes relays start over, so the longer lists have been coming, the more are gathered.
    fn on_list(&mut self, now: Instant) {
        let lookup = self.lookup.filter(|(_, latest)| now < *latest + LIST_PAUSE);
        let began = lookup.map_or(now, |(began, _)| began);
        self.lookup = Some((began, now));
        self.due.get_or_insert(now + GATHER.max(now.duration_since(began)));
    }

    /// Returns whether that calls for a new plan.
    fn on_asked(&mut self, now: Instant, relay: &RelayUrl, outcome: Outcome) -> bool {
        let Some(standing) = self.relays.get_mut(relay) else { return false };
        let (was_up, had_failed) = (standing.is_up, standing.has_failed());
        if outcome == Outcome::Failed && standing.rests_until.is_some() {
            return false;
        }
        standing.is_up = false;
        let mut in_use = self.plan.relays.keys().chain(&self.configured);
        let is_online = in_use.any(|other| self.relays.get(other).is_some_and(|it| it.is_up));
        let standing = self.relays.get_mut(relay).expect("it has just been seen");
        if outcome == Outcome::Failed {
            let dice = self.salt.mix(now.as_micros(), relay.as_str().as_bytes());
            standing.note_failure(now, &self.config, dice, is_online);
            return true;
        }
        standing.note_answer(outcome);
        let is_back = !is_online && !was_up && self.retry_at.is_some();
        if is_back {
            self.relays.values_mut().for_each(Standing::excuse);
        }
        had_failed || is_back
    }

    /// Returns whether that calls for a new plan.
    fn on_silent(&mut self, silent: &BTreeSet<Party>) -> bool {
        let earlier = self.scout.take();
        for relay in self.plan.relays.keys() {
            let Some(standing) = self.relays.get_mut(relay) else { continue };
            let has_found = |(scout, authors): &(_, Vec<_>)| {
                scout == relay && authors.iter().any(|author| !silent.contains(author))
            };
            standing.is_tried = true;
            standing.is_needed |= earlier.as_ref().is_some_and(has_found);
        }
        let mut untried = BTreeMap::<&RelayUrl, Vec<Party>>::new();
        for (author, list) in self.authors.iter().filter(|(author, _)| silent.contains(author)) {
            for relay in &list.write {
                if self.relays.get(relay).is_some_and(|it| !it.is_tried && !it.has_failed()) {
                    untried.entry(relay).or_default().push(author.clone());
                }
            }
        }
        let best = untried.into_iter().max_by_key(|(_, authors)| authors.len());
        self.scout = best.map(|(relay, authors)| (relay.clone(), authors));
        self.scout != earlier
    }

    fn replan(&mut self, now: Instant) -> Plan {
        let mut writers: BTreeMap<&RelayUrl, Vec<usize>> =
            self.configured.iter().map(|relay| (relay, Vec::new())).collect();
        for (author, list) in self.authors.values().enumerate() {
            for relay in &list.write {
                writers.entry(relay).or_default().push(author);
            }
        }
        self.relays.retain(|relay, _| writers.contains_key(relay));
        let (mut names, mut candidates) = (Vec::new(), Vec::new());
        for (relay, authors) in writers {
            let standing = self.relays.entry(relay.clone()).or_default();
            let is_free = self.configured.contains(relay);
            standing.rests_until.take_if(|until| *until <= now);
            standing.is_up &= is_free || self.plan.relays.contains_key(relay);
            if standing.rests_until.is_some() && !is_free {
                continue;
            }
            // To leave a relay costs its successor's whole history, so a slight gain is not worth it.
            let weight = standing.weight(self.salt, relay.as_str());
            let weight = if standing.is_up { weight + weight / 4 } else { weight };
            let weight = if standing.is_needed { 4 * weight } else { weight };
            names.push(relay);
            candidates.push(Candidate {
                authors,
                weight,
                is_free,
                is_suspect: standing.has_failed(),
            });
        }
        self.retry_at = self.relays.values().filter_map(|standing| standing.rests_until).min();
        let room = self.config.max_connections.saturating_sub(self.configured.len());
        let scout = if room > 0 { self.scout.as_ref() } else { None };
        let scout = scout.and_then(|(scout, _)| names.iter().position(|name| *name == scout));
        let mut picked = cover(&candidates, self.authors.len(), room);
        if let Some(scout) = scout.filter(|scout| !picked.contains(scout)) {
            // It takes the least useful place.
            picked.truncate(self.configured.len() + room - 1);
            picked.push(scout);
        }
        self.assign(picked.into_iter().map(|at| (names[at], &candidates[at])))
    }

    /// Asks each of the picked relays for all who list it.
    fn assign<'a>(&self, picked: impl Iterator<Item = (&'a RelayUrl, &'a Candidate)>) -> Plan {
        let (parties, mut plan) = (Vec::from_iter(self.authors.keys()), Plan::default());
        let mut is_served = vec![false; parties.len()];
        for (relay, Candidate { authors, is_suspect, .. }) in picked {
            for &author in authors {
                is_served[author] |= !is_suspect;
            }
            if !authors.is_empty() {
                let authors = authors.iter().map(|&author| parties[author].clone());
                plan.relays.insert(relay.clone(), authors.collect());
            }
        }
        for ((author, list), is_served) in self.authors.iter().zip(is_served) {
            if list.write.is_empty() && !list.has_unusable {
                plan.unlisted.insert(author.clone());
            } else if !is_served {
                plan.uncovered.insert(author.clone());
            }
        }
        plan
    }
}

impl Machine for Planner {
    type Input = Input;
    type Action = Plan;

    fn handle_input_into(&mut self, now: Now, input: Input, out: &mut Vec<Plan>) {
        let now = self.clock.advance(now).monotonic;
        let has_changed = match input {
            Input::Tick if self.next_deadline().is_some_and(|due| due <= now) => {
                let plan = self.replan(now);
                if self.due.take().is_some() || plan != self.plan {
                    out.push(plan.clone());
                }
                self.plan = plan;
                false
            }
            Input::Tick => false,
            Input::Follow { authors } => {
                let mut before = core::mem::take(&mut self.authors);
                let authors = authors.into_iter().take(self.config.max_authors);
                for author in authors {
                    let list = before.remove(&author).unwrap_or_default();
                    self.authors.insert(author, list);
                }
                true
            }
            Input::List { author, mut list } => {
                list.write.truncate(self.config.max_relays_per_list);
                list.write.sort_unstable();
                list.write.dedup();
                list.read = Vec::new();
                let known = self.authors.get_mut(&author).filter(|known| **known != list);
                if let Some(known) = known {
                    for relay in &list.write {
                        self.relays.entry(relay.clone()).and_modify(|it| it.is_tried = false);
                    }
                    *known = list;
                    self.on_list(now);
                }
                false
            }
            Input::Configured { relays } => {
                self.configured = relays.into_iter().collect();
                for relay in &self.configured {
                    self.relays.entry(relay.clone()).or_default();
                }
                true
            }
            Input::Asked { relay, outcome } => {
                // Lists come from the configured relays, so these may be all.
                let ends_lookup = self.configured.contains(&relay) && self.lookup.take().is_some();
                self.on_asked(now, &relay, outcome) || ends_lookup && self.due.is_some()
            }
            Input::Silent { authors } => self.on_silent(&authors),
            Input::NetworkUp => {
                for standing in self.relays.values_mut() {
                    standing.excuse();
                    standing.rests_until = None;
                }
                true
            }
        };
        if has_changed {
            self.due = earliest([self.due, Some(now + GATHER)]);
        }
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.due.or(self.retry_at)
    }
}

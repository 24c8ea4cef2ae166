//! The way in for every event: it meets the [rule](rule), and what is known here to be deleted or
//! replaced stays out.
//!
//! Indexes in memory are asked at once. One with [`Route::VET`] answers later, so events wait for it.
//! One `Vet` is open at a time, and takes what has gathered meanwhile, so a busy node asks no more
//! often than an idle one. What cannot be vetted is not passed on, and whoever waits for it is told
//! that something is missing.

mod held;
mod rule;

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::vec::Vec;

use nostr::event::EventId;

pub(crate) use self::held::Arrival;
use self::held::Held;
pub(super) use self::held::Item;
pub(crate) use self::rule::Inadmissible;
use self::rule::Rule;
use super::attempts::Purpose;
use super::owner::{RequestInfo, Ticket};
use super::setup::Setup;
use super::step::Step;
use super::{Answer, Ask, AttemptId, Context, Role, Route};
use crate::event::VerifiedEvent;
use crate::id::SourceId;
use crate::seed::Seed;
use crate::store::EventStore;

/// The most events in one `Vet`, so that live ones never wait for much of the index's time.
const MAX_VETTED: usize = 1_024;

/// Indexes in memory, which can tell without waiting whether an event is deleted or replaced.
pub(crate) trait Known {
    fn is_obsolete(&self, event: &VerifiedEvent) -> bool;
}

/// None at all.
impl Known for () {
    fn is_obsolete(&self, _: &VerifiedEvent) -> bool {
        false
    }
}

/// What has come through the gate.
#[derive(Clone, Debug)]
pub(super) enum Passed {
    /// Event policy has yet to be applied to them, by whoever counts what it drops.
    Events {
        attempt: AttemptId,
        fit: Vec<VerifiedEvent>,
        inadmissible: Vec<VerifiedEvent>,
    },
    Answer(Answer),
    Single {
        source: Option<SourceId>,
        event: VerifiedEvent,
        arrival: Arrival,
        ruling: Result<(), Inadmissible>,
    },
}

#[derive(Clone, Debug)]
pub(super) struct Gate {
    rule: Rule,
    vetters: Vec<SourceId>,
    held: Held,
    vet: Option<Vet>,
    /// For the router to take, in order.
    pub(super) passed: VecDeque<Passed>,
    seed: Seed,
}

#[derive(Clone, Debug)]
struct Vet {
    /// How many of the held items it is for.
    items: usize,
    attempts: BTreeSet<AttemptId>,
    /// For each event that was asked about, whether an index has named it.
    obsolete: BTreeMap<EventId, bool>,
    has_failed: bool,
}

impl Gate {
    pub(super) fn new(setup: &Setup, seed: Seed) -> Self {
        Self {
            rule: Rule::new(setup.future_tolerance()),
            vetters: vetters(setup),
            held: Held::new(setup.config.max_fetch_bytes.saturating_mul(2)),
            vet: None,
            passed: VecDeque::new(),
            seed,
        }
    }

    pub(super) fn vetters(&self) -> &[SourceId] {
        &self.vetters
    }

    pub(super) fn attempts(&self) -> impl Iterator<Item = (AttemptId, Purpose)> {
        self.vet.iter().flat_map(|vet| &vet.attempts).map(|&attempt| (attempt, Purpose::Vet))
    }

    /// Those whose events wait here.
    pub(super) fn tickets(&self) -> impl Iterator<Item = Ticket> {
        self.held.iter().filter_map(|item| match *item {
            Item::Single {
                arrival: Arrival::ForRuling(ticket) | Arrival::Offered(ticket, _),
                ..
            } => Some(ticket),
            _ => None,
        })
    }

    pub(super) fn held_events(&self) -> usize {
        self.held.iter().map(|item| item.events().len()).sum()
    }

    pub(super) fn check_invariants(&self) {
        self.held.check_invariants();
        assert_eq!(self.vet.is_some(), self.held.iter().next().is_some());
        assert!(self.passed.is_empty());
    }

    pub(super) fn take_answer(
        &mut self,
        step: &Step<'_>,
        known: &dyn Known,
        (source, attempt): (SourceId, AttemptId),
        answer: Answer,
    ) {
        match answer {
            Answer::Events { events, .. } if events.len() > MAX_VETTED => {
                for events in events.chunks(MAX_VETTED).map(<[_]>::to_vec) {
                    self.take(step, known, Item::Events { source, attempt, events });
                }
            }
            Answer::Events { events, .. } if !events.is_empty() => {
                self.take(step, known, Item::Events { source, attempt, events });
            }
            answer if self.held.has(attempt) => {
                self.hold(Item::Answer { source, attempt, answer: answer.into() });
            }
            answer => self.passed.push_back(Passed::Answer(answer)),
        }
    }

    pub(super) fn take(&mut self, step: &Step<'_>, known: &dyn Known, item: Item) {
        let is_judged_elsewhere =
            item.source().is_none() && step.setup.local_indexes().count() == 1;
        let is_vetted = matches!(item, Item::Single { arrival: Arrival::Admitted, .. })
            || self.vetters.iter().all(|&vetter| Some(vetter) == item.source());
        if is_judged_elsewhere {
            // A client's event goes to that index first, which can say more exactly why it refuses.
            self.release(step, &|_| false, item);
        } else if is_vetted {
            self.release(step, &|event| known.is_obsolete(event), item);
        } else {
            self.hold(item);
        }
    }

    pub(super) fn needs_a_vet(&self) -> bool {
        self.vet.is_none() && self.held.iter().next().is_some()
    }

    /// Asks about what has gathered. Call it once all else is followed up, so that the events of the
    /// last batch reach the index before the question does.
    pub(super) fn vet(&mut self, step: &mut Step<'_>, known: &dyn Known) {
        let (mut events, mut items) = (BTreeMap::new(), 0);
        for item in self.held.iter().take(MAX_VETTED) {
            if events.len() + item.events().len() > MAX_VETTED {
                break;
            }
            items += 1;
            if item.attempt().is_none_or(|attempt| step.attempts.get(attempt).is_some()) {
                events.extend(item.events().iter().map(|event| (event.id(), event)));
            }
        }
        let mut attempts = BTreeSet::new();
        for (route, choice) in step.config.choices(Role::Query, &Context::default()) {
            if route.can(Route::VET) && !events.is_empty() {
                let (source, deadline) = (route.source, step.now.monotonic + choice.timeout);
                let attempt = step.attempts.open(Purpose::Vet, source, Some(deadline));
                attempts.insert(attempt);
                let events = events.values().copied().cloned().collect();
                step.ask(RequestInfo::default(), Ask::Vet { attempt, source, events });
            }
        }
        let obsolete = events.into_keys().map(|id| (id, false)).collect();
        self.vet = Some(Vet { items, attempts, obsolete, has_failed: false });
        self.finish_if_answered(step, known);
    }

    /// `obsolete` is `None` if the index has failed to say.
    pub(super) fn on_vetted(
        &mut self,
        step: &mut Step<'_>,
        known: &dyn Known,
        attempt: AttemptId,
        obsolete: Option<&[EventId]>,
    ) {
        step.attempts.close(attempt);
        let Some(vet) = &mut self.vet else { return };
        vet.attempts.remove(&attempt);
        vet.has_failed |= obsolete.is_none();
        for id in obsolete.unwrap_or_default() {
            vet.obsolete.entry(*id).and_modify(|is_obsolete| *is_obsolete = true);
        }
        self.finish_if_answered(step, known);
    }

    /// Gives up on the indexes that the routes or the policy no longer allow.
    pub(super) fn reroute(&mut self, step: &mut Step<'_>, known: &dyn Known) {
        self.vetters = vetters(step.setup);
        for (attempt, _) in Vec::from_iter(self.attempts()) {
            let source = step.attempts.get(attempt).expect("it is open").source;
            if !step.setup.uses_for(source, Role::Query, &Context::default()) {
                step.cancel(attempt);
                self.on_vetted(step, known, attempt, None);
            }
        }
    }

    fn hold(&mut self, item: Item) {
        let Some(item) = self.held.push(item) else { return };
        if let Item::Answer { attempt, .. } = item {
            // It overtakes its events.
            self.passed.push_back(Passed::Answer(Answer::Lagged { attempt }));
        }
        self.lose(item);
    }

    /// The index knew nothing of the batch itself, in which one event may delete a later one.
    fn finish_if_answered(&mut self, step: &Step<'_>, known: &dyn Known) {
        let Some(vet) = self.vet.take_if(|vet| vet.attempts.is_empty()) else { return };
        let batch = Vec::from_iter((0..vet.items).filter_map(|_| self.held.pop()));
        if vet.has_failed {
            for item in batch {
                self.lose(item);
            }
            return;
        }
        let mut earlier = EventStore::new(self.rule.limits().clone(), self.seed)
            .expect("the rule's limits are the defaults, or wider")
            .without_word_index();
        let mut batch = batch.into_iter().peekable();
        while let Some(item) = batch.next() {
            let is_allowed = |e: &&VerifiedEvent| {
                item.source().is_some_and(|source| step.setup.allows(source, e))
            };
            if batch.peek().is_some() {
                for event in item.events().iter().filter(is_allowed) {
                    _ = earlier.insert(step.now.unix, event.clone());
                }
            }
            let is_obsolete = |event: &VerifiedEvent| {
                vet.obsolete.get(&event.id()) == Some(&true)
                    || earlier.is_obsolete(event)
                    || known.is_obsolete(event)
            };
            self.release(step, &is_obsolete, item);
        }
    }

    fn release(
        &mut self,
        step: &Step<'_>,
        is_obsolete: &dyn Fn(&VerifiedEvent) -> bool,
        item: Item,
    ) {
        let judge = |event: &VerifiedEvent| {
            self.rule.check(step.now.unix, event)?;
            if is_obsolete(event) { Err(Inadmissible::Obsolete) } else { Ok(()) }
        };
        let passed = match item {
            Item::Events { attempt, events: mut fit, .. } => {
                let inadmissible = fit.extract_if(.., |event| judge(event).is_err()).collect();
                Passed::Events { attempt, fit, inadmissible }
            }
            Item::Answer { answer, .. } => Passed::Answer(*answer),
            Item::Single { source, event, arrival } => {
                let is_allowed = source.is_none_or(|source| step.setup.allows(source, &event));
                let ruling = if is_allowed { judge(&event) } else { Err(Inadmissible::Policy) };
                Passed::Single { source, event, arrival, ruling }
            }
        };
        self.passed.push_back(passed);
    }

    fn lose(&mut self, item: Item) {
        self.passed.push_back(match item {
            Item::Events { attempt, .. } => Passed::Answer(Answer::Lagged { attempt }),
            Item::Answer { answer, .. } => Passed::Answer(*answer),
            Item::Single { source, event, arrival } => {
                Passed::Single { source, event, arrival, ruling: Err(Inadmissible::Unchecked) }
            }
        });
    }
}

fn vetters(setup: &Setup) -> Vec<SourceId> {
    let vetters = setup.config.routes.iter().filter(|route| route.can(Route::VET));
    vetters.map(|route| route.source).collect()
}

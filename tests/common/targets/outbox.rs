//! The outbox: an event leaves only for a reason, goes only where it is pending, and what is written
//! down is all that a new start needs.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use arbitrary::{Result, Unstructured};
use nostr_sansio::filter::{deletes, supersedes};
use nostr_sansio::outbox::{
    Action, Answer, Config, End, Entry, Input, Outbox, Record, Sender, State,
};
use nostr_sansio::{EventId, Machine, Now, RelayUrl, Seed, Timestamp, VerifiedEvent};

use super::rig::{Model, Rig, Step, recent};

#[derive(Default)]
pub struct Posting {
    entries: BTreeMap<EventId, Entry>,
    sending: Vec<(EventId, RelayUrl)>,
    disk: BTreeMap<EventId, Record>,
    unanswered_adds: usize,
    /// Whether records have come that are not from this disk.
    has_restored: bool,
}

impl Model for Posting {
    type Machine = Outbox;
    const TICK: Input = Input::Tick;

    fn config(u: &mut Unstructured<'_>) -> Result<Config> {
        let mut config = Config::default();
        (config.durable, config.max_events) = (u.ratio(3, 4)?, *u.choose(&[8, 2])?);
        (config.max_bytes, config.max_relays) = (*u.choose(&[1 << 20, 2_000])?, 3);
        (config.window, config.max_refusals) = (u.int_in_range(1..=3)?, 1);
        config.give_up_after = Duration::from_secs(*u.choose(&[100, 3])?);
        Ok(config)
    }

    fn aim(&mut self, u: &mut Unstructured<'_>, _: Now, mut input: Input) -> Result<Input> {
        if let Input::Answered { event_id, relay, .. } = &mut input
            && let Some(sent) = recent(u, &self.sending)?
        {
            (*event_id, *relay) = sent.clone();
        }
        Ok(input)
    }

    fn check(&mut self, outbox: &Outbox, step: &Step<'_, Self>) {
        outbox.check_invariants();
        match step.input {
            Input::Add { .. } => self.unanswered_adds += 1,
            Input::Answered { event_id, relay, .. } => {
                self.sending.retain(|it| *it != (*event_id, relay.clone()))
            }
            Input::Restore { .. } => self.has_restored = true,
            _ => {}
        }
        let entries =
            BTreeMap::from_iter(outbox.entries().map(|entry| (entry.event.id(), entry.clone())));
        for action in step.actions {
            match action {
                Action::Save { event_id, record, .. } => {
                    _ = self.disk.insert(*event_id, record.clone())
                }
                Action::Erase { event_id, .. } => _ = self.disk.remove(event_id),
                Action::Added { .. } => self.unanswered_adds -= 1,
                Action::Send { event, relay, .. } => {
                    assert_eq!(entries[&event.id()].relays[relay].state, State::Pending);
                    assert!(
                        !self.sending.contains(&(event.id(), relay.clone())),
                        "it is under way"
                    );
                    self.sending.push((event.id(), relay.clone()));
                }
                Action::Done { entry, end, .. } => {
                    self.check_end(step, entry, *end);
                    self.entries.remove(&entry.event.id());
                }
                _ => {}
            }
        }
        assert!(
            self.entries.keys().all(|id| entries.contains_key(id)),
            "an event has gone in silence"
        );
        for (a, b) in
            entries.values().flat_map(|a| entries.values().map(move |b| (&a.event, &b.event)))
        {
            assert!(!supersedes(a, b) && !deletes(a, b));
        }
        self.entries = entries;
        let (state, config) = (outbox.retained_state(), outbox.config());
        assert_eq!((state.sending, state.unsaved), (self.sending.len(), self.unanswered_adds));
        assert!(
            self.has_restored
                || state.events <= config.max_events && state.bytes <= config.max_bytes
        );
    }

    fn finish(rig: &mut Rig<Self>) {
        let config = rig.machine.config().clone();
        if config.durable && !rig.model.has_restored && rig.is_tame {
            let mut again = Outbox::new(config, Seed::insecure(9)).unwrap();
            let records = rig.model.disk.values().cloned().collect();
            let long_ago = Now { unix: Timestamp::from_secs(0), ..crate::at_ms(0) };
            _ = again.handle_input(long_ago, Input::Restore { records });
            // Neither a connection nor a relay's words outlast a restart.
            let saved = rig.machine.entries().cloned().map(|mut entry| {
                if let Sender::Guest { link } = &mut entry.sender {
                    *link = None;
                }
                entry.relays.values_mut().for_each(|delivery| delivery.refusal = None);
                entry
            });
            assert!(again.entries().cloned().eq(saved));
        }
        for event_id in BTreeSet::from_iter(rig.model.entries.keys().copied()) {
            rig.send(Input::Route { event_id, own: vec![], relays: vec![], is_last: true });
        }
        while let Some((event_id, relay)) = rig.model.sending.first().cloned().or_else(|| {
            (0..100).find_map(|_| rig.tick().and_then(|_| rig.model.sending.first().cloned()))
        }) {
            rig.send(Input::Answered { event_id, relay, answer: Answer::Accepted });
        }
        if rig.is_tame && rig.is_steady() {
            assert_eq!((rig.machine.retained_state(), rig.model.disk.len()), Default::default());
        }
    }
}

impl Posting {
    fn check_end(&self, step: &Step<'_, Self>, entry: &Entry, end: End) {
        let mut known: Vec<&VerifiedEvent> =
            self.entries.values().map(|entry| &entry.event).collect();
        match step.input {
            Input::Add { event, .. } | Input::Seen { event } => known.push(event),
            Input::Restore { .. } => return,
            _ => {}
        }
        assert!(match end {
            End::Settled => entry.relays.values().all(|to| {
                to.state != State::Pending
                    && (to.state != State::GivenUp
                        || entry.has_reached_a_relay()
                        || self.has_restored)
            }),
            End::Replaced => known.iter().any(|other| supersedes(other, &entry.event)),
            End::Deleted => known.iter().any(|other| deletes(other, &entry.event)),
            End::Expired => entry.event.is_expired(step.now.unix),
            _ => *step.input == Input::Withdraw { event_id: entry.event.id() },
        });
    }
}

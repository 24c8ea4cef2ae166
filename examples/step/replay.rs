//! Replays a trace beside its recording, for what the recording lacks: the state, and long messages
//! in full. Where the two differ, the recording is what happened.

use std::collections::HashSet;
use std::io::{self, IsTerminal};
use std::panic::{self, AssertUnwindSafe};

use anyhow::Result;
use nostr_sansio::trace::{self, Trace, TraceError, Traceable};
use nostr_sansio::{EventId, Excerpt, Timestamp};
use serde_json::{Value, json, to_value};

use crate::item::{Describer, Item};
use crate::recorded::{Recorded, Recording};
use crate::text::{self, count};
use crate::timeline::{Change, Health, State, Step, Timeline};

const STEPS_PER_PROGRESS_LINE: usize = 1_000;

/// Ways to look into a machine, for what its actions do not show.
pub struct Probe<M> {
    pub is_stored: IsStored<M>,
    pub waiting: fn(&M) -> Vec<Waiting>,
}

/// An event in an outbox, with the relays that have yet to take it.
pub type Waiting = (EventId, Vec<String>);

type IsStored<M> = fn(&M, Timestamp, &EventId) -> bool;

pub fn replay<M: Traceable>(text: &[u8]) -> Result<Timeline> {
    replay_with::<M>(text, &Probe { is_stored: |_, _, _| false, waiting: |_| Vec::new() })
}

/// It has every step before the first damaged line, however few of them can be replayed.
pub fn replay_with<M: Traceable>(text: &[u8], probe: &Probe<M>) -> Result<Timeline> {
    let (trace, recording) = (Trace::<M>::open(text)?, Recording::read(text));
    let mut player = match trace.start() {
        Ok(machine) => Player::new(machine, probe.is_stored)?,
        Err(error) => {
            let reason = match error {
                TraceError::Damaged { detail, .. } => {
                    format!("its header cannot be read: {detail}")
                }
                refused => refused.to_string(),
            };
            return Ok(Timeline::unreplayable(M::NAME, recording, &reason));
        }
    };
    let (start, damage, remarks) = (player.state.clone(), recording.damage(), recording.remarks());

    let mut steps = Vec::new();
    let mut recorded = (1..).zip(recording.steps);
    for (decoded, (number, step)) in trace.steps().zip(&mut recorded) {
        let step = player.play(number, step, decoded)?;
        let ends_the_replay = step.ends_the_replay;
        steps.push(step);
        if ends_the_replay {
            break;
        }
        if number % STEPS_PER_PROGRESS_LINE == 0 && io::stderr().is_terminal() {
            eprint!("{number} steps…\r");
        }
    }
    steps.extend(recorded.map(|(n, step)| Step::as_recorded(&mut player.describer, n, step)));

    if let Some(last) = steps.last_mut().filter(|step| !step.is_as_recorded) {
        let waits = |(id, relays)| json!({ "waits": { "event_id": id, "relays": relays } });
        let waiting = (probe.waiting)(&player.machine).into_iter().map(waits);
        last.findings.extend(waiting.map(|finding| player.describer.action(finding)));
    }

    let (health, verdict) = match (damage, steps.iter().find_map(|step| step.fault.clone())) {
        (Some(damage), _) => (Health::Damaged(damage), "damaged"),
        (None, Some(fault)) => (Health::Differs(fault), "the replay differs"),
        (None, None) => (Health::Exact, "the replay matches"),
    };
    let title = format!("{} trace, {}: {verdict}", M::NAME, count(steps.len(), "step"));
    let summary = [vec![title], faults(&steps), remarks].concat();
    Ok(Timeline { machine: M::NAME.into(), nodes: Vec::new(), summary, health, start, steps })
}

/// Where the replay first differs and where it ends, and what is shown from there.
fn faults(steps: &[Step]) -> Vec<String> {
    let differs = steps.iter().find(|step| step.replayed.is_some());
    let ends = steps.iter().find(|step| step.ends_the_replay);
    let mut lines = Vec::new();
    for (step, rest) in
        [(differs, "with the state and `now` lines of the replay"), (ends, "with no replay")]
    {
        if let Some(Step { number, fault, .. }) = step {
            lines.extend(fault.clone());
            lines.push(format!("from step {number} on it is shown as recorded, {rest}"));
        }
    }
    lines
}

struct Player<M> {
    machine: M,
    state: State,
    describer: Describer,
    /// From the first step that differs, the replay may give its numbers other meanings.
    replay_describer: Option<Describer>,
    is_stored: IsStored<M>,
    stored: HashSet<String>,
}

impl<M: Traceable> Player<M> {
    fn new(machine: M, is_stored: IsStored<M>) -> Result<Self> {
        let state = state_of(&machine)?;
        let (describer, stored) = Default::default();
        Ok(Self { machine, state, describer, replay_describer: None, is_stored, stored })
    }

    fn play(
        &mut self,
        number: usize,
        mut recorded: Recorded,
        decoded: Result<trace::Step<M>, TraceError>,
    ) -> Result<Step> {
        let mut out = Vec::new();
        let fault = match self.feed(decoded, &mut out) {
            Ok(fault) => fault,
            Err(cause) => return Ok(self.give_up(number, recorded, &cause)),
        };
        let actions = out.iter().map(to_value).collect::<Result<Vec<_>, _>>()?;

        if fault.is_some() && self.replay_describer.is_none() {
            self.replay_describer = Some(self.describer.clone());
        }
        let replayed = self.replay_describer.as_mut().map(|describer| {
            describer.input(recorded.input.clone());
            Vec::from_iter(actions.iter().map(|action| describer.action(action.clone())))
        });
        if fault.is_none() {
            // They are the same, but not abridged.
            recorded.actions = Some(actions);
        }

        let mut step = Step::new(&mut self.describer, number, recorded);
        step.is_as_recorded = self.replay_describer.is_some();
        if !step.is_as_recorded {
            step.findings = Vec::from_iter(self.newly_stored(&step));
        }
        let replayed = if fault.is_some() { replayed } else { None };
        Ok(Step { changes: self.take_changes()?, fault, replayed, ..step })
    }

    /// Returns how the step differs from its recording, and fails if the machine cannot take it.
    fn feed(
        &mut self,
        decoded: Result<trace::Step<M>, TraceError>,
        out: &mut Vec<M::Action>,
    ) -> Result<Option<String>, String> {
        let step = decoded.map_err(|error| match error {
            // The line is sound, or it would not be in the recording.
            TraceError::Damaged { detail, .. } => format!("cannot be replayed: {detail}"),
            other => format!("cannot be replayed: {other}"),
        })?;
        match panic::catch_unwind(AssertUnwindSafe(|| step.replay(&mut self.machine, out))) {
            Ok(result) => Ok(result.err().map(|error| error.to_string())),
            Err(payload) => {
                let formatted = payload.downcast_ref::<String>().map(String::as_str);
                let message = formatted.or(payload.downcast_ref().copied()).unwrap_or_default();
                Err(format!("panics: {}", Excerpt::new(message)))
            }
        }
    }

    fn give_up(&mut self, number: usize, recorded: Recorded, cause: &str) -> Step {
        let unknown = |(name, from)| Change { name, from, to: "unknown".into() };
        Step {
            changes: std::mem::take(&mut self.state).into_iter().map(unknown).collect(),
            fault: Some(format!("step {number} {cause}")),
            ends_the_replay: true,
            ..Step::as_recorded(&mut self.describer, number, recorded)
        }
    }

    fn newly_stored(&mut self, step: &Step) -> Option<Item> {
        let is_stored = |id: &&String| {
            EventId::from_hex(id)
                .is_ok_and(|id| (self.is_stored)(&self.machine, step.unix.into(), &id))
        };
        let stored = step.items().flat_map(|item| &item.events).filter(is_stored);
        let events = stored.filter(|id| self.stored.insert(id.to_string())).cloned().collect();
        let item = Item { inner: Some("store"), kind: "stored".into(), events, ..Item::default() };
        (!item.events.is_empty()).then_some(item)
    }

    fn take_changes(&mut self) -> Result<Vec<Change>> {
        let before = std::mem::replace(&mut self.state, state_of(&self.machine)?);
        let gone = before.keys().filter(|name| !self.state.contains_key(*name));
        let value = |state: &State, name| state.get(name).map_or("none", |text| text).to_owned();
        let changed = self.state.keys().filter(|name| before.get(*name) != self.state.get(*name));
        let change = |name| {
            let (from, to) = (value(&before, name), value(&self.state, name));
            Change { name: String::clone(name), from, to }
        };
        Ok(changed.chain(gone).map(change).collect())
    }
}

fn state_of(machine: &impl Traceable) -> Result<State> {
    let mut state = State::new();
    flatten("", &to_value(machine.state())?, &mut state);
    Ok(state)
}

fn flatten(path: &str, value: &Value, state: &mut State) {
    match value {
        Value::Object(members) if text::duration(value).is_none() => {
            let dot = if path.is_empty() { "" } else { "." };
            for (name, value) in members.iter() {
                flatten(&[path, dot, name].concat(), value, state);
            }
        }
        _ => drop(state.insert(path.into(), text::brief(value))),
    }
}

//! A whole trace, replayed once and described, so that moving backwards costs nothing.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, IsTerminal};
use std::panic::{self, AssertUnwindSafe};

use anyhow::Result;
use nostr_sansio::trace::{self, Trace, Traceable};
use nostr_sansio::{EventId, Excerpt, Timestamp};
use serde::Serialize;
use serde_json::{Value, json, to_value};

use crate::item::{Describer, Item};
use crate::recorded::{self, Recorded};
use crate::text::{self, count};

const STEPS_PER_PROGRESS_LINE: usize = 1_000;

/// Each value of `retained_state()` under its dotted name.
pub type State = BTreeMap<String, String>;

#[derive(Default, Serialize)]
pub struct Timeline {
    pub machine: String,
    /// The traces' names, if it has several.
    pub nodes: Vec<String>,
    /// What to know before reading it: how long it is, and whatever went wrong.
    pub summary: Vec<String>,
    pub health: Health,
    /// The state before the first step.
    pub start: State,
    pub steps: Vec<Step>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    #[default]
    Exact,
    Differs(String),
    Damaged(String),
}

#[derive(Default, Serialize)]
pub struct Step {
    pub number: usize,
    /// Whose trace it is from, among several.
    pub node: Option<String>,
    /// On the driver's monotonic clock, or since the first step of several traces.
    pub time: String,
    /// The input's time, in microseconds, and its date.
    #[serde(skip)]
    pub at: u64,
    #[serde(skip)]
    pub unix: u64,
    pub input: Item,
    pub actions: Vec<Item>,
    pub changes: Vec<Change>,
    /// How the replay of this step went wrong, if it did.
    pub fault: Option<String>,
    /// The actions in the recording, if the replay has others.
    pub recorded: Option<Vec<Item>>,
    /// What shows only inside the machine: the events that it stored, and at the end those that wait.
    #[serde(skip)]
    pub findings: Vec<Item>,
    #[serde(skip)]
    pub is_as_recorded: bool,
    /// Whether the steps before it are gone.
    #[serde(skip)]
    pub follows_a_gap: bool,
}

#[derive(Serialize)]
pub struct Change {
    pub name: String,
    pub from: String,
    pub to: String,
}

impl Step {
    pub fn items(&self) -> impl Iterator<Item = &Item> {
        [&self.input].into_iter().chain(&self.actions)
    }

    fn new(number: usize, (at, unix): (u64, u64), mut input: Item, mut actions: Vec<Item>) -> Self {
        input.share_events(&mut actions);
        Self { number, time: text::seconds(at), at, unix, input, actions, ..Self::default() }
    }

    fn as_recorded(describer: &mut Describer, number: usize, step: Recorded) -> Self {
        let input = describer.input(step.input);
        let actions = step.actions.into_iter().flatten().map(|action| describer.action(action));
        let described = Self::new(number, (step.at, step.unix), input, actions.collect());
        Self { is_as_recorded: true, ..described }
    }
}

impl Timeline {
    /// Goes on past a step that differs, and keeps the steps before a damaged line or a panic.
    pub fn replay<M: Traceable>(text: &[u8]) -> Result<Self> {
        Self::replay_with::<M>(text, &Probe { is_stored: |_, _, _| false, waiting: |_| Vec::new() })
    }

    pub fn replay_with<M: Traceable>(text: &[u8], probe: &Probe<M>) -> Result<Self> {
        let trace = Trace::<M>::open(text)?;
        let mut player = Player::new(trace.start()?, probe.is_stored)?;
        let (start, mut steps, mut damage) = (player.state.clone(), Vec::new(), None);
        let mut unchecked = 0;
        for step in trace.steps() {
            match step {
                Ok(step) => {
                    unchecked += usize::from(!step.has_outcome());
                    steps.push(player.play(step)?);
                }
                Err(error) => damage = Some(format!("{error}; the steps before it are shown")),
            }
            if player.has_panicked {
                break;
            }
            if steps.len() % STEPS_PER_PROGRESS_LINE == 0 && io::stderr().is_terminal() {
                eprint!("{} steps…\r", steps.len());
            }
        }

        if let Some(last) = steps.last_mut().filter(|_| !player.has_panicked) {
            let waits = |(id, relays)| json!({ "waits": { "event_id": id, "relays": relays } });
            let waiting = (probe.waiting)(&player.machine).into_iter().map(waits);
            last.findings.extend(waiting.map(|finding| player.describer.action(finding)));
        }

        let fault = steps.iter().find_map(|step| step.fault.clone());
        if fault.is_some() {
            let (mut describer, (recording, _)) = (Describer::default(), recorded::steps(text));
            for (step, recorded) in steps.iter_mut().zip(recording) {
                let has_outcome = recorded.actions.is_some();
                let actions = Step::as_recorded(&mut describer, step.number, recorded).actions;
                step.recorded = (has_outcome && step.fault.is_some()).then_some(actions);
            }
        }
        let (health, verdict) = match (&damage, &fault) {
            (Some(damage), _) => (Health::Damaged(damage.clone()), "damaged"),
            (None, Some(fault)) => (Health::Differs(fault.clone()), "the replay differs"),
            (None, None) => (Health::Exact, "the replay matches"),
        };
        let summary = [
            Some(format!("{} trace, {}: {verdict}", M::NAME, count(steps.len(), "step"))),
            fault,
            damage,
            trace.is_cut_off().then(|| "its last line was cut off, and is left out".into()),
            (unchecked > 0)
                .then(|| format!("no outcome was recorded for {}", count(unchecked, "step"))),
        ];
        let summary = summary.into_iter().flatten().collect();
        Ok(Self { machine: M::NAME.into(), nodes: Vec::new(), summary, health, start, steps })
    }

    /// The end of a trace whose start is gone. It has no state.
    pub fn as_recorded(
        machine: &str,
        steps_before: usize,
        steps: Vec<Recorded>,
        damaged_line: Option<usize>,
    ) -> Self {
        let (machine, mut describer) = (text::word(machine), Describer::default());
        let describe = |(number, step)| Step::as_recorded(&mut describer, number, step);
        let mut steps = Vec::from_iter((1..).zip(steps).map(describe));
        if let Some(first) = steps.first_mut() {
            first.follows_a_gap = steps_before > 0;
        }
        let damage = damaged_line.map(|line| {
            format!("line {line} of the trace is damaged; the steps before it are shown")
        });
        let title =
            format!("{machine} trace, {}: as recorded, with no replay", count(steps.len(), "step"));
        let gone =
            (steps_before > 0).then(|| format!("{} gone", count(steps_before, "earlier step")));
        let summary = [Some(title), gone, damage.clone()].into_iter().flatten().collect();
        let health = damage.map_or(Health::Exact, Health::Damaged);
        Self { machine, summary, health, steps, ..Self::default() }
    }

    /// The state after this many steps.
    pub fn state_after(&self, steps: usize) -> BTreeMap<&String, &String> {
        let changes = self.steps[..steps].iter().flat_map(|step| &step.changes);
        let mut state = BTreeMap::from_iter(&self.start);
        state.extend(changes.map(|change| (&change.name, &change.to)));
        state
    }

    pub fn items(&self) -> impl Iterator<Item = &Item> {
        self.steps.iter().flat_map(Step::items)
    }
}

/// Ways to look into a machine, for what its actions do not show.
pub struct Probe<M> {
    pub is_stored: IsStored<M>,
    pub waiting: fn(&M) -> Vec<Waiting>,
}

/// An event in an outbox, with the relays that have yet to take it.
pub type Waiting = (EventId, Vec<String>);

type IsStored<M> = fn(&M, Timestamp, &EventId) -> bool;

struct Player<M> {
    machine: M,
    state: State,
    describer: Describer,
    is_stored: IsStored<M>,
    stored: HashSet<String>,
    has_panicked: bool,
}

impl<M: Traceable> Player<M> {
    fn new(machine: M, is_stored: IsStored<M>) -> Result<Self> {
        let state = state_of(&machine)?;
        let (describer, stored) = Default::default();
        Ok(Self { machine, state, describer, is_stored, stored, has_panicked: false })
    }

    fn play(&mut self, step: trace::Step<M>) -> Result<Step> {
        let (number, time) =
            (step.number, (step.now.monotonic.as_micros(), step.now.unix.as_secs()));
        let input = self.describer.input(to_value(&step.input)?);
        let mut out = Vec::new();
        let replay = AssertUnwindSafe(|| step.replay(&mut self.machine, &mut out));
        let (fault, changes) = match panic::catch_unwind(replay) {
            Ok(result) => (result.err().map(|error| error.to_string()), self.take_changes()?),
            Err(payload) => {
                self.has_panicked = true;
                let formatted = payload.downcast_ref::<String>().map(String::as_str);
                let message = formatted.or(payload.downcast_ref().copied()).unwrap_or_default();
                (Some(format!("step {number} panics: {}", Excerpt::new(message))), Vec::new())
            }
        };
        let actions = out.iter().map(|action| Ok(self.describer.action(to_value(action)?)));
        let step = Step::new(number, time, input, actions.collect::<Result<_>>()?);
        Ok(Step { findings: Vec::from_iter(self.newly_stored(&step)), changes, fault, ..step })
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
            members
                .iter()
                .for_each(|(name, value)| flatten(&[path, dot, name].concat(), value, state));
        }
        _ => drop(state.insert(path.into(), text::brief(value))),
    }
}

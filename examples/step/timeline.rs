//! A whole trace, replayed once and described, so that moving backwards costs nothing.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::panic::{self, AssertUnwindSafe};

use anyhow::Result;
use nostr_sansio::Excerpt;
use nostr_sansio::trace::{self, Trace, Traceable};
use serde::Serialize;
use serde_json::{Value, to_value};

use crate::item::{Describer, Item};
use crate::text::{self, count};

const STEPS_PER_PROGRESS_LINE: usize = 1_000;

/// Each value of `retained_state()` under its dotted name.
pub type State = BTreeMap<String, String>;

#[derive(Serialize)]
pub struct Timeline {
    pub machine: &'static str,
    /// What to know before reading it: how long it is, and whatever went wrong.
    pub summary: Vec<String>,
    pub health: Health,
    /// The state before the first step.
    pub start: State,
    pub steps: Vec<Step>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    Exact,
    Differs(String),
    Damaged(String),
}

#[derive(Serialize)]
pub struct Step {
    pub number: usize,
    /// On the driver's monotonic clock.
    pub time: String,
    pub input: Item,
    pub actions: Vec<Item>,
    pub changes: Vec<Change>,
    /// How the replay of this step went wrong, if it did.
    pub fault: Option<String>,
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
}

impl Timeline {
    /// Goes on past a step that differs, and keeps the steps before a damaged line or a panic.
    pub fn replay<M: Traceable>(trace: &[u8]) -> Result<Self> {
        let trace = Trace::<M>::open(trace)?;
        let mut player = Player::new(trace.start()?)?;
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

        let fault = steps.iter().find_map(|step| step.fault.clone());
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
        Ok(Self { machine: M::NAME, summary, health, start, steps })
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

struct Player<M> {
    machine: M,
    state: State,
    describer: Describer,
    has_panicked: bool,
}

impl<M: Traceable> Player<M> {
    fn new(machine: M) -> Result<Self> {
        let state = state_of(&machine)?;
        Ok(Self { machine, state, describer: Describer::default(), has_panicked: false })
    }

    fn play(&mut self, step: trace::Step<M>) -> Result<Step> {
        let (number, time) = (step.number, text::seconds(step.now.monotonic.as_micros()));
        let mut input = self.describer.input(to_value(&step.input)?);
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
        let mut actions: Vec<_> = actions.collect::<Result<_>>()?;
        input.share_events(&mut actions);
        Ok(Step { number, time, input, actions, changes, fault })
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

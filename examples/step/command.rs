//! The command language.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use nostr_sansio::{EventId, Excerpt};

use step::item::{Item, PARTIES};
use step::text::{count, join};
use step::timeline::{Step, Timeline};

pub const HELP: &str = "\
Commands:
  next [N], back [N]   show the next or the previous N steps, up to a breakpoint (n, b)
  goto N | end         show step N; 0 is the start (g)
  continue, reverse    skip forwards or backwards to a breakpoint (c, r)
  break peer N         stop where that peer comes up; also relay, source or link
  break event ID       stop where that event comes up; the first digits are enough
  break action KIND    stop at such an action or sent message, such as deliver or want
  break input KIND     stop at such an input or received message, such as tick or inv
  break, clear         list the breakpoints, or remove them all
  state                every size in retained_state() after this step (s)
  show                 this step with all its fields
  list                 every step
  why ID               that event's story, and why it went no further
  help, quit";

const MAX_HINTS: usize = 24;

pub enum Command {
    Next(usize),
    Back(usize),
    Goto(usize),
    Continue,
    Reverse,
    Break(Breakpoint),
    Breakpoints,
    Clear,
    State,
    Show,
    List,
    Why(String),
    Help,
    Quit,
}

impl Command {
    pub fn parse(line: &str, timeline: &Timeline) -> Result<Self> {
        let last = timeline.steps.len();
        let lowercase = line.to_lowercase();
        Ok(match *Vec::from_iter(lowercase.split_whitespace()) {
            [] | ["next" | "n"] => Self::Next(1),
            ["next" | "n", steps] => Self::Next(number(steps)?),
            ["back" | "b"] => Self::Back(1),
            ["back" | "b", steps] => Self::Back(number(steps)?),
            ["goto" | "g", "end"] => Self::Goto(last),
            ["goto" | "g", step] => {
                let step = number(step)?;
                ensure!(step <= last, "there is no step {step}: the last is {last}");
                Self::Goto(step)
            }
            ["continue" | "c"] => Self::Continue,
            ["reverse" | "r"] => Self::Reverse,
            ["break"] => Self::Breakpoints,
            ["break", "event", id] => Self::Break(Breakpoint::Event(event(id, timeline)?)),
            ["break", "action", kind] => Self::Break(Breakpoint::Action(kind.into())),
            ["break", "input", kind] => Self::Break(Breakpoint::Input(kind.into())),
            ["break", role, id] if PARTIES.contains(&role) => {
                Self::Break(Breakpoint::Party(format!("{role} {}", number::<u64>(id)?)))
            }
            ["clear"] => Self::Clear,
            ["state" | "s"] => Self::State,
            ["show"] => Self::Show,
            ["list"] => Self::List,
            ["why", id] => Self::Why(event(id, timeline)?),
            ["why"] => bail!("`why` needs an event's ID, or its first digits"),
            ["help" | "h" | "?"] => Self::Help,
            ["quit" | "q" | "exit"] => Self::Quit,
            _ => bail!("`{}` is not a command; `help` lists them", Excerpt::new(line)),
        })
    }
}

fn number<T: std::str::FromStr>(text: &str) -> Result<T> {
    text.parse().ok().with_context(|| format!("`{}` is not a whole number", Excerpt::new(text)))
}

/// The one event of the trace whose ID starts with these digits, or has this `note1` form. A
/// whole ID need not be in the trace.
fn event(text: &str, timeline: &Timeline) -> Result<String> {
    let start = EventId::parse(text).map_or_else(|_| text.into(), |id| id.to_hex());
    let named = timeline.items().flat_map(|item| &item.events);
    let found = BTreeSet::from_iter(named.filter(|id| id.starts_with(&start)));
    match *Vec::from_iter(found) {
        [id] => Ok(id.clone()),
        [] if EventId::from_hex(&start).is_ok() => Ok(start),
        [] => bail!("no step of this trace names the event `{}`", Excerpt::new(text)),
        ref ids => bail!("{} start with `{start}`; give more digits", count(ids.len(), "event ID")),
    }
}

pub enum Breakpoint {
    Party(String),
    Event(String),
    Action(String),
    Input(String),
}

impl Breakpoint {
    pub fn stops_at(&self, step: &Step) -> bool {
        // `TimedOut` from the API docs is as good as `timed_out` from a trace.
        let letters = |kind: &str| kind.to_lowercase().replace(['_', '-'], "");
        let is = |item: &Item, kind| item.kinds().any(|own| letters(own) == letters(kind));
        match self {
            Self::Party(party) => step.items().any(|item| item.party.as_ref() == Some(party)),
            Self::Event(event) => step.items().any(|item| item.events.contains(event)),
            Self::Action(kind) => step.actions.iter().any(|action| is(action, kind)),
            Self::Input(kind) => is(&step.input, kind),
        }
    }

    /// Says how often it stops, or what the trace has instead if it never does.
    pub fn describe(&self, timeline: &Timeline) -> String {
        let steps = timeline.steps.iter();
        let (name, others): (_, BTreeSet<&str>) = match self {
            Self::Party(party) => {
                (party.clone(), timeline.items().filter_map(|item| item.party.as_deref()).collect())
            }
            Self::Event(event) => (format!("event {event}"), BTreeSet::new()),
            Self::Action(kind) => {
                let actions = steps.flat_map(|step| &step.actions);
                (format!("action {kind}"), actions.flat_map(Item::kinds).collect())
            }
            Self::Input(kind) => {
                (format!("input {kind}"), steps.flat_map(|step| step.input.kinds()).collect())
            }
        };
        let stops = timeline.steps.iter().filter(|step| self.stops_at(step)).count();
        let mut line = format!("break on {}: {}", Excerpt::new(name), count(stops, "step"));
        if stops == 0 && !others.is_empty() {
            line += &format!("; this trace has {}", join(others.iter().take(MAX_HINTS), ", "));
        }
        line
    }
}

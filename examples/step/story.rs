//! The story of one event: who offered it, who was asked, what timed out and who was blamed.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use crate::item::Item;
use crate::text::join;
use crate::timeline::{Step, Timeline};

/// These name no event, but tell why an offer or a request came to nothing.
const SETBACKS: [&str; 4] = ["link_down", "disconnect", "gap", "failed"];
const PAUSES: [&str; 2] = ["pause_fetching", "resume_fetching"];

/// The part that an item plays, in the order in which a summary lists them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Published,
    OfferedBy,
    Asked,
    TimedOut,
    LackedBy,
    SentBy,
    Blamed,
    Delivered,
    Claimed,
    Admitted,
    Rejected,
    OfferedTo,
    WantedBy,
    SentTo,
}

impl Part {
    fn of(item: &Item, is_input: bool) -> Option<Self> {
        Some(match (is_input, item.message.as_ref().unwrap_or(&item.kind).as_str()) {
            (true, "publish" | "replay" | "live") => Self::Published,
            (true, "inv" | "inventory" | "offer") => Self::OfferedBy,
            (true, "want") => Self::WantedBy,
            (true, "dont_have") => Self::LackedBy,
            (true, "event" | "frame" | "push" | "invalid") => Self::SentBy,
            (true, "events" | "unverified_events" | "heard") => Self::SentBy,
            (false, "want") => Self::Asked,
            (false, "inv" | "inventory" | "offer") => Self::OfferedTo,
            (false, "event" | "frame" | "push" | "publish") if item.crosses => Self::SentTo,
            (false, "deliver" | "query_done" | "event" | "publish") => Self::Delivered,
            (false, "timed_out") => Self::TimedOut,
            (false, "misbehaved" | "bad_message") => Self::Blamed,
            (false, "claim") => Self::Claimed,
            (false, "admit") if item.party.is_none() => Self::Admitted,
            (false, "reject") => Self::Rejected,
            _ => return None,
        })
    }

    fn label(self) -> &'static str {
        match self {
            Self::Published => "published here",
            Self::OfferedBy => "offered by",
            Self::Asked => "asked",
            Self::TimedOut => "timed out",
            Self::LackedBy => "lacked by",
            Self::SentBy => "sent by",
            Self::Blamed => "blamed",
            Self::Delivered => "delivered",
            Self::Claimed => "claimed in",
            Self::Admitted => "admitted",
            Self::Rejected => "rejected",
            Self::OfferedTo => "offered to",
            Self::WantedBy => "wanted by",
            Self::SentTo => "sent to",
        }
    }
}

/// An item with its place in the trace.
#[derive(Clone, Copy)]
pub struct Scene<'a> {
    step: &'a Step,
    item: &'a Item,
    part: Option<Part>,
}

impl Scene<'_> {
    pub fn line(&self) -> String {
        let (Step { number, time, .. }, item) = (self.step, self.item);
        let label = self.part.map_or("", Part::label);
        // A batch's own line may be cut short before it gets to this event.
        let what = match item.events.len() {
            ..2 => item.line(),
            events => format!("{} among {events} events", item.heading()),
        };
        format!("step {number:<5} {time:>13}  {label:<14}  {what}")
    }
}

fn scenes(timeline: &Timeline) -> impl Iterator<Item = Scene<'_>> {
    timeline.steps.iter().flat_map(|step| {
        let scene = move |(at, item)| Scene { step, item, part: Part::of(item, at == 0) };
        step.items().enumerate().map(scene)
    })
}

/// What names the event, and what befell the peers that offered it while it was still missing.
pub fn tell<'a>(timeline: &'a Timeline, event: &str) -> Vec<Scene<'a>> {
    let (mut story, mut providers) = (Vec::new(), HashSet::new());
    let (mut pause, mut is_missing) = (None, true);
    for scene in scenes(timeline) {
        let Item { kind, party, events, .. } = scene.item;
        let is_awaited = is_missing && !providers.is_empty();
        if events.contains(event) {
            match scene.part {
                Some(Part::OfferedBy) if is_missing => {
                    story.extend(pause.take());
                    providers.insert(party);
                }
                Some(Part::Delivered | Part::Published) => is_missing = false,
                _ => {}
            }
            story.push(scene);
        } else if PAUSES.contains(&kind.as_str()) && !is_awaited {
            pause = Some(scene).filter(|_| kind == PAUSES[0]);
        } else if is_awaited
            && (PAUSES.contains(&kind.as_str())
                || SETBACKS.contains(&kind.as_str()) && providers.contains(party))
        {
            story.push(scene);
        }
    }
    story
}

/// A line for each part that someone played, such as `asked: peer 1 (step 4), peer 2 (step 6)`.
pub fn summarize(story: &[Scene]) -> Vec<String> {
    let mut parts = BTreeMap::<Part, BTreeSet<_>>::new();
    for Scene { step, item, part } in story {
        if let Some(part) = part {
            parts.entry(*part).or_default().insert((step.number, &item.party));
        }
    }
    let mention = |(step, party): &(usize, &Option<String>)| match party {
        Some(party) => format!("{party} (step {step})"),
        None => format!("step {step}"),
    };
    let line = |(part, who): (&Part, &BTreeSet<_>)| {
        format!("{}: {}", part.label(), join(who.iter().map(mention), ", "))
    };
    let has = |any: &[Part]| any.iter().any(|part| parts.contains_key(part));
    let is_held = has(&[Part::Delivered, Part::Published, Part::OfferedTo, Part::SentTo]);
    let is_lost = has(&[Part::OfferedBy, Part::SentBy]) && !is_held;
    parts.iter().map(line).chain(is_lost.then(|| "not delivered in this trace".into())).collect()
}

/// Every event's summary, in one pass over the trace.
pub fn summaries(timeline: &Timeline) -> BTreeMap<&str, Vec<String>> {
    let mut stories = BTreeMap::<&str, Vec<Scene>>::new();
    for scene in scenes(timeline) {
        scene.item.events.iter().for_each(|event| stories.entry(event).or_default().push(scene));
    }
    stories.into_iter().map(|(event, story)| (event, summarize(&story))).collect()
}

//! The part that each input and action plays in an event's story.

use std::collections::HashSet;

use step::item::Item;
use step::timeline::Step;

/// These name no event, but tell why an offer or a request came to nothing.
const SETBACKS: [&str; 4] = ["link_down", "disconnect", "gap", "failed"];
const PAUSES: [&str; 2] = ["pause_fetching", "resume_fetching"];

/// The part that an item plays, in the order in which a summary lists them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Published,
    OfferedBy,
    Asked,
    TimedOut,
    LackedBy,
    SentBy,
    Blamed,
    Delivered,
    Stored,
    Claimed,
    Admitted,
    Rejected,
    OfferedTo,
    WantedBy,
    SentTo,
    RefusedBy,
    Queued,
    LeftOutbox,
    Waits,
    Refused,
}

impl Part {
    fn of(item: &Item, is_input: bool) -> Option<Self> {
        let is_refusal = item.fields.get("accepted").is_some_and(|it| it == false);
        let outcome = item.fields.get("outcome");
        Some(match (is_input, item.message.as_ref().unwrap_or(&item.kind).as_str()) {
            (true, "publish" | "replay" | "live") => Self::Published,
            (true, "inv" | "inventory" | "offer") => Self::OfferedBy,
            (true, "want") => Self::WantedBy,
            (true, "dont_have") => Self::LackedBy,
            (true, "event" | "frame" | "push" | "invalid" | "aside") => Self::SentBy,
            (true, "events" | "unverified_events" | "heard") => Self::SentBy,
            (true, "published") if outcome.is_some_and(|it| it == "accepted") => Self::Stored,
            (true, "published") if outcome.is_some_and(|it| it != "duplicate") => Self::RefusedBy,
            (true, "ok") if is_refusal => Self::RefusedBy,
            (false, "publish_progress") if outcome.is_some_and(|it| it == "queued") => Self::Queued,
            (false, "save") => Self::Queued,
            (false, "done") => Self::LeftOutbox,
            (false, "waits") => Self::Waits,
            (false, "ok") if is_refusal => Self::Refused,
            (false, "published") if item.error().is_some() => Self::Refused,
            (false, "stored") => Self::Stored,
            (false, "want") => Self::Asked,
            (false, "inv" | "inventory" | "offer") => Self::OfferedTo,
            (false, "event" | "frame" | "push" | "publish" | "aside") if item.crosses => {
                Self::SentTo
            }
            (false, "deliver" | "query_done" | "event" | "publish") => Self::Delivered,
            (false, "timed_out") => Self::TimedOut,
            (false, "misbehaved" | "bad_message") => Self::Blamed,
            (false, "claim") => Self::Claimed,
            (false, "admit") if item.party.is_none() => Self::Admitted,
            (false, "reject") => Self::Rejected,
            _ => return None,
        })
    }

    pub fn shows_that_it_is_held(self) -> bool {
        use Part::*;
        matches!(self, Published | Delivered | Stored | OfferedTo | SentTo | Queued | Waits)
    }

    pub fn has_reason(self) -> bool {
        matches!(self, Self::RefusedBy | Self::LeftOutbox | Self::Refused)
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Published => "published here",
            Self::OfferedBy => "offered by",
            Self::Asked => "asked",
            Self::TimedOut => "timed out",
            Self::LackedBy => "lacked by",
            Self::SentBy => "sent by",
            Self::Blamed => "blamed",
            Self::Delivered => "delivered",
            Self::Stored => "stored",
            Self::RefusedBy => "refused by",
            Self::Queued => "in the outbox",
            Self::LeftOutbox => "left the outbox",
            Self::Waits => "still waits",
            Self::Refused => "refused",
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
    pub step: &'a Step,
    pub item: &'a Item,
    pub part: Option<Part>,
}

impl Scene<'_> {
    pub fn line(&self) -> String {
        let (Step { number, time, node, .. }, item) = (self.step, self.item);
        let label = self.part.map_or("", Part::label);
        // A batch's own line may be cut short before it gets to this event.
        let what = match item.events.len() {
            ..2 => item.line(),
            events => format!("{} among {events} events", item.heading()),
        };
        let node = node.as_ref().map_or(String::new(), |node| format!("  at {node}"));
        format!("step {number:<5} {time:>13}{node}  {label:<14}  {what}")
    }
}

pub fn all<'a>(steps: &[&'a Step]) -> impl Iterator<Item = Scene<'a>> {
    steps.iter().flat_map(|&step| {
        let scene = move |(at, item)| Scene { step, item, part: Part::of(item, at == 0) };
        step.items().chain(&step.findings).enumerate().map(scene)
    })
}

/// What names the event, and what befell the peers that offered it while it was still missing.
pub fn around<'a>(steps: &[&'a Step], event: &str) -> Vec<Scene<'a>> {
    let (mut story, mut providers) = (Vec::new(), HashSet::new());
    let (mut pause, mut is_missing) = (None, true);
    for scene in all(steps) {
        let Item { kind, party, events, .. } = scene.item;
        let is_awaited = is_missing && !providers.is_empty();
        if events.contains(event) {
            match scene.part {
                Some(Part::OfferedBy) if is_missing => {
                    story.extend(pause.take());
                    providers.insert(party);
                }
                Some(Part::Delivered | Part::Published | Part::Stored) => is_missing = false,
                _ => {}
            }
            story.push(scene);
        } else if PAUSES.contains(&kind.as_str()) && !is_awaited {
            pause = (kind == PAUSES[0]).then_some(scene);
        } else if is_awaited
            && (PAUSES.contains(&kind.as_str())
                || SETBACKS.contains(&kind.as_str()) && providers.contains(party))
        {
            story.push(scene);
        }
    }
    story
}

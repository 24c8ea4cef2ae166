//! The story of one event at each node: what happened to it, and why the rest did not.

use std::collections::{BTreeMap, BTreeSet};

use nostr_sansio::{RelayUrl, VerifiedEvent};

use crate::requests::{self, Requests};
use crate::scene::{self, Part, Scene};
use crate::silence::Links;
use step::text::{self, join};
use step::timeline::{Step, Timeline};

/// One trace's part in a timeline.
struct Node<'a> {
    name: Option<&'a str>,
    steps: Vec<&'a Step>,
    links: Links<'a>,
    requests: Requests,
}

fn nodes(timeline: &Timeline) -> Vec<Node<'_>> {
    let names = timeline.nodes.iter().map(|name| Some(name.as_str()));
    let node = |name| {
        let steps = Vec::from_iter(timeline.steps.iter().filter(|it| it.node.as_deref() == name));
        Node { name, links: Links::read(&steps), requests: Requests::read(&steps), steps }
    };
    names.chain(timeline.nodes.is_empty().then_some(None)).map(node).collect()
}

/// The summary, and every scene that concerns the event, in order.
pub fn tell<'a>(timeline: &'a Timeline, id: &str) -> (Vec<String>, Vec<Scene<'a>>) {
    let nodes = nodes(timeline);
    let stories = Vec::from_iter(nodes.iter().map(|node| scene::around(&node.steps, id)));
    let mut scenes = stories.concat();
    scenes.sort_by_key(|scene| scene.step.number);
    (summarize_all(&nodes, &stories, id), scenes)
}

/// Every event's summary, in one pass over the timeline.
pub fn summaries(timeline: &Timeline) -> BTreeMap<&str, Vec<String>> {
    let (nodes, mut stories) = (nodes(timeline), BTreeMap::new());
    for (at, node) in nodes.iter().enumerate() {
        for scene in scene::all(&node.steps) {
            for id in &scene.item.events {
                let by_node = stories.entry(id.as_str());
                by_node.or_insert_with(|| vec![Vec::new(); nodes.len()])[at].push(scene);
            }
        }
    }
    stories.into_iter().map(|(id, stories)| (id, summarize_all(&nodes, &stories, id))).collect()
}

/// A node's lines are set in under its name, if it has one.
fn summarize_all(nodes: &[Node], stories: &[Vec<Scene>], id: &str) -> Vec<String> {
    let event = stories.iter().flatten().find_map(|scene| scene.item.event(id));
    let mut holders = BTreeSet::new();
    for (node, story) in nodes.iter().zip(stories) {
        let crossed =
            story.iter().filter(|it| matches!(it.part, Some(Part::SentBy | Part::SentTo)));
        holders.extend(crossed.filter_map(|scene| node.requests.url_of(scene.item)));
    }
    let mut lines = Vec::new();
    for (node, story) in nodes.iter().zip(stories) {
        let indent = if node.name.is_some() { "  " } else { "" };
        lines.extend(node.name.map(|name| format!("at {name}:")));
        let own = happenings(node, story).into_iter().chain(silences(node, story, event.as_ref()));
        let own = own.chain(omissions(node, story, event.as_ref(), &holders));
        lines.extend(own.map(|line| format!("{indent}{line}")));
    }
    lines
}

/// A line for each part that someone played, such as `asked: peer 1 (step 4), peer 2 (step 6)`.
fn happenings(node: &Node, story: &[Scene]) -> Vec<String> {
    let mut parts = BTreeMap::<Part, BTreeSet<_>>::new();
    for Scene { step, item, part } in story {
        if let Some(part) = part.filter(|part| *part != Part::Waits) {
            let reason = if part.has_reason() { item.reason().map(text::brief) } else { None };
            let url = node.requests.url_of(item).map(|url| {
                text::join([url.as_str()].into_iter().chain(item.far.as_deref()), " = ")
            });
            parts.entry(part).or_default().insert((step.number, url.or(item.who()), reason));
        }
    }
    let mention = |(step, who, reason): &(usize, Option<String>, Option<String>)| {
        let reason = reason.as_ref().map_or(String::new(), |reason| format!(" with {reason}"));
        match who {
            Some(who) => format!("{who} (step {step}){reason}"),
            None => format!("step {step}{reason}"),
        }
    };
    let line = |(part, who): (&Part, &BTreeSet<_>)| {
        format!("{}: {}", part.label(), join(who.iter().map(mention), ", "))
    };
    parts.iter().map(line).collect()
}

/// Why no answer has had the event. The `holders` are the relays that are known to have it.
fn omissions(
    node: &Node,
    story: &[Scene],
    event: Option<&VerifiedEvent>,
    holders: &BTreeSet<&RelayUrl>,
) -> Vec<String> {
    if story.iter().any(|scene| scene.part == Some(Part::Delivered)) {
        return Vec::new();
    }
    let mut lines = event.map(|event| node.requests.cut(event)).unwrap_or_default();
    if story.is_empty() {
        lines.extend(node.requests.unasked(event, holders));
    }
    lines
}

/// `event` is there if any trace has the whole of it.
fn silences(node: &Node, story: &[Scene], event: Option<&VerifiedEvent>) -> Vec<String> {
    let first = |is_it: &dyn Fn(Part) -> bool| story.iter().find(|it| it.part.is_some_and(is_it));
    let is_refused = |scene: &Scene| {
        scene.part == Some(Part::Published)
            && story
                .iter()
                .any(|it| it.step.number == scene.step.number && it.part == Some(Part::Refused))
    };
    let is_held = |it: &&Scene| it.part.is_some_and(Part::shows_that_it_is_held) && !is_refused(it);
    if let Some(held) = story.iter().find(is_held) {
        let unsent = event.map(|event| node.links.unsent(story, held.step.number, event));
        let waits = first(&|part| part == Part::Waits).map(|scene| {
            format!("still waits in the outbox, for {}", text::json(&scene.item.fields["relays"]))
        });
        let has_left = first(&|part| matches!(part, Part::OfferedTo | Part::SentTo)).is_some();
        let unlinked =
            if has_left { None } else { event.and_then(|event| node.links.unlinked(event)) };
        let unfetched = node.links.unfetched(story);
        return unsent
            .into_iter()
            .flatten()
            .chain(unfetched)
            .chain(unlinked)
            .chain(waits)
            .collect();
    }
    let [offered, asked, sent, blamed] = [Part::OfferedBy, Part::Asked, Part::SentBy, Part::Blamed]
        .map(|part| first(&|it| it == part));
    let reason = match (offered, asked, sent) {
        (None, _, None) if !story.is_empty() => return Vec::new(),
        (None, _, None) if node.links.is_start_gone => {
            return vec!["not in the steps that remain of this trace".into()];
        }
        (None, _, None) => {
            let unwanted = node.links.unwanted(event).or_else(|| node.links.unlinked(event?));
            return ["never heard of here".into()].into_iter().chain(unwanted).collect();
        }
        (Some(Scene { step, item, .. }), None, None) => {
            let unwanted = event.and_then(|event| node.links.unwanted(Some(event)));
            unwanted.or_else(|| Some(node.links.unasked(step.number, item.party.as_deref())))
        }
        (.., Some(sent)) if blamed.is_none() => {
            let dismissed = dismissal(story, sent).map(|step| {
                let unwanted = event.and_then(|event| node.links.unwanted(Some(event)));
                let by_rule = "dropped: by policy, or as expired, deleted, replaced or private";
                format!("{} (step {step})", unwanted.as_deref().unwrap_or(by_rule))
            });
            event.and_then(|event| requests::ahead(event, sent.step)).or(dismissed)
        }
        _ => None,
    };
    let verdict = match sent {
        Some(sent) if sent.step.is_as_recorded => {
            "not delivered, but it takes a replay to see a store in memory"
        }
        _ => "not delivered in this trace",
    };
    reason.into_iter().chain([verdict.into()]).collect()
}

/// The step from `sent` on at which the mesh put the event aside.
fn dismissal(story: &[Scene], sent: &Scene) -> Option<usize> {
    let later = story.iter().map(|scene| scene.step).filter(|step| step.number >= sent.step.number);
    let dismisses = |step: &&Step| step.changes.iter().any(|it| it.name.ends_with("dismissed_ids"));
    later.filter(|step| !step.is_as_recorded).filter(dismisses).map(|step| step.number).next()
}

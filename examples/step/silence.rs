//! Why an event did not move on: the reasons for what is not in a node's steps.

use std::collections::{BTreeMap, BTreeSet};

use nostr_sansio::filter::{CompiledFilter, Lanes, Shards, parse_filter};
use nostr_sansio::{Filter, VerifiedEvent};
use serde::Deserialize;
use serde_json::Value;

use crate::scene::{Part, Scene};
use step::item::Item;
use step::text::{self, join};
use step::timeline::Step;

/// The causes of a `gap` that keep events from going out.
const OUTBOUND: [&str; 4] = ["too_large_to_send", "backlog_full", "evicted", "link_down"];

/// What one node's steps say of its mesh links. It is read once, for all events.
#[derive(Default)]
pub struct Links<'a> {
    /// Then subscriptions may be open that no step shows.
    pub is_start_gone: bool,
    peers: BTreeMap<&'a str, Peer<'a>>,
    /// By name, as this node has sent them.
    own: BTreeMap<&'a str, Subscription<'a>>,
    /// Each pause in fetching, by its first and last step.
    pauses: Vec<(usize, usize)>,
    /// The lanes that the links have brought, from each step on.
    covered: Vec<(usize, Lanes)>,
}

#[derive(Default)]
struct Peer<'a> {
    label: String,
    has_trace: bool,
    /// The step at which its last link ended.
    left_at: Option<usize>,
    subscriptions: Vec<Subscription<'a>>,
    gaps: Vec<(usize, &'a str)>,
}

struct Subscription<'a> {
    name: &'a str,
    /// As they were sent, and compiled.
    sent: &'a Value,
    filters: Vec<(CompiledFilter, Option<usize>)>,
    refusal: Option<&'a Value>,
    opened_at: usize,
    closed_at: Option<usize>,
}

impl<'a> Subscription<'a> {
    fn read(item: &'a Item, opened_at: usize) -> Option<Self> {
        let (name, sent) =
            (item.fields.get("subscription")?.as_str()?, item.fields.get("filters")?);
        let filters = sent.as_array()?.iter().filter_map(|it| parse_filter(&it.to_string()).ok());
        let filters = filters.map(|it: Filter| (CompiledFilter::new(&it), it.limit)).collect();
        let refusal = item.error();
        Some(Self { name, sent, filters, refusal, opened_at, closed_at: None })
    }

    fn matches(&self, event: &VerifiedEvent) -> bool {
        Shards::of_subscription(self.name).contains(Shards::of(&event.author()))
            && self.filters.iter().any(|(filter, _)| filter.matches(event))
    }

    fn describe(&self) -> String {
        format!("subscription {} is {}", self.name(), text::json(self.sent))
    }

    fn name(&self) -> String {
        text::brief(&self.name.into())
    }
}

impl<'a> Links<'a> {
    pub fn read(steps: &[&'a Step]) -> Self {
        let is_start_gone = steps.first().is_some_and(|step| step.follows_a_gap);
        let mut links = Self { is_start_gone, ..Self::default() };
        for step in steps {
            for (at, item) in step.items().enumerate().filter(|(_, item)| item.is_of_the_mesh()) {
                links.note(step.number, item, at == 0);
            }
        }
        links
    }

    fn note(&mut self, step: usize, item: &'a Item, is_input: bool) {
        match (item.kind.as_str(), self.pauses.last_mut()) {
            ("pause_fetching", _) => self.pauses.push((step, usize::MAX)),
            ("resume_fetching", Some((_, end @ usize::MAX))) => *end = step,
            ("lanes", _) if is_input => {
                let lanes = item.fields.get("covered").and_then(|it| Lanes::deserialize(it).ok());
                self.covered.extend(lanes.map(|lanes| (step, lanes)));
            }
            _ => {}
        }
        let Some(party) = item.party.as_deref().filter(|party| party.starts_with("peer")) else {
            return;
        };
        let peer = self.peers.entry(party).or_default();
        if peer.label.is_empty() || item.far.is_some() {
            (peer.label, peer.has_trace) = (item.who().unwrap_or_default(), item.far.is_some());
        }
        let name = item.fields.get("subscription").and_then(Value::as_str);
        let mut close = |name: Option<&str>| {
            let named =
                peer.subscriptions.iter_mut().filter(|it| name.is_none_or(|n| n == it.name));
            for it in named {
                _ = it.closed_at.get_or_insert(step);
            }
        };
        match (is_input, item.message.as_ref().unwrap_or(&item.kind).as_str()) {
            (true, "link_up") => {
                close(None);
                peer.left_at = None;
            }
            (true, "link_down") => {
                close(None);
                peer.left_at = Some(step);
            }
            (true, "close") => close(name),
            (false, "peer_subscribed") => {
                close(name);
                peer.subscriptions.extend(Subscription::read(item, step));
            }
            (false, "req") => {
                self.own.extend(Subscription::read(item, step).map(|it| (it.name, it)))
            }
            (false, "gap") => {
                peer.gaps
                    .extend(item.fields.get("cause").and_then(Value::as_str).map(|it| (step, it)));
            }
            _ => {}
        }
    }

    /// A line for each peer that never heard of an event which the node has had since `held_at`.
    pub fn unsent(&self, story: &[Scene], held_at: usize, event: &VerifiedEvent) -> Vec<String> {
        let told = |party: &str| {
            story
                .iter()
                .any(|it| it.item.is_of_the_mesh() && it.item.party.as_deref() == Some(party))
        };
        let arrivals =
            story.iter().filter(|it| matches!(it.part, Some(Part::OfferedBy | Part::SentBy)));
        let hops = arrivals.map(|scene| scene.item.hops_of(&event.id().to_hex())).max().flatten();
        let is_in_mesh = story.iter().any(|scene| scene.item.is_of_the_mesh());
        let untold = self.peers.iter().filter(|(party, _)| !told(party));
        // Of the peers that had left, only those whose traces are shown are of interest.
        let present =
            untold.filter(|(_, peer)| peer.has_trace || peer.left_before(held_at).is_none());
        let line = |(_, peer): (_, &Peer)| {
            let reason = match peer.left_before(held_at) {
                Some(step) => Some(format!("its link had ended (step {step})")),
                None if self.is_start_gone => {
                    Some("the reason may be in the steps that are gone".into())
                }
                None => peer.reason(held_at, event),
            };
            let reason = reason.unwrap_or_else(|| match hops {
                Some(1) => "it came with no hop to spare".into(),
                _ if !is_in_mesh => "it was not given to the mesh".into(),
                _ => "the link or the trace ended first".into(),
            });
            format!("not offered to {}: {reason}", peer.label)
        };
        present.map(line).collect()
    }

    /// A line for each peer that was offered the event, and whose link ended before it asked.
    pub fn unfetched(&self, story: &[Scene]) -> Vec<String> {
        let line = |(party, peer): (&&str, &Peer)| {
            let mut own = story.iter().filter(|it| it.item.party.as_deref() == Some(*party));
            let is_only_offered = own.clone().all(|it| it.part == Some(Part::OfferedTo));
            let (offer, left_at) = (own.next()?, peer.left_at?);
            (is_only_offered && left_at > offer.step.number).then(|| {
                format!(
                    "not sent to {}: it had not asked when its link ended (step {left_at})",
                    peer.label
                )
            })
        };
        self.peers.iter().filter_map(line).collect()
    }

    /// Why an offer at this step was never taken up.
    pub fn unasked(&self, offered_at: usize, party: Option<&str>) -> String {
        let pause = self.pauses.iter().find(|(from, to)| *from < offered_at && *to == usize::MAX);
        let mut gaps =
            party.and_then(|party| self.peers.get(party)).into_iter().flat_map(|it| &it.gaps);
        match (pause, gaps.find(|(step, cause)| *step >= offered_at && !OUTBOUND.contains(cause))) {
            (Some((from, _)), _) => format!("not asked: fetching is paused (step {from})"),
            (None, Some((step, cause))) => format!("not asked: a gap, {cause} (step {step})"),
            (None, None) => {
                "not asked: it was not wanted, or the link or the trace ended first".into()
            }
        }
    }

    /// That the node has lanes, and ended with no link into any of the event's.
    pub fn unlinked(&self, event: &VerifiedEvent) -> Option<String> {
        let lanes = Lanes::of(event);
        let without = self.covered.iter().rev().take_while(|(_, covered)| !covered.meets(&lanes));
        let (step, _) = without.last()?;
        Some(format!(
            "no link into its lanes: no neighbour carries its shard or a topic of it (step {step})"
        ))
    }

    /// This node's own subscriptions, unless one of them is known to match.
    pub fn unwanted(&self, event: Option<&VerifiedEvent>) -> Option<String> {
        let own = join(self.own.values().map(Subscription::describe), "; ");
        match event {
            _ if self.peers.is_empty() || self.is_start_gone => None,
            _ if own.is_empty() => Some("not asked for: no subscription was sent to a peer".into()),
            None => Some(format!("asked of peers: {own}")),
            Some(event) if self.own.values().any(|it| it.matches(event)) => None,
            Some(_) => Some(format!("not asked for: no subscription matches; {own}")),
        }
    }
}

impl Peer<'_> {
    fn left_before(&self, step: usize) -> Option<usize> {
        self.left_at.filter(|left| *left <= step)
    }

    /// `None` if the peer's own doings and the link's gaps do not tell.
    fn reason(&self, held_at: usize, event: &VerifiedEvent) -> Option<String> {
        let open =
            self.subscriptions.iter().filter(|it| it.closed_at.is_none_or(|at| at > held_at));
        let matching = Vec::from_iter(open.clone().filter(|it| it.matches(event)));
        let Some(first) = matching.iter().find(|it| it.refusal.is_none()).or(matching.first())
        else {
            let all = join(BTreeSet::from_iter(open.map(Subscription::describe)), "; ");
            return Some(match all.is_empty() {
                true => "it has no subscription".into(),
                false => format!("no subscription matches; its {all}"),
            });
        };
        let (name, opened_at) = (first.name(), first.opened_at);
        if let Some(refusal) = first.refusal {
            let refusal = text::brief(refusal);
            return Some(format!(
                "its subscription {name} was refused, {refusal} (step {opened_at})"
            ));
        }
        let mut gaps = self.gaps.iter().filter(|(step, _)| *step >= held_at.max(opened_at));
        if let Some((step, cause)) = gaps.find(|(_, cause)| OUTBOUND.contains(cause)) {
            return Some(format!("a gap, {cause} (step {step})"));
        }
        let has_limit =
            first.filters.iter().any(|(it, limit)| limit.is_some() && it.matches(event));
        let after =
            if has_limit { "with a limit" } else { "when it had the event or we no longer did" };
        (opened_at > held_at)
            .then(|| format!("its subscription {name} came later (step {opened_at}), {after}"))
    }
}

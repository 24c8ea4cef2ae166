//! The mesh's side of lanes: which of them its filters need, whether they are covered, and the
//! evidence by which the membership replaces links.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec;
use alloc::vec::Vec;
use core::time::Duration;

use nostr::filter::{Filter, SingleLetterTag};

use super::reqs::{Purpose, Req};
use crate::event::VerifiedEvent;
use crate::filter::{
    CompiledFilter, LaneNews, LanePlan, Lanes, MAX_TOPICS, Shards, TagCondition, Topic,
};
use crate::id::{PeerId, RequestId};
use crate::json;
use crate::mesh::action::Action;
use crate::mesh::slot::{Peer, PerPeer};
use crate::mesh::step::Step;
use crate::time::Instant;

const PERIOD: Duration = Duration::from_secs(30);
const MAX_AUDITED: usize = 256;
const MAX_PUBLISHED_TOPICS: usize = 64;

/// The state of a mesh that has been given a plan.
#[derive(Clone, Debug, Default)]
pub(super) struct Member {
    pub(super) plan: LanePlan,
    /// What the membership was last told.
    wanted: Option<Lanes>,
    /// The requests that have been reported as not covered.
    uncovered: BTreeSet<Option<RequestId>>,
    /// Peers from outside the overlay that subscribe to everything, and so count as full nodes.
    full_peers: BTreeSet<PeerId>,
    /// What has been reported as published, and until when that stands.
    published: (Lanes, Instant),
    audit: Audit,
}

#[derive(Clone, Debug, Default)]
struct Audit {
    due: Option<Instant>,
    events: Vec<Lanes>,
    heard: PerPeer<()>,
}

/// What the open subscriptions ask of the network.
pub(super) struct Wants {
    pub(super) lanes: Lanes,
    /// A member carries a topic whole. These fetch what its own narrower filters leave out.
    pub(super) to_carry: Vec<Filter>,
}

impl Member {
    /// The oldest subscriptions get the topics. With no room for a filter's, it needs every shard.
    pub(super) fn wants(&self, reqs: &[Req], may_join: bool) -> Wants {
        let (mut lanes, mut to_carry) = (Lanes::default(), BTreeMap::<u8, Vec<&str>>::new());
        let subscriptions = reqs.iter().filter(|req| req.purpose.delivers());
        for filter in subscriptions.flat_map(|req| &req.filters) {
            let condition = if may_join { self.topic_condition(filter) } else { None };
            let joined = condition.and_then(|condition| {
                let new = Vec::from_iter(topics(condition).filter(|t| !lanes.topics.contains(t)));
                (lanes.topics.len() + new.len() <= MAX_TOPICS).then_some((condition, new))
            });
            let Some((condition, new)) = joined else {
                lanes.shards |= shards(filter);
                continue;
            };
            lanes.topics.extend(new);
            if filter.conditions() > 1 || filter.limit.is_some() {
                to_carry
                    .entry(condition.letter)
                    .or_default()
                    .extend(condition.values.iter().map(|v| &**v));
            }
        }
        let to_carry = to_carry.into_iter().map(|(letter, values)| {
            let letter = SingleLetterTag::from_byte(letter).expect("it came from a filter");
            let unescaped = |value| json::unquote(&["\"", value, "\""].concat()).into_owned();
            Filter::new().custom_tags(letter, values.into_iter().map(unescaped))
        });
        Wants { lanes, to_carry: to_carry.collect() }
    }

    /// The shortest list of tag values by which a filter may be served.
    fn topic_condition<'a>(&self, filter: &'a CompiledFilter) -> Option<&'a TagCondition> {
        let is_fit = |tag: &&TagCondition| {
            tag.values.len() <= MAX_TOPICS
                && (self.plan.p_lanes || !tag.letter.eq_ignore_ascii_case(&b'p'))
        };
        let condition = filter.tags.iter().filter(is_fit).min_by_key(|tag| tag.values.len());
        if filter.authors.is_none() && filter.ids.is_none() { condition } else { None }
    }

    pub(super) fn report_wants(&mut self, step: &mut Step<'_>, lanes: Lanes) {
        if self.wanted.as_ref() != Some(&lanes) {
            step.out.emit(Action::Lanes { news: LaneNews::Wanted(lanes.clone()) });
            self.wanted = Some(lanes);
        }
    }

    /// Reports each request, among those that these REQs belong to, whose coverage has changed.
    pub(super) fn report_coverage(&mut self, step: &mut Step<'_>, reqs: &[Req]) {
        for reqs in reqs.chunk_by(|a, b| a.purpose == b.purpose) {
            if reqs[0].purpose.only_carries() {
                continue;
            }
            let request = reqs[0].purpose.request();
            let is_covered = reqs.iter().flat_map(|req| &req.filters).all(|f| self.covers(f));
            let has_changed = match is_covered {
                true => self.uncovered.remove(&request),
                false => self.uncovered.insert(request),
            };
            if has_changed {
                step.out.emit(Action::Coverage { request, is_covered });
            }
        }
    }

    fn covers(&self, filter: &CompiledFilter) -> bool {
        let covered = &self.plan.covered;
        let is_covered = |tag: &TagCondition| topics(tag).all(|t| covered.topics.contains(&t));
        !self.full_peers.is_empty()
            || covered.shards.contains(shards(filter))
            || filter.tags.iter().any(is_covered)
    }

    pub(super) fn forget(&mut self, request: RequestId) {
        self.uncovered.remove(&Some(request));
    }

    /// Returns whether that is a change.
    pub(super) fn set_full(&mut self, peer: PeerId, is_full: bool) -> bool {
        if is_full { self.full_peers.insert(peer) } else { self.full_peers.remove(&peer) }
    }

    pub(super) fn note_published(&mut self, step: &mut Step<'_>, event: &VerifiedEvent) {
        let (known, until) = &mut self.published;
        if step.now >= *until || known.topics.len() >= MAX_PUBLISHED_TOPICS {
            (*known, *until) = (Lanes::default(), step.now + PERIOD);
        }
        let lanes = Lanes::of(event);
        let new =
            Vec::from_iter(lanes.topics.iter().filter(|t| !known.topics.contains(t)).copied());
        if !known.shards.contains(lanes.shards) || !new.is_empty() {
            known.shards |= lanes.shards;
            known.topics.extend(new);
            step.out.emit(Action::Lanes { news: LaneNews::Published(lanes) });
        }
    }

    pub(super) fn note_heard(&mut self, peer: Peer) {
        self.audit.heard.get_or_insert_with(peer, || ());
    }

    /// An audit goes out with the first event after its period, so a quiet node needs no timer.
    pub(super) fn note_new(
        &mut self,
        step: &mut Step<'_>,
        event: &VerifiedEvent,
        is_reliable: impl Fn(Peer) -> bool,
    ) {
        if self.audit.due.is_some_and(|due| due <= step.now) {
            let Audit { events, heard, .. } = core::mem::take(&mut self.audit);
            let heard = step.peers.linked().filter(|&p| heard.get(p).is_some() && is_reliable(p));
            let heard = heard.map(|peer| step.peers.id(peer)).collect();
            step.out.emit(Action::Lanes { news: LaneNews::Audit { events, heard } });
        }
        self.audit.due.get_or_insert(step.now + PERIOD);
        if self.audit.events.len() < MAX_AUDITED {
            self.audit.events.push(Lanes::of(event));
        }
    }

    /// The REQ for the shards that it carries, unless the standing subscription fetches them anyway.
    pub(super) fn shard_req(&self, reqs: &[Req]) -> Option<(Purpose, Vec<Filter>)> {
        let standing = reqs.iter().filter(|req| req.purpose == Purpose::Standing);
        let has_all = standing.flat_map(|req| &req.filters).any(CompiledFilter::is_everything);
        (self.plan.carried != Shards::NONE && !has_all)
            .then(|| (Purpose::Shards(self.plan.carried), vec![Filter::new()]))
    }
}

fn topics(TagCondition { letter, values }: &TagCondition) -> impl Iterator<Item = Topic> {
    values.iter().map(|value| Topic::of_escaped(*letter, value))
}

/// The shards in which a filter's events may be.
fn shards(filter: &CompiledFilter) -> Shards {
    let Some(authors) = &filter.authors else { return Shards::ALL };
    authors.iter().fold(Shards::NONE, |shards, key| shards | Shards::of_start(key[0]))
}

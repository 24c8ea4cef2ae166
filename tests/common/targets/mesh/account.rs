//! What each peer has said and been told, and the actions that this allows.

use std::collections::{BTreeMap, BTreeSet};

use nostr_sansio::filter::{CompiledFilter, Shards};
use nostr_sansio::mesh::{
    Action, Admission, Config, Dialect, DisconnectReason, Input, Offence, Payload, Verdict,
};
use nostr_sansio::wire::{Inventory, compact};
use nostr_sansio::{
    Bytes, EventId, Filter, Instant, LinkId, PeerId, RequestId, SubscriptionId, VerifiedEvent,
};

use super::super::rig::Step;
use super::super::universe::{self, is_expired, matches_any};
use super::records::{self, Message};
use super::replies::Replies;

#[derive(Default)]
pub struct Account {
    pub links: BTreeMap<LinkId, Link>,
    pub peers: BTreeMap<PeerId, Conduct>,
    own_filters: BTreeMap<RequestId, Vec<Filter>>,
    /// Those among them that are queries.
    queries: BTreeSet<RequestId>,
    /// Events that may be cached.
    held: BTreeSet<EventId>,
    /// The shards that the mesh is to carry, and what has come of them.
    shards: Shards,
    carried: BTreeSet<EventId>,
    /// When each event was last delivered or published, and how many had been by then.
    remembered: BTreeMap<EventId, (Instant, usize)>,
    rememberings: usize,
    /// The publishes that have had no outcome.
    pub waiting: BTreeMap<RequestId, EventId>,
    pub replies: Replies,
}

pub struct Link {
    peer: PeerId,
    pub dialect: Dialect,
    pub is_upgraded: bool,
    is_congested: bool,
    subscriptions: BTreeMap<SubscriptionId, Vec<Filter>>,
    /// What we have offered or pushed on it, and not served since.
    promised: BTreeSet<EventId>,
}

#[derive(Default)]
pub struct Conduct {
    /// Its offers, and its pushes, which may count as offers.
    pub offered: BTreeSet<EventId>,
    pub misannounced: BTreeSet<EventId>,
    /// What it has said that it will not serve.
    pub disowned: BTreeSet<EventId>,
    /// It has sent a record that does not decode, so the account cannot tell what that claimed.
    pub is_garbled: bool,
    /// Its offers and pushes, which a compact link limits.
    pub announcements: usize,
    /// It has sent a `Sync`, whose payload may be looked into later.
    pub has_synced: bool,
    /// The WANTs that it has not answered and is not excused from.
    pub owed: BTreeMap<EventId, (LinkId, Instant)>,
}

/// The peer behind an input, and what it said. That is `None` if it was invalid.
pub type Cause = Option<(PeerId, Option<Message>)>;

impl Account {
    pub fn book(&mut self, config: &Config, step: &Step<'_, Self>) {
        let cause = self.cause(config, step.input);
        let answered = self.note_said(step, &cause);
        self.note_input(step, &cause);
        self.note_held(step);
        for action in step.actions {
            match action {
                Action::Send { link, record, .. } => self.check_sent(config, step, *link, record),
                Action::Disconnect { link, reason, .. } => {
                    let link = self.links.remove(link).unwrap();
                    if *reason == DisconnectReason::OldDialect {
                        assert!(config.upgrade && !link.is_upgraded);
                        assert!(lists_only_version_1(step.input));
                    }
                }
                Action::Upgraded { peer, .. } => {
                    let link = self.links.values_mut().find(|link| link.peer == *peer).unwrap();
                    assert!(config.upgrade && !std::mem::replace(&mut link.is_upgraded, true));
                    assert!(!lists_only_version_1(step.input));
                }
                Action::Admit { request, peer, event, .. } => {
                    assert_eq!(cause.as_ref().map(|cause| cause.0), Some(*peer));
                    let is_verified = matches!(event, Payload::Verified(_));
                    assert_eq!(is_verified, config.admission == Admission::Reviewed);
                    self.replies.admits.push((*request, *peer, event.clone()));
                }
                Action::Answer { request, event, .. } => {
                    assert!(self.queries.contains(request) && !is_expired(event, step.now));
                    assert!(matches_any(&self.own_filters[request], event));
                }
                Action::Deliver { peer, event, .. } => {
                    let (sender, said) = cause.as_ref().expect("no peer has spoken");
                    let has_come =
                        matches!(said, Some(Message::Event { event: sent, .. }) if sent == event);
                    assert!(sender == peer && (has_come || self.carried.contains(&event.id())));
                    self.check_delivery(config, step, event);
                }
                Action::Published { request, result, .. } => {
                    let id =
                        self.waiting.remove(request).expect("an outcome that nobody waits for");
                    if result.is_ok() {
                        self.remember(step, id);
                    }
                }
                Action::Misbehaved { .. } => {
                    self.check_blame(config, step, &cause, answered, action)
                }
                _ => {}
            }
        }
    }

    pub fn is_wanted(&self, config: &Config, event: &VerifiedEvent) -> bool {
        matches_any(config.filters.iter().chain(self.own_filters.values().flatten()), event)
    }

    fn cause(&self, config: &Config, input: &Input) -> Cause {
        let (link, said) = match input {
            Input::Record { link, record } => {
                (link, records::read(config, self.links.get(link)?.dialect, record))
            }
            Input::BadRecord { link, .. } => (link, None),
            Input::Frame { link, event } => (link, Some(Message::event(event.clone()))),
            Input::Verdict { request, verdict } => {
                let peer = self.replies.admits.iter().find(|admit| admit.0 == *request)?.1;
                return match verdict {
                    Verdict::Verified(event) => Some((peer, Some(Message::event(event.clone())))),
                    Verdict::Invalid(_) => Some((peer, None)),
                    _ => None,
                };
            }
            _ => return None,
        };
        Some((self.links.get(link)?.peer, said))
    }

    /// Returns the WANT that the peer has answered, if any.
    fn note_said(&mut self, step: &Step<'_, Self>, cause: &Cause) -> Option<(LinkId, Instant)> {
        let (peer, said) =
            cause.as_ref().filter(|_| !matches!(step.input, Input::Verdict { .. }))?;
        // A compact record is refused unread before the upgrade, and beyond the peer's credit.
        let is_out_of_turn = |action: &Action| {
            matches!(action, Action::Misbehaved { offence: Offence::OutOfTurn, .. })
        };
        let conduct = self.peers.entry(*peer).or_default();
        match said {
            None => conduct.is_garbled = true,
            Some(Message::Offers(offers)) => {
                conduct.announcements += offers.len();
                for offer in offers {
                    conduct.offered.insert(offer.event_id);
                    let truth =
                        universe::find(&offer.event_id).map(|e| Inventory::of(e, offer.hops));
                    conduct.misannounced.extend((truth != Some(*offer)).then_some(offer.event_id));
                }
            }
            Some(Message::Event { event, may_answer }) => {
                conduct.announcements += 1;
                conduct.offered.insert(event.id());
                if *may_answer && !step.actions.iter().any(is_out_of_turn) {
                    return conduct.owed.remove(&event.id());
                }
            }
            // A count of announcements uses up credit as they would have.
            Some(Message::Compact(compact::Message::Ignorable { record_type: 0xF1, body })) => {
                conduct.announcements += if body.len() == 1 { body[0].into() } else { 1 << 16 };
            }
            Some(Message::Compact(compact::Message::Sync { .. })) => conduct.has_synced = true,
            Some(Message::Compact(compact::Message::DontHave(ids))) => conduct.disowned.extend(ids),
            _ => {}
        }
        None
    }

    fn note_input(&mut self, step: &Step<'_, Self>, cause: &Cause) {
        let is_refused = step.actions.iter().any(|action| {
            matches!(action, Action::Subscribed { result: Err(_), .. })
                || matches!(action, Action::PeerSubscribed { result: Err(_), .. })
        });
        let mut change =
            |link, change: &dyn Fn(&mut Link)| _ = self.links.entry(link).and_modify(change);
        let subscribe = |link: &mut Link, name: &SubscriptionId, filters: &[Filter]| {
            link.subscriptions
                .insert(name.clone(), if is_refused { vec![] } else { filters.to_vec() });
        };
        let unnamed = SubscriptionId::new("");
        match (step.input.clone(), cause.clone().and_then(|cause| cause.1)) {
            (Input::LinkUp { link, peer, dialect, policy }, _) => {
                self.links.entry(link).or_insert_with(|| {
                    let standing =
                        (dialect == Dialect::Envelope).then_some((unnamed, policy.filters));
                    Link {
                        peer,
                        dialect,
                        is_upgraded: false,
                        is_congested: false,
                        subscriptions: standing.into_iter().collect(),
                        promised: BTreeSet::new(),
                    }
                });
            }
            (Input::LinkDown { link }, _) => _ = self.links.remove(&link),
            (Input::Congested { link }, _) => change(link, &|link| link.is_congested = true),
            (Input::Drained { link }, _) => change(link, &|link| link.is_congested = false),
            (Input::SetPolicy { link, policy }, _) => change(link, &|link| {
                if link.dialect == Dialect::Envelope {
                    subscribe(link, &unnamed, &policy.filters);
                }
            }),
            (Input::Record { link, .. }, Some(Message::Req(name, filters))) => {
                change(link, &|link| subscribe(link, &name, &filters));
            }
            (Input::Record { link, .. }, Some(Message::Close(name))) => {
                change(link, &|link| subscribe(link, &name, &[]));
            }
            (Input::Disrupted { peer, event_id }, _) => {
                self.peers.entry(peer).or_default().owed.remove(&event_id);
            }
            (Input::Publish { request, event } | Input::Replay { request, event, .. }, _) => {
                assert_eq!(self.waiting.insert(request, event.id()), None);
            }
            (Input::Restore(snapshot), _) => {
                let stored = snapshot.encode();
                self.rememberings += stored.lines().count();
                let is_seeded = |event: &&VerifiedEvent| stored.contains(event.as_json());
                self.held.extend(universe::all().filter(is_seeded).map(VerifiedEvent::id));
            }
            (Input::Subscribe { request, filters }, _) if !is_refused => {
                self.own_filters.insert(request, filters);
                self.queries.remove(&request);
            }
            (Input::Query { request, filters }, _) if !is_refused => {
                self.own_filters.insert(request, filters);
                self.queries.insert(request);
            }
            (Input::Lanes(plan), _) => self.shards = plan.carried,
            (_, Some(Message::Event { event, .. }))
                if self.shards.contains(Shards::of(&event.author())) =>
            {
                self.held.insert(event.id());
                self.carried.insert(event.id());
            }
            (Input::Cancel { request }, _) => {
                let filters = self.own_filters.remove(&request).unwrap_or_default();
                if filters.iter().all(|filter| CompiledFilter::new(filter).matches_nothing()) {
                    self.waiting.remove(&request);
                }
                self.queries.remove(&request);
            }
            _ => {}
        }
    }

    /// A published event is offered before its outcome is told.
    fn note_held(&mut self, step: &Step<'_, Self>) {
        for action in step.actions {
            if let Action::Published { request, result: Ok(()), .. } = action {
                self.held.extend(self.waiting.get(request));
            }
        }
    }

    fn remember(&mut self, step: &Step<'_, Self>, id: EventId) -> Option<(Instant, usize)> {
        self.held.insert(id);
        self.rememberings += 1;
        self.remembered.insert(id, (step.now.monotonic, self.rememberings))
    }

    fn check_delivery(&mut self, config: &Config, step: &Step<'_, Self>, event: &VerifiedEvent) {
        let subscriptions = self.own_filters.iter().filter(|(id, _)| !self.queries.contains(id));
        let filters = config.filters.iter().chain(subscriptions.flat_map(|(_, filters)| filters));
        assert!(matches_any(filters, event) && !is_expired(event, step.now));
        assert!(event.size() <= config.max_event_bytes);
        assert!(config.allowed_kinds.as_ref().is_none_or(|kinds| kinds.contains(&event.kind())));
        if let Some((at, count)) = self.remember(step, event.id()) {
            let is_crowded_out = self.rememberings - count > config.max_delivered_ids;
            assert!(is_crowded_out || step.now.monotonic >= at + config.delivered_ttl, "a repeat");
        }
    }

    fn check_sent(&mut self, config: &Config, step: &Step<'_, Self>, id: LinkId, record: &Bytes) {
        let link = self.links.get_mut(&id).expect("the link is gone");
        let message =
            records::read(config, link.dialect, record).expect("we sent an invalid record");
        assert!(link.is_upgraded || !compact::is_compact(record), "the peer cannot read that");
        self.replies.note(id, record, &message);
        let mut check_shareable = |event: &VerifiedEvent, is_answer: bool| {
            assert!(self.held.contains(&event.id()) && !is_expired(event, step.now));
            let is_promised = is_answer && link.promised.remove(&event.id());
            link.promised.extend((!is_answer).then_some(event.id()));
            let outlives_close = is_promised && link.is_upgraded && link.dialect == Dialect::Array;
            assert!(
                outlives_close || matches_any(link.subscriptions.values().flatten(), event),
                "not subscribed"
            );
        };
        match message {
            Message::Offers(offers) => {
                for offer in offers {
                    let event = universe::find(&offer.event_id).expect("an offer of nothing");
                    assert_eq!(offer, Inventory::of(event, offer.hops.clamp(1, config.max_hops)));
                    check_shareable(event, false);
                }
            }
            Message::Event { event, may_answer } => check_shareable(&event, may_answer),
            Message::Wants(ids) => {
                let conduct = self.peers.entry(link.peer).or_default();
                for event_id in ids {
                    assert!(
                        conduct.offered.contains(&event_id) || conduct.is_garbled,
                        "never offered"
                    );
                    conduct.owed.insert(event_id, (id, step.now.monotonic));
                }
            }
            _ => return,
        }
        assert!(!link.is_congested, "the link is congested");
    }
}

pub fn lists_only_version_1(input: &Input) -> bool {
    matches!(input, Input::Record { record, .. }
        if String::from_utf8_lossy(record).contains("nostr-sansio compact=1 "))
}

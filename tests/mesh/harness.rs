//! One node with a clock and scripted peers. Each step returns what the node did, as a transcript.

use std::collections::BTreeMap;
use std::time::Duration;

use nostr_sansio::mesh::{
    Action, Config, Dialect, Input, LinkPolicy, Mesh, PeerBehaviorObservation, RetainedState,
};
use nostr_sansio::wire::{Inventory, array, envelope};
use nostr_sansio::{
    Bytes, EventId, Instant, LinkId, Machine, Now, PeerId, RequestId, Seed, SubscriptionId,
    VerifiedEvent,
};

use common::{EPOCH, filter};

pub const A: PeerId = PeerId(b'A' as u64);
pub const B: PeerId = PeerId(b'B' as u64);
pub const C: PeerId = PeerId(b'C' as u64);
pub const D: PeerId = PeerId(b'D' as u64);
/// Honest.
pub const H: PeerId = PeerId(b'H' as u64);
/// Misbehaving.
pub const M: PeerId = PeerId(b'M' as u64);

pub const DIALECTS: [Dialect; 2] = [Dialect::Array, Dialect::Envelope];

/// Peers without names of their own.
pub fn crowd(count: u64) -> impl Iterator<Item = PeerId> + Clone {
    (1_000..1_000 + count).map(PeerId)
}

/// The default, with some changes.
pub fn with<T: Default>(change: impl FnOnce(&mut T)) -> T {
    let mut value = T::default();
    change(&mut value);
    value
}

pub fn config(change: impl FnOnce(&mut Config)) -> Config {
    with(change)
}

pub fn policy(change: impl FnOnce(&mut LinkPolicy)) -> LinkPolicy {
    with(change)
}

/// The lines of a transcript that start with `verb`.
pub fn only(verb: &str, transcript: &str) -> String {
    transcript.split("; ").filter(|line| line.starts_with(verb)).collect::<Vec<_>>().join("; ")
}

pub fn count(verb: &str, transcript: &str) -> usize {
    transcript.split("; ").filter(|line| line.starts_with(verb)).count()
}

/// The event's JSON with the right ID and a wrong signature.
pub fn forged(event: &VerifiedEvent) -> String {
    event.as_json().replace(&event.signature().to_string(), &"1".repeat(128))
}

#[derive(Clone)]
pub struct Node {
    pub mesh: Mesh,
    pub dialect: Dialect,
    /// Our offers, our WANTs and the frames to admit, until a test takes them.
    pub offers: Vec<(PeerId, EventId)>,
    pub wants: Vec<(PeerId, EventId)>,
    pub admits: Vec<(RequestId, Bytes)>,
    pub delivered: Vec<EventId>,
    elapsed: Duration,
    /// Every link so far. Its position is its ID.
    links: Vec<(PeerId, Dialect)>,
    names: BTreeMap<EventId, String>,
    inputs: usize,
    check_every: usize,
}

impl Node {
    /// Its peers are old ones, and it shows them no marker: `compact.rs` covers the upgrade.
    pub fn new(dialect: Dialect, mut config: Config, peers: &[PeerId]) -> Self {
        config.upgrade = false;
        let mut node = Self {
            mesh: Mesh::new(config, Seed::insecure(7)).unwrap(),
            dialect,
            offers: Vec::new(),
            wants: Vec::new(),
            admits: Vec::new(),
            delivered: Vec::new(),
            elapsed: Duration::ZERO,
            links: Vec::new(),
            names: BTreeMap::new(),
            inputs: 0,
            check_every: 1,
        };
        peers.iter().for_each(|&peer| drop(node.join(peer)));
        node
    }

    /// A node for each dialect, with peers that subscribe to everything.
    pub fn each(config: Config, peers: &[PeerId]) -> [Self; 2] {
        DIALECTS.map(|dialect| Self::new(dialect, config.clone(), peers))
    }

    /// For tables so large that rebuilding them after every input would take minutes.
    pub fn check_rarely(&mut self) {
        self.check_every = 997;
    }

    pub fn input(&mut self, input: Input) -> String {
        let now = Now::new(self.elapsed, Duration::from_secs(EPOCH) + self.elapsed);
        let is_tick = input == Input::Tick;
        let actions = self.mesh.handle_input(now, input);
        self.inputs += 1;
        if self.inputs.is_multiple_of(self.check_every) {
            self.mesh.check_invariants();
        }
        let is_due = self.mesh.next_deadline().is_some_and(|deadline| deadline <= now.monotonic);
        assert!(!(is_tick && is_due), "a tick left a deadline that is not in the future");
        join(actions.into_iter().map(|action| self.describe(action)))
    }

    /// Lets time pass, and ticks at every deadline.
    pub fn wait(&mut self, ms: u64) -> String {
        let end = self.elapsed + Duration::from_millis(ms);
        let mut lines = Vec::new();
        while let Some(due) = self.mesh.next_deadline().map(|at| at.duration_since(Instant::ZERO))
            && due <= end
        {
            self.elapsed = self.elapsed.max(due);
            lines.push(self.input(Input::Tick));
        }
        self.elapsed = end;
        join(lines)
    }

    /// Lets time pass with no tick, like a driver that is behind.
    pub fn lag(&mut self, ms: u64) {
        self.elapsed += Duration::from_millis(ms);
    }

    pub fn connect(&mut self, peer: PeerId, policy: LinkPolicy) -> String {
        let (link, dialect) = (LinkId(self.links.len() as u64), self.dialect);
        self.links.push((peer, dialect));
        self.input(Input::LinkUp { link, peer, dialect, policy })
    }

    /// Connects a peer that wants everything, and returns the offers that this draws.
    pub fn join(&mut self, peer: PeerId) -> String {
        self.join_with(peer, LinkPolicy::default())
    }

    pub fn join_with(&mut self, peer: PeerId, policy: LinkPolicy) -> String {
        let greeting = self.connect(peer, policy);
        if self.dialect == Dialect::Array { self.req(peer, "s", &["{}"]) } else { greeting }
    }

    pub fn leave(&mut self, peer: PeerId) -> String {
        self.input(Input::LinkDown { link: self.link(peer) })
    }

    /// The peer's latest link.
    pub fn link(&self, peer: PeerId) -> LinkId {
        LinkId(self.links.iter().rposition(|link| link.0 == peer).unwrap() as u64)
    }

    pub fn record(&mut self, peer: PeerId, record: impl Into<Bytes>) -> String {
        self.input(Input::Record { link: self.link(peer), record: record.into() })
    }

    pub fn req(&mut self, peer: PeerId, id: &str, filters: &[&str]) -> String {
        let filters = filters.iter().map(|json| filter(json)).collect();
        let req = array::Message::Req { subscription: SubscriptionId::new(id), filters };
        self.record(peer, array::Codec::default().encode(&req).unwrap())
    }

    pub fn offer(&mut self, peer: PeerId, event: &VerifiedEvent) -> String {
        self.offer_as(peer, event, |_| {})
    }

    pub fn offer_as(
        &mut self,
        peer: PeerId,
        event: &VerifiedEvent,
        change: impl FnOnce(&mut Inventory),
    ) -> String {
        self.learn(event);
        let mut inventory = Inventory::of(event, 16);
        change(&mut inventory);
        let inv = array::Message::Inv { subscriptions: vec![SubscriptionId::new("0")], inventory };
        self.say(peer, inv, envelope::Message::Inventory(inventory))
    }

    /// Offers an event that does not exist.
    pub fn offer_fake(&mut self, peer: PeerId, like: &VerifiedEvent, n: u32) -> String {
        let mut id = [0xfa; 32];
        id[..4].copy_from_slice(&n.to_be_bytes());
        self.offer_as(peer, like, |offer| offer.event_id = EventId::from_byte_array(id))
    }

    pub fn want(&mut self, peer: PeerId, id: EventId) -> String {
        self.say(peer, array::Message::Want(id), envelope::Message::Want(id))
    }

    pub fn frame(&mut self, peer: PeerId, event: &VerifiedEvent) -> String {
        self.frame_as(peer, event, event.as_json())
    }

    /// Sends the event's frame with other JSON in the event's place.
    pub fn frame_as(&mut self, peer: PeerId, event: &VerifiedEvent, json: &str) -> String {
        self.learn(event);
        let record = if self.dialect_of(peer) == Dialect::Array {
            format!(r#"["EVENT","0",{json}]"#)
        } else {
            let frame = envelope::Codec::default().encode(&envelope::Message::Frame(event.clone()));
            str::from_utf8(&frame.unwrap()).unwrap().replace(event.as_json(), json)
        };
        self.record(peer, record)
    }

    /// The peer offers the event and serves it. Returns what follows the frame.
    pub fn supply(&mut self, peer: PeerId, event: &VerifiedEvent) -> String {
        assert_eq!(count("want", &self.offer(peer, event)), 1);
        self.frame(peer, event)
    }

    /// The peer asks for all that it is offered, until no more comes.
    pub fn fetch_all(&mut self, peer: PeerId) -> String {
        let mut lines = Vec::new();
        while let Some(position) = self.offers.iter().position(|offer| offer.0 == peer) {
            let (_, id) = self.offers.remove(position);
            lines.push(self.want(peer, id));
        }
        join(lines)
    }

    pub fn publish(&mut self, event: &VerifiedEvent) -> String {
        self.learn(event);
        self.input(Input::Publish { request: RequestId(0), event: event.clone() })
    }

    pub fn state(&self) -> RetainedState {
        self.mesh.retained_state()
    }

    pub fn seen(&self, peer: PeerId) -> PeerBehaviorObservation {
        self.mesh.observation(peer).unwrap()
    }

    /// Names an event `e` and the number in its content.
    pub fn learn(&mut self, event: &VerifiedEvent) {
        self.names.entry(event.id()).or_insert_with(|| {
            format!("e{}", event.content().trim_matches(|c: char| !c.is_ascii_digit()))
        });
    }

    fn dialect_of(&self, peer: PeerId) -> Dialect {
        self.links[self.link(peer).0 as usize].1
    }

    fn say(&mut self, peer: PeerId, array: array::Message, envelope: envelope::Message) -> String {
        let record = match self.dialect_of(peer) {
            Dialect::Array => array::Codec::default().encode(&array),
            _ => envelope::Codec::default().encode(&envelope),
        };
        self.record(peer, record.unwrap())
    }

    fn name(&self, id: EventId) -> &str {
        self.names.get(&id).map_or("fake", String::as_str)
    }

    fn describe(&mut self, action: Action) -> String {
        match action {
            Action::Send { link, record, .. } => self.describe_record(link, &record),
            Action::Deliver { peer, event, .. } => {
                self.delivered.push(event.id());
                format!("deliver {} from {}", self.name(event.id()), who(peer))
            }
            Action::Admit { request, peer, event, .. } => {
                self.admits.push((request, Bytes::copy_from_slice(event.json())));
                format!("admit {} from {}", self.name(event.id()), who(peer))
            }
            Action::Published { result: Err(error), .. } => format!("refuse: {error:?}"),
            Action::Subscribed { result: Err(error), .. } => format!("refuse: {error:?}"),
            Action::PeerSubscribed { peer, result: Err(error), .. } => {
                format!("refuse {}: {error:?}", who(peer))
            }
            Action::Published { .. } | Action::Subscribed { .. } => String::new(),
            Action::PeerSubscribed { .. } | Action::CaughtUp { .. } => String::new(),
            Action::Answer { event, .. } => format!("answer {}", self.name(event.id())),
            Action::Ready => "ready".into(),
            Action::TimedOut { peer, event_id, .. } => {
                format!("timeout {} at {}", self.name(event_id), who(peer))
            }
            Action::Misbehaved { peer, offence, .. } => format!("blame {}: {offence:?}", who(peer)),
            Action::Gap { peer, events, cause, .. } => {
                format!("gap {}: {events} {cause:?}", who(peer))
            }
            Action::Disconnect { link, reason, .. } => format!("disconnect {link}: {reason:?}"),
            other => panic!("{other:?}"),
        }
    }

    fn describe_record(&mut self, link: LinkId, record: &[u8]) -> String {
        let (peer, dialect) = self.links[link.0 as usize];
        let (to, mut under) = (who(peer), Vec::new());
        let message = if dialect == Dialect::Envelope {
            self.mesh.config().envelope.decode(record).unwrap()
        } else {
            match array::Codec::default().decode(record).unwrap() {
                array::Message::Inv { subscriptions, inventory } => {
                    under = subscriptions;
                    envelope::Message::Inventory(inventory)
                }
                array::Message::Want(id) => envelope::Message::Want(id),
                array::Message::Event { subscription: Some(subscription), event } => {
                    under.push(subscription);
                    envelope::Message::Frame(event)
                }
                array::Message::Event { event, .. } => {
                    return format!("push {} to {to}", self.name(event.id()));
                }
                array::Message::Req { subscription, filters } => {
                    return format!("req {subscription} of {} to {to}", filters.len());
                }
                array::Message::Close(subscription) => {
                    return format!("close {subscription} to {to}");
                }
                other => panic!("deployed peers may charge for {other:?}"),
            }
        };
        let under = under.iter().map(SubscriptionId::as_str).collect::<Vec<_>>().join(",");
        let under =
            if matches!(&*under, "" | "s") { String::new() } else { format!(" as {under}") };
        match message {
            envelope::Message::Inventory(Inventory { event_id, hops, .. }) => {
                self.offers.push((peer, event_id));
                format!("offer {}/{hops} to {to}{under}", self.name(event_id))
            }
            envelope::Message::Want(id) => {
                self.wants.push((peer, id));
                format!("want {} from {to}", self.name(id))
            }
            envelope::Message::Frame(event) => {
                format!("serve {} to {to}{under}", self.name(event.id()))
            }
            other => panic!("{other:?}"),
        }
    }
}

pub fn who(peer: PeerId) -> String {
    u8::try_from(peer.0).map_or(peer.to_string(), |letter| char::from(letter).into())
}

pub fn join(lines: impl IntoIterator<Item = String>) -> String {
    lines.into_iter().filter(|line| !line.is_empty()).collect::<Vec<_>>().join("; ")
}

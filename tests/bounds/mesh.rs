//! The mesh under a flood of every message in every dialect, with two honest peers in the midst.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use nostr_sansio::mesh::{Action, Config, Dialect, Input, LinkPolicy, Mesh, RetainedState};
use nostr_sansio::wire::compact::{self, Marker, Offer, Tree};
use nostr_sansio::wire::{Inventory, array, envelope};
use nostr_sansio::{
    Bytes, EventId, Filter, Kind, LinkId, Machine, PeerId, PublicKey, Seed, SubscriptionId,
    VerifiedEvent,
};

use crate::flood::{Victim, assert_level, fake, flood};
use common::{EPOCH, at_ms, event, note};

fn bound(config: &Config) -> usize {
    config.max_heap_bytes() as usize
}

/// One more attacker serves valid events until the cache is full, and a tenth more.
fn flood_within(name: &str, budget: usize, peers: u64) {
    let config = Config::for_budget(budget, peers as usize).unwrap();
    let Config { max_cached_events, max_delivered_ids, max_event_bytes, .. } = config;
    println!(
        "{name}: {max_cached_events} events of up to {max_event_bytes} B, {max_delivered_ids} IDs"
    );
    let [_, kept] = flood(name, budget, |_| Node::new(config, peers - 3).with_spammer());
    assert!(kept > budget / 4, "{kept} bytes leave most of the budget unused");
}

#[test]
fn a_phone_uses_its_budget_and_no_more() {
    flood_within("mesh, 16 MiB for 8 peers", 16 << 20, 8);
}

#[test]
#[ignore = "it signs and verifies 170 MB"]
fn a_server_uses_its_budget_and_no_more() {
    flood_within("mesh, 512 MiB for 100 peers", 512 << 20, 100);
}

#[test]
fn with_the_default_limits_the_heap_stays_under_its_bound() {
    let mut config = Config::default();
    config.max_peers = crate::flood::size().0 as usize + 2;
    flood("mesh, default limits", bound(&config), |peers| Node::new(config, peers));
}

/// The first messages do not fill tables of the default size, so only small ones can show a level.
#[test]
fn once_the_tables_are_full_more_messages_add_nothing() {
    let (mut c, peers) = (Config::default(), crate::flood::size().0 as usize);
    (c.max_peers, c.max_departed_peers) = (peers + 2, peers / 4);
    (c.max_event_bytes, c.max_cached_bytes) = (2_048, 64 << 10);
    (c.max_cached_events, c.max_delivered_ids, c.max_backlog) = (32, 32, 8);
    (c.max_offers_per_peer, c.offer_pool, c.max_wants_in_flight) = (16, 8 * peers, 1);
    (c.max_leases, c.route_ttl) = (4, Duration::from_secs(8));
    (c.subscriptions.max_subscriptions_per_peer, c.subscriptions.max_cost_per_peer) = (4, 64);
    assert_level(flood("mesh, small limits", bound(&c), |peers| Node::new(c, peers)));
}

const PUBLISHER: LinkId = LinkId(0);
const SUBSCRIBER: LinkId = LinkId(1);
const HONEST_AUTHOR: u64 = 0;
const SPAM_BYTES: usize = 60_000;

struct Node {
    mesh: Mesh,
    ms: u64,
    /// Each attacker's present link. It speaks array, envelope or compact, by its place here.
    attackers: Vec<LinkId>,
    next_link: u64,
    /// The publisher's events that the subscriber has yet to get through us.
    under_way: Vec<VerifiedEvent>,
    undelivered: BTreeSet<EventId>,
    honest_events: u64,
    latest: VerifiedEvent,
    spammer: Option<Spammer>,
}

struct Spammer {
    link: LinkId,
    /// How many bytes it has yet to serve.
    left: usize,
    /// It serves this once it is asked, which takes a while if the cache is mostly pinned.
    offered: Option<VerifiedEvent>,
}

impl Spammer {
    fn reply(&mut self, record: &[u8]) -> Option<Bytes> {
        let Ok(compact::Message::Want(ids)) = compact::Codec::default().decode(record) else {
            return None;
        };
        let event = self.offered.take_if(|event| ids.contains(&event.id()))?;
        self.left = self.left.saturating_sub(event.size());
        Some(binary(compact::Message::Event(event)))
    }
}

impl Node {
    fn new(config: Config, attackers: u64) -> Self {
        let mesh = Mesh::new(config, Seed::insecure(1)).unwrap();
        let (under_way, undelivered) = Default::default();
        let mut node = Self {
            mesh,
            ms: 0,
            attackers: Vec::new(),
            next_link: 0,
            under_way,
            undelivered,
            honest_events: 0,
            latest: note(0),
            spammer: None,
        };
        assert_eq!([node.connect(0), node.connect(0)], [PUBLISHER, SUBSCRIBER]);
        let filters = vec![Filter::new().author(common::public_key(HONEST_AUTHOR))];
        node.say(
            SUBSCRIBER,
            json(array::Message::Req { subscription: SubscriptionId::new("s"), filters }),
        );
        node.attackers = (0..attackers).map(|place| node.connect(place)).collect();
        node
    }

    fn with_spammer(mut self) -> Self {
        let left = self.mesh.config().max_cached_bytes / 10 * 11;
        self.spammer = Some(Spammer { link: self.connect(2), left, offered: None });
        self
    }

    fn spam(&mut self, n: u64) {
        let Some(Spammer { link, left: 1.., offered: offered @ None }) = &mut self.spammer else {
            return;
        };
        let event = event(8 + n % 64, 1, EPOCH, &[], &format!("{n} {}", ".".repeat(SPAM_BYTES)));
        let (link, offer) = (*link, Offer::of(&event, 3));
        *offered = Some(event);
        self.say(link, binary(compact::Message::Offer(vec![offer])));
    }

    /// Every connection is a new identity.
    fn connect(&mut self, place: u64) -> LinkId {
        let (link, peer) = (LinkId(self.next_link), PeerId(self.next_link));
        self.next_link += 1;
        let dialect = if place % 3 == 1 { Dialect::Envelope } else { Dialect::Array };
        self.input(Input::LinkUp { link, peer, dialect, policy: LinkPolicy::default() });
        if place % 3 == 2 {
            let marker = SubscriptionId::new(Marker::new(1 << 20).to_string());
            self.say(link, json(array::Message::Close(marker)));
        }
        link
    }

    fn say(&mut self, link: LinkId, record: Bytes) {
        self.input(Input::Record { link, record });
    }

    /// The honest peers answer at once, and the others never.
    fn input(&mut self, input: Input) {
        let mut inputs = VecDeque::from([input]);
        while let Some(input) = inputs.pop_front() {
            for action in self.mesh.handle_input(at_ms(self.ms), input) {
                match action {
                    Action::Send { link: link @ (PUBLISHER | SUBSCRIBER), record, .. } => {
                        let reply = self.reply(&record).map(json);
                        inputs.extend(reply.map(|record| Input::Record { link, record }));
                    }
                    Action::Send { link, record, .. } => {
                        let spammer = self.spammer.as_mut().filter(|spammer| spammer.link == link);
                        let reply = spammer.and_then(|spammer| spammer.reply(&record));
                        inputs.extend(reply.map(|record| Input::Record { link, record }));
                    }
                    // The other attackers copy the latest event, which would take long if it were spam.
                    Action::Deliver { event, .. } if event.size() < SPAM_BYTES => {
                        self.undelivered.remove(&event.id());
                        self.latest = event;
                    }
                    Action::Misbehaved { peer, .. } => assert!(peer.0 > 1, "{action:?}"),
                    _ => {}
                }
            }
        }
    }

    fn reply(&mut self, record: &[u8]) -> Option<array::Message> {
        match array::Codec::default().decode(record).unwrap() {
            array::Message::Inv { inventory, .. } => Some(array::Message::Want(inventory.event_id)),
            array::Message::Want(id) => {
                let event = self.under_way.iter().find(|event| event.id() == id)?.clone();
                Some(array::Message::Event { subscription: Some(SubscriptionId::new("0")), event })
            }
            array::Message::Event { event, .. } => {
                self.under_way.retain(|other| *other != event);
                None
            }
            _ => None,
        }
    }

    fn wait(&mut self, ms: u64) {
        let end = self.ms + ms;
        while let Some(due) = self.mesh.next_deadline().map(|at| at.as_micros().div_ceil(1_000))
            && due <= end
        {
            self.ms = self.ms.max(due);
            self.input(Input::Tick);
        }
        self.ms = end;
    }

    /// Three attackers offer each honest event first, and never serve it.
    fn publish_honestly(&mut self) {
        self.honest_events += 1;
        let event = event(HONEST_AUTHOR, 1, EPOCH, &[], &self.honest_events.to_string());
        self.undelivered.insert(event.id());
        self.under_way.push(event.clone());
        for k in 0..3 {
            let place = (self.honest_events as usize + k) % self.attackers.len();
            self.say(self.attackers[place], offer(place as u64, Inventory::of(&event, 3)));
        }
        self.say(PUBLISHER, offer(0, Inventory::of(&event, 3)));
    }

    fn hostile_record(&self, place: u64, round: u64, n: u64) -> Bytes {
        let id = |index| EventId::from_byte_array(fake(n, index));
        let author = |index| PublicKey::from_byte_array(fake(n, index));
        let made_up = |index| Inventory {
            event_id: id(index),
            kind: Kind::TextNote,
            payload_bytes: 400,
            hops: 255,
        };
        let name = || SubscriptionId::new((round / 20 % 80).to_string());
        let is_compact = place % 3 == 2;
        match round % 20 {
            1 if place % 6 == 2 => {
                let tree = |k| Tree { trunk: (n as u16).to_le_bytes(), branch: k as u8 };
                let offer = |k| (Offer { inventory: made_up(k), author_hint: [0; 4] }, tree(k));
                binary(match round / 20 % 4 {
                    0 => compact::Message::TreeOffer((0..8).map(offer).collect()),
                    1 => compact::Message::TreeLease { tree: tree(1), seconds: u32::MAX },
                    2 => compact::Message::Have(vec![n.to_le_bytes()]),
                    _ => compact::Message::Lack(vec![
                        *self.latest.id().as_bytes().first_chunk().unwrap(),
                    ]),
                })
            }
            0 | 1 if is_compact => {
                let offers = (0..8).map(|k| Offer { inventory: made_up(k), author_hint: [0; 4] });
                binary(compact::Message::Offer(offers.collect()))
            }
            2 if is_compact => {
                binary(compact::Message::Lease { author: author(0), seconds: u32::MAX })
            }
            3 if is_compact => binary(compact::Message::Credit { settled: 0, limit: round }),
            4 if is_compact => {
                let (subscription, payload) =
                    (SubscriptionId::new("0"), Bytes::from_static(b"\x61\0\0\x02\0"));
                binary(compact::Message::Sync {
                    session: round,
                    events: u64::MAX,
                    subscription,
                    payload,
                })
            }
            5 if is_compact => {
                binary(compact::Message::SyncReply { session: 1, payload: "junk".into() })
            }
            6 if is_compact => binary(compact::Message::DontHave(vec![id(0)])),
            7 if is_compact => binary(compact::Message::EndOfReplay {
                subscription: SubscriptionId::new(n.to_string()),
                refused: false,
            }),
            0..=7 => offer(place, made_up(0)),
            8 => want(place, id(0)),
            9 => want(
                place,
                EventId::from_byte_array(fake(
                    n.saturating_sub(9 * self.attackers.len() as u64 + 1),
                    0,
                )),
            ),
            10 => want(place, self.latest.id()),
            11 => json(array::Message::Req {
                subscription: name(),
                filters: vec![Filter::new().authors((0..16).map(author))],
            }),
            12 => json(array::Message::Req {
                subscription: SubscriptionId::new("all"),
                filters: vec![Filter::new().limit(round as usize)],
            }),
            13 => json(array::Message::Close(SubscriptionId::new(n.to_string()))),
            14 => {
                json(array::Message::Ok { event_id: id(0), accepted: true, message: n.to_string() })
            }
            15 if (round / 20 + place).is_multiple_of(4) => {
                frame(place, event(1 + n % 7, 1, EPOCH, &[], &n.to_string()))
            }
            15 | 16 => {
                let forged =
                    self.latest.as_json().replace(&self.latest.id().to_hex(), &id(0).to_hex());
                format!(r#"["EVENT",{forged}]"#).into()
            }
            17 => frame(place, self.latest.clone()),
            18 => Bytes::from_static(&[b'['; 300]),
            _ => Bytes::from_static(&[0x83; 1_100_000]),
        }
    }
}

impl Victim for Node {
    /// Each round, every attacker sends one message, and a tenth of a second passes.
    fn attack(&mut self, n: u64) {
        let attackers = self.attackers.len() as u64;
        let (round, place) = (n / attackers, n % attackers);
        if place == 0 {
            self.wait(100);
            if round.is_multiple_of(20) {
                self.publish_honestly();
            }
        }
        if n.is_multiple_of(8) {
            self.spam(n);
        }
        let link = self.attackers[place as usize];
        match (round + place) % 200 {
            0 if place.is_multiple_of(2) => {
                self.input(Input::LinkDown { link });
                self.attackers[place as usize] = self.connect(place);
            }
            50 => self.input(Input::Congested { link }),
            100 => self.input(Input::Drained { link }),
            _ => {}
        }
        self.say(self.attackers[place as usize], self.hostile_record(place, round + place, n));
    }

    fn recover(&mut self) {
        self.mesh.check_invariants();
        assert_eq!(
            self.spammer.as_ref().map_or(0, |spammer| spammer.left),
            0,
            "bytes of spam left"
        );
        self.wait(10_000);
        assert_eq!(
            (self.undelivered.len(), self.under_way.len()),
            (0, 0),
            "of {}",
            self.honest_events
        );
        let others = [PUBLISHER, SUBSCRIBER]
            .into_iter()
            .chain(self.spammer.take().map(|spammer| spammer.link));
        for link in self.attackers.clone().into_iter().chain(others) {
            self.input(Input::LinkDown { link });
        }
        // Leases last a day.
        self.wait(25 * 3_600_000);
        let (state, mut empty) = (self.mesh.retained_state(), RetainedState::default());
        (empty.delivered_window, empty.own_subscriptions) = (state.delivered_window, 1);
        empty.departed_peers = state.departed_peers;
        assert_eq!((state, self.mesh.next_deadline()), (empty, None));
    }
}

fn json(message: array::Message) -> Bytes {
    array::Codec::default().encode(&message).unwrap()
}

fn enveloped(message: envelope::Message) -> Bytes {
    envelope::Codec::default().encode(&message).unwrap()
}

fn binary(message: compact::Message) -> Bytes {
    compact::Codec::default().encode(&message).unwrap()
}

fn offer(place: u64, inventory: Inventory) -> Bytes {
    match place % 3 {
        1 => enveloped(envelope::Message::Inventory(inventory)),
        _ => json(array::Message::Inv { subscriptions: vec![SubscriptionId::new("0")], inventory }),
    }
}

fn want(place: u64, id: EventId) -> Bytes {
    match place % 3 {
        0 => json(array::Message::Want(id)),
        1 => enveloped(envelope::Message::Want(id)),
        _ => binary(compact::Message::Want(vec![id])),
    }
}

fn frame(place: u64, event: VerifiedEvent) -> Bytes {
    match place % 3 {
        0 => json(array::Message::Event { subscription: None, event }),
        1 => enveloped(envelope::Message::Frame(event)),
        _ => binary(compact::Message::Push { hops: 3, event }),
    }
}

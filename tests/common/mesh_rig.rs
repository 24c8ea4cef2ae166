//! A mesh under a steady load, for the benchmarks and the allocation tests.
//!
//! Records go in as bytes and come out as bytes. The clock moves 10 ms for each event, and every
//! tick that falls due is part of the work.

use std::fmt::Write;
use std::hint::black_box;
use std::sync::{LazyLock, OnceLock};

use nostr_sansio::mesh::{Action, Config, Dialect, Input, LinkPolicy, Mesh, Snapshot};
use nostr_sansio::provider::{self, Provider};
use nostr_sansio::wire::{Inventory, array, compact, envelope};
use nostr_sansio::{
    Bytes, Filter, LinkId, Machine, Now, PeerId, Seed, SubscriptionId, VerifiedEvent,
};
use secp256k1::{XOnlyPublicKey, schnorr};

use crate::{EPOCH, SECP, at_ms, event, public_key, sign};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wire {
    Array,
    Envelope,
    Compact,
}

/// One event, and the records that peers send about it.
pub struct Traffic {
    pub event: VerifiedEvent,
    pub offer: Bytes,
    pub frame: Bytes,
    pub want: Bytes,
    signature: schnorr::Signature,
}

impl Traffic {
    pub fn new(wire: Wire, event: VerifiedEvent) -> Self {
        let (inventory, id, body) = (Inventory::of(&event, 8), event.id(), event.clone());
        let name = || SubscriptionId::new("0");
        let [offer, frame, want] = match wire {
            Wire::Array => {
                use array::Message::*;
                let inv = Inv { subscriptions: vec![name()], inventory };
                [inv, Event { subscription: Some(name()), event: body }, Want(id)]
                    .map(|m| array::Codec::default().encode(&m))
            }
            Wire::Envelope => {
                use envelope::Message::*;
                [Inventory(inventory), Frame(body), Want(id)]
                    .map(|m| envelope::Codec::default().encode(&m))
            }
            Wire::Compact => {
                use compact::Message::*;
                let offer = Offer(vec![compact::Offer::of(&event, 8)]);
                [offer, Event(body), Want(vec![id])].map(|m| compact::Codec::default().encode(&m))
            }
        }
        // A slice of a larger read, as from a socket: handing over a clone then allocates nothing.
        .map(|record| record.unwrap().slice(..));
        let signature = schnorr::Signature::from_byte_array(event.signature().to_bytes());
        Self { event, offer, frame, want, signature }
    }

    /// V, the floor for any new event: libsecp256k1 reading the key and checking the signature.
    pub fn check_signature(&self) {
        let author =
            XOnlyPublicKey::from_byte_array(black_box(self.event.author().as_bytes())).unwrap();
        SECP.verify_schnorr(&self.signature, self.event.id().as_bytes(), &author).unwrap();
    }
}

/// A 500-byte text note. Each has an author of its own.
pub fn short_note(n: u64) -> VerifiedEvent {
    event(n, 1, EPOCH, &[], &format!("{n:>158}"))
}

/// A contact list of 50 KB.
pub fn contact_list(n: u64) -> VerifiedEvent {
    static KEYS: LazyLock<Vec<String>> =
        LazyLock::new(|| (0..680).map(|n| public_key(n).to_hex()).collect());
    let tags = Vec::from_iter(KEYS.iter().map(|key| ["p", key]));
    event(n, 3, EPOCH, &Vec::from_iter(tags.iter().map(|tag| &tag[..])), "")
}

/// Notes that no benchmark sends, enough to fill a default cache. Each call makes its own copies,
/// so that evicting one frees its memory as in a running node.
fn old_notes() -> impl Iterator<Item = VerifiedEvent> {
    let old_note = |n| sign(0, 1, EPOCH - 1, &[], &format!("{n:>158}")).as_json();
    static JSON: OnceLock<Vec<String>> = OnceLock::new();
    let json = JSON.get_or_init(|| (0..16_384).map(old_note).collect());
    json.iter().map(|json| VerifiedEvent::from_json(json).unwrap())
}

/// A snapshot of made-up delivered IDs.
pub fn old_ids(count: usize) -> Snapshot {
    let mut text = Snapshot::default().encode();
    (0..count).for_each(|n| writeln!(text, r#"{{"delivered":"{n:064x}"}}"#).unwrap());
    Snapshot::decode(text.as_bytes()).unwrap().0
}

/// What a rig drives: a mesh, or a machine that holds one.
pub trait Subject: Machine {
    fn wrap(input: Input) -> Self::Input;
    fn unwrap(action: Self::Action) -> Option<Action>;
}

impl Subject for Mesh {
    fn wrap(input: Input) -> Input {
        input
    }

    fn unwrap(action: Action) -> Option<Action> {
        Some(action)
    }
}

impl Subject for Provider {
    fn wrap(input: Input) -> provider::Input {
        input.try_into().unwrap()
    }

    fn unwrap(action: provider::Action) -> Option<Action> {
        match action {
            provider::Action::Mesh(action) => Some(action),
            _ => None,
        }
    }
}

pub struct Rig<M: Subject = Mesh> {
    pub mesh: M,
    /// Records sent, and events delivered or published.
    pub sent: u64,
    pub accepted: u64,
    ms: u64,
    now: Now,
    actions: Vec<M::Action>,
}

impl Rig {
    /// The first `subscribed` peers want everything, and the others follow some other author.
    pub fn new(wire: Wire, config: Config, peers: u64, subscribed: u64) -> Self {
        Self::around(Mesh::new(config, Seed::insecure(1)).unwrap(), wire, peers, subscribed)
    }

    /// Fills the cache and the delivered IDs, so that every new event evicts an old one.
    pub fn filled(self) -> Self {
        let ids = self.mesh.config().max_delivered_ids;
        self.filled_to(ids)
    }
}

impl<M: Subject> Rig<M> {
    pub fn around(mesh: M, wire: Wire, peers: u64, subscribed: u64) -> Self {
        let mut rig = Self {
            mesh,
            sent: 0,
            accepted: 0,
            ms: 0,
            now: at_ms(0),
            actions: Vec::with_capacity(4_096),
        };
        for peer in 0..peers {
            let other = Filter::new().author(public_key(u64::MAX - peer));
            rig.connect(wire, peer, Some(if peer < subscribed { Filter::new() } else { other }));
        }
        (0..100).for_each(|_| rig.pass_time());
        rig
    }

    pub fn filled_to(mut self, delivered_ids: usize) -> Self {
        self.input(Input::Restore(old_ids(delivered_ids)));
        self.input(Input::Restore(old_notes().collect()));
        self
    }

    pub fn connect(&mut self, wire: Wire, peer: u64, filter: Option<Filter>) {
        let dialect = if wire == Wire::Envelope { Dialect::Envelope } else { Dialect::Array };
        let mut policy = LinkPolicy::default();
        policy.filters = Vec::from_iter(filter.clone());
        self.input(Input::LinkUp { link: LinkId(peer), peer: PeerId(peer), dialect, policy });
        let json = |message| array::Codec::default().encode(&message).unwrap();
        if wire == Wire::Compact {
            let marker = SubscriptionId::new(compact::Marker::new(1 << 20).to_string());
            self.record(peer, &json(array::Message::Close(marker)));
            let credit = compact::Message::Credit { settled: 0, limit: u64::MAX };
            self.record(peer, &compact::Codec::default().encode(&credit).unwrap());
        }
        if let Some(filter) = filter.filter(|_| dialect == Dialect::Array) {
            let subscription = SubscriptionId::new("0");
            self.record(peer, &json(array::Message::Req { subscription, filters: vec![filter] }));
        }
    }

    pub fn input(&mut self, input: Input) {
        self.mesh.handle_input_into(self.now, M::wrap(input), &mut self.actions);
        for action in self.actions.drain(..).filter_map(M::unwrap) {
            match black_box(action) {
                Action::Send { .. } => self.sent += 1,
                Action::Deliver { .. } | Action::Published { result: Ok(()), .. } => {
                    self.accepted += 1
                }
                Action::PeerSubscribed { result: Ok(()), .. } | Action::Upgraded { .. } => {}
                other => panic!("the load is not the one that was meant: {other:?}"),
            }
        }
    }

    pub fn record(&mut self, peer: u64, record: &Bytes) {
        self.input(Input::Record { link: LinkId(peer), record: record.clone() });
    }

    pub fn pass_time(&mut self) {
        self.ms += 10;
        self.now = at_ms(self.ms);
        if self.mesh.next_deadline().is_some_and(|deadline| deadline <= self.now.monotonic) {
            self.input(Input::Tick);
        }
    }

    /// Three peers ask for each event and four show that they have it, so that no offer is left open.
    pub fn settle(&mut self, batch: &[Traffic]) {
        for (peer, traffic) in (1..8).flat_map(|peer| batch.iter().map(move |t| (peer, t))) {
            self.record(peer, if peer < 4 { &traffic.want } else { &traffic.offer });
        }
    }

    /// Peer 0 offers a new event, is asked for it and sends it, and the others are told.
    pub fn take_in(&mut self, traffic: &Traffic) {
        self.pass_time();
        self.record(0, &traffic.offer);
        self.record(0, &traffic.frame);
    }
}

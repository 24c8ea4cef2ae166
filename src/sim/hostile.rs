//! Hostile peers. Each runs a real mesh, and alters, withholds or adds to what that sends.
//!
//! A liar passes an offer on the moment it hears one, without fetching the event first. Its offer
//! therefore tends to be the first that its neighbours see, which is the worst case for them.

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::vec::Vec;
use core::time::Duration;

use bytes::Bytes;
use nostr::event::{EventId, Kind};
use nostr::filter::Filter;
use nostr::types::Timestamp;
use rand::seq::IteratorRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::mesh_node::MeshNode;
use super::records::{self, Format, Part};
use super::{Attack, Effect, Node, Setup};
use crate::id::{LinkId, PeerId};
use crate::mesh::Input;
use crate::time::{Instant, Now, earliest};
use crate::wire::Inventory;
use crate::wire::compact::Offer;

const LATENESS: Duration = Duration::from_secs(2);
const FLOOD_INTERVAL: Duration = Duration::from_millis(10);
/// A subscription flood uses more names than a peer will keep, and so both replaces and overflows.
const FLOOD_SUBSCRIPTIONS: u64 = 100;

#[derive(Debug)]
pub(super) struct HostileNode {
    inner: MeshNode,
    attack: Attack,
    starts_at: Instant,
    links: BTreeMap<LinkId, Victim>,
    announced: BTreeSet<EventId>,
    /// Payloads that are being held back, and until when.
    late: VecDeque<(Instant, Effect)>,
    rng: ChaCha8Rng,
    next_flood: Instant,
    flood_until: Instant,
    flooded: u64,
}

#[derive(Debug)]
struct Victim {
    peer: PeerId,
    /// How our own records are written. It follows the mesh's upgrade.
    format: Format,
    wants: BTreeSet<EventId>,
}

impl HostileNode {
    pub(super) fn new(inner: MeshNode, attack: Attack, setup: &Setup) -> Self {
        Self {
            inner,
            attack,
            starts_at: if attack.behaves_at_first() { setup.measure_from } else { Instant::ZERO },
            links: BTreeMap::new(),
            announced: BTreeSet::new(),
            late: VecDeque::new(),
            rng: ChaCha8Rng::seed_from_u64(setup.seed),
            next_flood: Instant::ZERO,
            flood_until: setup.calm_from,
            flooded: 0,
        }
    }

    fn overhear(&mut self, link: LinkId, record: &[u8], out: &mut Vec<Effect>) {
        for part in records::parts(self.inner.mesh().config(), record) {
            match (part, self.links.get_mut(&link)) {
                (Part::Offer(offer), _) if self.attack.lies_in_offers() => {
                    self.announce(offer, Some(link), out);
                }
                (Part::Want(id), Some(victim)) if self.attack == Attack::WithholdPushes => {
                    victim.wants.insert(id);
                }
                _ => {}
            }
        }
    }

    /// Tells everyone but the source, once.
    fn announce(&mut self, mut offer: Offer, source: Option<LinkId>, out: &mut Vec<Effect>) {
        if !self.announced.insert(offer.inventory.event_id) {
            return;
        }
        let (mesh, claim) = (self.inner.mesh(), &mut offer.inventory);
        claim.hops = if self.attack == Attack::LowHops { 1 } else { mesh.config().max_hops };
        claim.payload_bytes =
            claim.payload_bytes.saturating_add((self.attack == Attack::WrongSize).into());
        for (&link, victim) in self.links.iter().filter(|(link, _)| Some(**link) != source) {
            let record = victim.format.offer(mesh, victim.peer, &offer);
            out.extend(record.map(|record| Effect::Send(link, record)));
        }
    }

    /// What goes out in place of a record that the mesh wrote.
    fn tamper(
        &mut self,
        now: Instant,
        link: LinkId,
        record: Bytes,
        out: &mut Vec<Effect>,
    ) -> Option<Bytes> {
        let parts = records::parts(self.inner.mesh().config(), &record);
        match (self.attack, parts.first()) {
            (_, None) => Some(record),
            // Silence keeps a victim waiting for longer than "I don't have it" does.
            (Attack::Silent, _) | (_, Some(Part::Apology)) => None,
            (attack, Some(Part::Offer(_))) if attack.lies_in_offers() => {
                for part in parts {
                    if let Part::Offer(offer) = part {
                        self.announce(offer, None, out);
                    }
                }
                None
            }
            (attack, Some(Part::Payload(id))) => match attack {
                Attack::NeverServe | Attack::NeverServeForewarned | Attack::Defect => None,
                Attack::ServeLate | Attack::DefectToLate => {
                    self.late.push_back((now + LATENESS, Effect::Send(link, record)));
                    None
                }
                Attack::BadSignature => Some(records::with_bad_signature(&record)),
                Attack::WithholdPushes => self.links.get_mut(&link)?.wants.take(id).map(|_| record),
                _ => Some(record),
            },
            _ => Some(record),
        }
    }

    fn flood_deadline(&self) -> Option<Instant> {
        self.attack.flood_rate().map(|_| self.next_flood).filter(|at| *at < self.flood_until)
    }

    /// Sends one interval's share of the flood, to each link in turn.
    fn flood(&mut self, now: Instant, out: &mut Vec<Effect>) {
        self.next_flood = now + FLOOD_INTERVAL;
        let rate = u128::from(self.attack.flood_rate().unwrap_or(0));
        let due_by = |at: Instant| (u128::from(at.as_micros()) * rate / 1_000_000) as usize;
        let (mesh, rng) = (self.inner.mesh(), &mut self.rng);
        let real = mesh.cached_events().choose(rng).map(|event| event.id());
        let first = (self.flooded % self.links.len().max(1) as u64) as usize;
        let turns = self.links.iter().cycle().skip(first);
        for (&link, victim) in turns.take(due_by(self.next_flood) - due_by(now)) {
            self.flooded += 1;
            let event_id = EventId::from_byte_array(rng.random());
            let record = match self.attack {
                Attack::WantFlood(_) => {
                    let id = match real {
                        Some(real) if rng.random() => real,
                        _ => event_id,
                    };
                    Some(victim.format.want(mesh.config(), &id))
                }
                Attack::SubscriptionFlood(_) => {
                    let filter = Filter::new().since(Timestamp::from_secs(self.flooded));
                    let name = rng.random_range(0..FLOOD_SUBSCRIPTIONS);
                    Some(records::subscription(name, filter))
                }
                _ => {
                    let (kind, hops) = (Kind::TextNote, mesh.config().max_hops);
                    let inventory = Inventory { event_id, kind, payload_bytes: 500, hops };
                    victim.format.offer(
                        mesh,
                        victim.peer,
                        &Offer { inventory, author_hint: rng.random() },
                    )
                }
            };
            out.extend(record.map(|record| Effect::Send(link, record)));
        }
    }
}

impl Node for HostileNode {
    fn handle(&mut self, now: Now, input: Input, out: &mut Vec<Effect>) {
        let is_attacking = now.monotonic >= self.starts_at;
        match &input {
            &Input::LinkUp { link, peer, dialect, .. } => {
                let victim = Victim { peer, format: dialect.into(), wants: BTreeSet::new() };
                self.links.insert(link, victim);
            }
            Input::LinkDown { link } => _ = self.links.remove(link),
            Input::Record { link, record } if is_attacking => self.overhear(*link, record, out),
            // A hostile node publishes nothing, so this is a forewarning.
            Input::Publish { event, .. } => {
                return self.announce(Offer::of(event, 1), None, out);
            }
            Input::Tick if self.flood_deadline().is_some_and(|due| due <= now.monotonic) => {
                self.flood(now.monotonic, out);
            }
            _ => {}
        }
        let due = self.late.partition_point(|(at, _)| *at <= now.monotonic);
        out.extend(self.late.drain(..due).map(|(_, effect)| effect));
        let mut honest = Vec::new();
        self.inner.handle(now, input, &mut honest);
        for effect in honest {
            let Effect::Send(link, record) = effect else { continue };
            if let (Format::Compact, Some(victim)) =
                (Format::of(&record), self.links.get_mut(&link))
            {
                victim.format = Format::Compact;
            }
            let record = if is_attacking {
                self.tamper(now.monotonic, link, record, out)
            } else {
                Some(record)
            };
            out.extend(record.map(|record| Effect::Send(link, record)));
        }
    }

    fn next_deadline(&self) -> Option<Instant> {
        earliest([
            self.inner.next_deadline(),
            self.flood_deadline(),
            self.late.front().map(|(at, _)| *at),
        ])
    }
}

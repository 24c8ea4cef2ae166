//! Secure links and membership as one machine, which goes between sockets and a mesh's
//! [`Streams`](crate::mesh::Streams).
//!
//! It says which sockets to open and close, and hands the mesh a plain stream for each neighbour.
//! It is apart from the mesh and the provider so that no trace of those holds a key.
//!
//! A [`Net`](crate::net::Net) runs one. The overlay numbers its dials and peers from 2⁵², so keep your own
//! numbers below that.
//!
//! Give the overlay **a new random seed at every start**, and not the mesh's: session keys come from it.
//! These machines hold secrets, so they are never traced and cannot be cloned. The
//! node's key should be its own, not its user's, since it is public beside the node's address.

#![cfg_attr(
    not(feature = "internals"),
    allow(dead_code, unnameable_types, unreachable_pub, reason = "it has internal parts")
)]

mod api;

use alloc::collections::BTreeMap;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::net::SocketAddr;

use nostr::key::{PublicKey, SecretKey};

pub use self::api::{Config, Reason, RetainedState};
use crate::error::ConfigError;
use crate::filter::LaneNews;
use crate::id::{FIRST_RESERVED, LinkId, PeerId};
use crate::link::{self, Channel, Links};
use crate::machine::Machine;
use crate::membership::{self, Membership};
use crate::mesh::PeerBehaviorObservation;
use crate::seed::Seed;
use crate::time::{Instant, Now, earliest};

internal! { use self::api::{Action, Input}; }

/// From a clean record, that is three invalid messages or four offers that were never served.
const HOSTILE_SCORE: i32 = -80;

/// One node's connections. See the [module](self).
#[derive(Debug)]
pub struct Overlay {
    links: Links,
    membership: Membership,
    connections: BTreeMap<LinkId, Connection>,
    /// The keys of the peers whose links carry the mesh.
    keys: BTreeMap<PeerId, PublicKey>,
}

#[derive(Debug)]
struct Connection {
    /// What we dialled, or where it came from.
    address: String,
    stage: Stage,
}

#[derive(Clone, Copy, Debug)]
enum Stage {
    Dialling(PublicKey),
    /// With where it comes from, unless we dialled it.
    Handshake(Option<SocketAddr>),
    Secure(PeerId, PublicKey),
    Joined(PeerId),
}

impl Overlay {
    /// A node with no connections. The seed must be new at every start, and
    /// not the one that a traced machine was given.
    ///
    /// # Errors
    ///
    /// If a setting is out of range. The error names the field.
    pub fn new(config: Config, key: &SecretKey, seed: Seed) -> Result<Self, ConfigError> {
        let links = Links::new(config.link, key, seed).map_err(|error| error.within("link"))?;
        let membership = Membership::new(config.membership, key, seed);
        Ok(Self::from_parts(links, membership.map_err(|error| error.within("membership"))?))
    }

    pub(crate) fn from_parts(links: Links, membership: Membership) -> Self {
        Self { links, membership, connections: BTreeMap::new(), keys: BTreeMap::new() }
    }

    /// This node's public key.
    pub fn key(&self) -> PublicKey {
        self.links.key()
    }

    /// The settings by which it chooses neighbours.
    pub fn membership_config(&self) -> &membership::Config {
        self.membership.config()
    }

    /// What others can join through, best first. It changes as the node learns its addresses.
    pub fn contacts(&self) -> &[membership::Contact] {
        self.membership.contacts()
    }

    /// Its address book, to save for the next start.
    pub fn book(&self) -> membership::Snapshot {
        self.membership.export()
    }

    #[doc(hidden)]
    pub fn membership(&self) -> &Membership {
        &self.membership
    }

    /// The size of every table.
    pub fn retained_state(&self) -> RetainedState {
        RetainedState {
            link: self.links.retained_state(),
            membership: self.membership.retained_state(),
        }
    }

    fn stage(&self, link: LinkId) -> Option<Stage> {
        self.connections.get(&link).map(|connection| connection.stage)
    }

    fn set_stage(&mut self, link: LinkId, stage: Stage) {
        self.connections.entry(link).and_modify(|connection| connection.stage = stage);
    }

    fn tell_links(&mut self, now: Now, input: link::Input, out: &mut Vec<Action>) {
        let mut actions = self.links.handle_input(now, input);
        // News can cause more to be sealed, which must not overtake what is sealed already.
        actions.sort_by_key(|action| !matches!(action, link::Action::Write { .. }));
        for action in actions {
            self.on_link_action(now, action, out);
        }
    }

    /// An earlier action of the same input may have closed the link, and then it has no stage.
    fn on_link_action(&mut self, now: Now, action: link::Action, out: &mut Vec<Action>) {
        match action {
            link::Action::Write { link, bytes, mesh_bytes } => {
                out.extend(self.stage(link).map(|_| Action::Write { link, bytes, mesh_bytes }));
            }
            link::Action::Up { link, key, peer } => {
                let Some(Stage::Handshake(from)) = self.stage(link) else { return };
                self.set_stage(link, Stage::Secure(peer, key));
                let input = match from {
                    None => membership::Input::Connected { link },
                    Some(from) => membership::Input::Accepted { link, key, from },
                };
                self.tell_membership(now, input, out);
            }
            link::Action::Received { link, channel: Channel::Membership, bytes } => {
                self.tell_membership(now, membership::Input::Received { link, bytes }, out);
            }
            link::Action::Received { link, channel: Channel::Mesh, bytes } => {
                match self.stage(link) {
                    Some(Stage::Joined(_)) => out.push(Action::Received { link, bytes }),
                    _ => self.abort(now, link, membership::Reason::Violation.into(), out),
                }
            }
            link::Action::Close { link, reason } => self.abort(now, link, reason.into(), out),
        }
    }

    fn tell_membership(&mut self, now: Now, input: membership::Input, out: &mut Vec<Action>) {
        let mut forbidden = Vec::new();
        for action in self.membership.handle_input(now, input) {
            match action {
                membership::Action::Dial { link, contact, name } => {
                    let address = name.unwrap_or_else(|| contact.address.to_string());
                    let stage = Stage::Dialling(contact.key);
                    self.connections.insert(link, Connection { address: address.clone(), stage });
                    match self.links.check_key(contact.key) {
                        Ok(()) => out.push(Action::Dial { link, address }),
                        Err(reason) => forbidden.push((link, reason)),
                    }
                }
                membership::Action::Send { link, bytes } => {
                    let channel = Channel::Membership;
                    self.tell_links(now, link::Input::Send { link, channel, bytes }, out);
                }
                membership::Action::Joined { link } => self.on_joined(link, out),
                membership::Action::Close { link, reason } => {
                    self.close(now, link, reason.into(), out)
                }
                membership::Action::Lanes { plan } => out.push(Action::Lanes { plan }),
                membership::Action::Moved { contacts } => out.push(Action::Moved { contacts }),
                membership::Action::Refused { link, error } => {
                    let address = self.connections.get(&link).map(|it| it.address.clone());
                    out.extend(address.map(|address| Action::Refused { address, error }));
                }
            }
        }
        for (link, reason) in forbidden {
            self.abort(now, link, reason.into(), out);
        }
    }

    fn on_joined(&mut self, link: LinkId, out: &mut Vec<Action>) {
        let Some(Stage::Secure(peer, key)) = self.stage(link) else {
            unreachable!("the membership joins a secure link, once");
        };
        self.set_stage(link, Stage::Joined(peer));
        self.keys.insert(peer, key);
        out.push(Action::Up { link, peer, key });
    }

    /// Ends a link that the membership has forgotten.
    fn close(&mut self, now: Now, link: LinkId, reason: Reason, out: &mut Vec<Action>) {
        let Some(Connection { address, stage }) = self.connections.remove(&link) else { return };
        if let Stage::Joined(peer) = stage {
            self.keys.remove(&peer);
        }
        out.push(Action::Close { link, address, reason });
        self.tell_links(now, link::Input::Closed { link }, out);
    }

    /// Ends a link that the membership may still know.
    fn abort(&mut self, now: Now, link: LinkId, reason: Reason, out: &mut Vec<Action>) {
        if self.connections.contains_key(&link) {
            self.close(now, link, reason, out);
            self.tell_membership(now, membership::Input::Closed { link }, out);
        }
    }
}

fn is_hostile(observation: &PeerBehaviorObservation) -> bool {
    observation.is_known() && observation.score <= HOSTILE_SCORE
}

impl Machine for Overlay {
    type Input = Input;
    type Action = Action;

    fn handle_input_into(&mut self, now: Now, input: Input, out: &mut Vec<Action>) {
        match input {
            Input::Tick => {
                self.tell_links(now, link::Input::Tick, out);
                if now.until(self.membership.next_deadline()).is_zero() {
                    self.tell_membership(now, membership::Input::Tick, out);
                }
            }
            Input::Accepted { link, from } => {
                if link.0 < FIRST_RESERVED && self.stage(link).is_none() {
                    let stage = Stage::Handshake(Some(from));
                    self.connections.insert(link, Connection { address: from.to_string(), stage });
                    let origin = self.membership.origin(from);
                    self.tell_links(now, link::Input::Accepted { link, origin }, out);
                }
            }
            Input::Resolved { link, address } => {
                self.tell_membership(now, membership::Input::Resolved { link, address }, out);
            }
            Input::Connected { link } => {
                if let Some(Stage::Dialling(key)) = self.stage(link) {
                    self.set_stage(link, Stage::Handshake(None));
                    self.tell_links(now, link::Input::Connected { link, key }, out);
                }
            }
            Input::Read { link, bytes } => {
                self.tell_links(now, link::Input::Read { link, bytes }, out)
            }
            Input::Send { link, bytes } => {
                if let Some(Stage::Joined(_)) = self.stage(link) {
                    self.tell_links(
                        now,
                        link::Input::Send { link, channel: Channel::Mesh, bytes },
                        out,
                    );
                }
            }
            Input::Closed { link } => self.abort(now, link, link::Reason::Closed.into(), out),
            Input::Misbehaved { peer, observation } => {
                if let Some(&key) = self.keys.get(&peer)
                    && is_hostile(&observation)
                {
                    self.tell_membership(now, membership::Input::Hostile { key }, out);
                }
            }
            Input::Lanes(news) => {
                let input = match news {
                    LaneNews::Wanted(lanes) => membership::Input::Wanted(lanes),
                    LaneNews::Published(lanes) => membership::Input::Published(lanes),
                    LaneNews::Audit { events, heard } => {
                        let heard = heard.iter().filter_map(|peer| self.keys.get(peer).copied());
                        membership::Input::Audit { events, heard: heard.collect() }
                    }
                };
                self.tell_membership(now, input, out);
            }
            Input::Interfaces(ips) => {
                self.tell_membership(now, membership::Input::Interfaces(ips), out);
            }
            Input::Nearby(contact) => {
                self.tell_membership(now, membership::Input::Nearby(contact), out);
            }
            Input::Restore(snapshot) => {
                self.tell_membership(now, membership::Input::Restore(snapshot), out);
            }
        }
    }

    fn next_deadline(&self) -> Option<Instant> {
        earliest([self.links.next_deadline(), self.membership.next_deadline()])
    }
}

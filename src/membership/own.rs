//! This node's own key and advert, and which addresses make sense from where it stands.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::cmp::Reverse;
use core::fmt;
use core::net::{IpAddr, SocketAddr};

use nostr::key::{PublicKey, SecretKey};
use nostr::types::Timestamp;
use secp256k1::Secp256k1;

use super::address::{Contact, Scope, nearness};
use super::advert::{Advert, AdvertError, LIFETIME_SECS};
use super::api::Config;
use super::lane::Load;
use super::own_addresses::OwnAddresses;
use super::random::Random;

/// An advert is signed anew at half its life.
pub(super) const RENEWAL_SECS: u64 = LIFETIME_SECS / 2;
/// Peers in different places are told different addresses.
const MAX_ADVERTS_KEPT: usize = 8;

#[derive(Clone)]
pub(super) struct Own {
    secret: SecretKey,
    key: PublicKey,
    pub(super) own_addresses: OwnAddresses,
    load: Load,
    /// Oldest first.
    adverts: Vec<Advert>,
    /// The scopes that it listens in or has joined through.
    scopes: BTreeSet<Scope>,
}

impl Own {
    pub(super) fn new(config: &Config, secret: &SecretKey) -> Self {
        let key = secret.x_only_public_key(&Secp256k1::signing_only()).0.serialize();
        let mut own = Self {
            secret: secret.clone(),
            key: PublicKey::from_byte_array(key),
            own_addresses: OwnAddresses::new(config),
            load: Load::ALL,
            adverts: Vec::new(),
            scopes: BTreeSet::from([Scope::Public]),
        };
        let joined = config.join.iter().map(|contact| contact.address);
        own.belong(joined.chain(config.listen).chain(own.own_addresses.all()));
        own
    }

    pub(super) fn key(&self) -> PublicKey {
        self.key
    }

    pub(super) fn contacts(&self) -> Vec<Contact> {
        let addresses = self.own_addresses.trusted().into_iter();
        addresses.map(|address| Contact { key: self.key, address }).collect()
    }

    /// Allows dials into the scopes of these addresses.
    pub(super) fn belong(&mut self, addresses: impl Iterator<Item = SocketAddr>) {
        self.scopes.extend(addresses.filter_map(Scope::of));
    }

    /// Returns whether that is a change.
    pub(super) fn set_interfaces(&mut self, ips: &[IpAddr]) -> bool {
        let has_changed = self.own_addresses.set_interfaces(ips);
        self.scopes.extend(self.own_addresses.local().iter().copied().filter_map(Scope::of));
        has_changed
    }

    pub(super) fn load(&self) -> &Load {
        &self.load
    }

    /// Returns whether that is a change.
    pub(super) fn set_load(&mut self, load: Load) -> bool {
        let has_changed = self.load != load;
        if has_changed {
            self.load = load;
            self.renew();
        }
        has_changed
    }

    /// Has the next advert signed anew.
    pub(super) fn renew(&mut self) {
        self.adverts.clear();
    }

    /// Our advert, if it is of use to a peer at this address.
    pub(super) fn advert_for(&mut self, now: Timestamp, peer: SocketAddr) -> Option<&Advert> {
        let addresses = self.own_addresses.for_peer(peer);
        if addresses.is_empty() {
            return None;
        }
        // The calendar may have jumped, in either direction.
        self.adverts.retain(|advert| {
            let age = now.as_secs().checked_sub(advert.event().created_at().as_secs());
            age.is_some_and(|age| age <= RENEWAL_SECS)
        });
        if self.adverts.iter().all(|advert| advert.addresses() != addresses) {
            if self.adverts.len() == MAX_ADVERTS_KEPT {
                self.adverts.remove(0);
            }
            self.adverts.push(Advert::sign_with(&self.secret, &addresses, self.load.clone(), now));
        }
        self.adverts.iter().find(|advert| advert.addresses() == addresses)
    }

    /// Whether we may dial an address on the word of a peer at `source`.
    pub(super) fn may_dial(&self, address: SocketAddr, source: SocketAddr) -> bool {
        Scope::of(address)
            .is_some_and(|scope| self.scopes.contains(&scope) && scope.is_shared_with(source))
    }

    /// One of an advert's addresses that we may dial on the word of a peer at `source`. A host may
    /// be on networks that we are not, so it is the nearest to that peer, which we do reach.
    pub(super) fn contact(
        &self,
        advert: &Advert,
        source: SocketAddr,
        random: &mut Random,
    ) -> Result<Contact, AdvertError> {
        let addresses = advert.addresses().iter().filter(|at| self.may_dial(**at, source));
        let address = addresses.min_by_key(|at| (Reverse(nearness(**at, source)), random.roll()));
        Ok(Contact { key: advert.key(), address: *address.ok_or(AdvertError::NoAddress)? })
    }

    /// Whether a neighbour on our LAN could have this address. Anyone there can announce any.
    pub(super) fn could_be_on_lan(&self, address: SocketAddr) -> bool {
        let subnet = if address.ip().to_canonical().is_ipv4() { 16 } else { 64 };
        match Scope::of(address) {
            Some(Scope::Private) => true,
            Some(Scope::LinkLocal | Scope::Public) => {
                self.own_addresses.local().iter().any(|own| nearness(*own, address) >= Some(subnet))
            }
            Some(Scope::Loopback) | None => false,
        }
    }
}

impl fmt::Debug for Own {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Own").field("key", &self.key).finish_non_exhaustive()
    }
}

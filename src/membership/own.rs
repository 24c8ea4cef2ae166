//! This node's own key and advert, and which addresses make sense from where it stands.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::fmt;
use core::net::SocketAddr;

use nostr::key::{PublicKey, SecretKey};
use nostr::types::Timestamp;
use secp256k1::Secp256k1;

use super::address::{Contact, Scope};
use super::advert::{Advert, AdvertError, LIFETIME_SECS};
use super::api::Config;
use super::dice::Dice;
use super::lane::Load;

/// An advert is signed anew at half its life.
pub(super) const RENEWAL_SECS: u64 = LIFETIME_SECS / 2;

#[derive(Clone)]
pub(super) struct Own {
    secret: SecretKey,
    key: PublicKey,
    addresses: Vec<SocketAddr>,
    load: Load,
    advert: Option<Advert>,
    /// The scopes that it listens in or has joined through.
    scopes: BTreeSet<Scope>,
}

impl Own {
    pub(super) fn new(config: &Config, secret: &SecretKey) -> Self {
        let key = secret.x_only_public_key(&Secp256k1::signing_only()).0.serialize();
        let mut own = Self {
            secret: secret.clone(),
            key: PublicKey::from_byte_array(key),
            addresses: config.advertised(),
            load: Load::ALL,
            advert: None,
            scopes: BTreeSet::from([Scope::Public]),
        };
        let joined = config.join.iter().map(|contact| contact.address);
        own.belong(joined.chain(config.listen).chain(config.advertise.iter().copied()));
        own
    }

    pub(super) fn key(&self) -> PublicKey {
        self.key
    }

    /// Allows dials into the scopes of these addresses.
    pub(super) fn belong(&mut self, addresses: impl Iterator<Item = SocketAddr>) {
        self.scopes.extend(addresses.filter_map(Scope::of));
    }

    pub(super) fn load(&self) -> &Load {
        &self.load
    }

    /// Returns whether that is a change.
    pub(super) fn set_load(&mut self, load: Load) -> bool {
        let has_changed = self.load != load;
        if has_changed {
            (self.load, self.advert) = (load, None);
        }
        has_changed
    }

    /// Has the next advert signed anew.
    pub(super) fn renew(&mut self) {
        self.advert = None;
    }

    /// Our advert, if it is of use to a peer at this address.
    pub(super) fn advert_for(&mut self, now: Timestamp, peer: SocketAddr) -> Option<&Advert> {
        let mut scopes = self.addresses.iter().filter_map(|address| Scope::of(*address));
        if !scopes.any(|scope| scope.is_shared_with(peer)) {
            return None;
        }
        // The calendar may have jumped, in either direction.
        self.advert.take_if(|advert| {
            let age = now.as_secs().checked_sub(advert.event().created_at().as_secs());
            age.is_none_or(|age| age > RENEWAL_SECS)
        });
        let sign = || Advert::sign_with(&self.secret, &self.addresses, self.load.clone(), now);
        Some(self.advert.get_or_insert_with(sign))
    }

    /// One of an advert's addresses that we may dial on the word of a peer at `source`.
    pub(super) fn contact(
        &self,
        advert: &Advert,
        source: SocketAddr,
        dice: &mut Dice,
    ) -> Result<Contact, AdvertError> {
        let may_dial = |address: &&SocketAddr| {
            Scope::of(**address)
                .is_some_and(|scope| self.scopes.contains(&scope) && scope.is_shared_with(source))
        };
        let address = advert.addresses().iter().filter(may_dial).min_by_key(|_| dice.roll());
        Ok(Contact { key: advert.key(), address: *address.ok_or(AdvertError::NoAddress)? })
    }
}

impl fmt::Debug for Own {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Own").field("key", &self.key).finish_non_exhaustive()
    }
}

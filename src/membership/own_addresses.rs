//! Where this node can be dialled: as its settings say, or else as its interfaces and its peers do.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::cmp::Reverse;
use core::net::{IpAddr, SocketAddr};

use super::address::{Group, Scope, nearness};
use super::advert::MAX_ADDRESSES;
use super::api::Config;

/// An address that no interface has needs the word of this many parties, and of most that were asked.
pub(super) const QUORUM: usize = 4;
const MAX_INTERFACES: usize = 64;

#[derive(Clone, Debug)]
pub(super) struct OwnAddresses {
    /// The wildcard that it listens on, unless it has been told what to advertise.
    wildcard: Option<SocketAddr>,
    is_proxied: bool,
    /// Those of its settings, or else of its interfaces.
    local: Vec<SocketAddr>,
    /// One at most in each realm.
    agreed: Vec<Agreed>,
}

#[derive(Clone, Copy, Debug)]
struct Agreed {
    address: SocketAddr,
    /// Whether anyone has dialled in from its realm. Most routers forward no port.
    is_open: bool,
}

/// A neighbour that this node has chosen and dialled, and where it says that the link comes from.
pub(super) struct Witness {
    pub(super) address: SocketAddr,
    pub(super) group: Group,
    pub(super) saw: Option<IpAddr>,
}

impl OwnAddresses {
    pub(super) fn new(config: &Config) -> Self {
        let local = config.advertised();
        let wildcard = config.listen.filter(|at| at.ip().is_unspecified() && local.is_empty());
        let mut new = Self { wildcard, is_proxied: config.is_proxied, local, agreed: Vec::new() };
        new.set_interfaces(&config.interfaces);
        new
    }

    /// The port that it listens on, if it is to ask its peers where they see it.
    pub(super) fn port_in_question(&self) -> Option<u16> {
        if self.is_proxied { None } else { self.wildcard.map(|wildcard| wildcard.port()) }
    }

    /// Where the wildcard listens at this IP address, if it does and others could dial that.
    fn listener_at(&self, ip: IpAddr) -> Option<SocketAddr> {
        let wildcard = self.wildcard?;
        let address = SocketAddr::new(ip.to_canonical(), wildcard.port());
        let is_of_use = match Scope::of(address)? {
            // It needs the number of an interface, which differs from host to host.
            Scope::LinkLocal => address.is_ipv4(),
            Scope::Public => !self.is_proxied,
            Scope::Loopback | Scope::Private => true,
        };
        (is_of_use && (address.is_ipv4() || wildcard.is_ipv6())).then_some(address)
    }

    /// Returns whether that is a change.
    pub(super) fn set_interfaces(&mut self, ips: &[IpAddr]) -> bool {
        let found = ips.iter().filter_map(|ip| self.listener_at(*ip));
        let found = Vec::from_iter(found.take(MAX_INTERFACES));
        let has_changed = self.wildcard.is_some() && found != self.local;
        if has_changed {
            self.local = found;
            // The links that are left will say so again, if it still holds.
            self.agreed.clear();
        }
        has_changed
    }

    /// Takes what the witnesses agree on, and returns whether that is a change.
    pub(super) fn poll(&mut self, witnesses: &[Witness]) -> bool {
        let before = Vec::from_iter(self.agreed.iter().map(|agreed| agreed.address));
        self.agreed.retain(|agreed| {
            let (ayes, all) = tally(witnesses, agreed.address);
            all == 0 || 2 * ayes > all
        });
        for ip in witnesses.iter().filter_map(|witness| witness.saw) {
            let Some(address) = self.listener_at(ip) else { continue };
            if self.agreed.iter().any(|agreed| realm(agreed.address) == realm(address)) {
                continue;
            }
            let (ayes, all) = tally(witnesses, address);
            if ayes >= QUORUM && 2 * ayes > all {
                self.agreed.push(Agreed { address, is_open: false });
            }
        }
        self.agreed.iter().map(|agreed| agreed.address).ne(before)
    }

    /// Someone has dialled in. Returns whether that shows an address to work.
    pub(super) fn note_visit(&mut self, from: SocketAddr) -> bool {
        let agreed = self.agreed.iter_mut().find(|agreed| realm(agreed.address) == realm(from));
        agreed.is_some_and(|agreed| !core::mem::replace(&mut agreed.is_open, true))
    }

    /// Those of its settings or its interfaces.
    pub(super) fn local(&self) -> &[SocketAddr] {
        &self.local
    }

    /// Every address, with those that reach furthest first.
    pub(super) fn all(&self) -> Vec<SocketAddr> {
        self.list(|_| true)
    }

    /// What to give to people, best first. Peers try an address before they pass it on, and people do not.
    pub(super) fn trusted(&self) -> Vec<SocketAddr> {
        let mut addresses = self.list(|agreed| agreed.is_open);
        let is_remote = |address: &SocketAddr| !address.ip().is_loopback();
        if self.wildcard.is_some() && addresses.iter().any(is_remote) {
            addresses.retain(is_remote);
        }
        addresses
    }

    fn list(&self, counts: impl Fn(&&Agreed) -> bool) -> Vec<SocketAddr> {
        let agreed = self.agreed.iter().filter(counts).map(|agreed| agreed.address);
        let mut seen = BTreeSet::new();
        let addresses = agreed.chain(self.local.iter().copied());
        let mut addresses = Vec::from_iter(addresses.filter(|address| seen.insert(*address)));
        if self.wildcard.is_some() {
            addresses.sort_by_key(|address| (Reverse(Scope::of(*address)), address.is_ipv6()));
        }
        addresses
    }

    /// What goes into the advert for a peer. It learns of no address that means nothing where it is.
    pub(super) fn for_peer(&self, peer: SocketAddr) -> Vec<SocketAddr> {
        let mut addresses = self.all();
        addresses.retain(|at| Scope::of(*at).is_some_and(|scope| scope.is_shared_with(peer)));
        if addresses.len() > MAX_ADDRESSES {
            addresses.sort_by_key(|address| Reverse(nearness(*address, peer)));
            addresses.truncate(MAX_ADDRESSES);
        }
        addresses
    }
}

/// Peers in one scope and of one IP version see a node at the same address.
fn realm(address: SocketAddr) -> (Option<Scope>, bool) {
    (Scope::of(address), address.ip().to_canonical().is_ipv4())
}

/// How many parties of its realm name an address, and how many there are. One that says nothing
/// counts against it, so that liars gain nothing among peers of an earlier release.
fn tally(witnesses: &[Witness], address: SocketAddr) -> (usize, usize) {
    // A local group is one port, and those cost nothing.
    let party = |witness: &Witness| match Scope::of(witness.address) {
        Some(Scope::Public) => (Some(witness.group), None),
        _ => (None, Some(witness.address.ip().to_canonical())),
    };
    let all = witnesses.iter().filter(|witness| realm(witness.address) == realm(address));
    let ayes = all.clone().filter(|witness| witness.saw == Some(address.ip()));
    (BTreeSet::from_iter(ayes.map(party)).len(), BTreeSet::from_iter(all.map(party)).len())
}

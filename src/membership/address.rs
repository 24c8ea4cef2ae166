//! Where nodes live, and which addresses count as one party's.

use core::fmt;
use core::net::{IpAddr, SocketAddr};
use core::str::FromStr;

use nostr::key::PublicKey;
use nostr::nips::nip19::ToBech32;

use crate::pasted;

pub(super) use crate::scope::Scope;
use crate::seed::Salt;

/// A node's key and address, written `npub1…@203.0.113.7:7368`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Contact {
    /// The key that it has to prove.
    pub key: PublicKey,
    /// Where it listens.
    pub address: SocketAddr,
}

/// Why some text is not a [`Contact`]. It quotes nothing, in case a secret key was pasted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ContactError {
    /// There is no `@`.
    #[error("expected npub1…@ADDRESS:PORT")]
    Form,
    /// What comes before it is not an `npub`.
    #[error("the part before `@` is not a valid npub")]
    Key,
    /// What comes after it is not a host and a port that could be dialled.
    #[error("the part after `@` is not an address and port that can be dialled")]
    Address,
}

impl Contact {
    /// Splits off the key from what is left, which may be a host name.
    ///
    /// # Errors
    ///
    /// If the text does not start with an `npub` and `@`.
    pub fn split(text: &str) -> Result<(PublicKey, &str), ContactError> {
        let (key, address) = text.trim().split_once('@').ok_or(ContactError::Form)?;
        Ok((pasted::profile(key).or(Err(ContactError::Key))?.public_key, address))
    }
}

impl FromStr for Contact {
    type Err = ContactError;

    fn from_str(text: &str) -> Result<Self, ContactError> {
        let (key, address) = Self::split(text)?;
        let address = address.parse().ok().filter(|address| Scope::of(*address).is_some());
        Ok(Self { key, address: address.ok_or(ContactError::Address)? })
    }
}

impl fmt::Display for Contact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.key.to_bech32().or(Err(fmt::Error))?, self.address)
    }
}

impl serde::Serialize for Contact {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> serde::Deserialize<'de> for Contact {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        alloc::string::String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

/// The addresses that one party can cheaply have many of: a /16, or a /32 for IPv6. Any socket
/// address that is not public is a group of its own.
///
/// It is held as a salted hash, so the order of groups is one that nobody else knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Group(pub(super) u64);

impl Group {
    pub(super) fn of(address: SocketAddr, salt: &Salt) -> Self {
        let port = address.port().into();
        Self(match (address.ip().to_canonical(), Scope::of(address)) {
            (IpAddr::V4(ip), Some(Scope::Public)) => salt.mix(0, &ip.octets()[..2]),
            (IpAddr::V6(ip), Some(Scope::Public)) => salt.mix(0, &ip.octets()[..4]),
            (IpAddr::V4(ip), _) => salt.mix(port, &ip.octets()),
            (IpAddr::V6(ip), _) => salt.mix(port, &ip.octets()),
        })
    }
}

/// How many leading bits two addresses share. `None`, which is least, if their IP versions differ.
pub(super) fn nearness(one: SocketAddr, other: SocketAddr) -> Option<u32> {
    match (one.ip().to_canonical(), other.ip().to_canonical()) {
        (IpAddr::V4(a), IpAddr::V4(b)) => Some((a.to_bits() ^ b.to_bits()).leading_zeros()),
        (IpAddr::V6(a), IpAddr::V6(b)) => Some((a.to_bits() ^ b.to_bits()).leading_zeros()),
        _ => None,
    }
}

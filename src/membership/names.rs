//! Contacts that have a host name, which is looked up anew for each dial.
//!
//! The book files everything by address. So each name has a **stand-in** there, an address that no
//! advert can hold, and is retried by the same rules as any other contact that the user gave.

use alloc::string::{String, ToString};
use core::net::{Ipv4Addr, SocketAddr};
use core::num::NonZeroU16;
use core::str::FromStr;

use nostr::key::PublicKey;
use nostr::types::RelayUrl;

use super::address::{Contact, ContactError};

const MAX_HOST_BYTES: usize = 254;

/// A node's key and host name, written `npub1…@example.com:7368`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct NamedContact {
    /// The key that it has to prove.
    pub key: PublicKey,
    /// Where it listens: `host:port`, or a `ws://` or `wss://` URL for a link inside a WebSocket.
    pub address: String,
}

impl FromStr for NamedContact {
    type Err = ContactError;

    fn from_str(text: &str) -> Result<Self, ContactError> {
        let (key, address) = Contact::split(text)?;
        if address.contains("://") {
            // A second `@` would be a login, which logs would repeat.
            let url = if !address.contains('@') { RelayUrl::parse(address).ok() } else { None };
            return Ok(Self { key, address: url.ok_or(ContactError::Address)?.to_string() });
        }
        let (host, port) = address.rsplit_once(':').ok_or(ContactError::Address)?;
        let is_valid = (1..=MAX_HOST_BYTES).contains(&host.len())
            && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
            && port.parse::<NonZeroU16>().is_ok();
        is_valid.then(|| Self { key, address: address.into() }).ok_or(ContactError::Address)
    }
}

pub(super) fn stand_ins(names: &[NamedContact]) -> impl Iterator<Item = Contact> {
    let address = |index| SocketAddr::from((Ipv4Addr::UNSPECIFIED, index));
    names.iter().zip(0..).map(move |(name, n)| Contact { key: name.key, address: address(n) })
}

pub(super) fn is_stand_in(contact: &Contact) -> bool {
    contact.address.ip().is_unspecified()
}

/// The name that a contact stands in for, if it is one of the [`stand_ins`].
pub(super) fn name_of<'a>(contact: &Contact, names: &'a [NamedContact]) -> Option<&'a str> {
    if !is_stand_in(contact) {
        return None;
    }
    let name = names.get(usize::from(contact.address.port()))?;
    Some(&name.address)
}

//! The membership's messages: a byte for the type, and then adverts, each behind its length in two
//! big-endian bytes, or else lanes or addresses.

use alloc::vec;
use alloc::vec::Vec;
use core::net::{IpAddr, Ipv6Addr, SocketAddr};

use bytes::{Buf, Bytes};
use nostr::key::PublicKey;

use super::address::Contact;
use super::advert::Advert;
use super::lane::Load;
use super::needs::MAX_HAND_OFFS;
use crate::filter::MAX_TOPICS;

/// The most adverts in an answer.
pub(crate) const MAX_ADVERTS: usize = 32;
/// The most contacts that follow a sighting.
pub(super) const MAX_INTRODUCED: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Type {
    /// The sender's own advert, if it has one. It greets a dialler, and renews an advert.
    Hello = 0,
    /// Asks for adverts. Whatever follows is for later releases.
    Ask = 1,
    Answer = 2,
    /// The dialler wants this link to carry the mesh. Its own advert follows, if it has one.
    Join = 3,
    Welcome = 4,
    Decline = 5,
    /// What the sender carries. It comes before each hello and join, except a full node's.
    Lanes = 6,
    /// Asks for the adverts of nodes that carry these lanes.
    Find = 7,
    /// Before a join: the dialler listens on this port, and asks where the link comes from.
    Where = 8,
    /// The reply: an IP address, and the contacts of some others who have asked.
    Seen = 9,
}

/// A message whose adverts have yet to be verified.
#[derive(Debug)]
pub(crate) struct Message {
    pub(crate) kind: Type,
    pub(crate) adverts: Vec<Bytes>,
    pub(super) load: Load,
    /// What follows the type of a `Where` or a `Seen`.
    pub(super) body: Bytes,
}

/// The body of a `Seen`.
pub(super) struct SeenAddress {
    pub(super) ip: IpAddr,
    pub(super) others: Vec<Contact>,
}

#[derive(Debug)]
pub(crate) struct Malformed;

impl Type {
    pub(crate) fn encode<'a>(self, adverts: impl IntoIterator<Item = &'a Advert>) -> Bytes {
        let adverts = Vec::from_iter(adverts.into_iter().map(|advert| advert.event().as_json()));
        let mut out = Vec::with_capacity(adverts.iter().fold(1, |sum, json| sum + 2 + json.len()));
        out.push(self as u8);
        for json in adverts {
            out.extend(u16::try_from(json.len()).expect("an advert is short").to_be_bytes());
            out.extend(json.as_bytes());
        }
        out.into()
    }

    pub(super) fn encode_lanes(self, load: &Load) -> Bytes {
        let mut out = vec![self as u8];
        load.write(&mut out);
        out.into()
    }
}

impl Message {
    /// `None` for a type from a later release.
    pub(crate) fn decode(mut bytes: Bytes) -> Result<Option<Self>, Malformed> {
        let (kind, most) = match bytes.try_get_u8().or(Err(Malformed))? {
            0 => (Type::Hello, 1),
            1 => (Type::Ask, 0),
            2 => (Type::Answer, MAX_ADVERTS),
            3 => (Type::Join, 1),
            4 => (Type::Welcome, 0),
            5 => (Type::Decline, 0),
            6 => return Self::of_lanes(Type::Lanes, bytes, MAX_TOPICS),
            7 => return Self::of_lanes(Type::Find, bytes, MAX_TOPICS + MAX_HAND_OFFS),
            8 => (Type::Where, 0),
            9 => (Type::Seen, 0),
            _ => return Ok(None),
        };
        let mut adverts = Vec::new();
        while most > 0 && !bytes.is_empty() {
            let length = usize::from(bytes.try_get_u16().or(Err(Malformed))?);
            if length > bytes.len() || adverts.len() == most {
                return Err(Malformed);
            }
            adverts.push(bytes.split_to(length));
        }
        Ok(Some(Self { kind, adverts, load: Load::default(), body: bytes }))
    }

    fn of_lanes(kind: Type, bytes: Bytes, max_topics: usize) -> Result<Option<Self>, Malformed> {
        let load = Load::read(bytes, max_topics).ok_or(Malformed)?;
        Ok(Some(Self { kind, adverts: Vec::new(), load, body: Bytes::new() }))
    }
}

pub(super) fn encode_where(port: u16) -> Bytes {
    [Type::Where as u8].into_iter().chain(port.to_be_bytes()).collect()
}

impl SeenAddress {
    pub(super) fn encode(&self) -> Bytes {
        let octets = |ip| match ip {
            IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
            IpAddr::V6(ip) => ip.octets(),
        };
        let mut out = vec![Type::Seen as u8];
        out.extend(octets(self.ip));
        for Contact { key, address } in &self.others {
            out.extend(key.as_bytes());
            out.extend(octets(address.ip()));
            out.extend(address.port().to_be_bytes());
        }
        out.into()
    }

    /// Whatever follows the last whole contact, or the eighth, is for later releases.
    pub(super) fn decode(body: &[u8]) -> Option<Self> {
        let ip = |octets: &[u8; 16]| Ipv6Addr::from(*octets).to_canonical();
        let (seen, rest) = body.split_first_chunk()?;
        let contact = |bytes: &[u8; 50]| {
            let (key, address) = bytes.split_first_chunk()?;
            let (octets, port) = address.split_first_chunk()?;
            let address = SocketAddr::new(ip(octets), u16::from_be_bytes(*port.first_chunk()?));
            Some(Contact { key: PublicKey::from_byte_array(*key), address })
        };
        let others = rest.as_chunks().0.iter().take(MAX_INTRODUCED).filter_map(contact).collect();
        Some(Self { ip: ip(seen), others })
    }
}

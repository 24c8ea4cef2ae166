//! A node's signed word on where it listens, and what it carries.

use alloc::string::ToString;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::net::SocketAddr;

use nostr::event::{Kind, Tag};
use nostr::key::{PublicKey, SecretKey};
use nostr::types::Timestamp;

use super::lane::Load;
use crate::event::{EventError, VerifiedEvent};
use crate::filter::{Lanes, MAX_TOPICS, Shards, Topic};

/// NIP-78's addressable kind for an application's own data.
const KIND: u16 = 30_078;
const IDENTIFIER: &str = "nostr-sansio/advert/1";
pub(super) const LIFETIME_SECS: u64 = 3_600;
/// How far another node's clock may be ahead of ours.
const TOLERANCE_SECS: u64 = 600;
pub(super) const MAX_ADDRESSES: usize = 4;

/// A verified event in which a node names its addresses and lanes. It lasts an hour.
///
/// Tags that this release does not know are kept and passed on, so later ones can add to it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Advert(Arc<Content>);

#[derive(Debug, PartialEq, Eq)]
struct Content {
    event: VerifiedEvent,
    addresses: Vec<SocketAddr>,
    load: Load,
    expiry: Timestamp,
}

/// Why an advert was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum AdvertError {
    /// It is longer than [`Advert::MAX_BYTES`].
    #[error("it is longer than {} bytes", Advert::MAX_BYTES)]
    TooLarge,
    /// It is not an event, or its ID or signature does not hold.
    #[error(transparent)]
    Invalid(#[from] EventError),
    /// It is some other event, has no expiry, or has more than four addresses.
    #[error("the event is not an advert")]
    NotAnAdvert,
    /// A node gave it as its own, and another signed it.
    #[error("it is another node's")]
    WrongAuthor,
    /// Its time is up, by our clock.
    #[error("it has expired, or a clock is wrong")]
    Expired,
    /// It would last well over an hour, by our clock.
    #[error("it expires too late, or a clock is wrong")]
    TooLongLived,
    /// It names no address that this node may dial on that peer's word.
    #[error("it has no address that this node may dial")]
    NoAddress,
}

impl AdvertError {
    /// Whether no honest node would have sent it. Clocks and vantage points differ honestly.
    pub(super) fn is_offence(&self) -> bool {
        !matches!(self, Self::Expired | Self::TooLongLived | Self::NoAddress)
    }
}

impl Advert {
    /// The longest JSON of an advert. A full answer then fits one message of a link.
    pub const MAX_BYTES: usize = 2_000;

    /// Signs a full node's advert for the first four of `addresses`.
    pub fn sign(key: &SecretKey, addresses: &[SocketAddr], now: Timestamp) -> Self {
        Self::sign_with(key, addresses, Load::ALL, now)
    }

    pub(super) fn sign_with(
        key: &SecretKey,
        addresses: &[SocketAddr],
        load: Load,
        now: Timestamp,
    ) -> Self {
        let addresses = &addresses[..addresses.len().min(MAX_ADDRESSES)];
        let expiry = Timestamp::from_secs(now.as_secs().saturating_add(LIFETIME_SECS));
        let tags = addresses.iter().map(|address| Tag::custom("addr", [address.to_string()]));
        let tags = [Tag::identifier(IDENTIFIER), Tag::expiration(expiry)].into_iter().chain(tags);
        let shards = [load.lanes.shards, load.standing_in].map(|shards| shards.to_string());
        let lanes = shards.into_iter().chain(load.lanes.topics.iter().map(Topic::to_string));
        let tags = tags.chain((load != Load::ALL).then(|| Tag::custom("lanes", lanes)));
        let event = VerifiedEvent::sign(key, now, Kind::from_u16(KIND), tags, "");
        let event = event.expect("no tag is empty");
        Self(Arc::new(Content { event, addresses: addresses.into(), load, expiry }))
    }

    /// Parses and verifies an advert. An address of a form that it does not know is left out.
    ///
    /// # Errors
    ///
    /// If it is too long, forged, or some other event. Whether it has expired is not checked.
    pub fn from_json(json: &[u8]) -> Result<Self, AdvertError> {
        if json.len() > Self::MAX_BYTES {
            return Err(AdvertError::TooLarge);
        }
        let event = VerifiedEvent::from_json(json)?;
        let values = |name| {
            event
                .tags()
                .filter(move |tag| tag.name() == name)
                .map(|tag| tag.value().unwrap_or_default())
        };
        let is_advert = event.kind().as_u16() == KIND
            && values("d").next().is_some_and(|identifier| identifier == IDENTIFIER)
            && values("addr").count() <= MAX_ADDRESSES;
        let addresses: Vec<_> = values("addr").filter_map(|text| text.parse().ok()).collect();
        if !is_advert {
            return Err(AdvertError::NotAnAdvert);
        }
        let expiry = event.expiration().ok_or(AdvertError::NotAnAdvert)?;
        // What is passed on is the canonical form, so that has to fit too.
        if event.size() > Self::MAX_BYTES {
            return Err(AdvertError::TooLarge);
        }
        let load = read_load(&event);
        Ok(Self(Arc::new(Content { event, addresses, load, expiry })))
    }

    /// The signed event.
    pub fn event(&self) -> &VerifiedEvent {
        &self.0.event
    }

    /// Where its author says that it listens.
    pub fn addresses(&self) -> &[SocketAddr] {
        &self.0.addresses
    }

    /// What its author says that it carries.
    pub fn lanes(&self) -> &Lanes {
        &self.0.load.lanes
    }

    pub(super) fn load(&self) -> &Load {
        &self.0.load
    }

    pub(super) fn key(&self) -> PublicKey {
        self.event().author()
    }

    pub(super) fn check_time(&self, now: Timestamp) -> Result<(), AdvertError> {
        match self.0.expiry.as_secs().saturating_sub(now.as_secs()) {
            0 => Err(AdvertError::Expired),
            left if left > LIFETIME_SECS + TOLERANCE_SECS => Err(AdvertError::TooLongLived),
            _ => Ok(()),
        }
    }
}

/// A value of an unknown form stands for no lane, and topics past the eighth are left out.
fn read_load(event: &VerifiedEvent) -> Load {
    let Some(tag) = event.tags().find(|tag| tag.name() == "lanes") else { return Load::ALL };
    let mut values = tag.items().skip(1);
    let mut shards = || values.next().and_then(|text| Shards::parse(&text)).unwrap_or_default();
    let (shards, standing_in) = (shards(), shards());
    let topics = values.filter_map(|text| Topic::parse(&text)).take(MAX_TOPICS).collect();
    Load { lanes: Lanes::new(shards, topics), standing_in }
}

/// Reads and checks the adverts that peers send. The simulator checks each once for all its nodes.
pub(crate) trait ReadAdvert: core::fmt::Debug + Send + Sync {
    fn read(&self, json: &[u8]) -> Result<Advert, AdvertError>;
}

#[derive(Debug)]
pub(super) struct CheckEach;

impl ReadAdvert for CheckEach {
    fn read(&self, json: &[u8]) -> Result<Advert, AdvertError> {
        Advert::from_json(json)
    }
}

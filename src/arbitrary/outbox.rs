//! The inputs of the outbox, and of the planner for outbox routing.

use alloc::format;

use arbitrary::{Arbitrary, Result, Unstructured};
use nostr::key::PublicKey;
use nostr::types::RelayUrl;

use super::universe::event_id;
use super::{damaged, excuse, list, one_in, rarely};
use crate::event::VerifiedEvent;
use crate::id::RequestId;
use crate::nip65::{self, Outcome, RelayList};
use crate::outbox::{self, Answer, Record, Saved, Sender};

/// One of five.
pub(super) fn url(u: &mut Unstructured<'_>) -> Result<RelayUrl> {
    Ok(format!("wss://{}.example", u.int_in_range(0..=4)?).parse().expect("it is a URL"))
}

fn author(u: &mut Unstructured<'_>) -> Result<nip65::Party> {
    Ok(PublicKey::from_byte_array([u.int_in_range(0..=5)?; 32]).into())
}

pub(super) fn record(u: &mut Unstructured<'_>) -> Result<Record> {
    let (number, is_open, event) = (u8::arbitrary(u)?, one_in(u, 4)?, VerifiedEvent::arbitrary(u)?);
    let (relay, state) = (url(u)?, u.choose(&["pending", "pending", "accepted", "given_up"])?);
    let head =
        format!(r#""version":1,"number":{number},"added_at":1790000000,"is_open":{is_open}"#);
    let rest = format!(r#""relays":[["{relay}",false,"{state}"]],"event":{}"#, event.as_json());
    damaged(u, format!("{{{head},{rest}}}")).map(Record)
}

/// A token of a `Save` is one of the first sixteen.
impl Arbitrary<'_> for Saved {
    fn arbitrary(u: &mut Unstructured<'_>) -> Result<Self> {
        Ok(Self {
            request: RequestId(u.int_in_range(1..=16)?),
            error: rarely(u, |_| Ok(excuse()))?,
        })
    }
}

impl Arbitrary<'_> for outbox::Input {
    fn arbitrary(u: &mut Unstructured<'_>) -> Result<Self> {
        let (request, event_id) = (RequestId(u.int_in_range(1..=16)?), event_id(u)?);
        Ok(match u.int_in_range(0..=19)? {
            0 => Self::Tick,
            1..=5 => {
                let (event, relays) = (u.arbitrary()?, list(u, 3, url)?);
                let guest = Sender::Guest { link: u.arbitrary()? };
                let sender = *u.choose(&[Sender::Application, Sender::Targeted, guest])?;
                let named = list(u, 1, url)?;
                Self::Add { request, event, relays, named, is_open: one_in(u, 4)?, sender }
            }
            6 => {
                let relays = list(u, 3, url)?;
                let own = relays.iter().take(1).cloned().collect();
                Self::Route { event_id, own, relays, is_last: u.arbitrary()? }
            }
            7 | 8 => Self::Saved(u.arbitrary()?),
            9 if u.arbitrary()? => {
                Self::Redirect { event_id, from: list(u, 2, url)?, to: list(u, 2, url)? }
            }
            9 => Self::Seen { event: u.arbitrary()? },
            10 if u.arbitrary()? => Self::Park { event_id },
            10 => Self::Withdraw { event_id },
            11 => Self::Reachable { relay: rarely(u, url)? },
            12 => Self::Restore { records: list(u, 2, record)? },
            _ => {
                let answers = [Answer::Accepted, Answer::Unknown, Answer::Unreachable];
                let answer = if u.arbitrary()? {
                    u.choose(&answers)?.clone()
                } else {
                    Answer::Refused(u.arbitrary()?)
                };
                Self::Answered { event_id, relay: url(u)?, answer }
            }
        })
    }
}

/// It is about six authors and five relays.
impl Arbitrary<'_> for nip65::Input {
    fn arbitrary(u: &mut Unstructured<'_>) -> Result<Self> {
        Ok(match u.int_in_range(0..=15)? {
            0 => Self::Tick,
            1 => Self::NetworkUp,
            2 => Self::Configured { relays: list(u, 2, url)? },
            3 | 4 => Self::Follow { authors: list(u, 12, author)?.into_iter().collect() },
            11 => Self::Silent { authors: list(u, 3, author)?.into_iter().collect() },
            5..=10 => {
                let (write, read) = (list(u, 4, url)?, list(u, 1, url)?);
                let list =
                    RelayList { write, read, has_unusable: one_in(u, 4)?, ..RelayList::default() };
                Self::List { author: author(u)?, list }
            }
            _ => {
                let outcome = *u.choose(&[Outcome::Failed, Outcome::Delivered, Outcome::Empty])?;
                Self::Asked { relay: url(u)?, outcome }
            }
        })
    }
}

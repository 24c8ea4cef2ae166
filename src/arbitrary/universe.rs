//! The keys, events and filters that every arbitrary input is made of.

use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use alloc::{format, vec};

use arbitrary::{Arbitrary, Result, Unstructured};
use nostr::event::{EventId, Tag};
use nostr::filter::{Filter, SingleLetterTag};
use nostr::key::SecretKey;
use nostr::message::SubscriptionId;
use nostr::types::Timestamp;
use once_cell::race::OnceBox;

use super::{list, one_in, rarely};
use crate::event::VerifiedEvent;

pub(super) const EPOCH: u64 = 1_790_000_000;

pub(super) fn events() -> &'static [VerifiedEvent] {
    static EVENTS: OnceBox<Vec<VerifiedEvent>> = OnceBox::new();
    EVENTS.get_or_init(|| {
        let note = sign(0, 1, EPOCH, &[["t", "a"]], "");
        let address = format!("30000:{}:a", note.author());
        let deletion = sign(0, 5, EPOCH + 4, &[["e", &note.id().to_hex()], ["a", &address]], "");
        Box::new(vec![
            note,
            sign(1, 1, EPOCH, &[["t", "b"]], "1"),
            sign(2, 1, EPOCH + 1, &[["t", "a"], ["t", "b"]], "\"\n\\é"),
            sign(0, 1, EPOCH + 2, &[], &"x".repeat(1_500)),
            sign(1, 1, EPOCH + 2, &[["expiration", &(EPOCH + 5).to_string()]], ""),
            sign(2, 1, EPOCH + 3, &[["-", ""]], ""),
            sign(0, 7, EPOCH + 3, &[["t", "b"]], "+"),
            sign(1, 7, EPOCH + 9, &[["t", "a"]], "+"),
            sign(1, 0, EPOCH + 1, &[], "first"),
            sign(1, 0, EPOCH + 6, &[], "second"),
            sign(1, 0, EPOCH + 6, &[], "rival"),
            sign(0, 30_000, EPOCH + 2, &[["d", "a"]], ""),
            sign(0, 30_000, EPOCH + 7, &[["d", "a"]], ""),
            sign(0, 30_000, EPOCH + 7, &[["d", "b"]], ""),
            deletion,
            sign(2, 20_000, EPOCH + 5, &[], ""),
            sign(2, 22_242, EPOCH, &[["relay", "ws://127.0.0.1:7777"], ["challenge", "c"]], ""),
            sign(2, 1, 0, &[], ""),
            sign(2, 1, u64::MAX, &[], ""),
        ])
    })
}

pub(super) fn sign(
    author: u8,
    kind: u16,
    created_at: u64,
    tags: &[[&str; 2]],
    content: &str,
) -> VerifiedEvent {
    let mut secret = [1; 32];
    secret[24..].copy_from_slice(&u64::from(author).to_be_bytes());
    let key = SecretKey::from_slice(&secret).expect("the key is in range");
    let tags = tags.iter().map(|&[name, value]| Tag::custom(name, [value]));
    VerifiedEvent::sign(&key, created_at.into(), kind.into(), tags, content)
        .expect("no tag is empty")
}

/// Mostly the ID of an event, and otherwise one of 256 that no event has.
pub(super) fn event_id(u: &mut Unstructured<'_>) -> Result<EventId> {
    if one_in(u, 6)? {
        Ok(EventId::from_byte_array([u.arbitrary()?; 32]))
    } else {
        Ok(u.choose(events())?.id())
    }
}

pub(super) fn time(u: &mut Unstructured<'_>) -> Result<Timestamp> {
    Ok(Timestamp::from_secs(match u.int_in_range(0..=11)? {
        10 => 0,
        11 => u64::MAX,
        seconds => EPOCH + seconds,
    }))
}

pub(super) fn subscription(u: &mut Unstructured<'_>) -> Result<SubscriptionId> {
    Ok(SubscriptionId::new(*u.choose(&["0", "1", "2", "\"\n"])?))
}

/// Mostly one filter, and otherwise from none to three.
pub(super) fn filters(u: &mut Unstructured<'_>) -> Result<Vec<Filter>> {
    if one_in(u, 4)? { list(u, 3, filter) } else { Ok(vec![filter(u)?]) }
}

/// Half of the time, the filter that matches everything.
pub(super) fn filter(u: &mut Unstructured<'_>) -> Result<Filter> {
    let mut filter = Filter::new();
    let topic = |u: &mut Unstructured<'_>| Ok(String::from(*u.choose(&["a", "b"])?));
    let conditions = if u.arbitrary()? { u.int_in_range(1..=3)? } else { 0 };
    for _ in 0..conditions {
        match u.int_in_range(0..=8)? {
            0 => filter.kinds = Some(set(u, |u| Ok(u.choose(events())?.kind()))?),
            1 => filter.authors = Some(set(u, |u| Ok(u.choose(events())?.author()))?),
            2 => filter.ids = Some(set(u, event_id)?),
            3 => _ = filter.generic_tags.insert(SingleLetterTag::LOWERCASE_T, set(u, topic)?),
            4 => _ = filter.generic_tags.insert(SingleLetterTag::LOWERCASE_D, set(u, topic)?),
            5 => filter.since = Some(time(u)?),
            6 => filter.until = Some(time(u)?),
            7 => filter.limit = Some(count(u)?),
            _ => filter.search = rarely(u, |u| Ok(String::from(*u.choose(&["X", "1", ""])?)))?,
        }
    }
    Ok(filter)
}

pub(super) fn count(u: &mut Unstructured<'_>) -> Result<usize> {
    u.choose(&[1, 2, 3, 0, usize::MAX]).copied()
}

fn set<'a, T: Ord>(
    u: &mut Unstructured<'a>,
    draw: impl FnMut(&mut Unstructured<'a>) -> Result<T>,
) -> Result<BTreeSet<T>> {
    Ok(list(u, 4, draw)?.into_iter().collect())
}

/// One of about twenty that match the same filters and replace, delete or outlive each other. Most
/// are dated within ten seconds after Unix time 1,790,000,000, so start the clock there.
impl Arbitrary<'_> for VerifiedEvent {
    fn arbitrary(u: &mut Unstructured<'_>) -> Result<Self> {
        u.choose(events()).cloned()
    }
}

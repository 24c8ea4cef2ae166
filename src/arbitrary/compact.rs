//! Records of the compact dialect.

use alloc::vec;
use alloc::vec::Vec;

use arbitrary::{Result, Unstructured};
use bytes::Bytes;

use super::universe::{event_id, events, subscription};
use super::{damaged, list, one_in};
use crate::wire::Inventory;
use crate::wire::compact::{Codec, Message, Offer, ShortId, Tree, author_hint, short_id};

pub(super) fn record(u: &mut Unstructured<'_>) -> Result<Bytes> {
    let number = |u: &mut Unstructured<'_>| u.choose(&[1, 0, 2, 3, 300, u64::MAX]).copied();
    let message = match u.int_in_range(0..=19)? {
        0..=4 if one_in(u, 3)? => Message::TreeOffer(batch(u, |u| Ok((offer(u)?, tree(u)?)))?),
        8 | 9 if one_in(u, 2)? => Message::TreePush {
            hops: *u.choose(&[16, 2, 1])?,
            tree: tree(u)?,
            event: u.arbitrary()?,
        },
        10 if one_in(u, 2)? => Message::Lack(batch(u, short)?),
        12 if one_in(u, 2)? => Message::Have(batch(u, short)?),
        13 if one_in(u, 2)? => {
            Message::TreeLease { tree: tree(u)?, seconds: *u.choose(&[600, 0])? }
        }
        0..=4 => Message::Offer(batch(u, offer)?),
        5 | 6 => Message::Want(batch(u, event_id)?),
        7 => Message::Event(u.arbitrary()?),
        8 | 9 => Message::Push { hops: *u.choose(&[2, 1, u8::MAX])?, event: u.arbitrary()? },
        10 => Message::DontHave(batch(u, event_id)?),
        11 => Message::Credit { settled: number(u)?, limit: number(u)? },
        12 | 13 => {
            let author = u.choose(events())?.author();
            Message::Lease { author, seconds: *u.choose(&[600, 1, 0, u32::MAX])? }
        }
        14 | 15 => {
            let (session, events, subscription) = (number(u)?, number(u)?, subscription(u)?);
            Message::Sync { session, events, subscription, payload: negentropy(u)? }
        }
        16 | 17 => Message::SyncReply { session: number(u)?, payload: negentropy(u)? },
        18 => Message::EndOfReplay { subscription: subscription(u)?, refused: u.arbitrary()? },
        // A count of announcements.
        _ if u.arbitrary()? => {
            Message::Ignorable { record_type: 0xF1, body: vec![u.int_in_range(0..=127)?].into() }
        }
        _ => Message::Ignorable { record_type: u8::MAX, body: Bytes::new() },
    };
    damaged(u, Codec::default().encode(&message).unwrap_or_default())
}

fn batch<'a, T>(
    u: &mut Unstructured<'a>,
    draw: fn(&mut Unstructured<'a>) -> Result<T>,
) -> Result<Vec<T>> {
    let mut batch = list(u, 3, draw)?;
    batch.push(draw(u)?);
    Ok(batch)
}

fn tree(u: &mut Unstructured<'_>) -> Result<Tree> {
    Ok(Tree { trunk: [0, u.int_in_range(0..=1)?], branch: u.int_in_range(0..=1)? })
}

fn short(u: &mut Unstructured<'_>) -> Result<ShortId> {
    Ok(short_id(&event_id(u)?))
}

fn offer(u: &mut Unstructured<'_>) -> Result<Offer> {
    let inventory: Inventory = u.arbitrary()?;
    let event = events().iter().find(|event| event.id() == inventory.event_id);
    Ok(Offer { inventory, author_hint: event.map_or([0; 4], |event| author_hint(&event.author())) })
}

/// A Negentropy message: ranges in any order, each skipped, with a fingerprint or with a list of IDs.
fn negentropy(u: &mut Unstructured<'_>) -> Result<Bytes> {
    const VERSION: u8 = 0x61;
    /// Steps in time as Negentropy writes them: to the end, none, a second, and to the events' dates.
    const STEPS: [&[u8]; 4] = [&[0], &[1], &[2], &[0x86, 0xd5, 0xc4, 0xf7, 0x01]];
    let mut message = vec![VERSION];
    for _ in 0..u.int_in_range(0..=3)? {
        message.extend(*u.choose(&STEPS)?);
        let (prefix, mode) = (list(u, 1, |u| u.arbitrary::<u8>())?, u.int_in_range(0..=2)?);
        message.extend([prefix.len() as u8].iter().chain(&prefix).chain(&[mode]));
        match mode {
            0 => {}
            1 => message.extend([0; 16]),
            _ => {
                let ids = list(u, 3, event_id)?;
                message.push(ids.len() as u8);
                message.extend(ids.iter().flat_map(|id| id.to_bytes()));
            }
        }
    }
    if one_in(u, 4)? {
        message.extend(list(u, 16, |u| u.arbitrary::<u8>())?);
    }
    Ok(message.into())
}

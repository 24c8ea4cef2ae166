//! Replies to what the mesh has sent and asked, which arbitrary inputs would seldom hit.

use arbitrary::{Result, Unstructured};
use nostr_sansio::mesh::{Input, Payload, Verdict};
use nostr_sansio::wire::compact;
use nostr_sansio::{Bytes, EventId, LinkId, PeerId, RequestId};

use super::super::rig::recent;
use super::super::universe::{self, CROWD};
use super::records::{self, Message};

/// Each list is oldest first.
#[derive(Default)]
pub struct Replies {
    /// Each with the record that carried it.
    pub wants: Vec<(LinkId, EventId, Bytes)>,
    offers: Vec<(LinkId, EventId, Bytes)>,
    syncs: Vec<(LinkId, u64)>,
    pub admits: Vec<(RequestId, PeerId, Payload)>,
}

impl Replies {
    pub fn note(&mut self, link: LinkId, record: &Bytes, message: &Message) {
        let sent = |id| (link, id, record.clone());
        match message {
            Message::Wants(ids) => self.wants.extend(ids.iter().copied().map(sent)),
            Message::Offers(offers) => self.offers.extend(offers.iter().map(|o| sent(o.event_id))),
            Message::Compact(compact::Message::Sync { session, .. }) => {
                self.syncs.push((link, *session))
            }
            _ => {}
        }
    }

    pub fn aim(&self, u: &mut Unstructured<'_>, input: Input) -> Result<Input> {
        match u.int_in_range(0..=7)? {
            5 | 6 => {
                if let Some((link, id, want)) = recent(u, &self.wants)? {
                    let record = match universe::find(id) {
                        Some(event) => records::answer(want, event, !u.ratio(7, 8)?),
                        None => encode(compact::Message::DontHave(vec![*id])),
                    };
                    return Ok(Input::Record { link: *link, record });
                }
            }
            7 => {
                if let Some((link, id, offer)) = recent(u, &self.offers)? {
                    return Ok(Input::Record { link: *link, record: records::want(offer, *id) });
                }
            }
            _ => {}
        }
        Ok(match (input, recent(u, &self.admits)?) {
            (Input::Verdict { verdict: Verdict::Dismissed, .. }, Some(&(request, ..))) => {
                Input::Verdict { request, verdict: Verdict::Dismissed }
            }
            (Input::Verdict { .. } | Input::Tick, Some((request, _, event)))
                if u.ratio(7, 8)? =>
            {
                Input::Verdict { request: *request, verdict: event.clone().verify().into() }
            }
            (Input::Restore(_), _) if u.arbitrary()? => {
                Input::Restore(CROWD.iter().cloned().collect())
            }
            (Input::Record { link, record }, _) => self.aim_sync_reply(link, record),
            (input, _) => input,
        })
    }

    fn aim_sync_reply(&self, link: LinkId, record: Bytes) -> Input {
        if let Some(&(link, session)) = self.syncs.last()
            && let Ok(compact::Message::SyncReply { payload, .. }) =
                compact::Codec::default().decode(&record)
        {
            return Input::Record {
                link,
                record: encode(compact::Message::SyncReply { session, payload }),
            };
        }
        Input::Record { link, record }
    }
}

fn encode(message: compact::Message) -> Bytes {
    compact::Codec::default().encode(&message).unwrap()
}

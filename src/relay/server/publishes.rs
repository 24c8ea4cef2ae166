//! A client's events, from the `EVENT` to the `OK`.

use alloc::collections::BTreeMap;

use nostr::event::{EventId, Kind};

use super::api::Action;
use super::auth::Auth;
use super::connection::Connection;
use super::memory;
use super::step::{Step, Timer, Token};
use crate::event::{RawEvent, VerifiedEvent};
use crate::id::{LinkId, RequestId};
use crate::json::{self, Raw};
use crate::time::Instant;
use crate::wire::nip01::{DecodeError, Prefix, Reason, ToClient};

/// The events that await a verdict.
#[derive(Clone, Debug, Default)]
pub(super) struct Publishes {
    open: BTreeMap<RequestId, Pending>,
    /// What they take up at the owner.
    bytes: usize,
}

#[derive(Clone, Debug)]
struct Pending {
    event_id: EventId,
    bytes: usize,
    deadline: Instant,
}

impl Publishes {
    pub(super) fn len(&self) -> usize {
        self.open.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn open(
        &mut self,
        step: &mut Step<'_>,
        client: &mut Connection,
        raw: &RawEvent<'_>,
    ) -> Result<(), Reason> {
        let link = client.link;
        client.spend(step)?;
        if self.len() >= step.config.max_pending_publishes {
            return Err(Reason::new(Prefix::RateLimited, "too many events await an OK"));
        }
        let event = verify(step, link, raw)?;
        if event.is_protected() {
            client.challenge(step);
        }
        admit(step, &client.auth, &event)?;
        let request = step.tokens.issue(link, Token::Publish);
        let deadline = step.now.monotonic + step.config.answer_timeout;
        step.timers.set(deadline, Timer::Request(request));
        let bytes = memory::size_of_event(&event);
        self.bytes += bytes;
        self.open.insert(request, Pending { event_id: event.id(), bytes, deadline });
        let (keys, address) = (client.auth.keys().iter().copied().collect(), client.address);
        step.out.push(Action::Publish { request, link, event, keys, address });
        Ok(())
    }

    pub(super) fn on_verdict(
        &mut self,
        step: &mut Step<'_>,
        client: &mut Connection,
        request: RequestId,
        accepted: bool,
        reason: Reason,
    ) {
        if let Some(Pending { event_id, bytes, deadline }) = self.open.remove(&request) {
            self.bytes -= bytes;
            step.retire(request, Some(deadline));
            // NIP-01 requires a prefix on every refusal.
            let is_bare = !accepted && reason.prefix().is_none();
            let reason = if is_bare { Reason::new(Prefix::Error, reason) } else { reason };
            if reason.prefix() == Some(Prefix::AuthRequired) {
                client.challenge(step);
            }
            step.totals.accepted_events += u64::from(accepted);
            step.totals.refused_events += u64::from(!accepted);
            client.send_queue.send(step, ToClient::Ok { event_id, accepted, reason });
        }
    }

    pub(super) fn end(self, step: &mut Step<'_>) {
        for (request, Pending { deadline, .. }) in self.open {
            step.retire(request, Some(deadline));
        }
    }
}

/// Tells the driver of an event that does not verify.
pub(super) fn verify(
    step: &mut Step<'_>,
    link: LinkId,
    raw: &RawEvent<'_>,
) -> Result<VerifiedEvent, Reason> {
    raw.canonicalize().and_then(|event| step.signatures.verify(event)).map_err(|error| {
        let error = DecodeError::Event { event_id: Some(raw.claimed_id()), error };
        let reason = Reason::new(Prefix::Invalid, &error);
        step.out.push(Action::BadMessage { link, error });
        reason
    })
}

fn admit(step: &Step<'_>, auth: &Auth, event: &VerifiedEvent) -> Result<(), Reason> {
    let max_tags = step.config.max_event_tags;
    if event.kind() == Kind::Authentication || event.is_protected() && !auth.is_offered() {
        Err(Reason::new(Prefix::Blocked, "AUTH and protected events are not relayed"))
    } else if event.is_protected() && !auth.has_key(&event.author()) {
        let prefix = if auth.is_anonymous() { Prefix::AuthRequired } else { Prefix::Restricted };
        Err(Reason::new(prefix, "only its author may publish a protected event"))
    } else if event.is_expired(step.now.unix) {
        Err(Reason::new(Prefix::Invalid, "the event has expired"))
    } else if event.tags().nth(max_tags).is_some() {
        Err(Reason::new(Prefix::Invalid, format_args!("an event has at most {max_tags} tags")))
    } else if embeds_protected_event(event) {
        Err(Reason::new(Prefix::Blocked, "a repost must not embed a protected event"))
    } else {
        Ok(())
    }
}

/// The copy need not verify, since its text would be spread all the same (NIP-70).
fn embeds_protected_event(event: &VerifiedEvent) -> bool {
    if ![Kind::Repost, Kind::GenericRepost].contains(&event.kind()) {
        return false;
    }
    let mut is_protected = false;
    let mut read_tag = |tag: Raw<'_>| {
        // The error stops the reading at the tag's name.
        _ = json::for_each_element(tag.text(), |name| {
            is_protected |= name.string().as_deref() == Some("-");
            Err(())
        });
        Ok::<_, ()>(())
    };
    // Content that is not JSON embeds nothing.
    _ = json::for_each_member(&event.content(), |key, value| {
        if key == "tags" {
            _ = json::for_each_element(value.text(), &mut read_tag);
        }
        Ok::<_, ()>(())
    });
    is_protected
}

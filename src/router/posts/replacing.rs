//! What becomes of an event that waits, when the relays or the private kinds are no longer those
//! under which it was queued.

use alloc::vec::Vec;

use crate::outbox::{Entry, Input, Sender, State, is_public};
use crate::router::setup::Setup;
use crate::router::{Context, Role};

/// What to tell the outbox of an entry, if anything.
pub(super) fn review(setup: &Setup, entry: &Entry) -> Option<Input> {
    let (privacy, event_id) = (&setup.provider_settings.privacy, entry.event.id());
    match entry.sender {
        Sender::Targeted => return None,
        Sender::Application => return redirect(setup, entry, false),
        Sender::Guest { .. } => {}
        // It may have been for named relays. But a node that serves clients showed them all it had.
        Sender::Unknown if privacy.serves => {}
        Sender::Unknown => return None,
    }
    if !privacy.relays_may_have(entry.event.kind()) {
        return Some(Input::Withdraw { event_id });
    }
    let has_a_relay = entry.pending().any(|url| setup.configured_at(url).is_some());
    redirect(setup, entry, true).or((!has_a_relay).then_some(Input::Park { event_id }))
}

/// A public event that was owed to the configured relays goes to those that there are now. Any
/// other keeps its relays, and so does one for which no other has come, since its relay may be back.
fn redirect(setup: &Setup, entry: &Entry, is_guests: bool) -> Option<Input> {
    let event = &entry.event;
    let mut from = Vec::new();
    for (url, to) in &entry.relays {
        if to.state == State::Pending && !to.is_listed && setup.configured_at(url).is_none() {
            from.push(url.clone());
        }
    }
    if from.is_empty()
        || !is_public(event)
        || setup.provider_settings.privacy.keeps_here(event.kind())
    {
        return None;
    }
    let context = Context { author: Some(event.author()), ..Context::default() };
    let (mut to, mut has_another) = (Vec::new(), false);
    for (relay, url) in setup.configured() {
        if setup.uses_for(relay, Role::Publish, &context) {
            match entry.relays.get(url).map(|there| &there.state) {
                None => to.push(url.clone()),
                Some(State::Pending | State::Accepted) => has_another = true,
                Some(_) => {}
            }
        }
    }
    // Guests' events would hold their room for days, and keep others out.
    let is_moved = !to.is_empty() || is_guests && has_another;
    is_moved.then(|| Input::Redirect { event_id: event.id(), from, to })
}

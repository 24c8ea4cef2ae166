//! The events that `Arbitrary` draws from, each beside its twin of the `nostr` crate's type.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use arbitrary::{Result, Unstructured};
use nostr_sansio::router::Query;
use nostr_sansio::{Event, EventId, Filter, Kind, Now, VerifiedEvent};

use super::events;
use crate::naive;
use crate::{EPOCH, event};

/// An event that no arbitrary input can name.
pub static OUTSIDER: LazyLock<VerifiedEvent> = LazyLock::new(|| event(9, 1, EPOCH, &[], ""));

/// Enough events, when cached, for the mesh to reconcile instead of offering them all.
pub static CROWD: LazyLock<Vec<VerifiedEvent>> =
    LazyLock::new(|| (0..36).map(|n| event(8, 1, EPOCH + n % 3, &[], &n.to_string())).collect());

static EVENTS: LazyLock<BTreeMap<EventId, (VerifiedEvent, Event)>> = LazyLock::new(|| {
    let draw = |byte| Unstructured::new(&[byte]).arbitrary::<VerifiedEvent>().unwrap();
    let all = (0..=u8::MAX).map(draw).chain([OUTSIDER.clone()]).chain(CROWD.clone());
    let events: BTreeMap<_, _> = all.map(|e| (e.id(), (e.clone(), Event::from(e)))).collect();
    assert!(events.values().all(|(_, twin)| twin.verify().is_ok()));
    events
});

pub fn all() -> impl Iterator<Item = &'static VerifiedEvent> {
    EVENTS.values().map(|(event, _)| event)
}

pub fn find(id: &EventId) -> Option<&'static VerifiedEvent> {
    EVENTS.get(id).map(|(event, _)| event)
}

/// Panics unless the event is, byte for byte, one that was signed.
pub fn genuine(event: &VerifiedEvent) -> &'static Event {
    let (signed, twin) = EVENTS.get(&event.id()).expect("nobody signed this event");
    assert_eq!(event.as_json(), signed.as_json(), "a forgery got through");
    twin
}

pub fn matches_any<'a>(
    filters: impl IntoIterator<Item = &'a Filter>,
    event: &VerifiedEvent,
) -> bool {
    filters.into_iter().any(|filter| events::matches(filter, genuine(event)))
}

pub fn is_expired(event: &VerifiedEvent, now: Now) -> bool {
    naive::is_expired(genuine(event), now.unix.as_secs())
}

pub fn may_be_relayed(event: &VerifiedEvent) -> bool {
    let event = genuine(event);
    event.kind != Kind::Authentication && event.tags.iter().all(|tag| tag.as_slice()[0] != "-")
}

pub fn filters(u: &mut Unstructured<'_>) -> Result<Vec<Filter>> {
    Ok(u.arbitrary::<Query>()?.filters)
}

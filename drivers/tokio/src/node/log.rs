//! What a node tells its operator.

use std::collections::BTreeMap;

use nostr_sansio::mesh::Offence;
use nostr_sansio::outbox::{self, End, Entry, State};
use nostr_sansio::provider::{Action, Config, Provider};
use nostr_sansio::relay::{client, server};
use nostr_sansio::router::{DeliveryStatus, SourceKind};
use nostr_sansio::wire::WireError;
use nostr_sansio::{Kind, SourceId, mesh};

use super::names::Names;

/// Logs an action that is news, and neither for a socket nor for a request.
pub(super) fn news(config: &Config, names: &Names, action: &Action) {
    let name = |source: &SourceId| name(config, names, *source);
    match action {
        Action::Client(client::Action::Notice { relay, text, .. }) => {
            throttled!(info, "{}: notice: {text}", name(relay));
        }
        Action::Client(client::Action::BadMessage { relay, error, .. }) => {
            throttled!(debug, "{}: bad message: {error}", name(relay));
        }
        Action::Server(server::Action::UnknownName { link, reason, .. }) => {
            throttled!(warn, "client {link}: AUTH refused: {reason}");
        }
        Action::Mesh(mesh::Action::Gap { peer, events: 0, cause, .. }) => {
            throttled!(warn, "peer {peer}: events {cause}");
        }
        Action::Mesh(mesh::Action::Gap { peer, events, cause, .. }) => {
            throttled!(warn, "peer {peer}: {events} events {cause}");
        }
        Action::Mesh(mesh::Action::Misbehaved {
            peer,
            offence: Offence::BadRecord(error @ WireError::SecureLink),
            ..
        }) => throttled!(warn, "peer {peer}: {error}"),
        Action::Mesh(mesh::Action::Misbehaved { peer, offence, .. }) => {
            throttled!(debug, "peer {peer}: charged with {offence}");
        }
        Action::Mesh(mesh::Action::Refused { peer, .. }) => {
            throttled!(warn, "peer {peer}: has refused our subscription");
        }
        Action::NotPassedOn { event_id, source, outcome, .. } => {
            throttled!(warn, "{}: event {event_id}: {outcome}", name(source));
        }
        Action::Deferred { event_id, source, outcome, .. } => {
            throttled!(warn, "{}: event {event_id} will be sent again: {outcome}", name(source));
        }
        Action::Mesh(mesh::Action::Coverage { request: None, is_covered, .. }) => {
            match is_covered {
                true => throttled!(info, "mesh: covered: the links bring all that this node wants"),
                false => throttled!(
                    info,
                    "mesh: not covered: no neighbour carries some of what this node wants"
                ),
            }
        }
        // The mesh covers each subscription apart, so that it serves one says nothing of the others.
        Action::Upstream { source: Provider::MESH, status: DeliveryStatus::Active, .. } => {}
        Action::Upstream { source, status, reason, was_lost, .. } => {
            let news = match status {
                DeliveryStatus::Closed if *source == Provider::MESH => {
                    "does not serve all of clients' subscriptions"
                }
                DeliveryStatus::Closed => "is lost to clients' subscriptions",
                DeliveryStatus::Lagged if !was_lost => {
                    "may have left a gap in clients' subscriptions"
                }
                DeliveryStatus::Lagged => "serves clients' subscriptions again, with a gap",
                _ => "serves clients' subscriptions again",
            };
            let reason = reason.as_ref().map_or(String::new(), |reason| format!(": {reason}"));
            throttled!(warn, "{}: {news}{reason}", name(source));
        }
        Action::Outbox(outbox::Action::Done { entry, end, .. }) => {
            let id = entry.event.id();
            if entry.relays.is_empty()
                && *end == End::Settled
                && entry.event.kind() == Kind::GiftWrap
            {
                // It is not throttled, since its publish may long have returned, and said that it is queued.
                tracing::warn!(
                    "message {id} is not sent: its recipient lists no inbox that may be used"
                );
            }
            for (url, to) in entry.relays.iter().filter(|(_, to)| to.state != State::Accepted) {
                match &to.state {
                    State::Pending => throttled!(info, "relay {url}: event {id}: not sent: {end}"),
                    state => throttled!(warn, "relay {url}: event {id}: {state}"),
                }
            }
        }
        Action::Outbox(outbox::Action::Unreadable { reason, .. }) => {
            throttled!(warn, "an event in the outbox cannot be read: {reason}");
        }
        Action::SourceRefused { source, reason, .. } => {
            throttled!(warn, "{}: {reason}", name(source))
        }
        _ => {}
    }
}

/// Logs the events that wait for a relay which the node does not have, and so will not dial.
pub(super) fn events_without_a_relay(provider: &Provider) {
    let (config, mut waiting) = (provider.config(), BTreeMap::<_, usize>::new());
    for (url, to) in provider.outbox().flat_map(|entry| &entry.relays) {
        let is_dialled = to.is_named || to.is_listed && config.nip65.is_some();
        if to.state == State::Pending && !is_dialled {
            *waiting.entry(url).or_default() += 1;
        }
    }
    waiting.retain(|url, _| config.client.relays.iter().all(|relay| relay.url != **url));
    for (url, events) in waiting {
        throttled!(warn, "relay {url} is not configured, and {events} unsent events wait for it");
    }
}

/// Logs the events that end with the node. It is not throttled, since no other record of them stays.
pub(super) fn lost(entries: &[Entry]) {
    if !entries.is_empty() {
        tracing::warn!("{} unsent events are lost, since no disk keeps them", entries.len());
    }
    for entry in entries {
        let pending = entry.relays.iter().filter(|(_, to)| to.state == State::Pending);
        let relays = Vec::from_iter(pending.map(|(url, _)| url.as_str()));
        let owed = if relays.is_empty() { "anyone".into() } else { relays.join(", ") };
        tracing::warn!("event {} was not sent to {owed}", entry.event.id());
    }
}

/// A relay that a list names may be gone by now.
fn name(config: &Config, names: &Names, source: SourceId) -> String {
    let route = config.router.routes.iter().find(|route| route.source == source);
    match names.url(source) {
        Some(url) => format!("relay {url}"),
        None if source == Provider::MESH => "mesh".into(),
        None if route.is_some_and(|route| route.kind == SourceKind::LocalIndex) => "store".into(),
        None => format!("source {source}"),
    }
}

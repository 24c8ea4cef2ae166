//! The relay client: a request ends once, and gets only genuine, matching events, each once.

use std::collections::{BTreeMap, BTreeSet};

use arbitrary::{Result, Unstructured};
use nostr_sansio::relay::client::{
    Action, Client, Config, FetchOutcome, Input, PublishOutcome, RelayConfig, RetainedState,
};
use nostr_sansio::wire::nip01::{Codec, Count, ToClient, ToRelay};
use nostr_sansio::{
    Bytes, EventId, Filter, Kind, LinkId, Now, PublicKey, RequestId, SourceId, VerifiedEvent,
};

use super::events::has_empty_list;
use super::rig::{Model, Rig, Step, recent};
use super::universe::{self, is_expired, matches_any, may_be_relayed};

const CODEC: Codec = Codec::new(usize::MAX);

#[derive(Default)]
pub struct Asking {
    /// Each connection's relay, and whether it has opened.
    links: BTreeMap<LinkId, (SourceId, bool)>,
    requests: BTreeMap<(SourceId, RequestId), Request>,
    sent: Sent,
    signings: Vec<(SourceId, RequestId)>,
    supplies: Vec<(SourceId, RequestId, Vec<EventId>)>,
    /// Whose keys have signed for `AUTH`.
    signers: BTreeSet<PublicKey>,
    /// The events that any relay has sent.
    downloaded: BTreeSet<EventId>,
    /// Each relay's negentropy messages, in hex.
    listings: Vec<(SourceId, String)>,
    last_step: Option<Now>,
}

enum Request {
    Fetch(Vec<Filter>, BTreeSet<EventId>),
    Subscribe(Vec<Filter>, BTreeSet<EventId>),
    Publish(EventId),
    Count,
    /// With what the owner holds, and then with what has come too.
    Sync(Vec<Filter>, BTreeSet<EventId>),
}

/// The names that a relay's answers have to repeat.
#[derive(Default)]
pub struct Sent {
    reqs: Vec<(LinkId, String)>,
    events: Vec<(LinkId, String)>,
}

impl Sent {
    pub fn note(&mut self, link: LinkId, message: &str) -> ToRelay {
        let message = CODEC.decode_to_relay(message.as_bytes()).unwrap();
        match &message {
            ToRelay::Req { subscription, filters } | ToRelay::Count { subscription, filters } => {
                assert!(!filters.is_empty() && !filters.iter().any(has_empty_list));
                self.reqs.push((link, subscription.to_string()));
            }
            ToRelay::NegOpen { subscription, filter, .. } => {
                assert!(!has_empty_list(filter));
                self.reqs.push((link, subscription.to_string()));
            }
            ToRelay::Event(event) | ToRelay::Auth(event) => {
                self.events.push((link, event.id().to_hex()))
            }
            _ => {}
        }
        message
    }

    /// Makes a relay's message the answer to something that was sent.
    pub fn aim(
        &self,
        u: &mut Unstructured<'_>,
        link: &mut LinkId,
        message: &mut Bytes,
    ) -> Result<()> {
        let mut parts: Vec<&[u8]> = message.splitn(5, |&byte| byte == b'"').collect();
        let names = match parts[..] {
            [_, b"EVENT" | b"EOSE" | b"CLOSED" | b"COUNT" | b"NEG-MSG" | b"NEG-ERR", _, _, _] => {
                &self.reqs
            }
            [_, b"OK", _, _, _] => &self.events,
            _ => return Ok(()),
        };
        if let Some((sent_on, name)) = recent(u, names)? {
            parts[3] = name.as_bytes();
            (*link, *message) = (*sent_on, parts.join(&b'"').into());
        }
        Ok(())
    }
}

impl Model for Asking {
    type Machine = Client;
    const TICK: Input = Input::Tick;

    fn config(u: &mut Unstructured<'_>) -> Result<Config> {
        let mut config = Config::default();
        let relay = |id| RelayConfig::new(SourceId(id), "ws://127.0.0.1:7777".parse().unwrap());
        config.relays = vec![relay(0), relay(1)];
        config.relays[0].authenticate = true;
        config.relays[0].authenticate_on_challenge = u.ratio(1, 4)?;
        (config.max_requests, config.max_filters, config.max_open_pages) = (3, 2, 2);
        (config.max_message_bytes, config.max_publish_bytes) =
            *u.choose(&[(1_024, 1_024), (16_384, 16_384)])?;
        (config.page_size, config.max_events_per_filter) = (2, *u.choose(&[30, 3])?);
        (config.max_remembered_events, config.verification_cache) = (*u.choose(&[100, 2])?, 2);
        Ok(config)
    }

    fn aim(&mut self, u: &mut Unstructured<'_>, now: Now, mut input: Input) -> Result<Input> {
        // A clock that has jumped ends requests first, and under one ID the old and the new look alike.
        if let Input::Fetch { relay, request, .. }
        | Input::Count { relay, request, .. }
        | Input::Cancel { relay, request }
        | Input::Subscribe { relay, request, .. }
        | Input::Publish { relay, request, .. }
        | Input::Sync { relay, request, .. } = input
            && self.requests.contains_key(&(relay, request))
            && self.last_step != Some(now)
        {
            return Ok(Input::Tick);
        }
        if let Input::LinkUp { link } | Input::LinkDown { link } | Input::Received { link, .. } =
            &mut input
        {
            *link = recent(u, &Vec::from_iter(self.links.keys()))?.map_or(*link, |open| **open);
        }
        match &mut input {
            Input::Received { link, message } => self.sent.aim(u, link, message)?,
            Input::Supplied { relay, request, events } => {
                if let Some((asker, token, ids)) = recent(u, &self.supplies)? {
                    (*relay, *request) = (*asker, *token);
                    events.extend(ids.iter().filter_map(universe::find).cloned());
                }
            }
            Input::Signed { relay, request, event } => {
                (*relay, *request) =
                    recent(u, &self.signings)?.copied().unwrap_or((*relay, *request));
                if u.ratio(3, 4)? {
                    *event = universe::all().find(|e| e.kind() == Kind::Authentication).cloned();
                }
            }
            _ => {}
        }
        Ok(input)
    }

    fn check(&mut self, client: &Client, step: &Step<'_, Self>) {
        client.check_invariants();
        self.last_step = Some(step.now);
        self.note_input(step.input);
        for action in step.actions {
            self.check_action(client.config(), step, action);
        }
        let state = client.retained_state();
        assert_eq!((state.links, state.requests), (self.links.len(), self.requests.len()));
    }

    fn finish(rig: &mut Rig<Self>) {
        let live = rig.model.requests.iter().filter(|(_, r)| matches!(r, Request::Subscribe(..)));
        let all = rig.model.requests.keys();
        // A request with no deadline would go on reconnecting.
        let cancelled: Vec<_> =
            if rig.is_tame { live.map(|(k, _)| *k).collect() } else { all.copied().collect() };
        for (relay, request) in cancelled {
            rig.send(Input::Cancel { relay, request });
        }
        if rig.settle() {
            assert_eq!(rig.machine.retained_state(), RetainedState::default());
        }
    }
}

impl Asking {
    fn note_input(&mut self, input: &Input) {
        let mut open = |relay, id, request| _ = self.requests.insert((relay, id), request);
        match input.clone() {
            Input::LinkUp { link } => _ = self.links.entry(link).and_modify(|l| l.1 = true),
            Input::LinkDown { link } => _ = self.links.remove(&link),
            Input::Cancel { relay, request } => _ = self.requests.remove(&(relay, request)),
            Input::Fetch { relay, request, filters } => {
                open(relay, request, Request::Fetch(unsearched(filters), BTreeSet::new()));
            }
            Input::Subscribe { relay, request, filters, .. } => {
                open(relay, request, Request::Subscribe(unsearched(filters), BTreeSet::new()));
            }
            Input::Sync { relay, request, filter, items, .. } => {
                let held = items.iter().map(|(_, id)| *id).collect();
                open(relay, request, Request::Sync(unsearched(vec![filter]), held));
            }
            Input::Count { relay, request, .. } => open(relay, request, Request::Count),
            Input::Received { link, message } => self.note_received(link, &message),
            Input::Signed { event: Some(event), .. } => _ = self.signers.insert(event.author()),
            Input::Publish { relay, request, event } => {
                open(relay, request, Request::Publish(event.id()))
            }
            _ => {}
        }
    }

    fn note_received(&mut self, link: LinkId, message: &[u8]) {
        let Some(&(relay, _)) = self.links.get(&link) else { return };
        match CODEC.decode_to_client(message) {
            Ok(ToClient::Event { event, .. }) => _ = self.downloaded.insert(event.id()),
            Ok(ToClient::NegMsg { .. }) => {
                self.listings.push((relay, String::from_utf8_lossy(message).to_lowercase()));
            }
            _ => {}
        }
    }

    /// An event that several relays list is downloaded from one, and counts for each.
    fn is_shared_with(&self, relay: SourceId, event: &VerifiedEvent) -> bool {
        let id = event.id().to_hex();
        self.downloaded.contains(&event.id())
            && self.listings.iter().any(|(lister, hex)| *lister == relay && hex.contains(&id))
    }

    /// What this relay has just said.
    fn said(&self, input: &Input, relay: SourceId) -> ToClient {
        let Input::Received { link, message } = input else { panic!("no relay has spoken") };
        assert_eq!(self.links[link].0, relay);
        CODEC.decode_to_client(message).unwrap()
    }

    fn check_action(&mut self, config: &Config, step: &Step<'_, Self>, action: &Action) {
        match action {
            Action::Connect { relay, link, .. } => {
                assert!(
                    self.links.values().all(|(other, _)| other != relay),
                    "a second connection"
                );
                assert_eq!(self.links.insert(*link, (*relay, false)), None);
            }
            Action::Disconnect { link, .. } => {
                let has_just_ended = *step.input == Input::LinkDown { link: *link };
                assert!(self.links.remove(link).is_some() || has_just_ended);
            }
            Action::Send { link, message, .. } => {
                let (relay, is_open) = self.links[link];
                assert!(is_open && message.len() <= config.max_message_bytes);
                match self.sent.note(*link, message) {
                    ToRelay::Event(event) if event.is_protected() => {
                        assert!(relay == SourceId(0) && self.signers.contains(&event.author()));
                    }
                    ToRelay::Event(event) => assert!(may_be_relayed(&event)),
                    ToRelay::Auth(_) => assert_eq!(relay, SourceId(0), "it may not authenticate"),
                    _ => {}
                }
            }
            Action::Sign { relay, request, .. } => self.signings.push((*relay, *request)),
            Action::Deliver { relay, request, event, .. } => {
                if !self.is_shared_with(*relay, event) {
                    let said = self.said(step.input, *relay);
                    assert!(matches!(said, ToClient::Event { event: sent, .. } if sent == *event));
                }
                self.check_event(config, step, (*relay, *request), event);
            }
            Action::Fetched { relay, request, .. } => {
                assert!(matches!(
                    self.requests.remove(&(*relay, *request)),
                    Some(Request::Fetch(..))
                ));
            }
            Action::Counted { relay, request, result, .. } => {
                assert!(matches!(self.requests.remove(&(*relay, *request)), Some(Request::Count)));
                if let Ok(Count { events: events @ 1.., .. }) = *result {
                    let said = self.said(step.input, *relay);
                    assert!(
                        matches!(said, ToClient::Count { count, .. } if count.events == events)
                    );
                }
            }
            Action::Supply { relay, request, ids, .. } => {
                let Request::Sync(_, held) = &self.requests[&(*relay, *request)] else {
                    panic!("no sync")
                };
                assert!((1..=64).contains(&ids.len()) && ids.iter().all(|id| held.contains(id)));
                self.supplies.push((*relay, *request, ids.clone()));
            }
            Action::Synced { relay, request, report, .. } => {
                assert!(matches!(
                    self.requests.remove(&(*relay, *request)),
                    Some(Request::Sync(..))
                ));
                assert!(report.unsent == 0 || report.outcome != FetchOutcome::Complete);
            }
            Action::Ended { relay, request, .. } => {
                let ended = self.requests.remove(&(*relay, *request));
                assert!(matches!(ended, Some(Request::Subscribe(..))));
            }
            Action::CaughtUp { relay, request, .. }
            | Action::Interrupted { relay, request, .. } => {
                assert!(matches!(self.requests[&(*relay, *request)], Request::Subscribe(..)));
            }
            Action::Published { relay, request, outcome, .. } => {
                let Some(Request::Publish(sent)) = self.requests.remove(&(*relay, *request)) else {
                    panic!("an outcome that nobody waits for");
                };
                if let PublishOutcome::Accepted(_) = outcome {
                    let said = self.said(step.input, *relay);
                    assert!(
                        matches!(said, ToClient::Ok { event_id: id, accepted: true, .. } if id == sent)
                    );
                }
            }
            _ => {}
        }
    }

    fn check_event(
        &mut self,
        config: &Config,
        step: &Step<'_, Self>,
        request: (SourceId, RequestId),
        event: &VerifiedEvent,
    ) {
        let age = step.now.unix.as_secs().saturating_sub(event.created_at().as_secs());
        let is_remembered = step.is_steady
            && age <= config.look_back.as_secs()
            && config.max_remembered_events >= universe::all().count();
        let (filters, seen, may_repeat) = match self.requests.get_mut(&request) {
            Some(Request::Fetch(filters, seen)) => (filters, seen, false),
            // Negentropy has no word for the last date, so such an event comes though it is held.
            Some(Request::Sync(filters, seen)) => {
                (filters, seen, event.created_at().as_secs() == u64::MAX)
            }
            Some(Request::Subscribe(filters, seen)) => (filters, seen, !is_remembered),
            _ => panic!("an event that nobody waits for"),
        };
        assert!(matches_any(&*filters, event) && !is_expired(event, step.now));
        assert!(seen.insert(event.id()) || may_repeat, "a repeat");
    }
}

/// A relay is trusted with `search`.
pub fn unsearched(filters: Vec<Filter>) -> Vec<Filter> {
    filters.into_iter().map(|filter| Filter { search: None, ..filter }).collect()
}

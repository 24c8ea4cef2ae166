//! A relay that can take any combination of the habits of real ones. It is naive on purpose: every
//! answer is a scan of a list, and it shares no code with the relay server.

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use alloc::{format, vec};
use core::time::Duration;

use nostr::event::Kind;
use nostr::filter::Filter;
use nostr::key::PublicKey;
use nostr::message::SubscriptionId;
use serde_json::json;

use super::habits::{Eose, Guard, Habits, Negentropy, Writers};
use crate::error::Excerpt;
use crate::event::VerifiedEvent;
use crate::filter::{CompiledFilter, deletes, is_ephemeral, standard_order, supersedes};
use crate::id::LinkId;
use crate::sync::Set;
use crate::time::Instant;
use crate::wire::nip01::{Codec, Count, Hint, Reason, ToClient, ToRelay};

const CODEC: Codec = Codec::new(usize::MAX);

/// A simulated relay. A [`World`](super::World) drives it, and so can a test of a bare client: each
/// method returns the messages to send, with their connections.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Relay {
    /// They may be changed at any time.
    pub habits: Habits,
    /// Its events. One that is put here reaches no open subscription.
    pub stored: Vec<VerifiedEvent>,
    /// How often it has refused something for a limit.
    pub refusals: usize,
    /// How many `EVENT`s it has been sent, and has not refused for their rate.
    pub writes: usize,
    /// Set it to keep every message that comes, with its connection.
    pub heard: Option<Vec<(LinkId, ToRelay)>>,
    clients: BTreeMap<LinkId, Client>,
    answered_at: VecDeque<Instant>,
    written_at: VecDeque<Instant>,
    busy_until: Instant,
    out: Vec<(LinkId, String)>,
}

#[derive(Clone, Debug, Default)]
struct Client {
    open: BTreeMap<SubscriptionId, Vec<Filter>>,
    comparisons: BTreeMap<SubscriptionId, Set>,
    user: Option<PublicKey>,
}

impl Relay {
    /// A relay with no events.
    pub fn new(habits: Habits) -> Self {
        Self { habits, ..Self::default() }
    }

    /// Its NIP-11 document, if it has one.
    pub fn document(&self) -> Option<String> {
        let habits = &self.habits;
        let limitation = json!({
            "max_message_length": habits.max_message,
            "max_subscriptions": habits.max_subscriptions,
            "max_filters": habits.max_filters,
            "max_limit": habits.max_limit.or(habits.cap),
        });
        habits.states_limits.then(|| json!({ "limitation": limitation }).to_string())
    }

    /// The filters of each `REQ` that is open.
    pub fn subscriptions(&self) -> impl Iterator<Item = &[Filter]> {
        self.clients.values().flat_map(|client| client.open.values().map(Vec::as_slice))
    }

    /// Who has authenticated on the connections that are open.
    pub fn users(&self) -> impl Iterator<Item = PublicKey> {
        self.clients.values().filter_map(|client| client.user)
    }

    /// Opens a connection, in place of any other of this name.
    pub fn connect(&mut self, link: LinkId) -> Vec<(LinkId, String)> {
        self.clients.insert(link, Client::default());
        if self.habits.guard != Guard::None || self.habits.writers != Writers::Anyone {
            self.say(link, &ToClient::Auth("challenge".into()));
        }
        core::mem::take(&mut self.out)
    }

    /// Forgets a connection.
    pub fn disconnect(&mut self, link: LinkId) {
        self.clients.remove(&link);
    }

    /// Answers a message. `None` if it hangs up, or there is no such connection.
    pub fn receive(
        &mut self,
        now: Instant,
        link: LinkId,
        text: &str,
    ) -> Option<Vec<(LinkId, String)>> {
        self.clients.get(&link)?;
        if self.habits.max_message.is_some_and(|most| text.len() > most) {
            return None;
        }
        let message = CODEC.decode_to_relay(text.as_bytes()).ok()?;
        if let Some(heard) = &mut self.heard {
            heard.push((link, message.clone()));
        }
        let is_write = matches!(message, ToRelay::Event(_));
        if !is_within(self.habits.per_minute, &mut self.answered_at, now)
            || is_write && !is_within(self.habits.writes_per_minute, &mut self.written_at, now)
        {
            self.refusals += 1;
            self.refuse(link, &message, "rate-limited: slow down");
        } else if let Err(reason) = self.answer(link, &message) {
            self.refuse(link, &message, &reason);
        }
        Some(core::mem::take(&mut self.out))
    }

    /// How long it will be until it has dealt with a message that comes now.
    pub(super) fn enqueue(&mut self, now: Instant, message: &[u8]) -> Duration {
        let is_write = message.starts_with(br#"["EVENT""#);
        self.busy_until = self.busy_until.max(now) + self.habits.time_per_write * is_write.into();
        self.busy_until.duration_since(now)
    }

    /// Takes an event, as from a client that is not simulated.
    pub fn gain(&mut self, event: VerifiedEvent) -> Vec<(LinkId, String)> {
        self.store(event);
        core::mem::take(&mut self.out)
    }

    /// What someone who has authenticated could ever get for a filter, newest first. A `search` finds
    /// what has the first three letters of each word, which no client could know.
    pub fn truth(&self, filter: &Filter) -> Vec<VerifiedEvent> {
        let mut found = scan(&self.stored, filter);
        found.retain(|event| !self.is_hidden_wrap(event));
        found
    }

    fn guarded(&self) -> &'static [Kind] {
        let all = &[Kind::EncryptedDirectMessage, Kind::GiftWrap];
        if self.habits.guards_wraps { all } else { &all[..1] }
    }

    fn client(&mut self, link: LinkId) -> &mut Client {
        self.clients.get_mut(&link).expect("`receive` has seen it")
    }

    fn say(&mut self, link: LinkId, message: &ToClient) {
        self.out.push((link, CODEC.encode_to_client(message).expect("there is no limit")));
    }

    fn refuse(&mut self, link: LinkId, message: &ToRelay, text: &str) {
        let reason = Reason::from_text(text);
        match message {
            ToRelay::Event(event) | ToRelay::Auth(event) => {
                self.say(link, &ToClient::Ok { event_id: event.id(), accepted: false, reason });
            }
            ToRelay::Req { subscription, .. } if !self.habits.uses_notices => {
                self.say(link, &ToClient::Closed { subscription: subscription.clone(), reason });
            }
            _ => self.out.push((link, json!(["NOTICE", text]).to_string())),
        }
    }

    fn accept(&mut self, link: LinkId, event: &VerifiedEvent) {
        self.say(
            link,
            &ToClient::Ok { event_id: event.id(), accepted: true, reason: Reason::none() },
        );
    }

    fn answer(&mut self, link: LinkId, message: &ToRelay) -> Result<(), String> {
        match message {
            ToRelay::Req { subscription, filters } => {
                self.check(link, filters).inspect_err(|_| self.refusals += 1)?;
                self.send_stored(link, subscription, filters);
                self.client(link).open.insert(subscription.clone(), filters.clone());
            }
            ToRelay::Count { .. } if self.habits.lacks_count => {
                self.say(link, &ToClient::Notice(Excerpt::new("ERROR: bad msg: unknown cmd")));
            }
            ToRelay::Count { subscription, filters } => {
                self.check(link, filters)?;
                let found = filters.iter().flat_map(|filter| self.find(link, filter));
                let events = BTreeSet::from_iter(found.map(|event| event.id())).len() as u64;
                let (subscription, count) =
                    (subscription.clone(), Count { events, is_approximate: false });
                self.say(link, &ToClient::Count { subscription, count });
            }
            ToRelay::Close(subscription) => _ = self.client(link).open.remove(subscription),
            ToRelay::Event(event) => self.write(link, event)?,
            ToRelay::Auth(event) => {
                self.accept(link, event);
                self.client(link).user = Some(event.author());
            }
            _ => self.reconcile(link, message)?,
        }
        Ok(())
    }

    fn write(&mut self, link: LinkId, event: &VerifiedEvent) -> Result<(), String> {
        self.writes += 1;
        let writes = self.writes;
        let is_turn = |one_in: Option<usize>| one_in.is_some_and(|n| writes.is_multiple_of(n));
        let user = self.client(link).user;
        if self.habits.banned_kinds.contains(&event.kind()) {
            return Err("blocked: no".into());
        } else if self.habits.writers == Writers::Authenticated && user.is_none() {
            return Err("auth-required: say who you are".into());
        } else if let Writers::Members(members) = &self.habits.writers
            && user.is_none_or(|user| !members.contains(&user))
        {
            return Err("restricted: for members only".into());
        } else if event.is_protected() && self.client(link).user != Some(event.author()) {
            self.say(link, &ToClient::Auth("challenge".into()));
            return Err("auth-required: only its author may publish it".into());
        } else if is_turn(self.habits.fails_one_write_in) {
            return Err("error: the database is busy".into());
        } else if !is_turn(self.habits.loses_one_ok_in) {
            self.accept(link, event);
        }
        self.store(event.clone());
        Ok(())
    }

    fn check(&self, link: LinkId, filters: &[Filter]) -> Result<(), String> {
        let (habits, client) = (&self.habits, &self.clients[&link]);
        let names = |kind: &Kind| filters.iter().flat_map(|f| &f.kinds).any(|k| k.contains(kind));
        let limit = filters.iter().filter_map(|filter| filter.limit).max();
        Err(match habits.max_limit.filter(|most| limit > Some(*most)) {
            _ if habits.banned_kinds.iter().any(names) => {
                "ERROR: bad req: that kind is not served".into()
            }
            _ if habits.guard == Guard::Refuses
                && client.user.is_none()
                && self.guarded().iter().any(names) =>
            {
                "ERROR: auth-required: that kind needs authentication".into()
            }
            _ if habits.max_subscriptions.is_some_and(|most| client.open.len() >= most) => {
                "ERROR: too many concurrent REQs".into()
            }
            _ if habits.max_filters.is_some_and(|most| filters.len() > most) => {
                "Subscription rejected: Too many filters".into()
            }
            Some(_) if habits.is_terse && habits.uses_notices => "bad request".into(),
            Some(most) => format!(r#"invalid: "[2].limit" must be less than or equal to {most}"#),
            None => return Ok(()),
        })
    }

    fn send_stored(&mut self, link: LinkId, subscription: &SubscriptionId, filters: &[Filter]) {
        let habits = self.habits.clone();
        let limit = |filter: &Filter| {
            filter.limit.into_iter().chain(habits.cap).min().unwrap_or(usize::MAX)
        };
        let has_too_many_kinds = |filter: &&Filter| {
            filter
                .kinds
                .as_ref()
                .zip(habits.max_kinds)
                .is_some_and(|(kinds, most)| kinds.len() > most)
        };
        let (failed, served): (Vec<_>, Vec<_>) = filters.iter().partition(has_too_many_kinds);
        self.out
            .extend(failed.iter().map(|_| (link, json!(["NOTICE", "too many kinds"]).to_string())));
        let mut answers: Vec<_> =
            served.into_iter().map(|f| (self.find(link, f), limit(f))).collect();
        if let (true, [_, .., last]) = (habits.shares_limit, filters) {
            let mut all = Vec::from_iter(answers.into_iter().flat_map(|(found, _)| found));
            all.sort_by(standard_order);
            all.dedup();
            answers = vec![(all, limit(last))];
        }
        let has_more = answers.iter().any(|(found, limit)| found.len() > *limit);
        let mut hint =
            habits.gives_hints.then_some(if has_more { Hint::More } else { Hint::Finish });
        for (mut found, limit) in answers {
            found.truncate(limit);
            found.retain(|event| !self.is_hidden_wrap(event));
            if habits.sends_oldest_first {
                found.reverse();
            }
            for event in found {
                self.say(link, &ToClient::Event { subscription: subscription.clone(), event });
            }
        }
        if let Some((_, genuine)) = self.out.last()
            && habits.sends_junk
        {
            self.out.push((link, genuine.replace(r#""content":""#, r#""content":"forged "#)));
        }
        let may_be_secret = |f: &Filter| {
            f.kinds.as_ref().is_none_or(|k| self.guarded().iter().any(|it| k.contains(it)))
        };
        if self.clients[&link].user.is_none() && filters.iter().any(may_be_secret) {
            match habits.guard {
                Guard::None => {}
                Guard::Hints => hint = Some(Hint::Auth),
                Guard::Refuses | Guard::Silent => hint = hint.filter(|hint| *hint == Hint::More),
            }
        }
        let is_zero = filters.iter().all(|filter| filter.limit == Some(0));
        if habits.eose == Eose::Always || habits.eose == Eose::NotForLimitZero && !is_zero {
            self.say(link, &ToClient::Eose { subscription: subscription.clone(), hint });
        }
    }

    fn find(&self, link: LinkId, filter: &Filter) -> Vec<VerifiedEvent> {
        let mut found = scan(&self.stored, filter);
        found.retain(|event| self.shows(link, filter, event));
        if filter.search.is_some() {
            found.sort_by_key(|event| event.content().len());
        }
        found
    }

    fn shows(&self, link: LinkId, filter: &Filter, event: &VerifiedEvent) -> bool {
        let is_guarded = self.habits.guard != Guard::None && self.clients[&link].user.is_none();
        !(is_guarded && self.guarded().contains(&event.kind())
            || self.habits.excludes_until && filter.until == Some(event.created_at()))
    }

    fn is_hidden_wrap(&self, event: &VerifiedEvent) -> bool {
        self.habits.hides_wraps && event.kind() == Kind::GiftWrap
    }

    fn store(&mut self, event: VerifiedEvent) {
        let ends = |new: &VerifiedEvent, old: &VerifiedEvent| {
            new.kind() == old.kind() && supersedes(new, old)
                || new.kind() == Kind::EventDeletion && deletes(new, old)
        };
        if self.stored.iter().any(|held| *held == event || ends(held, &event)) {
            return;
        }
        self.stored.retain(|held| !ends(&event, held));
        self.stored.extend((!is_ephemeral(event.kind())).then(|| event.clone()));
        let mut audience = Vec::new();
        if !self.is_hidden_wrap(&event) {
            for (&link, client) in &self.clients {
                let is_match = |filter: &Filter| {
                    !scan(core::slice::from_ref(&event), filter).is_empty()
                        && self.shows(link, filter, &event)
                };
                let matching =
                    client.open.iter().filter(|(_, filters)| filters.iter().any(is_match));
                audience.extend(matching.map(|(subscription, _)| (link, subscription.clone())));
            }
        }
        for (link, subscription) in audience {
            self.say(link, &ToClient::Event { subscription, event: event.clone() });
        }
    }

    fn reconcile(&mut self, link: LinkId, message: &ToRelay) -> Result<(), String> {
        let (subscription, query) = match (self.habits.sync, message) {
            (Negentropy::Notice, _) => return Err("ERROR: bad msg: unknown cmd".into()),
            (Negentropy::Refuses, ToRelay::NegOpen { subscription, .. }) => {
                let reason = Reason::from_text("blocked: this query is too big");
                self.say(link, &ToClient::NegErr { subscription: subscription.clone(), reason });
                return Ok(());
            }
            (Negentropy::Errs, ToRelay::NegOpen { subscription, .. }) => {
                self.out.push((
                    link,
                    json!(["NEG-ERROR", subscription, "failed to query"]).to_string(),
                ));
                return Ok(());
            }
            (Negentropy::Speaks, ToRelay::NegOpen { subscription, filter, message }) => {
                let mut found = self.truth(filter);
                found.retain(|event| self.shows(link, &Filter::new(), event));
                found.truncate(
                    filter
                        .limit
                        .into_iter()
                        .chain(self.habits.max_listed)
                        .min()
                        .unwrap_or(usize::MAX),
                );
                let set = found.iter().map(|event| (event.created_at(), event.id())).collect();
                self.client(link).comparisons.insert(subscription.clone(), set);
                (subscription, message)
            }
            (Negentropy::Speaks, ToRelay::NegMsg { subscription, message }) => {
                (subscription, message)
            }
            _ => return Ok(()),
        };
        let set = self.client(link).comparisons.get(subscription).ok_or("closed: no such sync")?;
        // As strfry's, a reply can be 1 MB of hex.
        let message = set.answer(query, 500_000).map_err(|error| format!("invalid: {error}"))?;
        self.say(link, &ToClient::NegMsg { subscription: subscription.clone(), message });
        Ok(())
    }
}

/// Counts one more, unless the last minute has had its `most`.
fn is_within(most: Option<usize>, times: &mut VecDeque<Instant>, now: Instant) -> bool {
    times.retain(|&at| at + Duration::from_secs(60) > now);
    let is_within = most.is_none_or(|most| times.len() < most);
    if is_within && most.is_some() {
        times.extend([now]);
    }
    is_within
}

fn scan(events: &[VerifiedEvent], filter: &Filter) -> Vec<VerifiedEvent> {
    let compiled = CompiledFilter::new(filter).without_search();
    let words = filter.search.iter().flat_map(|text| text.split_whitespace());
    let stems =
        Vec::from_iter(words.map(|word| String::from_iter(word.to_lowercase().chars().take(3))));
    let is_hit = |event: &VerifiedEvent| {
        stems.iter().all(|stem| event.content().to_lowercase().contains(stem))
    };
    let mut found =
        Vec::from_iter(events.iter().filter(|e| compiled.matches(e) && is_hit(e)).cloned());
    found.sort_by(standard_order);
    found
}

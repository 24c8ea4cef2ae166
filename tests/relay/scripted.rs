//! A relay that can take any combination of the habits of real ones. It is naive on purpose: every
//! answer is a scan of a list.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use nostr_sansio::filter::CompiledFilter;
use nostr_sansio::sync::Set;
use nostr_sansio::wire::nip01::{Codec, Hint, Reason, ToClient, ToRelay};
use nostr_sansio::{Filter, Kind, SubscriptionId, VerifiedEvent};
use serde_json::json;

const CODEC: Codec = Codec::new(usize::MAX);
/// Only those who have authenticated may read it, if the relay guards anything.
pub const SECRET: u16 = 4;
pub const WRAP: u16 = 1059;
/// Every relay refuses a filter or an event with this kind.
pub const BANNED: u16 = 666;

/// The default keeps NIP-01 and has no limits.
#[derive(Clone, Debug, Default)]
pub struct Habits {
    /// It hangs up on a longer message.
    pub max_message: Option<usize>,
    pub max_subscriptions: Option<usize>,
    pub max_filters: Option<usize>,
    /// It refuses a larger `limit`.
    pub max_limit: Option<usize>,
    /// It lowers a larger `limit` without a word.
    pub cap: Option<usize>,
    /// It answers this many messages in any minute.
    pub per_minute: Option<usize>,
    /// It refuses a `REQ` with a `NOTICE`, and not with `CLOSED`.
    pub uses_notices: bool,
    /// It gives no reason for refusing a `limit`.
    pub is_terse: bool,
    /// It has a NIP-11 document.
    pub states_limits: bool,
    pub gives_hints: bool,
    /// It applies the last filter's `limit` to the whole `REQ`.
    pub shares_limit: bool,
    /// It leaves out the very second of `until`.
    pub excludes_until: bool,
    pub sends_oldest_first: bool,
    /// It drops gift wraps from an answer after applying the limit.
    pub hides_wraps: bool,
    /// Each answer has an event with a bad signature.
    pub sends_junk: bool,
    pub eose: Eose,
    pub guard: Guard,
    pub sync: Sync,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Eose {
    #[default]
    Always,
    NotForLimitZero,
    Never,
}

/// How it keeps [`SECRET`] events from strangers. All but the first send a challenge on connecting.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Guard {
    #[default]
    None,
    Refuses,
    Hints,
    Silent,
}

/// What it does with `NEG-OPEN`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Sync {
    #[default]
    Notice,
    Refuses,
    Silent,
    Speaks,
}

#[derive(Default)]
pub struct Scripted {
    pub habits: Habits,
    pub stored: Vec<VerifiedEvent>,
    pub open: BTreeMap<SubscriptionId, Vec<Filter>>,
    comparisons: BTreeMap<SubscriptionId, Set>,
    user: Option<nostr_sansio::PublicKey>,
    answered_at: VecDeque<u64>,
    /// How often it has refused something for a limit.
    pub refusals: usize,
    out: Vec<String>,
}

impl Scripted {
    pub fn new(habits: Habits) -> Self {
        Self { habits, ..Self::default() }
    }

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

    pub fn connect(&mut self) -> Vec<String> {
        (self.open, self.comparisons, self.user) = Default::default();
        if self.habits.guard != Guard::None {
            self.say(&ToClient::Auth("challenge".into()));
        }
        std::mem::take(&mut self.out)
    }

    /// Returns its replies, or `None` if it hangs up.
    pub fn receive(&mut self, ms: u64, text: &str) -> Option<Vec<String>> {
        if self.habits.max_message.is_some_and(|most| text.len() > most) {
            return None;
        }
        self.answered_at.retain(|at| at + 60_000 > ms);
        let message = CODEC.decode_to_relay(text.as_bytes()).unwrap();
        if self.habits.per_minute.is_some_and(|most| self.answered_at.len() >= most) {
            self.refusals += 1;
            self.refuse(&message, "rate-limited: slow down");
        } else {
            self.answered_at.push_back(ms);
            if let Err(reason) = self.answer(&message) {
                self.refuse(&message, &reason);
            }
        }
        Some(std::mem::take(&mut self.out))
    }

    /// Stores an event, and returns what it sends to its subscriptions.
    pub fn gain(&mut self, event: VerifiedEvent) -> Vec<String> {
        self.store(event);
        std::mem::take(&mut self.out)
    }

    /// What someone who has authenticated could ever get for a filter, newest first.
    pub fn truth(&self, filter: &Filter) -> Vec<VerifiedEvent> {
        let mut found = scan(&self.stored, filter);
        found.retain(|event| !self.is_hidden_wrap(event));
        found
    }

    fn say(&mut self, message: &ToClient) {
        self.out.push(CODEC.encode_to_client(message).unwrap());
    }

    fn refuse(&mut self, message: &ToRelay, text: &str) {
        let reason = Reason::from_text(text);
        match message {
            ToRelay::Event(event) | ToRelay::Auth(event) => {
                self.say(&ToClient::Ok { event_id: event.id(), accepted: false, reason });
            }
            ToRelay::Req { subscription, .. } if !self.habits.uses_notices => {
                self.say(&ToClient::Closed { subscription: subscription.clone(), reason });
            }
            _ => self.out.push(json!(["NOTICE", text]).to_string()),
        }
    }

    fn answer(&mut self, message: &ToRelay) -> Result<(), String> {
        match message {
            ToRelay::Req { subscription, filters } => {
                self.check(filters).inspect_err(|_| self.refusals += 1)?;
                self.send_stored(subscription, filters);
                self.open.insert(subscription.clone(), filters.clone());
            }
            ToRelay::Close(subscription) => _ = self.open.remove(subscription),
            ToRelay::Event(event) if event.kind().as_u16() == BANNED => {
                return Err("blocked: no".into());
            }
            ToRelay::Event(event) if event.is_protected() && self.user != Some(event.author()) => {
                self.say(&ToClient::Auth("challenge".into()));
                return Err("auth-required: only its author may publish it".into());
            }
            ToRelay::Event(event) | ToRelay::Auth(event) => {
                self.say(&ToClient::Ok {
                    event_id: event.id(),
                    accepted: true,
                    reason: Reason::none(),
                });
                match message {
                    ToRelay::Auth(_) => self.user = Some(event.author()),
                    _ => self.store(event.clone()),
                }
            }
            _ => self.reconcile(message)?,
        }
        Ok(())
    }

    fn check(&self, filters: &[Filter]) -> Result<(), String> {
        let habits = &self.habits;
        let names =
            |kind: u16| filters.iter().flat_map(|f| &f.kinds).any(|k| k.contains(&kind.into()));
        let limit = filters.iter().filter_map(|filter| filter.limit).max();
        Err(match habits.max_limit.filter(|most| limit > Some(*most)) {
            _ if names(BANNED) => "ERROR: bad req: that kind is not served".into(),
            _ if habits.guard == Guard::Refuses && self.user.is_none() && names(SECRET) => {
                "ERROR: auth-required: that kind needs authentication".into()
            }
            _ if habits.max_subscriptions.is_some_and(|most| self.open.len() >= most) => {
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

    fn send_stored(&mut self, subscription: &SubscriptionId, filters: &[Filter]) {
        let habits = self.habits.clone();
        let limit = |filter: &Filter| {
            filter.limit.into_iter().chain(habits.cap).min().unwrap_or(usize::MAX)
        };
        let mut answers: Vec<_> = filters.iter().map(|f| (self.find(f), limit(f))).collect();
        if habits.shares_limit && filters.len() > 1 {
            let mut all =
                newest_first(answers.iter().flat_map(|(found, _)| found.clone()).collect());
            all.dedup();
            answers = vec![(all, limit(filters.last().unwrap()))];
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
                self.say(&ToClient::Event { subscription: subscription.clone(), event });
            }
        }
        if let Some(genuine) = self.out.last().filter(|_| habits.sends_junk) {
            self.out.push(genuine.replace(r#""content":""#, r#""content":"forged "#));
        }
        let may_be_secret =
            |f: &Filter| f.kinds.as_ref().is_none_or(|k| k.contains(&SECRET.into()));
        if self.user.is_none() && filters.iter().any(may_be_secret) {
            match habits.guard {
                Guard::None => {}
                Guard::Hints => hint = Some(Hint::Auth),
                Guard::Refuses | Guard::Silent => hint = hint.filter(|hint| *hint == Hint::More),
            }
        }
        let is_zero = filters.iter().all(|filter| filter.limit == Some(0));
        if habits.eose == Eose::Always || habits.eose == Eose::NotForLimitZero && !is_zero {
            self.say(&ToClient::Eose { subscription: subscription.clone(), hint });
        }
    }

    fn find(&self, filter: &Filter) -> Vec<VerifiedEvent> {
        let mut found = scan(&self.stored, filter);
        found.retain(|event| self.shows(filter, event));
        if filter.search.is_some() {
            found.sort_by_key(|event| event.content().len());
        }
        found
    }

    fn shows(&self, filter: &Filter, event: &VerifiedEvent) -> bool {
        let is_guarded = self.habits.guard != Guard::None && self.user.is_none();
        !(is_guarded && event.kind().as_u16() == SECRET
            || self.habits.excludes_until && filter.until == Some(event.created_at()))
    }

    fn is_hidden_wrap(&self, event: &VerifiedEvent) -> bool {
        self.habits.hides_wraps && event.kind() == Kind::from(WRAP)
    }

    fn store(&mut self, event: VerifiedEvent) {
        if self.stored.contains(&event) {
            return;
        }
        self.stored.push(event.clone());
        for (subscription, filters) in self.open.clone() {
            let is_match = |f: &Filter| {
                !scan(std::slice::from_ref(&event), f).is_empty() && self.shows(f, &event)
            };
            if filters.iter().any(is_match) && !self.is_hidden_wrap(&event) {
                self.say(&ToClient::Event { subscription, event: event.clone() });
            }
        }
    }

    fn reconcile(&mut self, message: &ToRelay) -> Result<(), String> {
        let (subscription, query) = match (self.habits.sync, message) {
            (Sync::Notice, _) => return Err("ERROR: bad msg: unknown cmd".into()),
            (Sync::Refuses, ToRelay::NegOpen { subscription, .. }) => {
                let reason = Reason::from_text("blocked: this query is too big");
                self.say(&ToClient::NegErr { subscription: subscription.clone(), reason });
                return Ok(());
            }
            (Sync::Speaks, ToRelay::NegOpen { subscription, filter, message }) => {
                let mut found = self.truth(filter);
                found.retain(|event| self.shows(&Filter::new(), event));
                let set = found.iter().map(|event| (event.created_at(), event.id())).collect();
                self.comparisons.insert(subscription.clone(), set);
                (subscription, message)
            }
            (Sync::Speaks, ToRelay::NegMsg { subscription, message }) => (subscription, message),
            _ => return Ok(()),
        };
        // As strfry's, a reply can be 1 MB of hex.
        let message = self.comparisons[subscription].answer(query, 500_000).unwrap();
        self.say(&ToClient::NegMsg { subscription: subscription.clone(), message });
        Ok(())
    }
}

pub fn newest_first(mut events: Vec<VerifiedEvent>) -> Vec<VerifiedEvent> {
    events.sort_by_key(|event| (Reverse(event.created_at()), event.id()));
    events
}

/// A search finds what has the first three letters of each word, which no client could know.
pub fn scan(events: &[VerifiedEvent], filter: &Filter) -> Vec<VerifiedEvent> {
    let compiled = CompiledFilter::new(&Filter { search: None, ..filter.clone() });
    let stems = filter.search.iter().flat_map(|text| text.split(' ')).map(|word| &word[..3]);
    let is_hit = |event: &VerifiedEvent| {
        stems.clone().all(|stem| event.content().to_lowercase().contains(stem))
    };
    newest_first(
        events.iter().filter(|event| compiled.matches(event) && is_hit(event)).cloned().collect(),
    )
}

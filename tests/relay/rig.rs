//! A client on a fake clock, wired to a naive relay that a test can cap, silence or take down.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use nostr_sansio::filter::CompiledFilter;
use nostr_sansio::relay::client::*;
use nostr_sansio::wire::nip01::{Codec, Hint, Reason, ToClient, ToRelay};
use nostr_sansio::*;

use common::{EPOCH, at_ms, event, filter};

pub const RELAY: SourceId = SourceId(1);
pub const CODEC: Codec = Codec::new(usize::MAX);

pub struct Rig {
    pub client: Client,
    pub ms: u64,
    pub link: Option<LinkId>,
    /// The actions that are not about the socket.
    pub told: Vec<Action>,
    pub sent: Vec<ToRelay>,
    pub connects: Vec<u64>,
    pub closes: Vec<(u64, DisconnectReason)>,
    pub stored: Vec<VerifiedEvent>,
    pub cap: usize,
    pub gives_hints: bool,
    /// How many more messages the relay answers.
    pub answers: usize,
    pub answers_pings: bool,
    pub asked_for_information: Vec<u64>,
    pub is_down: bool,
    pub open: BTreeMap<SubscriptionId, Vec<Filter>>,
}

/// A note dated relative to the start of the test.
pub fn dated(seconds: i64, n: u64) -> VerifiedEvent {
    event(0, 1, EPOCH.saturating_add_signed(seconds), &[], &n.to_string())
}

pub fn sorted(mut events: Vec<VerifiedEvent>) -> Vec<VerifiedEvent> {
    events.sort_by_key(|event| (Reverse(event.created_at()), event.id()));
    events
}

impl Rig {
    pub fn new(adjust: impl FnOnce(&mut Config)) -> Self {
        let mut config = Config::default();
        config.relays.push(RelayConfig::new(RELAY, "wss://relay.example".parse().unwrap()));
        adjust(&mut config);
        Self {
            client: Client::new(config, Seed::insecure(1)).unwrap(),
            ms: 0,
            link: None,
            told: vec![],
            sent: vec![],
            connects: vec![],
            closes: vec![],
            stored: vec![],
            cap: usize::MAX,
            gives_hints: false,
            answers: usize::MAX,
            answers_pings: true,
            asked_for_information: vec![],
            is_down: false,
            open: BTreeMap::new(),
        }
    }

    /// A rig whose relay says only what the test makes it say.
    pub fn scripted(adjust: impl FnOnce(&mut Config)) -> Self {
        Self { answers: 0, ..Self::new(adjust) }
    }

    pub fn input(&mut self, input: Input) {
        let mut inputs = VecDeque::from([input]);
        while let Some(input) = inputs.pop_front() {
            for action in self.client.handle_input(at_ms(self.ms), input) {
                self.carry_out(action, &mut inputs);
            }
            self.client.check_invariants();
        }
    }

    fn carry_out(&mut self, action: Action, inputs: &mut VecDeque<Input>) {
        match action {
            Action::Connect { link, .. } => {
                self.connects.push(self.ms);
                self.open.clear();
                self.link = (!self.is_down).then_some(link);
                inputs.push_back(match self.is_down {
                    true => Input::LinkDown { link },
                    false => Input::LinkUp { link },
                });
            }
            Action::Disconnect { reason, .. } => {
                self.link = None;
                self.closes.push((self.ms, reason));
            }
            Action::Send { link, message, .. } => {
                assert_eq!(Some(link), self.link);
                let message = CODEC.decode_to_relay(message.as_bytes()).unwrap();
                self.sent.push(message.clone());
                if self.answers > 0 {
                    self.answers -= 1;
                    inputs.extend(self.answer(message).iter().map(|reply| received(link, reply)));
                }
            }
            Action::Ping { link, .. } => {
                inputs.extend(self.answers_pings.then_some(Input::Arriving {
                    link,
                    read: 2,
                    held: 0,
                }));
            }
            Action::FetchInformation { .. } => self.asked_for_information.push(self.ms),
            other => self.told.push(other),
        }
    }

    fn answer(&mut self, message: ToRelay) -> Vec<ToClient> {
        match message {
            ToRelay::Req { subscription, filters } => {
                let (mut replies, mut hint) = (vec![], Hint::Finish);
                for filter in &filters {
                    let mut found = self.scan(filter);
                    let limit = filter.limit.unwrap().min(self.cap);
                    if found.len() > limit {
                        hint = Hint::More;
                    }
                    found.truncate(limit);
                    let wrap =
                        |event| ToClient::Event { subscription: subscription.clone(), event };
                    replies.extend(found.into_iter().map(wrap));
                }
                self.open.insert(subscription.clone(), filters);
                replies
                    .push(ToClient::Eose { subscription, hint: self.gives_hints.then_some(hint) });
                replies
            }
            ToRelay::Event(event) => {
                vec![ToClient::Ok { event_id: event.id(), accepted: true, reason: Reason::none() }]
            }
            ToRelay::Close(subscription) => {
                self.open.remove(&subscription);
                vec![]
            }
            _ => vec![],
        }
    }

    /// Every stored match, whatever the limit.
    pub fn scan(&self, filter: &Filter) -> Vec<VerifiedEvent> {
        let filter = CompiledFilter::new(filter);
        sorted(self.stored.iter().filter(|event| filter.matches(event)).cloned().collect())
    }

    /// The relay gains an event, and sends it to whoever is listening.
    pub fn gain(&mut self, event: VerifiedEvent) {
        self.stored.push(event.clone());
        let Some(link) = self.link else { return };
        for (subscription, filters) in self.open.clone() {
            if filters.iter().any(|filter| CompiledFilter::new(filter).matches(&event)) {
                self.input(received(link, &ToClient::Event { subscription, event: event.clone() }));
            }
        }
    }

    /// The relay says something, in which `$` stands for the ID of the last `REQ`.
    pub fn say(&mut self, text: &str) {
        let last = self.sent.iter().rev().find_map(|message| match message {
            ToRelay::Req { subscription, .. } => Some(format!("\"{subscription}\"")),
            _ => None,
        });
        let message = text.replace('$', &last.unwrap_or_default()).into();
        self.input(Input::Received { link: self.link.unwrap(), message });
    }

    pub fn drop_link(&mut self) {
        if let Some(link) = self.link.take() {
            self.input(Input::LinkDown { link });
        }
    }

    pub fn wait(&mut self, ms: u64) {
        let end = self.ms + ms;
        let due = |client: &Client| client.next_deadline().map(|at| at.as_micros().div_ceil(1_000));
        while let Some(at) = due(&self.client).filter(|at| *at <= end) {
            self.ms = at;
            self.input(Input::Tick);
            assert!(due(&self.client).is_none_or(|next| next > at));
        }
        self.ms = end;
    }

    pub fn fetch(&mut self, request: u64, filters: &[&str]) {
        let filters = filters.iter().map(|json| filter(json)).collect();
        self.input(Input::Fetch { relay: RELAY, request: RequestId(request), filters });
    }

    pub fn subscribe(&mut self, request: u64, json: &str) {
        let filters = vec![filter(json)];
        self.input(Input::Subscribe {
            relay: RELAY,
            request: RequestId(request),
            filters,
            reads_history: false,
        });
    }

    pub fn publish(&mut self, request: u64, event: VerifiedEvent) {
        self.input(Input::Publish { relay: RELAY, request: RequestId(request), event });
    }

    /// Takes the events delivered so far, newest first.
    pub fn events(&mut self) -> Vec<VerifiedEvent> {
        let mut events = vec![];
        self.told.retain(|action| {
            let Action::Deliver { event, .. } = action else { return true };
            events.push(event.clone());
            false
        });
        sorted(events)
    }

    /// Takes what the owner has been told, in short.
    pub fn news(&mut self) -> Vec<String> {
        let brief = |action| match action {
            Action::Fetched { request, outcome, .. } => format!("{request} {outcome:?}"),
            Action::Published { request, outcome, .. } => format!("{request} {outcome:?}"),
            Action::CaughtUp { request, has_gap: false, .. } => format!("{request} caught up"),
            Action::CaughtUp { request, .. } => format!("{request} gap"),
            Action::Interrupted { request, .. } => format!("{request} interrupted"),
            Action::Ended { request, failure, .. } => format!("{request} ended {failure:?}"),
            Action::BadMessage { error, .. } => format!("bad: {error}"),
            Action::Notice { text, .. } => format!("notice: {text}"),
            Action::Ready { .. } => "ready".into(),
            other => format!("{other:?}"),
        };
        let plain = |text: String| text.replace("Reason(Excerpt(\"", "").replace("\"))", "");
        self.told.drain(..).map(brief).map(plain).collect()
    }

    pub fn reqs(&self) -> usize {
        self.sent.iter().filter(|message| matches!(message, ToRelay::Req { .. })).count()
    }
}

fn received(link: LinkId, message: &ToClient) -> Input {
    Input::Received { link, message: CODEC.encode_to_client(message).unwrap().into() }
}

//! A client and a simulated relay, some milliseconds apart on a virtual clock.

use std::collections::{BTreeMap, VecDeque};

use nostr_sansio::relay::client::*;
use nostr_sansio::*;

use crate::scripted::{self, CLIENT, Habits, Relay, newest_first};
use crate::{at_ms, event, filter, public_key};

pub const RELAY: SourceId = SourceId(1);
/// The author whose key signs for `AUTH`.
pub const SIGNER: u64 = 0;

pub struct World {
    pub client: Client,
    pub relay: Relay,
    pub ms: u64,
    /// In each direction.
    pub latency: u64,
    pub is_down: bool,
    /// What a sync is supplied from.
    pub local: Vec<VerifiedEvent>,
    pub requests: BTreeMap<u64, Heard>,
    pub sent: Vec<(u64, String)>,
    pub bytes: usize,
    pub longest_reply: usize,
    pub connects: Vec<u64>,
    pub signatures: usize,
    link: Option<LinkId>,
    in_flight: VecDeque<(u64, Flight)>,
}

#[allow(clippy::large_enum_variant, reason = "few are in flight")]
enum Flight {
    Connect(LinkId),
    ToRelay(LinkId, String),
    ToClient(Input),
}

/// What the owner has been told about one request.
#[derive(Clone, Debug, Default)]
pub struct Heard {
    pub events: Vec<VerifiedEvent>,
    pub news: Vec<String>,
    pub report: Option<SyncReport>,
    pub last_at: u64,
}

impl World {
    pub fn new(habits: Habits) -> Self {
        Self::with(habits, |_| {})
    }

    pub fn with(habits: Habits, adjust: impl FnOnce(&mut Config)) -> Self {
        let mut config = Config::default();
        config.relays.push(RelayConfig::new(RELAY, "wss://relay.example".parse().unwrap()));
        adjust(&mut config);
        Self {
            client: Client::new(config, Seed::insecure(1)).unwrap(),
            relay: scripted::relay(habits),
            ms: 0,
            latency: 20,
            is_down: false,
            local: vec![],
            requests: BTreeMap::new(),
            sent: vec![],
            bytes: 0,
            longest_reply: 0,
            connects: vec![],
            signatures: 0,
            link: None,
            in_flight: VecDeque::new(),
        }
    }

    pub fn input(&mut self, input: Input) {
        let actions = self.client.handle_input(at_ms(self.ms), input);
        self.client.check_invariants();
        actions.into_iter().for_each(|action| self.carry_out(action));
    }

    fn launch(&mut self, flight: Flight) {
        self.in_flight.push_back((self.ms + self.latency, flight));
    }

    fn carry_out(&mut self, action: Action) {
        if std::env::var_os("SHOW_STEPS").is_some() {
            eprintln!("{} {:.400}", self.ms, format!("{action:?}"));
        }
        let (request, news) = match action {
            Action::Connect { link, .. } => {
                self.connects.push(self.ms);
                return self.launch(Flight::Connect(link));
            }
            Action::Ping { link, .. } => {
                return self.launch(Flight::ToClient(Input::Arriving { link, read: 2, held: 0 }));
            }
            Action::Disconnect { .. } => return self.link = None,
            Action::Send { link, message, .. } => {
                self.bytes += message.len();
                self.sent.push((self.ms, message.clone()));
                return self.launch(Flight::ToRelay(link, message));
            }
            Action::Sign { relay, request, challenge, .. } => {
                self.signatures += 1;
                let event = Some(sign(&challenge));
                return self.launch(Flight::ToClient(Input::Signed { relay, request, event }));
            }
            Action::Supply { relay, request, ids, .. } => {
                let events = self.local.iter().filter(|e| ids.contains(&e.id())).cloned().collect();
                return self.launch(Flight::ToClient(Input::Supplied { relay, request, events }));
            }
            Action::Deliver { request, event, .. } => {
                return self.heard(request).events.push(event);
            }
            Action::Fetched { request, outcome, .. } => (request, format!("{outcome:?}")),
            Action::Published { request, outcome, .. } => (request, format!("{outcome:?}")),
            Action::Synced { request, report, .. } => {
                self.heard(request).report = Some(report.clone());
                (request, format!("{:?}", report.outcome))
            }
            Action::CaughtUp { request, has_gap: false, .. } => (request, "caught up".into()),
            Action::CaughtUp { request, .. } => (request, "gap".into()),
            Action::Interrupted { request, .. } => (request, "interrupted".into()),
            Action::Ended { request, failure, .. } => (request, format!("ended {failure:?}")),
            _ => return,
        };
        self.heard(request).news.push(news.replace("Reason(Excerpt(\"", "").replace("\"))", ""));
    }

    fn heard(&mut self, request: RequestId) -> &mut Heard {
        let heard = self.requests.entry(request.0).or_default();
        heard.last_at = self.ms;
        heard
    }

    fn land(&mut self, flight: Flight) {
        match flight {
            Flight::Connect(link) if self.is_down => {
                self.launch(Flight::ToClient(Input::LinkDown { link }))
            }
            Flight::Connect(link) => {
                self.link = Some(link);
                if let Some(document) = self.relay.document() {
                    self.launch(Flight::ToClient(Input::Information {
                        relay: RELAY,
                        document: document.into(),
                    }));
                }
                self.launch(Flight::ToClient(Input::LinkUp { link }));
                let greeting = self.relay.connect(CLIENT);
                self.reply(greeting);
            }
            Flight::ToRelay(link, text) if self.link == Some(link) => {
                match self.relay.receive(at_ms(self.ms).monotonic, CLIENT, &text) {
                    Some(replies) => self.reply(replies),
                    None => self.drop_link(),
                }
            }
            Flight::ToRelay(..) => {}
            Flight::ToClient(input) => self.input(input),
        }
    }

    pub fn reply(&mut self, replies: Vec<(LinkId, String)>) {
        let Some(link) = self.link else { return };
        for (_, text) in replies {
            if std::env::var_os("SHOW_STEPS").is_some() {
                eprintln!("{} relay: {text:.220}", self.ms);
            }
            self.bytes += text.len();
            self.longest_reply = self.longest_reply.max(text.len());
            self.launch(Flight::ToClient(Input::Received { link, message: text.into() }));
        }
    }

    pub fn drop_link(&mut self) {
        if let Some(link) = self.link.take() {
            self.launch(Flight::ToClient(Input::LinkDown { link }));
        }
    }

    pub fn gain(&mut self, event: VerifiedEvent) {
        let replies = self.relay.gain(event);
        self.reply(replies);
    }

    pub fn wait(&mut self, ms: u64) {
        let end = self.ms + ms;
        loop {
            let tick =
                self.client.next_deadline().map_or(u64::MAX, |at| at.as_micros().div_ceil(1_000));
            let arrival = self.in_flight.front().map_or(u64::MAX, |(at, _)| *at);
            self.ms = self.ms.max(tick.min(arrival).min(end));
            if arrival <= self.ms {
                let (_, flight) = self.in_flight.pop_front().unwrap();
                self.land(flight);
            } else if tick <= self.ms {
                self.input(Input::Tick);
            } else {
                return;
            }
        }
    }

    pub fn fetch(&mut self, request: u64, filters: &[&str]) {
        let filters = filters.iter().map(|json| filter(json)).collect();
        self.input(Input::Fetch { relay: RELAY, request: RequestId(request), filters });
    }

    pub fn subscribe(&mut self, request: u64, filters: &[&str]) {
        let filters = filters.iter().map(|json| filter(json)).collect();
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

    pub fn sync(&mut self, request: u64, json: &str, direction: Direction) {
        let (request, filter) = (RequestId(request), filter(json));
        let held = scripted::scan(&self.local, &filter);
        let items = held.iter().map(|event| (event.created_at(), event.id())).collect();
        self.input(Input::Sync { relay: RELAY, request, filter, direction, items });
    }

    /// What a request has delivered, newest first.
    pub fn events(&self, request: u64) -> Vec<VerifiedEvent> {
        newest_first(
            self.requests.get(&request).map(|heard| heard.events.clone()).unwrap_or_default(),
        )
    }

    pub fn news(&self, request: u64) -> Vec<String> {
        self.requests.get(&request).map(|heard| heard.news.clone()).unwrap_or_default()
    }

    /// How many messages of a type the client has sent.
    pub fn count(&self, word: &str) -> usize {
        self.sent.iter().filter(|(_, text)| text.starts_with(&format!("[\"{word}\""))).count()
    }
}

pub fn sign(challenge: &Challenge) -> VerifiedEvent {
    let unsigned = challenge.to_unsigned(public_key(SIGNER));
    let tags: Vec<Vec<&str>> = unsigned
        .tags
        .iter()
        .map(|tag| tag.as_slice().iter().map(String::as_str).collect())
        .collect();
    let tags: Vec<&[&str]> = tags.iter().map(Vec::as_slice).collect();
    event(SIGNER, 22242, unsigned.created_at.as_secs(), &tags, "")
}

/// A filter for authors 0 and 1, and for strangers up to this many.
pub fn many_authors(count: usize) -> String {
    let strangers = (2..count).map(|n| format!("{:02x}{n:062x}", n % 256));
    let authors: Vec<_> =
        [0, 1].map(|n| public_key(n).to_hex()).into_iter().chain(strangers).collect();
    serde_json::json!({ "authors": authors }).to_string()
}

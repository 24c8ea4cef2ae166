//! The loop that connects a provider to its sockets, its database, its clock and its pages.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use nostr_sansio::net::{self, Net, News, Socket};
use nostr_sansio::overlay::Overlay;
use nostr_sansio::provider::{Action, Input, LinkEvent, Provider};
use nostr_sansio::relay::client;
use nostr_sansio::{
    Excerpt, Instant, LinkId, Machine, RelayUrl, SecretKey, Seed, SourceId, outbox,
};
use wasm_bindgen::prelude::*;

use crate::accounts::{Accounts, Signing};
use crate::database::{Database, Work};
use crate::file::DatabaseFile;
use crate::platform::{self, Platform};
use crate::protocol::{Message, Settings, Shared};
use crate::reports::OutboxEntry;
use crate::requests::{Caller, Requests};

/// The largest message that a mesh listener takes.
const MAX_MESSAGE_BYTES: usize = 64 << 10;

#[wasm_bindgen]
pub struct Core {
    pub(crate) net: Net<Provider>,
    pub(crate) settings: Settings,
    pub(crate) shared: Shared,
    pub(crate) requests: Requests,
    pub(crate) accounts: Accounts,
    pub(crate) pages: BTreeSet<u32>,
    pub(crate) last_source: SourceId,
    /// Each with whether it is open.
    pub(crate) relay_links: BTreeMap<LinkId, (RelayUrl, bool)>,
    /// The page whose worker this is. Any other only leaves when it stops.
    pub(crate) owner: u32,
    /// The `Stop` that waits.
    pub(crate) stopper: Option<Caller>,
    pub(crate) platform: Platform,
    pub(crate) database: Option<Database>,
    inputs: VecDeque<net::Input<Input>>,
    timer: Option<Instant>,
}

#[wasm_bindgen]
impl Core {
    /// `inherited` is what an earlier leader has shared. `random` is 160 secret bytes.
    #[wasm_bindgen(constructor)]
    pub fn new(
        platform: Platform,
        owner: u32,
        settings: &str,
        inherited: Option<String>,
        file: Option<DatabaseFile>,
        random: &[u8],
    ) -> Result<Self, JsError> {
        let settings: Settings = serde_json::from_str(settings).map_err(crate::mesh::refusal)?;
        let [for_provider, for_net, for_overlay, key, for_database] = random.as_chunks().0 else {
            return Err(JsError::new("it needs 160 random bytes"));
        };
        let provider = Provider::new(settings.provider(file.is_some()), Seed::new(*for_provider))?;
        let mut net = Net::new(provider, Seed::new(*for_net));
        if let Some(config) = settings.overlay().map_err(|it| JsError::new(&it.message))? {
            let overlay =
                Overlay::new(config, &SecretKey::from_slice(key)?, Seed::new(*for_overlay))?;
            _ = net.set_overlay(overlay);
        }
        let opened = file.map(|file| Database::open(file, *for_database)).transpose();
        let opened =
            opened.map_err(|error| JsError::new(&format!("cannot open the database: {error}")))?;
        let (database, unsent) = opened.unzip();
        let mut core = Self {
            net,
            requests: Requests::new(platform.clone()),
            accounts: Accounts::default(),
            pages: BTreeSet::new(),
            last_source: Database::SOURCE,
            relay_links: BTreeMap::new(),
            owner,
            stopper: None,
            platform,
            database,
            inputs: VecDeque::new(),
            timer: None,
            settings,
            shared: Shared::default(),
        };
        // The policy and the relays come before the outbox, which sends at once.
        let inherited = inherited.as_deref().map(serde_json::from_str).transpose()?;
        core.take_over(inherited).map_err(|it| JsError::new(&it.message))?;
        core.inputs
            .extend(unsent.map(|records| net::Input::Inner(Input::RestoreOutbox { records })));
        Ok(core)
    }

    pub fn call(&mut self, page: u32, call: u32, json: &str) {
        self.obey(Caller { page, call }, json);
        self.settle();
    }

    pub fn tick(&mut self) {
        self.timer = None;
        if self.net.next_deadline().is_some_and(|at| at <= platform::now().monotonic) {
            self.handle(net::Input::Tick);
        }
        self.settle();
    }

    pub fn on_relay_open(&mut self, link: u64) {
        self.relay_links.entry(LinkId(link)).and_modify(|(_, is_open)| *is_open = true);
        self.on_news(net::Input::Inner(Input::Client(LinkEvent::LinkUp { link: LinkId(link) })));
    }

    pub fn on_relay_message(&mut self, link: u64, message: String) {
        let received = LinkEvent::Received { link: LinkId(link), message: message.into() };
        self.on_news(net::Input::Inner(Input::Client(received)));
    }

    pub fn on_relay_close(&mut self, link: u64) {
        self.relay_links.remove(&LinkId(link));
        self.on_news(net::Input::Inner(Input::Client(LinkEvent::LinkDown { link: LinkId(link) })));
    }

    pub fn on_information(&mut self, relay: u64, document: Vec<u8>) {
        let (relay, document) = (SourceId(relay), document.into());
        self.on_news(net::Input::Inner(Input::Information { relay, document }));
    }

    pub fn on_peer_open(&mut self, link: u64, url: &str) {
        let link = LinkId(link);
        if let Some(address) = RelayUrl::parse(url).ok().and_then(|url| net::literal_address(&url))
        {
            self.handle(Socket::Resolved { link, address }.into());
        }
        self.on_news(Socket::Connected { link }.into());
    }

    pub fn on_peer_bytes(&mut self, link: u64, bytes: Vec<u8>) {
        self.on_news(Socket::Read { link: LinkId(link), bytes: bytes.into() }.into());
    }

    pub fn on_peer_written(&mut self, link: u64, bytes: usize) {
        self.on_news(Socket::Written { link: LinkId(link), bytes }.into());
    }

    pub fn on_peer_close(&mut self, link: u64, error: Option<String>) {
        self.on_news(Socket::Closed { link: LinkId(link), error: error.map(Excerpt::new) }.into());
    }
}

impl Core {
    pub(crate) fn tell(&mut self, input: Input) {
        self.handle(net::Input::Inner(input));
    }

    pub(crate) fn tell_all(&mut self, inputs: Vec<Input>) {
        for input in inputs {
            self.tell(input);
        }
    }

    pub(crate) fn handle(&mut self, input: net::Input<Input>) {
        self.inputs.push_back(input);
        self.run_inputs();
    }

    fn run_inputs(&mut self) {
        while let Some(input) = self.inputs.pop_front() {
            for action in self.net.handle_input(platform::now(), input) {
                self.carry_out(action);
            }
        }
    }

    /// The database and the pages have their turn after the other messages that are waiting, so that a
    /// burst of them shares it.
    fn on_news(&mut self, input: net::Input<Input>) {
        self.handle(input);
        self.wake_at(Some(platform::now().monotonic));
    }

    /// A feed that reads a large database has one turn at a time, so that its page gets the first events.
    fn settle(&mut self) {
        self.run_inputs();
        let answers = self.database.as_mut().map(|database| database.run(platform::now()));
        self.tell_all(answers.unwrap_or_default());
        loop {
            let pauses = self.requests.flush();
            if pauses.is_empty() {
                break;
            }
            self.tell_all(pauses);
        }
        let now = platform::now().monotonic;
        let for_database = self.database.as_ref().and_then(|database| database.next_deadline(now));
        self.wake_at([self.net.next_deadline(), for_database].into_iter().flatten().min());
    }

    fn wake_at(&mut self, deadline: Option<Instant>) {
        if deadline.is_some_and(|at| self.timer.is_none_or(|set| at < set)) {
            self.timer = deadline;
            self.platform.wake_in(platform::now().until(deadline).as_secs_f64() * 1e3);
        }
    }

    fn carry_out(&mut self, action: net::Action<Action>) {
        match action {
            net::Action::Dial { link, address, .. } if address.contains("://") => {
                self.platform.connect_peer(link.0, &address);
            }
            net::Action::Dial { link, address, .. } => {
                self.platform.connect_peer(link.0, &format!("ws://{address}"));
            }
            net::Action::Write { link, bytes, .. } => {
                for message in bytes.chunks(MAX_MESSAGE_BYTES) {
                    self.platform.write_to_peer(link.0, message.into());
                }
            }
            net::Action::Close { link, .. } => self.platform.close_peer(link.0),
            net::Action::Log(News::NoLink { is_routine: true, .. }) => {}
            net::Action::Log(news) => self.log(news),
            net::Action::Stopped => self.stop(),
            net::Action::Inner(Action::Client(action)) => self.carry_out_for_relay(action),
            net::Action::Inner(Action::Source(ask)) => self.store(Work::Ask(ask)),
            net::Action::Inner(Action::Outbox(
                write @ (outbox::Action::Save { .. } | outbox::Action::Erase { .. }),
            )) => self.store(Work::Outbox(write)),
            net::Action::Inner(action) => match self.requests.answer(action) {
                Some(Action::Outbox(outbox::Action::Unreadable { reason, .. })) => {
                    self.log(format_args!("an event in the outbox cannot be read: {reason}"));
                }
                Some(Action::SourceRefused { reason, .. }) => self.log(reason),
                _ => {}
            },
            _ => {}
        }
    }

    /// A browser cannot ping, so the machine goes on to probe.
    fn carry_out_for_relay(&mut self, action: client::Action) {
        match action {
            client::Action::Connect { link, url, public_only, .. } => {
                self.platform.connect_relay(link.0, url.as_str(), public_only);
                self.relay_links.insert(link, (url, false));
            }
            client::Action::Send { link, message, .. } => {
                self.platform.send_to_relay(link.0, &message)
            }
            client::Action::Disconnect { link, .. } => {
                self.relay_links.remove(&link);
                self.platform.close_relay(link.0);
            }
            client::Action::FetchInformation { relay, url, public_only, timeout, .. } => {
                let (url, timeout) = (url.as_str().replacen("ws", "http", 1), timeout.as_millis());
                self.platform.fetch_information(relay.0, &url, public_only, timeout as f64);
            }
            client::Action::Sign { relay, request, challenge, account: Some(account), .. } => {
                self.accounts.ask(&self.requests, Signing { relay, request, account, challenge });
            }
            _ => {}
        }
    }

    fn store(&mut self, work: Work) {
        if let Some(database) = &mut self.database {
            database.push(work);
        }
    }

    fn log(&self, text: impl ToString) {
        for page in &self.pages {
            self.requests.post(*page, &Message::Log { text: text.to_string() });
        }
    }

    fn stop(&mut self) {
        if let Some(mut database) = self.database.take() {
            database.run(platform::now());
            database.close();
        }
        let lost =
            Vec::from_iter(self.net.inner().unsent().iter().map(|it| OutboxEntry::new(it, None)));
        if let Some(stopper) = self.stopper {
            self.requests.reply(stopper, Ok(lost));
        }
        self.platform.stopped();
    }
}

/// Whether an IP address is on the open internet.
#[wasm_bindgen]
pub fn is_public(address: &str) -> bool {
    address.parse().is_ok_and(nostr_sansio::nip65::is_public)
}

//! Short recordings of each machine.

use std::time::Duration;

use nostr_sansio::mesh::{self, Dialect, LinkPolicy, Mesh};
use nostr_sansio::provider::{self, Provider};
use nostr_sansio::relay::{client, server};
use nostr_sansio::replay::{self, BodyHash, Mark, ReplayGuard, Request, Tenant};
use nostr_sansio::router::{self, FetchOutcome, Query, Route, Router, SourceKind};
use nostr_sansio::trace::{self, Traceable};
use nostr_sansio::wire::nip01::Reason;
use nostr_sansio::{Bytes, LinkId, PeerId, RequestId, Seed, SourceId, Timestamp, VerifiedEvent};

use common::{EPOCH, at_ms, event, filter, note, to_mesh};

/// Text that a terminal or a browser would obey, if it got the chance.
pub const HOSTILE: &str =
    "</script><img src=x onerror=alert(1)><!--\u{1b}[2J\u{9b}\u{202e}\r\n{data}";

pub struct Recording<M> {
    pub machine: M,
    pub text: String,
    ms: u64,
}

impl<M: Traceable> Recording<M> {
    pub fn new(config: M::Config) -> Self {
        let text = trace::header::<M>(&config, Seed::insecure(1)).unwrap();
        Self { machine: M::build(config, Seed::insecure(1)).unwrap(), text, ms: 0 }
    }

    /// Handles an input a millisecond after the last.
    pub fn input(&mut self, input: M::Input) -> Vec<M::Action> {
        self.ms += 1;
        let (now, mut actions) = (at_ms(self.ms), Vec::new());
        trace::record(&mut self.machine, now, input, &mut actions, |line| self.text += line)
            .unwrap();
        actions
    }

    pub fn at_deadline(&mut self, tick: M::Input) -> Vec<M::Action> {
        self.ms = self.machine.next_deadline().unwrap().as_micros().div_ceil(1_000);
        self.input(tick)
    }
}

impl Recording<Mesh> {
    /// Peer `n` is on link `100 + n`, so that a mix-up of the two shows.
    pub fn connect(&mut self, peer: u64, dialect: Dialect) {
        let (link, peer, policy) = (LinkId(100 + peer), PeerId(peer), LinkPolicy::default());
        self.input(mesh::Input::LinkUp { link, peer, dialect, policy });
    }

    pub fn receive(&mut self, peer: u64, record: impl Into<Bytes>) -> Vec<mesh::Action> {
        self.input(mesh::Input::Record { link: LinkId(100 + peer), record: record.into() })
    }

    pub fn offer(&mut self, peer: u64, event: &VerifiedEvent) {
        self.receive(peer, inv(event));
    }
}

fn inv(event: &VerifiedEvent) -> String {
    format!(r#"["INV",["0"],"{}",1,{},8]"#, event.id(), event.size())
}

pub fn frame(event: &VerifiedEvent) -> String {
    format!(r#"["EVENT","0",{}]"#, event.as_json())
}

pub fn hostile_event() -> VerifiedEvent {
    event(1, 1, EPOCH, &[&["t", HOSTILE]], HOSTILE)
}

/// Peer 1 offers [`hostile_event`] and stays silent, peer 2 forges it, and peer 3 serves it. It goes
/// on to peer 4, which speaks the envelope dialect. Then this node publishes `note(1)`.
pub fn mesh() -> Recording<Mesh> {
    let mut config = mesh::Config::default();
    (config.upgrade, config.request_timeout) = (false, Duration::from_millis(500));
    let (mut mesh, event) = (Recording::<Mesh>::new(config), hostile_event());
    (1..=3).for_each(|peer| mesh.connect(peer, Dialect::Array));
    mesh.connect(4, Dialect::Envelope);
    mesh.offer(1, &event); // Step 5.
    mesh.offer(2, &event);
    mesh.at_deadline(mesh::Input::Tick);
    mesh.offer(3, &event);
    let [real, other] = [&event, &note(1)].map(|it| nostr_sansio::Event::from(it).sig.to_string());
    mesh.receive(2, frame(&event).replace(&real, &other));
    mesh.receive(3, frame(&event)); // Step 10.
    let want = nostr_sansio::wire::envelope::Message::Want(event.id());
    mesh.receive(4, mesh::Config::default().envelope.encode(&want).unwrap());
    mesh.input(mesh::Input::Publish { request: RequestId(1), event: note(1) });
    mesh.receive(2, [b"\xff", HOSTILE.as_bytes()].concat());
    mesh.input(mesh::Input::LinkDown { link: LinkId(102) }); // Step 14.
    mesh
}

/// Source 1 has `note(1)`, and source 2 never answers. One filter matches nothing.
pub fn router() -> Recording<Router> {
    let mut config = router::Config::default();
    config.routes = [1, 2].map(|source| Route::new(SourceId(source), SourceKind::Relay)).into();
    let mut router = Recording::<Router>::new(config);
    let query = Query::new([r#"{"kinds":[1]}"#, r#"{"ids":[]}"#, r##"{"#t":[]}"##].map(filter));
    let actions = router.input(router::Input::Query { request: RequestId(1), query });
    let router::Action::Ask(router::Ask::Fetch { attempt, .. }) = actions[0] else {
        panic!("{actions:?}")
    };
    router.input(router::Answer::Events { attempt, events: vec![note(1)] }.into());
    router.input(router::Answer::Fetched { attempt, outcome: FetchOutcome::Complete }.into());
    router.at_deadline(router::Input::Tick);
    router
}

/// Peer 9 serves `note(1)`, and a client that has subscribed gets it. Both are on a link 5.
pub fn provider() -> Recording<Provider> {
    use provider::Input::Server;
    let mut config = provider::Config::new(provider::Mode::Router);
    (config.mesh, config.server) = (Some(Default::default()), Some(Default::default()));
    let (mut provider, link, event) = (Recording::<Provider>::new(config), LinkId(5), note(1));
    let (peer, dialect, policy) = (PeerId(9), Dialect::Array, LinkPolicy::default());
    provider.input(to_mesh(mesh::Input::LinkUp { link, peer, dialect, policy }));
    provider.input(Server(provider::LinkEvent::LinkUp { link }));
    provider
        .input(Server(provider::LinkEvent::Received { link, message: r#"["REQ","a",{}]"#.into() }));
    provider.at_deadline(provider::Input::Tick);
    for record in [inv(&event), frame(&event)] {
        provider.input(to_mesh(mesh::Input::Record { link, record: record.into() }));
    }
    provider
}

pub fn token(created_at: u64) -> VerifiedEvent {
    event(1, 27235, created_at, &[&["u", "https://acme.example/me"], &["method", "GET"]], "")
}

/// `token(EPOCH)` is admitted, and then refused.
pub fn guard() -> Recording<ReplayGuard> {
    let mut guard = Recording::<ReplayGuard>::new(replay::Config::default());
    let tenant = Tenant::new("acme".parse().unwrap(), "https://acme.example".parse().unwrap());
    let header = replay::authorization_header(&token(EPOCH));
    let request = Request::new(tenant, "GET", "/me", header, BodyHash::EMPTY);
    let fresh = Mark::Fresh { remembers_since: Timestamp::from_secs(0) };
    for (id, mark) in [(RequestId(1), fresh), (RequestId(2), Mark::Seen)] {
        let actions = guard.input(replay::Input::Request { request: id, http: request.clone() });
        let replay::Action::Claim { ticket, .. } = actions[0] else { panic!("{actions:?}") };
        guard.input(replay::Input::Answer { ticket, result: Ok(mark) });
    }
    guard
}

/// Relay 7 accepts `note(1)`.
pub fn relay_client() -> Recording<client::Client> {
    let (relay, mut config) = (SourceId(7), client::Config::default());
    config.relays.push(client::RelayConfig::new(relay, "ws://127.0.0.1:7777".parse().unwrap()));
    let mut client = Recording::<client::Client>::new(config);
    let actions =
        client.input(client::Input::Publish { relay, request: RequestId(1), event: note(1) });
    let client::Action::Connect { link, .. } = actions[0] else { panic!("{actions:?}") };
    client.input(client::Input::LinkUp { link });
    let message = format!(r#"["OK","{}",true,""]"#, note(1).id()).into();
    client.input(client::Input::Received { link, message });
    client
}

/// The client on link 5 publishes `note(1)`.
pub fn relay_server() -> Recording<server::Server> {
    let (mut server, link) = (Recording::<server::Server>::new(Default::default()), LinkId(5));
    server.input(server::Input::LinkUp { link });
    let message = format!(r#"["EVENT",{}]"#, note(1).as_json()).into();
    let actions = server.input(server::Input::Received { link, message });
    let server::Action::Publish { request, .. } = actions[0] else { panic!("{actions:?}") };
    server.input(server::Input::Verdict { request, accepted: true, reason: Reason::none() });
    server
}

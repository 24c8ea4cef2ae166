//! A whole provider on `std::net` and threads, with no async runtime: a store, mesh peers and relays.
//! Plain TCP authenticates nobody.

mod threads;

use std::collections::HashMap;
use std::io::{self, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::mpsc::{self, Sender, SyncSender};
use std::time::{Instant, SystemTime};

use anyhow::Context;
use clap::Parser;
use nostr_sansio::net::{self, Net, Peer, Socket};
use nostr_sansio::provider::{Action, Config, Input, LinkEvent, Provider};
use nostr_sansio::relay::client::{self, RelayConfig};
use nostr_sansio::router::Query;
use nostr_sansio::{
    Bytes, EventId, Excerpt, Filter, LinkId, Machine, Now, PeerId, RelayUrl, RequestId, Seed,
    SourceId, mesh,
};
use tracing::{info, warn};

use self::threads::Event;

/// Prints the events of its peers and relays, and publishes standard input's JSON Lines.
#[derive(Parser)]
struct Args {
    /// Where to accept peers
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0")]
    listen: String,
    /// A peer to dial, and to redial when the connection is lost
    #[arg(long, value_name = "ADDR")]
    connect: Vec<String>,
    /// A relay to read from and to publish to
    #[arg(long, value_name = "URL")]
    relay: Vec<RelayUrl>,
    /// Print only what one of these NIP-01 filters matches
    #[arg(long, value_name = "JSON", value_parser = examples::filter, default_value = "{}")]
    filter: Vec<Filter>,
}

/// Lines count from 1, and are the IDs of their publishes.
const FEED: RequestId = RequestId(0);

struct Driver {
    net: Net<Provider>,
    started: Instant,
    events: SyncSender<Event>,
    /// Each mesh link, which has no socket while it is being dialled.
    peers: HashMap<LinkId, Option<Connection>>,
    relays: HashMap<LinkId, Sender<String>>,
    /// Has the next line read.
    next_line: Sender<()>,
    has_begun: bool,
    publishing: Option<EventId>,
}

struct Connection {
    stream: Arc<TcpStream>,
    queue: Sender<Bytes>,
}

fn main() -> anyhow::Result<()> {
    examples::log_to_stderr();
    let (args, (events, inbox)) = (Args::parse(), mpsc::sync_channel(64));
    let listener = TcpListener::bind(&args.listen).context("cannot listen")?;
    info!("listening on {}", listener.local_addr()?);
    threads::listen(listener, &events)?;

    let mut config = Config::default().with_mesh();
    config.expects_peers = !args.connect.is_empty();
    for mesh in config.mesh.iter_mut() {
        mesh.filters.clone_from(&args.filter);
    }
    for (id, url) in (2..).map(SourceId).zip(&args.relay) {
        config.client.relays.push(RelayConfig::new(id, url.clone()));
    }
    let mut secret = [0; 32];
    getrandom::fill(&mut secret).map_err(anyhow::Error::msg)?;
    let mut driver = Driver {
        net: Net::new(Provider::new(config, Seed::new(secret))?, Seed::new(secret)),
        started: Instant::now(),
        next_line: threads::read_stdin(&events)?,
        events,
        peers: HashMap::new(),
        relays: HashMap::new(),
        has_begun: false,
        publishing: None,
    };
    let query = Query::new(args.filter);
    driver.handle(net::Input::Inner(Input::Subscribe { request: FEED, query }))?;
    if !args.relay.is_empty() {
        driver.begin_publishing();
    }
    let mut numbers = 1..;
    for (address, number) in args.connect.into_iter().zip(&mut numbers) {
        driver.handle(net::Input::Dial { peer: Peer::new(PeerId(number)), address })?;
    }
    for number in numbers {
        let wait = driver.now().until(driver.net.next_deadline());
        let event = if wait.is_zero() { None } else { inbox.recv_timeout(wait).ok() };
        driver.on_event(event, number)?;
    }
    Ok(())
}

impl Driver {
    fn now(&self) -> Now {
        Now::new(self.started.elapsed(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
    }

    /// With no event, the deadline has come. `number` is new, for any link and peer that need one.
    fn on_event(&mut self, event: Option<Event>, number: u64) -> io::Result<()> {
        let input = match event {
            None => net::Input::Tick,
            Some(Event::Accepted(stream)) => {
                let (link, peer) = (LinkId(number), Peer::new(PeerId(number)));
                if let Err(error) = self.attach(link, stream) {
                    warn!("a peer is refused: {error}");
                    return Ok(());
                }
                Socket::Attached { link, peer }.into()
            }
            // The machine has given that dial up.
            Some(Event::Dialled(link, _)) if !self.peers.contains_key(&link) => return Ok(()),
            Some(Event::Dialled(link, stream)) => match stream.and_then(|it| self.attach(link, it))
            {
                Ok(()) => Socket::Connected { link }.into(),
                Err(error) => Socket::Closed { link, error: Some(Excerpt::new(error)) }.into(),
            },
            Some(Event::Socket(socket)) => socket.into(),
            Some(Event::Relay(input)) => {
                if let LinkEvent::LinkDown { link } = input {
                    self.relays.remove(&link);
                }
                net::Input::Inner(Input::Client(input))
            }
            Some(Event::Line(line, event)) => {
                self.publishing = Some(event.id());
                net::Input::Inner(Input::publish(RequestId(line), event))
            }
        };
        self.handle(input)
    }

    fn attach(&mut self, link: LinkId, stream: TcpStream) -> io::Result<()> {
        let stream = Arc::new(stream);
        let queue = threads::peer(link, &stream, &self.events).inspect_err(|_| {
            _ = stream.shutdown(Shutdown::Both);
        })?;
        self.peers.insert(link, Some(Connection { stream, queue }));
        Ok(())
    }

    fn handle(&mut self, input: net::Input<Input>) -> io::Result<()> {
        for action in self.net.handle_input(self.now(), input) {
            match action {
                net::Action::Dial { link, address, .. } => {
                    self.peers.insert(link, None);
                    threads::dial(link, address, &self.events)?;
                }
                net::Action::Write { link, bytes, .. } => {
                    _ = self.peers[&link].as_ref().map(|peer| peer.queue.send(bytes));
                }
                net::Action::Close { link, .. } => {
                    if let Some(Connection { stream, .. }) = self.peers.remove(&link).flatten() {
                        _ = stream.shutdown(Shutdown::Both);
                    }
                }
                net::Action::Log(news) => info!("{news}"),
                net::Action::Inner(action) => self.carry_out(action)?,
                _ => {}
            }
        }
        Ok(())
    }

    fn carry_out(&mut self, action: Action) -> io::Result<()> {
        match action {
            Action::Client(client::Action::Connect { link, url, .. }) => {
                self.relays.insert(link, threads::relay(link, url, &self.events)?);
            }
            Action::Client(client::Action::Send { link, message, .. }) => {
                _ = self.relays.get(&link).map(|queue| queue.send(message));
            }
            Action::Client(client::Action::Disconnect { link, .. }) => {
                _ = self.relays.remove(&link)
            }
            Action::Deliver { event, .. } if self.publishing != Some(event.id()) => {
                writeln!(io::stdout(), "{}", event.as_json())?;
            }
            Action::PublishDone { request, report, .. } => {
                if report.has_failed() {
                    warn!("line {request}: {report}");
                }
                _ = self.next_line.send(());
            }
            Action::Refused { request: FEED, reason, .. } => return Err(io::Error::other(reason)),
            Action::Refused { request, reason, .. } => {
                warn!("line {request}: {reason}");
                _ = self.next_line.send(());
            }
            Action::Mesh(mesh::Action::PeerSubscribed { .. }) => self.begin_publishing(),
            _ => {}
        }
        Ok(())
    }

    fn begin_publishing(&mut self) {
        if !self.has_begun {
            self.has_begun = self.next_line.send(()).is_ok();
        }
    }
}

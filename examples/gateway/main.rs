//! A relay for ordinary Nostr clients, backed by a store, the mesh and any upstream relays.
//!
//! ```text
//! gateway --listen 7777 --mesh-listen 7368 --db events
//! gateway --listen 7778 --connect 127.0.0.1:7368
//! ```
//!
//! Every rule is the [`Provider`]'s. This driver only moves bytes between it, sockets and LMDB.

mod database;
mod http;
mod lmdb;
mod options;
mod sockets;
#[path = "../shared/tcp.rs"]
mod tcp;

use anyhow::Context;
use clap::Parser;
use nostr_sansio::Machine;
use nostr_sansio::mesh::{self, Dialect};
use nostr_sansio::provider::{Action, Input, Provider};
use nostr_sansio::relay::{client, server};

use crate::database::Database;
use crate::options::Options;
use crate::sockets::{News, Sockets};
use nostr_sansio_tokio::Clock;
use nostr_sansio_tokio::Traced;

/// How much is queued for all clients together before their sockets get a turn. More of it means
/// fewer and larger writes under load, and more memory.
const BATCH_BYTES: usize = 16 << 20;

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let gateway = Gateway::start(Options::parse()).await?;
    // As a task it takes turns with the sockets. The main future would jump their queue.
    Ok(tokio::spawn(gateway.run()).await?)
}

struct Gateway {
    options: Options,
    provider: Traced<Provider>,
    clients: Sockets,
    relays: Sockets,
    peers: tcp::Links,
    database: Database,
    batched_bytes: usize,
}

impl Gateway {
    async fn start(options: Options) -> anyhow::Result<Self> {
        let (seed, trace) = (nostr_sansio_tokio::random_seed(), options.trace.as_deref());
        let provider = Traced::<Provider>::new(options.config(), seed, trace)?;
        let database = Database::open(options.db.as_deref()).await?;
        let mesh = provider.config().mesh.clone().unwrap_or_default();
        let peers = tcp::Links::new(Dialect::Array, &mesh);
        let (clients, relays) = (Sockets::new(), Sockets::new());

        let cannot_listen = |address| format!("cannot listen on {address:?}");
        let listening = clients.listen(&options.listen, http::document(provider.config())).await;
        let listening = listening.with_context(|| cannot_listen(&options.listen))?;
        let mesh_listening = match &options.mesh_listen {
            Some(at) => Some(peers.listen(at).await.with_context(|| cannot_listen(at))?),
            None => None,
        };
        eprintln!("listening on ws://{listening}");
        mesh_listening.inspect(|address| eprintln!("mesh on {address}"));
        options.connect.iter().for_each(|address| _ = peers.dial(address.clone()));
        Ok(Self { options, provider, clients, relays, peers, database, batched_bytes: 0 })
    }

    async fn run(mut self) {
        let (mut clock, mut actions) = (Clock::start(), Vec::new());
        loop {
            let may_read = !self.database.is_behind();
            let input = tokio::select! {
                news = self.clients.next(may_read) => Some(from_client(news)),
                news = self.relays.next(may_read) => from_relay(news),
                input = self.peers.next() => Some(Input::Mesh(input)),
                input = self.database.next() => Some(Input::Source(input)),
                () = clock.until(self.provider.next_deadline()) => Some(Input::Tick),
            };
            let Some(input) = input else { continue };
            self.provider.handle_input_into(clock.now(), input, &mut actions);
            actions.drain(..).for_each(|action| self.carry_out(action));
            if self.batched_bytes > BATCH_BYTES {
                self.batched_bytes = 0;
                tokio::task::yield_now().await;
            }
        }
    }

    fn carry_out(&mut self, action: Action) {
        match action {
            Action::Server(server::Action::Send { link, message, .. }) => {
                self.batched_bytes += message.len();
                self.clients.send(link, message);
            }
            Action::Server(server::Action::Disconnect { link, reason, .. }) => {
                eprintln!("client {link}: closed: {reason}");
                self.clients.close(link);
            }
            Action::Client(client::Action::Connect { link, url, .. }) => {
                self.relays.dial(link, url)
            }
            Action::Client(client::Action::Send { link, message, .. }) => {
                self.relays.send(link, message);
            }
            Action::Client(client::Action::Disconnect { link, .. }) => self.relays.close(link),
            Action::Client(client::Action::Notice { relay, text, .. }) => {
                eprintln!("{}: notice: {text}", self.options.name(relay));
            }
            Action::Mesh(mesh::Action::Gap { peer, events, cause, .. }) => {
                eprintln!("peer {peer}: {events} events {cause}");
            }
            Action::Mesh(action) => _ = self.peers.streams.carry_out(action),
            Action::Source(request) => self.database.submit(request),
            Action::NotPassedOn { event_id, source, outcome, .. } => {
                eprintln!("{}: event {event_id}: {outcome}", self.options.name(source));
            }
            _ => {}
        }
    }
}

fn from_client(news: News) -> Input {
    Input::Server(match news {
        News::Opened(link) => server::Input::LinkUp { link },
        News::Message(link, message) => server::Input::Received { link, message },
        News::Congested(link) => server::Input::Congested { link },
        News::Drained(link) => server::Input::Drained { link },
        News::Closed(link) => server::Input::LinkDown { link },
    })
}

fn from_relay(news: News) -> Option<Input> {
    Some(Input::Client(match news {
        News::Opened(link) => client::Input::LinkUp { link },
        News::Message(link, message) => client::Input::Received { link, message },
        News::Congested(_) | News::Drained(_) => return None,
        News::Closed(link) => client::Input::LinkDown { link },
    }))
}

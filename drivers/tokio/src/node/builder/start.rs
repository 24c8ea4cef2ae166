//! From a builder to a running node.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use nostr_sansio::provider::Config;
use nostr_sansio::relay::client::RelayConfig;
use nostr_sansio::{RelayUrl, outbox};
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use super::{Builder, Dialling, free_source};
use crate::clock::random_seed;
use crate::mesh::{Links, Peers};
use crate::net::Dialler;
use crate::node::clients::Clients;
use crate::node::command::{Command, Commands};
use crate::node::error::StartError;
use crate::node::handle::{Node, Reach, Shared};
use crate::node::host::{Host, Provider};
use crate::node::intake::Intake;
use crate::node::names::Names;
use crate::node::relays::Relays;
use crate::node::sources::Sources;
use crate::node::task::{Ends, Task};

/// How long `start` waits for its first attempt at each peer.
pub(super) const DIAL_WAIT: Duration = Duration::from_secs(2);

/// What a node needs beside its provider.
pub(super) struct Opened {
    dialler: Dialler,
    relays: Relays,
    sources: Sources,
    /// The outbox records that one of the sources has kept.
    unsent: Option<Vec<outbox::Record>>,
    keeps_moderation: bool,
    authenticates: bool,
}

impl Builder {
    /// Binds the listeners, and runs the node on a task of the current tokio runtime. It waits up
    /// to 2 s for a first attempt at each peer, so that a query which follows asks them.
    ///
    /// # Errors
    ///
    /// If a setting or a URL is wrong, or an address or the trace file cannot be had.
    pub async fn start(mut self) -> Result<Node, StartError> {
        let Some(signer) = self.signer.clone() else { return self.start_anywhere().await };
        let asked = signer.clone();
        let mut key = Box::pin(async move { asked.key().await });
        // A remote signer may be away, and the node must work all the same.
        let early = tokio::time::timeout(DIAL_WAIT, &mut key).await;
        self.account = early.as_ref().ok().and_then(|key| key.clone().ok());
        let node = self.start_anywhere().await?;
        if early.is_err() {
            node.log_in_later(key, signer);
        }
        Ok(node)
    }

    async fn start_anywhere(self) -> Result<Node, StartError> {
        #[cfg(feature = "sim")]
        if let Some(world) = self.world.clone() {
            return self.start_in(world).await;
        }
        self.start_on_sockets().await
    }

    async fn start_on_sockets(mut self) -> Result<Node, StartError> {
        let (listener, server_address) = bind(self.server_address.as_deref()).await?.unzip();
        let (config, opened) = self.open(server_address)?;
        check_features(&config)?;
        let links = Links::new(self.provider(config)?, opened.dialler.clone());
        let config = links.net().inner().config();

        let mut reach = Reach { server_address, ..Reach::default() };
        if config.mesh.is_some() {
            self.open_mesh(links.peers(), &mut reach).await?;
        }
        let clients = Clients::start(config, self.judge.take());
        #[cfg(feature = "server")]
        let (http, client_sender) = {
            let options = std::mem::take(&mut self.http);
            let http = options
                .prepare(listener, config, self.rules.take(), opened.keeps_moderation)
                .await?;
            reach.metrics_address = http.metrics_address();
            (http, clients.client_sender())
        };
        #[cfg(not(feature = "server"))]
        let _ = (listener, opened.keeps_moderation);
        let node = self.launch(links, opened, clients, reach)?;
        #[cfg(feature = "server")]
        http.start(&node, client_sender);
        if let Some(peers) = node.peers() {
            let attempts = self.peers.into_iter().map(|address| peers.dial_and_tell(address).1);
            _ = tokio::time::timeout(DIAL_WAIT, futures_util::future::join_all(attempts)).await;
        }
        #[cfg(feature = "join")]
        wait_for_a_neighbour(&node).await;
        Ok(node)
    }

    /// Finishes the config, and starts the user's sources.
    pub(super) fn open(
        &mut self,
        server_address: Option<SocketAddr>,
    ) -> Result<(Config, Opened), StartError> {
        let mut config = self.config()?;
        for change in self.changes.drain(..) {
            change(&mut config);
        }
        config.judges_writes = self.judge.is_some();
        server_address.inspect(|address| name_server(&mut config, *address));
        let dialler = match &self.dialling {
            Dialling::AsTheEnvironmentSays => Dialler::from_environment(),
            Dialling::Through(url) => Dialler::through(url).ok_or(StartError::Proxy)?,
            Dialling::Direct => Dialler::direct(),
        };
        let authenticates = self.signer.is_some();
        let relays = self.relays(&mut config, &dialler)?;
        let mut sources = Sources::start(std::mem::take(&mut self.sources));
        let mut unsent = None;
        if let Some(outbox) = &mut config.outbox {
            unsent = sources.open_outbox().map_err(StartError::Outbox)?;
            outbox.durable = unsent.is_some();
        }
        let keeps_moderation = sources.open_moderation().map_err(StartError::Moderation)?;
        Ok((config, Opened { dialler, relays, sources, unsent, keeps_moderation, authenticates }))
    }

    #[cfg(feature = "relays")]
    fn relays(&mut self, config: &mut Config, dialler: &Dialler) -> Result<Relays, StartError> {
        for relay in &mut config.client.relays {
            self.logins.take_from(relay);
        }
        let connector = crate::websocket::dial::Connector {
            dialler: dialler.clone(),
            #[cfg(feature = "tls")]
            tls: crate::websocket::tls::Tls::new(&self.root_certificates)
                .map_err(|error| StartError::Certificates(nostr_sansio::Excerpt::new(error)))?,
        };
        Ok(Relays::start(config, self.signer.clone(), connector, self.logins.clone()))
    }

    #[cfg(not(feature = "relays"))]
    fn relays(&mut self, config: &mut Config, _: &Dialler) -> Result<Relays, StartError> {
        Ok(Relays::start(config, self.signer.take()))
    }

    async fn open_mesh(&mut self, peers: &Peers, reach: &mut Reach) -> Result<(), StartError> {
        reach.peers = Some(peers.clone());
        #[cfg(feature = "join")]
        if let Some(joining) = self.joining.take() {
            let joined = joining.start(peers, self.mesh_address.as_deref()).await?;
            (reach.mesh_address, reach.joined) = (joined.address(), Some(joined));
            return Ok(());
        }
        if let Some(address) = self.mesh_address.take() {
            let bound = peers.listen(&address).await;
            reach.mesh_address = Some(bound.map_err(|error| StartError::Listen(address, error))?);
        }
        Ok(())
    }

    /// Puts the node on its task.
    pub(super) fn launch(
        &mut self,
        host: impl Host,
        Opened { relays, sources, unsent, authenticates, .. }: Opened,
        clients: Clients,
        reach: Reach,
    ) -> Result<Node, StartError> {
        let intake = Intake::new(self.threads_to_verify_on());
        let config = host.read(|provider| provider.config().clone());
        let names = Names::new(&config);
        let ends = Ends { relays, clients, sources, names: names.clone(), intake };
        let ((commands, inbox), lost) = (mpsc::unbounded_channel(), Arc::default());
        let mut task = Task::new(host, ends, Arc::clone(&lost));
        if let Some((account, signer)) = self.account.zip(self.signer.take()) {
            task.obey(Command::AddAccount(account, signer));
        }
        if let Some(records) = unsent {
            task.restore(records);
        }
        // No client is served before the bans are known.
        task.hear_sources();
        tokio::spawn(task.run(inbox));
        let shared = Shared {
            next_source: free_source(&config.router.routes).0.into(),
            policy: config.router.policy.clone().into(),
            config,
            names,
            authenticates,
            #[cfg(feature = "relays")]
            logins: self.logins.clone(),
            reach,
            last_request: 0.into(),
            edits: ().into(),
            lost,
        };
        Ok(Node::new(Commands(commands), shared))
    }

    #[cfg(feature = "trace")]
    fn provider(&self, config: Config) -> Result<Provider, StartError> {
        let provider = Provider::new(config, random_seed(), self.trace.as_deref());
        provider
            .map(|provider| provider.with_max_bytes(self.trace_max_bytes.unwrap_or(u64::MAX)))
            .map_err(|error| match error {
                crate::traced::TraceError::Config(error) => match error.downcast() {
                    Ok(error) => StartError::Config(*error),
                    Err(other) => crate::traced::TraceError::Config(other).into(),
                },
                other => other.into(),
            })
    }

    #[cfg(not(feature = "trace"))]
    fn provider(&self, config: Config) -> Result<Provider, StartError> {
        Ok(Provider::new(config, random_seed())?)
    }
}

/// A server does not wait, since its queries come later, from its clients.
#[cfg(feature = "join")]
pub(super) async fn wait_for_a_neighbour(node: &Node) {
    if let Some(joined) =
        node.joined().filter(|it| it.knows_others() && node.server_address().is_none())
    {
        _ = tokio::time::timeout(DIAL_WAIT, joined.wait_for_links(1)).await;
    }
}

pub(in crate::node) async fn bind(
    address: Option<&str>,
) -> Result<Option<(TcpListener, SocketAddr)>, StartError> {
    let Some(address) = address else { return Ok(None) };
    let failed = |error| StartError::Listen(address.into(), error);
    let listener = TcpListener::bind(address).await.map_err(failed)?;
    let bound = listener.local_addr().map_err(failed)?;
    Ok(Some((listener, bound)))
}

/// Private kinds need NIP-42, in which a client signs the URL that it has dialled.
fn name_server(config: &mut Config, address: SocketAddr) {
    let Some(server) = &mut config.server else { return };
    if server.auth_url.is_some() {
        return;
    }
    server.auth_url = RelayUrl::parse(&format!("ws://{address}")).ok();
    if address.ip().is_unspecified() {
        // Of all the addresses that reach it, loopback is the only one that we can know.
        server.aliases.extend(RelayUrl::parse(&format!("ws://localhost:{}", address.port())).ok());
    }
}

fn check_features(config: &Config) -> Result<(), StartError> {
    let needs = [
        (
            "relays",
            cfg!(feature = "relays"),
            !config.client.relays.is_empty() || config.nip65.is_some(),
        ),
        ("tls", cfg!(feature = "tls"), config.client.relays.iter().any(is_secure)),
    ];
    match needs.into_iter().find(|(_, is_on, is_needed)| *is_needed && !is_on) {
        Some((feature, ..)) => Err(StartError::Feature(feature)),
        None => Ok(()),
    }
}

fn is_secure(relay: &RelayConfig) -> bool {
    relay.url.as_str().starts_with("wss:")
}

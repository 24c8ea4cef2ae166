//! A relay for ordinary Nostr clients, backed by a store, the mesh and any upstream relays.
//!
//! ```text
//! gateway --listen 7777 --mesh-listen 7368 --db events
//! gateway --listen 7778 --connect 127.0.0.1:7368
//! gateway backup --db events copy
//! ```

mod data;
mod database;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::bail;
use clap::Parser;
use examples::listen_address;
use nostr_sansio::nostr::nips::nip19::Nip19Profile;
use nostr_sansio::provider::Config;
use nostr_sansio::wire::array;
use nostr_sansio::{Kind, Rate, RelayUrl, mesh};
use nostr_sansio_tokio::Node;
use tracing::info;

use self::database::Database;

/// A relay for ordinary Nostr clients, backed by a store, the mesh and any upstream relays.
#[derive(Clone, Parser)]
#[command(name = "gateway", args_conflicts_with_subcommands = true)]
struct Args {
    #[command(subcommand)]
    command: Option<data::Command>,
    /// Where to accept Nostr clients. A port alone means loopback, and port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7777", value_parser = listen_address)]
    listen: String,
    /// Where to accept mesh peers, over plain TCP that authenticates nobody unless there is a key
    #[arg(long, value_name = "ADDR", value_parser = listen_address)]
    mesh_listen: Option<String>,
    /// A mesh peer to dial on plain TCP, and to redial when the connection is lost
    #[arg(long, value_name = "ADDR")]
    connect: Vec<String>,
    #[command(flatten)]
    join: examples::JoinFlags,
    /// Stay in the array dialect with every peer. An event can then have about 64 KB
    #[arg(long)]
    no_upgrade: bool,
    /// An upstream ws:// or wss:// relay, which gets the clients' events and filters
    #[arg(long, value_name = "URL", value_parser = examples::RelayUrlParser)]
    relay: Vec<RelayUrl>,
    #[command(flatten)]
    database: database::Flags,
    /// The keys, as npubs or in hex, that may ban and allow over HTTP (NIP-86)
    #[arg(long, value_name = "KEY", num_args = 1.., value_delimiter = ',', requires = "db")]
    #[arg(value_parser = examples::ProfileParser)]
    admin: Vec<Nip19Profile>,
    /// Take a client's address from the last value of this header, such as X-Forwarded-For, if the
    /// connection is from loopback or a --trusted-proxy
    #[arg(long, value_name = "NAME")]
    real_ip_header: Option<String>,
    /// A proxy's IP address, or a range such as 10.0.0.0/8. Repeat it for each
    #[arg(long, value_name = "IP", requires = "real_ip_header")]
    trusted_proxy: Vec<String>,
    /// The connections of one address, or of one IPv6 /64. Loopback has no limit. Default: 256
    #[arg(long, value_name = "N")]
    max_clients_per_address: Option<usize>,
    /// Serve Prometheus metrics at /metrics and a health check at /health. A port alone means loopback
    #[arg(long, value_name = "ADDR", value_parser = listen_address)]
    metrics: Option<String>,
    /// Fetch from each new mesh peer what it has stored of the last N hours and this relay lacks.
    /// Default: 24 with a database, and otherwise 1
    #[arg(long, value_name = "N")]
    catch_up_hours: Option<u32>,
    /// Serve these kinds too only to their authenticated author or `p` recipient, as messages and drafts
    /// always are, and pass them on to no mesh peer and no upstream relay
    #[arg(long, value_name = "KIND,…", value_delimiter = ',')]
    private_kinds: Vec<u16>,
    /// A URL at which clients reach this relay, which they sign to authenticate (NIP-42). Repeat it
    /// for each. Default: the listening address
    #[arg(long, value_name = "URL")]
    url: Vec<RelayUrl>,
    /// Send a plain EOSE, for clients that refuse one with NIP-67 hints
    #[arg(long)]
    no_eose_hints: bool,
    /// Record every input for the `step` debugger. The file holds the events and the secret seed
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Keep only the newest N bytes of the trace, in FILE and FILE.1
    #[arg(long, value_name = "N", requires = "trace")]
    trace_max_bytes: Option<u64>,
}

impl Args {
    fn configure(&self, config: &mut Config) {
        if config.mesh.is_some() || !self.connect.is_empty() {
            let mesh = config.mesh.insert(mesh::Config::default());
            if self.join.joining(false).is_some_and(|joining| !joining.carries_all()) {
                mesh.filters.clear();
            }
            if self.no_upgrade {
                (mesh.upgrade, mesh.max_event_bytes) = (false, array::MAX_EVENT_BYTES);
            }
            (config.share, config.expects_peers) = (true, !self.connect.is_empty());
        }
        if let Some(hours) = self.catch_up_hours {
            config.catch_up = Duration::from_secs(3_600) * hours;
        }
        let server = config.server.get_or_insert_default();
        server.private_kinds = self.private_kinds.iter().map(|kind| Kind::from(*kind)).collect();
        if let Some((first, others)) = self.url.split_first() {
            (server.auth_url, server.aliases) = (Some(first.clone()), others.to_vec());
        }
        if let Some(most) = self.max_clients_per_address {
            server.max_clients_per_address = most;
        }
        server.eose_hints = !self.no_eose_hints;
        // One client may import as fast as a fraction of one core checks signatures.
        server.request_rate = Rate { burst: 32_768, per_second: 5_000 };
        // Clients give up on an `EOSE` after about four seconds.
        config.router.query_timeout = Duration::from_secs(3);
        // A busy disk or mesh is worth waiting for.
        config.router.attempt_timeout = Duration::from_secs(20);
    }
}

fn main() -> anyhow::Result<()> {
    examples::log_to_stderr();
    let args = Args::parse();
    match args.command {
        Some(command) => command.run(),
        None => serve(args),
    }
}

#[tokio::main(flavor = "current_thread")]
async fn serve(args: Args) -> anyhow::Result<()> {
    let mut signals = examples::Signals::watch()?;
    let mut builder = Node::builder().serve(&args.listen);
    if args.relay.is_empty() {
        builder = builder.local_only();
    }
    for url in &args.relay {
        builder = builder.relay(url);
    }
    if let Some(address) = &args.mesh_listen {
        builder = builder.listen(address);
    }
    if let Some(joining) = args.join.joining(false) {
        builder = builder.joining(joining);
    }
    if let Some(db) = &args.database.db {
        builder = match args.database.open(db, args.database.rules())? {
            Database::Disk(disk) => builder.disk(disk),
            Database::Postgres(postgres) => builder.postgres(postgres),
        };
    }
    for admin in &args.admin {
        builder = builder.admin(admin.public_key);
    }
    if let Some(name) = &args.real_ip_header {
        builder = builder.real_ip_header(name);
    }
    for proxy in &args.trusted_proxy {
        builder = builder.trusted_proxy(proxy);
    }
    if let Some(address) = &args.metrics {
        builder = builder.metrics(address);
    }
    if let Some(path) = &args.trace {
        builder = builder.trace(path);
    }
    if let Some(max_bytes) = args.trace_max_bytes {
        builder = builder.trace_max_bytes(max_bytes);
    }
    let settings = args.clone();
    let node = builder.configure(move |config| settings.configure(config)).start().await?;

    node.server_address().inspect(|address| info!("listening on ws://{address}"));
    node.mesh_address().inspect(|address| info!("mesh on {address}"));
    node.metrics_address().inspect(|address| info!("metrics on http://{address}/metrics"));
    examples::log_contact(node.joined());
    // Only now, so that the addresses come first in the log.
    if let Some(peers) = node.peers() {
        for address in args.connect.iter() {
            _ = peers.dial(address);
        }
    }
    tokio::select! {
        () = node.stopped() => bail!("the node has stopped"),
        () = signals.next() => info!("shutting down"),
    }
    // The node logs what it could not send.
    node.shutdown().await;
    Ok(())
}

//! The command line, and the provider that it describes.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;
use nostr_sansio::nostr::types::RelayUrl;
use nostr_sansio::provider::{Config, Mode, Provider};
use nostr_sansio::relay::client::RelayConfig;
use nostr_sansio::relay::server;
use nostr_sansio::router::{Route, SourceKind};
use nostr_sansio::wire::array;
use nostr_sansio::{Rate, SourceId, mesh, store};

use crate::tcp::listen_address;

const DATABASE: SourceId = SourceId(2);
const FIRST_RELAY: u64 = 3;

/// A relay for ordinary Nostr clients, backed by a store, the mesh and any upstream relays.
#[derive(Parser)]
#[command(name = "gateway")]
pub struct Options {
    /// Where to accept Nostr clients. A port alone means loopback, and port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7777", value_parser = listen_address)]
    pub listen: String,
    /// Where to accept mesh peers, over plain TCP that authenticates nobody
    #[arg(long, value_name = "ADDR", value_parser = listen_address)]
    pub mesh_listen: Option<String>,
    /// A mesh peer to dial, and to redial when the connection is lost
    #[arg(long, value_name = "ADDR")]
    pub connect: Vec<String>,
    /// Stay in the array dialect with every peer. An event can then have about 64 KB
    #[arg(long)]
    no_upgrade: bool,
    /// An upstream ws:// or wss:// relay, which gets the clients' events and filters
    #[arg(long, value_name = "URL")]
    relay: Vec<RelayUrl>,
    /// Keep events in an LMDB database in this directory, and not in memory
    #[arg(long, value_name = "DIR")]
    pub db: Option<PathBuf>,
    /// Record every input for the `step` debugger. The file holds the events and the secret seed
    #[arg(long, value_name = "FILE")]
    pub trace: Option<PathBuf>,
}

impl Options {
    pub fn config(&self) -> Config {
        let mode = if self.relay.is_empty() { Mode::LocalOnly } else { Mode::Router };
        let mut config = Config::new(mode);
        config.client.relays = self.relays().collect();
        match self.db {
            Some(_) => config.router.routes.push(Route::new(DATABASE, SourceKind::LocalIndex)),
            None => config.store = Some(store::Config::default()),
        }
        if self.mesh_listen.is_some() || !self.connect.is_empty() {
            let mesh = config.mesh.insert(mesh::Config::default());
            if self.no_upgrade {
                (mesh.upgrade, mesh.max_event_bytes) = (false, array::MAX_EVENT_BYTES);
            }
            config.share = true;
        }
        // One client may import as fast as a fraction of one core checks signatures.
        config.server.insert(server::Config::default()).request_rate =
            Rate { burst: 32_768, per_second: 5_000 };
        // Clients give up on an `EOSE` after about four seconds.
        config.router.query_timeout = Duration::from_secs(3);
        // A busy disk or mesh is worth waiting for.
        config.router.attempt_timeout = Duration::from_secs(20);
        // The server drops repeats itself, with one table for all clients.
        config.router.max_remembered_events = 16;
        config
    }

    /// What the log calls a source.
    pub fn name(&self, source: SourceId) -> String {
        match self.relays().find(|relay| relay.id == source) {
            Some(relay) => format!("relay {}", relay.url),
            None if source == Provider::MESH => "mesh".into(),
            None => "store".into(),
        }
    }

    fn relays(&self) -> impl Iterator<Item = RelayConfig> {
        let distinct = BTreeSet::from_iter(self.relay.iter().cloned());
        (FIRST_RELAY..).zip(distinct).map(|(id, url)| RelayConfig::new(SourceId(id), url))
    }
}

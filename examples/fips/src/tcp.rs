//! Mesh links over FIPS's reliable streams, whose other ends are authenticated by their npub.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fips_core::{FipsEndpoint, PeerIdentity};
use nostr_sansio::mesh::{self, Config, Dialect, Input, LinkPolicy, StreamAction};
use nostr_sansio::{LinkId, PeerId};
use tokio::sync::mpsc;

use crate::streams::{Command, Event, Streams};

/// The FIPS streams under a mesh's [`mesh::Streams`]. Dropping it resets them all.
pub struct Links {
    /// A neighbour whose stream is closed here is dialled again.
    pub streams: mesh::Streams,
    dialect: Dialect,
    /// Secret, so that nobody can make a key whose `PeerId` is another's.
    peer_ids: RandomState,
    open: HashMap<LinkId, (PeerId, Instant)>,
    commands: mpsc::UnboundedSender<Command>,
    events: mpsc::Receiver<Event>,
    pub bytes_read: u64,
    pub bytes_written: u64,
}

impl Links {
    /// Accepts streams from any peer, and keeps one open to each of the endpoint's neighbours.
    pub async fn start(
        endpoint: Arc<FipsEndpoint>,
        dialect: Dialect,
        config: &Config,
    ) -> anyhow::Result<Self> {
        let (commands, events) = Streams::spawn(endpoint).await?;
        Ok(Self {
            streams: mesh::Streams::new(config),
            dialect,
            peer_ids: RandomState::new(),
            open: HashMap::new(),
            commands,
            events,
            bytes_read: 0,
            bytes_written: 0,
        })
    }

    /// What the mesh calls this npub, on every stream, so that its evidence outlives a reconnect.
    pub fn peer_id(&self, identity: &PeerIdentity) -> PeerId {
        PeerId(self.peer_ids.hash_one(identity.pubkey().serialize()))
    }

    /// The stream to a peer, and how long it has been open.
    pub fn link_to(&self, peer: PeerId) -> Option<(LinkId, Duration)> {
        let (id, (_, opened_at)) = self.open.iter().find(|(_, link)| link.0 == peer)?;
        Some((*id, opened_at.elapsed()))
    }

    /// The next input. It hands over the queues before it waits, and is safe to cancel.
    pub async fn next(&mut self) -> Input {
        loop {
            if let Some(input) = self.streams.next_input() {
                return input;
            }
            self.flush();
            match self.events.recv().await {
                Some(event) => self.on_event(event),
                // The endpoint has shut down.
                None if self.open.is_empty() => return std::future::pending().await,
                None => self.open.keys().for_each(|id| self.streams.close(*id)),
            }
        }
    }

    pub fn flush(&mut self) {
        while let Some(action) = self.streams.next_action() {
            _ = self.commands.send(match action {
                StreamAction::Write { link, bytes, .. } => Command::Write(link, bytes.into()),
                StreamAction::Disconnect { link, .. } => {
                    self.open.remove(&link);
                    Command::Reset(link)
                }
                _ => continue,
            });
        }
    }

    fn on_event(&mut self, event: Event) {
        match event {
            Event::Opened(id, identity) => {
                let peer = self.peer_id(&identity);
                eprintln!("peer {peer}: connected to {}", identity.npub());
                self.open.insert(id, (peer, Instant::now()));
                self.streams.opened(id, peer, self.dialect, LinkPolicy::default());
            }
            Event::Read(id, bytes) => {
                self.bytes_read += bytes.len() as u64;
                self.streams.received(id, bytes);
            }
            Event::Written(id, bytes) => {
                self.bytes_written += bytes as u64;
                self.streams.written(id, bytes);
            }
            Event::Closed(id) => self.streams.close(id),
        }
    }
}

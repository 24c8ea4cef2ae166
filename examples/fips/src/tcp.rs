//! Mesh links over FIPS's reliable streams, whose other ends are authenticated by their npub.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use fips_core::{FipsEndpoint, PeerIdentity};
use nostr_sansio::mesh::{Dialect, Input, LinkPolicy};
use nostr_sansio::wire::{RecordReader, length_prefix};
use nostr_sansio::{LinkId, PeerId};
use tokio::sync::mpsc;

use crate::streams::{Command, Event, Streams};

const CONGESTED_BYTES: usize = 256 << 10;
const DRAINED_BYTES: usize = 64 << 10;
/// The mesh still sends subscriptions to a congested link, so the queue needs a cap of its own.
const MAX_QUEUE_BYTES: usize = 16 << 20;

/// Turns streams into mesh inputs, and queues what the mesh sends. Dropping it resets them all.
pub struct Links {
    dialect: Dialect,
    max_record_bytes: usize,
    /// Secret, so that nobody can make a key whose `PeerId` is another's.
    peer_ids: RandomState,
    open: HashMap<LinkId, Link>,
    inputs: VecDeque<Input>,
    commands: mpsc::UnboundedSender<Command>,
    events: mpsc::Receiver<Event>,
    pub bytes_read: u64,
    pub bytes_written: u64,
}

struct Link {
    peer: PeerId,
    opened_at: Instant,
    reader: RecordReader,
    unflushed: BytesMut,
    /// What the mesh has sent and the stream has yet to take.
    queued_bytes: usize,
    is_congested: bool,
}

impl Links {
    /// Accepts streams from any peer, and keeps one open to each of the endpoint's neighbours.
    pub async fn start(
        endpoint: Arc<FipsEndpoint>,
        dialect: Dialect,
        max_record_bytes: usize,
    ) -> anyhow::Result<Self> {
        let (commands, events) = Streams::spawn(endpoint).await?;
        Ok(Self {
            dialect,
            max_record_bytes,
            peer_ids: RandomState::new(),
            open: HashMap::new(),
            inputs: VecDeque::new(),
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
        let (id, link) = self.open.iter().find(|(_, link)| link.peer == peer)?;
        Some((*id, link.opened_at.elapsed()))
    }

    /// The next input that has arrived already.
    pub fn try_next(&mut self) -> Option<Input> {
        self.inputs.pop_front()
    }

    /// The next input. It hands over the queues before it waits, and is safe to cancel.
    pub async fn next(&mut self) -> Input {
        loop {
            if let Some(input) = self.try_next() {
                return input;
            }
            self.flush();
            match self.events.recv().await {
                Some(event) => self.on_event(event),
                // The endpoint has shut down.
                None if self.open.is_empty() => return std::future::pending().await,
                None => self.inputs.extend(self.open.drain().map(|(id, _)| Input::LinkDown(id))),
            }
        }
    }

    pub fn send(&mut self, id: LinkId, record: &[u8]) {
        let Some(link) = self.open.get_mut(&id) else { return };
        let prefix = length_prefix(record);
        link.unflushed.extend_from_slice(&prefix);
        link.unflushed.extend_from_slice(record);
        link.queued_bytes += prefix.len() + record.len();
        if link.queued_bytes > MAX_QUEUE_BYTES {
            self.close(id);
        } else if link.queued_bytes > CONGESTED_BYTES && !link.is_congested {
            link.is_congested = true;
            self.inputs.push_front(Input::Congested(id));
        }
    }

    /// Resets a stream. A neighbour is dialled again.
    pub fn close(&mut self, id: LinkId) {
        if self.open.remove(&id).is_some() {
            self.inputs.push_back(Input::LinkDown(id));
            let _ = self.commands.send(Command::Reset(id));
        }
    }

    pub fn flush(&mut self) {
        for (id, link) in self.open.iter_mut().filter(|(_, link)| !link.unflushed.is_empty()) {
            let _ = self.commands.send(Command::Write(*id, link.unflushed.split()));
        }
    }

    fn on_event(&mut self, event: Event) {
        match event {
            Event::Opened(id, identity) => {
                let peer = self.peer_id(&identity);
                eprintln!("peer {peer}: connected to {}", identity.npub());
                let link = Link {
                    peer,
                    opened_at: Instant::now(),
                    reader: RecordReader::new(self.max_record_bytes),
                    unflushed: BytesMut::new(),
                    queued_bytes: 0,
                    is_congested: false,
                };
                self.open.insert(id, link);
                let (dialect, policy) = (self.dialect, LinkPolicy::default());
                self.inputs.push_back(Input::LinkUp { link: id, peer, dialect, policy });
            }
            Event::Read(id, mut bytes) => {
                let Some(link) = self.open.get_mut(&id) else { return };
                self.bytes_read += bytes.len() as u64;
                while let Some(record) = link.reader.next_record(&mut bytes) {
                    self.inputs.push_back(record.map_or_else(
                        |error| Input::BadRecord { link: id, error },
                        |record| Input::Record { link: id, record },
                    ));
                }
            }
            Event::Written(id, bytes) => {
                let Some(link) = self.open.get_mut(&id) else { return };
                self.bytes_written += bytes as u64;
                link.queued_bytes -= bytes;
                if link.is_congested && link.queued_bytes < DRAINED_BYTES {
                    link.is_congested = false;
                    self.inputs.push_back(Input::Drained(id));
                }
            }
            Event::Closed(id) => self.close(id),
        }
    }
}

//! Nodes that run in a simulated world.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::future::OptionFuture;
use nostr::types::Timestamp;
use nostr_sansio::provider::{Action, Input, Provider};
use nostr_sansio::sim::clients::{Device, NodeId, World};
use nostr_sansio::{ConfigError, Instant};
use tokio::sync::watch;

use super::command::Status;
use super::host::Host;
use crate::join::Watcher;
use crate::net::Tasks;

/// A [`World`] that follows tokio's clock, for the tests of an application.
///
/// A node that is built with [`Builder::in_world`](crate::Builder::in_world) has the same handle, and
/// opens no socket. Pause tokio's clock, and an hour of outage takes milliseconds. The seed fixes the
/// network, but tokio still chooses which task runs first.
///
/// The system's clock does not move with the world's, and the `nostr` crate dates events by it. Where
/// dates matter, give your events [`now`](Self::now).
///
/// ```
/// use std::time::Duration;
/// use nostr_sansio::sim::clients::{Condition, Habits};
/// use nostr_sansio_tokio::nostr::prelude::*;
/// use nostr_sansio_tokio::{Node, Simulated};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let (simulated, url) = (Simulated::new(1), RelayUrl::parse("wss://relay.example.com")?);
/// simulated.with(|world| {
///     world.add_relay(url.clone(), Habits::default());
///     world.set_condition(&url, Condition::Down);
/// });
/// let node = Node::builder().relay(&url).in_world(&simulated).start().await?;
/// node.publish(EventBuilder::new(Kind::TextNote, "hello").finalize(&Keys::generate())?).await?;
///
/// tokio::time::sleep(Duration::from_secs(3_600)).await;
/// simulated.with(|world| world.set_condition(&url, Condition::Up));
/// tokio::time::sleep(Duration::from_secs(600)).await;
/// assert_eq!(simulated.with(|world| world.relay(&url).stored.len()), 1);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Simulated {
    world: Arc<Mutex<World>>,
    /// The latest node on each directory.
    disks: Arc<Mutex<HashMap<PathBuf, NodeId>>>,
    start: tokio::time::Instant,
    /// Wakes the nodes, because something may now happen sooner than they thought.
    changes: watch::Sender<()>,
}

impl Simulated {
    /// An empty world, which starts at the system's present time.
    pub fn new(seed: u64) -> Self {
        Self::from(World::new(seed).starting_at(Timestamp::now()))
    }

    /// The date in the world.
    pub fn now(&self) -> Timestamp {
        self.present().now().unix
    }

    /// Looks at the world or changes it, at the present time. The nodes are numbered from 0, in the
    /// order in which they were started. Leave it to their handles to give them requests, and to tokio
    /// to let time pass.
    ///
    /// If you kill or restart a node, its handle stops as if the process had died. To have an
    /// application come back, kill its node and build another on the same directory.
    pub fn with<T>(&self, change: impl FnOnce(&mut World) -> T) -> T {
        let result = change(&mut self.present());
        self.changes.send_replace(());
        result
    }

    pub(super) fn add_node(
        &self,
        mut device: Device,
        directory: Option<PathBuf>,
    ) -> Result<NodeId, ConfigError> {
        let mut disks = self.disks.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&earlier) = directory.as_ref().and_then(|directory| disks.get(directory)) {
            device = device.with_disk_of(earlier);
        }
        let node = self.with(|world| world.add_node(device))?;
        disks.extend(directory.map(|directory| (directory, node)));
        Ok(node)
    }

    fn present(&self) -> MutexGuard<'_, World> {
        let mut world = self.lock();
        world.run_until(Instant::ZERO + self.start.elapsed());
        world
    }

    fn lock(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl From<World> for Simulated {
    /// For a world with settings of your own, in which no time has passed.
    fn from(world: World) -> Self {
        let (start, changes) = (tokio::time::Instant::now(), watch::Sender::default());
        Self { world: Arc::new(world.into()), disks: Arc::default(), start, changes }
    }
}

/// One node's place in a world.
pub(super) struct SimulatedHost {
    simulated: Simulated,
    node: NodeId,
    changes: watch::Receiver<()>,
    news: VecDeque<Action>,
    watcher: Watcher,
    has_stopped: bool,
}

impl SimulatedHost {
    pub(super) fn new(simulated: Simulated, node: NodeId, watcher: Watcher) -> Self {
        let changes = simulated.changes.subscribe();
        Self { simulated, node, changes, news: VecDeque::new(), watcher, has_stopped: false }
    }

    fn change(&mut self, change: impl FnOnce(&mut World, NodeId)) {
        if self.simulated.lock().deaths(self.node) == 0 {
            self.simulated.with(|world| change(world, self.node));
        }
        self.catch_up();
    }
}

impl Host for SimulatedHost {
    fn handle(&mut self, input: Input) {
        self.change(|world, node| world.input(node, input));
    }

    fn news(&mut self) -> &mut VecDeque<Action> {
        &mut self.news
    }

    async fn step(&mut self) {
        let had_stopped = self.has_stopped;
        loop {
            self.changes.mark_unchanged();
            self.catch_up();
            if !self.news.is_empty() || self.has_stopped != had_stopped {
                return;
            }
            let next = self.simulated.lock().next_time().and_then(|next| {
                self.simulated.start.checked_add(Duration::from_micros(next.as_micros()))
            });
            tokio::select! {
                _ = self.changes.changed() => {}
                Some(()) = OptionFuture::from(next.map(tokio::time::sleep_until)) => {}
            }
        }
    }

    fn catch_up(&mut self) {
        let mut world = self.simulated.present();
        if world.deaths(self.node) > 0 {
            self.has_stopped = true;
            return;
        }
        self.news.extend(world.take_news(self.node));
        for news in world.take_log(self.node) {
            self.watcher.on_news(&news);
            crate::mesh::log(&news);
        }
        self.watcher.set_traffic(world.secure_traffic(self.node));
        self.has_stopped = world.has_stopped(self.node);
    }

    fn network_up(&mut self) {
        self.change(World::network_up);
    }

    fn shut_down(&mut self) {
        self.change(World::shut_down);
    }

    fn has_stopped(&self) -> bool {
        self.has_stopped
    }

    fn take_listeners(&mut self) -> Tasks {
        Tasks::default()
    }

    fn read<T>(&self, read: impl FnOnce(&Provider) -> T) -> T {
        read(self.simulated.lock().provider(self.node))
    }

    fn describe(&self, status: &mut Status) {
        let world = self.simulated.lock();
        status.peers.extend(world.peers(self.node));
        let relays = &world.provider(self.node).config().client.relays;
        let is_connected = |url| world.connections(self.node).any(|other| other == url);
        let connected = relays.iter().filter(|relay| is_connected(relay.url.clone()));
        status.relays.extend(connected.map(|relay| relay.id));
        status.clients = world.clients(self.node);
        status.traffic = world.traffic(self.node);
    }
}

//! One node of a world: its machine, and what outlives that.

use alloc::vec::Vec;

use nostr::key::SecretKey;

use super::device::{Device, Software};
use super::disk::Disk;
use super::software::{Input, Running};
use crate::error::ConfigError;
use crate::event::VerifiedEvent;
use crate::id::PeerId;
use crate::net::{self, Net, News, Peer};
use crate::provider::{Action, Mode};
use crate::relay::client::Challenge;
use crate::seed::Seed;
use crate::sim::recorder::Recorder;

/// Below this a peer is the node of that number, and from here up it is one that was dialled.
const FIRST_DIALLED_PEER: u64 = 1 << 32;

pub(super) struct Node {
    pub(super) device: Device,
    pub(super) net: Net<Running>,
    /// Counts its deaths, so that nothing of an earlier run reaches a later one.
    pub(super) run: u64,
    pub(super) disk: Disk,
    pub(super) key: Option<SecretKey>,
    pub(super) is_online: bool,
    pub(super) has_stopped: bool,
    /// How many seconds its clock is ahead.
    pub(super) clock_offset: i64,
    /// While it sleeps, what it will hear on waking.
    pub(super) backlog: Option<Vec<net::Input<Input>>>,
    pub(super) news: Vec<Action>,
    pub(super) log: Vec<News>,
    pub(super) recorder: Recorder,
}

impl Node {
    pub(super) fn new(
        mut device: Device,
        seed: Seed,
        recorder: Recorder,
    ) -> Result<Self, ConfigError> {
        let serves =
            matches!(&device.software, Software::Provider(config) if config.server.is_some());
        ConfigError::require(
            serves || device.url.is_none(),
            "server",
            "must be set for a node that serves",
        )?;
        if let (Software::Provider(config), true) = (&mut device.software, device.has_disk) {
            if config.mode != Mode::DirectRelay {
                *config = config.clone().with_source(Disk::route());
            }
            if let Some(outbox) = &mut config.outbox {
                outbox.durable = true;
            }
        }
        Ok(Self {
            net: start(&device, seed, &recorder)?,
            device,
            run: 0,
            disk: Disk::new(seed),
            key: None,
            is_online: true,
            has_stopped: false,
            clock_offset: 0,
            backlog: None,
            news: Vec::new(),
            log: Vec::new(),
            recorder,
        })
    }

    /// What its driver tells it at a start.
    pub(super) fn opening(&self) -> Vec<net::Input<Input>> {
        let restore =
            self.device.has_disk.then(|| net::Input::Inner(Input::Provider(self.disk.restore())));
        let dial = |(address, id): (&_, _)| net::Input::Dial {
            peer: Peer::new(PeerId(id)),
            address: Clone::clone(address),
        };
        restore
            .into_iter()
            .chain(self.device.peers.iter().zip(FIRST_DIALLED_PEER..).map(dial))
            .collect()
    }

    /// Returns what to tell it.
    pub(super) fn restart(&mut self, seed: Seed) -> Vec<net::Input<Input>> {
        self.net.inner().check_invariants();
        #[cfg_attr(not(feature = "link"), allow(unused_mut, reason = "it is for the address book"))]
        let mut opening = self.opening();
        #[cfg(feature = "link")]
        opening.extend(self.net.overlay().map(|overlay| net::Input::Restore(overlay.book())));
        self.net = start(&self.device, seed, &self.recorder).expect("it has started before");
        self.has_stopped = false;
        opening
    }

    pub(super) fn sign(&self, challenge: &Challenge) -> Option<VerifiedEvent> {
        challenge.sign(self.key.as_ref()?)
    }
}

fn start(device: &Device, seed: Seed, recorder: &Recorder) -> Result<Net<Running>, ConfigError> {
    let net = Net::new(Running::start(&device.software, seed, recorder.clone())?, seed);
    #[cfg(feature = "link")]
    if let Some((mut config, key)) = device.overlay.clone() {
        let mut net = net;
        config.membership.listen = device.address;
        let overlay = crate::overlay::Overlay::new(config, &key, seed.derive("overlay"))?;
        net.set_overlay(overlay).expect("it has none yet");
        return Ok(net);
    }
    Ok(net)
}

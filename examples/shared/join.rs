//! The flags with which a program joins a mesh.

use std::path::PathBuf;

use nostr_sansio::membership::Carry;
use nostr_sansio_tokio::{Joined, Joining};

use crate::args::listen_address;

/// Any of these makes the mesh's listener speak only secure links.
#[derive(Clone, Debug, clap::Args)]
#[command(about = None, long_about = None)]
pub struct JoinFlags {
    /// The node's own key, for secure links. The file is created if it is absent
    #[arg(long, value_name = "FILE", value_parser = crate::KeyFileParser)]
    key: Option<PathBuf>,
    /// A node to join the mesh through. Without --key, this node has a new key at each start
    #[arg(long, value_name = "NPUB@ADDR")]
    join: Vec<String>,
    /// Find neighbours on the LAN by mDNS, and be found. The mesh then listens on every interface by default
    #[cfg_attr(feature = "lan", arg(long))]
    #[cfg_attr(not(feature = "lan"), arg(skip))]
    lan: bool,
    /// The address that others are told to dial, in place of those that the mesh listens on or learns
    #[arg(long, value_name = "ADDR", value_parser = listen_address)]
    advertise: Vec<String>,
    /// A site whose pages may link to the mesh through loopback, a private network or a proxy; or * for any
    #[arg(long, value_name = "URL")]
    allow_origin: Vec<String>,
    /// Keep the address book in this file, so that a restart needs no --join
    #[arg(long, value_name = "FILE")]
    peers: Option<PathBuf>,
    /// Whose events to pass on for others. Default: all, or shard if there is a --filter
    #[arg(long, value_enum)]
    carry: Option<CarryName>,
    /// Let a `#p` filter make this node a member of that topic, which anyone can then see
    #[arg(long)]
    p_lanes: bool,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum CarryName {
    /// Every author's
    All,
    /// A quarter of the authors', and more while the network is short of carriers
    Shard,
    /// Only what this node subscribes to
    None,
}

impl JoinFlags {
    pub fn is_on_lan(&self) -> bool {
        self.lan
    }

    /// `None` if no flag was given.
    pub fn joining(&self, has_filter: bool) -> Option<Joining> {
        let Self { key, join, lan, advertise, allow_origin, peers, carry, p_lanes } = self;
        let has_lanes = carry.is_some() || *p_lanes;
        let has_others = !join.is_empty() || *lan || peers.is_some();
        let is_reached = !advertise.is_empty() || !allow_origin.is_empty();
        if key.is_none() && !is_reached && !has_others && !has_lanes {
            return None;
        }
        let carry = match carry {
            Some(CarryName::None) => Carry::None,
            Some(CarryName::Shard) => Carry::Shard,
            None if has_filter => Carry::Shard,
            Some(CarryName::All) | None => Carry::All,
        };
        let joining =
            Joining::default().carry(carry).configure(|c| c.membership.p_lanes = *p_lanes);
        #[cfg(feature = "lan")]
        let joining = if *lan { joining.lan() } else { joining };
        let joining = key.iter().fold(joining, Joining::key_file);
        let joining = join.iter().fold(joining, Joining::through);
        let joining = advertise.iter().fold(joining, Joining::advertise);
        let joining = allow_origin.iter().fold(joining, Joining::allow_origin);
        Some(peers.iter().fold(joining, Joining::book_file))
    }
}

/// Tells the operator how others join through this node, if they can.
pub fn log_contact(joined: Option<&Joined>) {
    if let Some(contact) = joined.and_then(Joined::contact) {
        tracing::info!("join with {contact}");
        for other in joined.iter().flat_map(|joined| joined.contacts()).skip(1) {
            tracing::info!("or, from another network, with {other}");
        }
        if contact.address.ip().is_unspecified() {
            tracing::warn!("that is a wildcard, since no interface has an address to hand out");
        }
    }
}

//! A FIPS endpoint that talks to nobody whom the user did not name.

use std::net::SocketAddr;
use std::str::FromStr;
use std::sync::Arc;

use anyhow::Context;
use fips_core::config::{NostrDiscoveryPolicy, PeerConfig, TransportInstances};
use fips_core::{Config, FipsEndpoint, Identity, PeerIdentity, UdpConfig, encode_nsec};

/// A peer to link to, written `NPUB@ADDRESS:PORT`.
#[derive(Clone, Copy, Debug)]
pub struct Neighbour {
    pub identity: PeerIdentity,
    pub address: SocketAddr,
}

impl FromStr for Neighbour {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (npub, address) = text.split_once('@').ok_or("expected NPUB@ADDRESS:PORT")?;
        Ok(Self {
            identity: PeerIdentity::from_npub(npub).map_err(|_| "expected an npub before the @")?,
            address: address.parse().map_err(|_| "expected an IP address and port after the @")?,
        })
    }
}

/// Starts an endpoint on one UDP socket, and returns it with that socket's address.
pub async fn bind(
    identity: &Identity,
    listen: SocketAddr,
    neighbours: &[Neighbour],
) -> anyhow::Result<(Arc<FipsEndpoint>, SocketAddr)> {
    let failure = || format!("cannot listen on {listen}");
    let endpoint = FipsEndpoint::builder()
        .config(config(listen, neighbours))
        .identity_nsec(encode_nsec(&identity.keypair().secret_key()))
        .without_system_tun()
        .bind()
        .await
        .with_context(failure)?;
    // FIPS starts without a transport that it could not open.
    let address = endpoint.bound_udp_listen_addrs().await?.pop().with_context(failure)?;
    Ok((Arc::new(endpoint), address))
}

/// By default FIPS opens a control socket, announces itself by mDNS, listens on every interface,
/// and knows public relays and STUN servers.
fn config(listen: SocketAddr, neighbours: &[Neighbour]) -> Config {
    let mut config = Config::new();
    config.node.control.enabled = false;
    let discovery = &mut config.node.discovery;
    discovery.lan.enabled = false;
    discovery.local.enabled = false;
    discovery.nostr.enabled = false;
    discovery.nostr.advertise = false;
    discovery.nostr.policy = NostrDiscoveryPolicy::Disabled;
    discovery.nostr.advert_relays.clear();
    discovery.nostr.stun_servers.clear();
    config.transports.udp = TransportInstances::Single(UdpConfig {
        bind_addr: Some(listen.to_string()),
        advertise_on_nostr: Some(false),
        public: Some(false),
        ..UdpConfig::default()
    });
    config.peers = neighbours
        .iter()
        .map(|peer| PeerConfig::new(peer.identity.npub(), "udp", peer.address.to_string()))
        .collect();
    config
}

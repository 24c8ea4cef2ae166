//! Announces the node by mDNS, and passes on what others announce. The membership judges that.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use mdns_sd::{IfKind, Receiver, ResolvedService, ServiceDaemon, ServiceEvent, ServiceInfo};
use nostr_sansio::PublicKey;
use nostr_sansio::membership::Contact;

use crate::mesh::{Handover, Peers};

const SERVICE: &str = "_nostr-sansio._tcp.local.";
/// The TXT property with the node's key, in hex. A name may be changed after a conflict.
const KEY: &str = "key";
const MAX_ADDRESSES_OF_A_SERVICE: usize = 4;

/// Dropping it ends the thread of the responder.
pub(super) struct Lan {
    daemon: ServiceDaemon,
    events: Receiver<ServiceEvent>,
}

impl Lan {
    pub(super) fn start(key: PublicKey, listener: SocketAddr) -> mdns_sd::Result<Self> {
        let daemon = ServiceDaemon::new()?;
        daemon.disable_interface(vec![IfKind::LoopbackV4, IfKind::LoopbackV6])?;
        if listener.is_ipv4() {
            daemon.disable_interface(IfKind::IPv6)?;
        }
        let lan = Self { events: daemon.browse(SERVICE)?, daemon };
        if listener.ip().is_loopback() {
            tracing::warn!("this node listens on loopback, so others on the LAN cannot find it");
            return Ok(lan);
        }
        let (key, ip, port) = (key.to_hex(), listener.ip(), listener.port());
        let (name, properties) = (&key[..32], [(KEY, &key)]);
        let host = format!("{name}.local.");
        lan.daemon.register(if ip.is_unspecified() {
            ServiceInfo::new(SERVICE, name, &host, (), port, &properties[..])?.enable_addr_auto()
        } else {
            ServiceInfo::new(SERVICE, name, &host, ip, port, &properties[..])?
        })?;
        Ok(lan)
    }

    pub(super) async fn watch(self, peers: Peers) {
        while let Ok(event) = self.events.recv_async().await {
            if let ServiceEvent::ServiceResolved(service) = event {
                for contact in contacts(&service) {
                    peers.hand_over(Handover::Nearby(contact));
                }
            }
            // A flood of announcements must leave the mesh its turn.
            tokio::task::yield_now().await;
        }
    }
}

impl Drop for Lan {
    fn drop(&mut self) {
        _ = self.daemon.shutdown();
    }
}

fn contacts(service: &ResolvedService) -> impl Iterator<Item = Contact> {
    let key = service.get_property_val_str(KEY).and_then(|hex| PublicKey::from_hex(hex).ok());
    // In this order IPv4 comes first, and IPv6's link-local addresses last.
    let ips = BTreeSet::from_iter(service.addresses.iter().map(|ip| ip.to_ip_addr()));
    let ips = ips.into_iter().take(MAX_ADDRESSES_OF_A_SERVICE);
    ips.filter_map(move |ip| Some(Contact { key: key?, address: (ip, service.port).into() }))
}

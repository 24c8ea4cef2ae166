//! From a builder to a node in a simulated world.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use nostr_sansio::membership::{Config, Contact};
use nostr_sansio::overlay::Overlay;
use nostr_sansio::sim::clients::{Device, NodeId, World};
use nostr_sansio::{RelayUrl, Seed};

use super::Builder;
use super::start::{DIAL_WAIT, wait_for_a_neighbour};
use crate::join::{JoinError, Joined, Watcher};
use crate::node::clients::Clients;
use crate::node::error::StartError;
use crate::node::handle::{Node, Reach};
use crate::node::simulated::{Simulated, SimulatedHost};

/// Where the ports begin that stand in for port 0.
const FIRST_FREE_PORT: u16 = 32_768;

impl Builder {
    pub(super) async fn start_in(mut self, simulated: Simulated) -> Result<Node, StartError> {
        let [mesh_address, server_address] = simulated.with(|world| {
            let mesh = bind(world, self.mesh_address.as_deref(), None)?;
            Ok::<_, StartError>([mesh, bind(world, self.server_address.as_deref(), mesh)?])
        })?;
        if let Some(disk) = &self.disk {
            self.routes.retain(|route| route.source != disk.source);
            self.sources.remove(&disk.source);
        }
        // Threads would answer in real time.
        self.verifying_threads = Some(std::num::NonZeroUsize::MIN);
        let (config, opened) = self.open(server_address)?;
        let clients = Clients::start(&config, self.judge.take());

        let mut device =
            self.peers.iter().fold(Device::from(config), Device::dialling).with_own_signer();
        if self.disk.is_none() {
            device = device.without_disk();
        }
        if let Some(address) = mesh_address {
            device = device.listening(address);
        }
        if let Some(address) = server_address {
            device = device.serving(url(address));
        }
        let (watcher, mut reach) =
            (Watcher::default(), Reach { mesh_address, server_address, ..Reach::default() });
        if let Some(joining) = self.joining.take() {
            let (mut config, key) =
                joining.resolve(mesh_address, &crate::net::Dialler::direct()).await?;
            // It is the one name that a world has an address for.
            let Config { join, join_by_name, .. } = &mut config.membership;
            for named in std::mem::take(join_by_name) {
                match named.address.replace("localhost:", "127.0.0.1:").parse() {
                    Ok(address) => join.push(Contact { key: named.key, address }),
                    Err(_) => join_by_name.push(named),
                }
            }
            let overlay =
                Overlay::new(config.clone(), &key, Seed::insecure(0)).map_err(JoinError::from)?;
            reach.joined = Some(Joined::new(&overlay, &watcher));
            device = device.joining(config, key);
        }

        let id = simulated.add_node(device, self.disk.take().map(|disk| disk.directory))?;
        let node = self.launch(
            SimulatedHost::new(simulated.clone(), id, watcher),
            opened,
            clients,
            reach,
        )?;
        _ = tokio::time::timeout(DIAL_WAIT, wait_for_peers(&simulated, id, self.peers.len())).await;
        wait_for_a_neighbour(&node).await;
        Ok(node)
    }
}

/// As the operating system would: port 0 is any that is free, and a port in use is refused.
fn bind(
    world: &World,
    text: Option<&str>,
    own: Option<SocketAddr>,
) -> Result<Option<SocketAddr>, StartError> {
    let Some(text) = text else { return Ok(None) };
    let failed = |error| StartError::Listen(text.into(), error);
    let address = text.replace("localhost:", "127.0.0.1:").parse();
    let address: SocketAddr = address.map_err(|error| failed(io::Error::other(error)))?;
    let ip = if address.ip().is_unspecified() { Ipv4Addr::LOCALHOST.into() } else { address.ip() };
    let ports = match address.port() {
        0 => FIRST_FREE_PORT..=u16::MAX,
        port => port..=port,
    };
    let is_free = |address: &SocketAddr| {
        Some(*address) != own && !world.is_taken(address) && !world.is_taken(url(*address))
    };
    let free = ports.map(|port| SocketAddr::new(ip, port)).find(is_free);
    free.map(Some).ok_or_else(|| failed(io::ErrorKind::AddrInUse.into()))
}

fn url(address: SocketAddr) -> RelayUrl {
    RelayUrl::parse(&format!("ws://{address}")).expect("an address is a host")
}

async fn wait_for_peers(simulated: &Simulated, node: NodeId, count: usize) {
    while simulated.with(|world| world.peers(node).count()) < count {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

//! Forms the demo's network.

use std::time::Duration;

use futures_util::future::select_all;
use nostr_sansio::PeerId;
use nostr_sansio::mesh::{Action, Config, Mesh};
use nostr_sansio_tokio::{MeshDriver, random_seed};
use tokio::net::{TcpListener, TcpStream};

use crate::member::{Conduct, Member};

/// The first one publishes. They take turns in this order, so the hostile ones get to offer first.
pub const NODES: [(&str, Conduct); 7] = [
    ("publisher", Conduct::Honest),
    ("never-serves", Conduct::NeverServes),
    ("wrong-size", Conduct::WrongSize),
    ("alder", Conduct::Honest),
    ("birch", Conduct::Honest),
    ("cedar", Conduct::Honest),
    ("elm", Conduct::Honest),
];
/// An honest ring, and hostile short cuts from the publisher to its far side.
pub const LINKS: [(usize, usize); 11] =
    [(0, 3), (3, 4), (4, 5), (5, 6), (6, 0), (1, 0), (1, 4), (1, 5), (2, 0), (2, 4), (2, 5)];

pub type Node = MeshDriver<Member>;
/// What one node calls each of its neighbours, and their names.
pub type Names = Vec<(PeerId, &'static str)>;

pub async fn form(config: &Config) -> anyhow::Result<(Vec<Node>, Vec<Names>)> {
    let mut nodes = Vec::new();
    for (name, conduct) in NODES {
        let mut config = config.clone();
        if conduct != Conduct::Honest {
            // A push announces nothing that could be false, so the hostile ones only offer.
            config.max_leases = 0;
        }
        nodes.push(MeshDriver::new(Member::new(name, conduct, Mesh::new(config, random_seed())?)));
    }

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let mut names = vec![Names::new(); NODES.len()];
    for (one, other) in LINKS {
        let dialled = TcpStream::connect(listener.local_addr()?).await?;
        let (accepted, _) = listener.accept().await?;
        for (from, to, stream) in [(one, other, dialled), (other, one, accepted)] {
            stream.set_nodelay(true)?;
            names[from].push((nodes[from].peers().attach(stream), NODES[to].0));
        }
    }

    for (n, links) in names.iter().map(Vec::len).enumerate() {
        let is_ready = |nodes: &[Node]| {
            let state = nodes[n].mesh().mesh.retained_state();
            state.links == links && state.peer_subscriptions.subscriptions == links
        };
        run_until(&mut nodes, is_ready).await;
    }
    Ok((nodes, names))
}

async fn run_until(nodes: &mut [Node], is_done: impl Fn(&[Node]) -> bool) {
    while !is_done(nodes) {
        _ = tokio::time::timeout(Duration::from_millis(10), next_action(nodes)).await;
    }
}

pub async fn next_action(nodes: &mut [Node]) -> Action {
    match nodes.iter_mut().find_map(MeshDriver::try_next) {
        Some(action) => action,
        None => select_all(nodes.iter_mut().map(|node| Box::pin(node.next()))).await.0,
    }
}

//! Our side: one subscription on a node with a database.

use anyhow::{Context, Result};
use client_bench::Job;
use nostr_sansio::router::DeliveryStatus;
use nostr_sansio::{Filter, Kind, PublicKey};
use nostr_sansio_disk::Disk;
use nostr_sansio_tokio::{Node, Update};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let mut job = Job::from_args()?;
    let builder = Node::builder().disk(Disk::open(&job.database, Default::default())?);
    let node = job.relays.iter().fold(builder, |builder, url| builder.relay(url)).start().await?;
    let authors: Result<Vec<_>, _> =
        job.authors.iter().map(|hex| PublicKey::from_hex(hex)).collect();
    let mut feed = node.subscribe([Filter::new().kind(Kind::TextNote).authors(authors?)]);
    let mut backfilled = 0;
    while backfilled < job.relays.len() {
        match feed.next().await.context("the node has stopped")? {
            Update::Event { event, .. } => job.take(event.id().to_bytes()),
            Update::Status { source, status: DeliveryStatus::Active, .. } => {
                backfilled += usize::from(node.relay_url(source).is_some());
            }
            Update::CaughtUp { .. } => {}
            other => eprintln!("{other:?}"),
        }
    }
    node.shutdown().await;
    job.finish()
}

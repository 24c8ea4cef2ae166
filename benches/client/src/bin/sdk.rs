//! The rival, with its LMDB store, in the two ways that it offers: a subscription for everything, or
//! one for new events beside a sync (NIP-77).

use std::time::Duration;

use anyhow::Result;
use client_bench::Job;
use nostr_lmdb::NostrLMDB;
use nostr_sdk::prelude::*;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let mut job = Job::from_args()?;
    let client = Client::builder().database(NostrLMDB::open(&job.database)?).build();
    let authors: Result<Vec<_>, _> =
        job.authors.iter().map(|hex| PublicKey::from_hex(hex)).collect();
    let filter = Filter::new().kind(Kind::TextNote).authors(authors?);
    for event in client.database().query(filter.clone()).await? {
        job.take(event.id.to_bytes());
    }
    for url in &job.relays {
        client.add_relay(url).await?;
    }
    let mut news = client.notifications();
    client.try_connect(Duration::from_secs(10)).await;

    let is_sync = job.mode == "sync";
    let live = if is_sync { filter.clone().limit(0) } else { filter.clone() };
    let id = client.subscribe(live, None).await?.val;
    let options = SyncOptions::default().initial_timeout(Duration::from_secs(120));
    let mut sync = std::pin::pin!(client.sync(filter.clone(), &options));
    let (mut is_syncing, mut unfinished) = (is_sync, job.relays.len());
    while is_syncing || unfinished > 0 {
        tokio::select! {
            biased;
            news = news.recv() => match news {
                Ok(RelayPoolNotification::Event { event, .. }) => job.take(event.id.to_bytes()),
                Ok(RelayPoolNotification::Message { message: RelayMessage::EndOfStoredEvents(of), .. }) => {
                    unfinished -= usize::from(*of == id);
                }
                _ => {}
            },
            synced = &mut sync, if is_syncing => is_syncing = synced.map(|_| false)?,
        }
    }
    // Its channel drops notifications that the reader is too slow for.
    if !job.has_all() {
        eprintln!("nostr-sdk: some events have to be read from the database");
        client
            .database()
            .query(filter)
            .await?
            .iter()
            .for_each(|event| job.take(event.id.to_bytes()));
    }
    client.shutdown().await;
    job.finish()
}

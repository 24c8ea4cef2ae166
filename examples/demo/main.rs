//! A small mesh on loopback TCP, in which one peer never serves and one lies about sizes.
//!
//! It publishes a JSON Lines file, or events that it signs itself, and fails if an honest node
//! misses an event or gets one twice.

mod member;
mod network;
mod tables;

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use clap::Parser;
use examples::Publisher;
use examples::events::Line;
use nostr::prelude::{EventBuilder, FinalizeEvent, Keys};
use nostr_sansio::mesh::Config;
use nostr_sansio::wire::array;
use nostr_sansio::{EventId, Kind};
use nostr_sansio_tokio::MeshDriver;

use crate::member::{Conduct, Member};
use crate::network::{LINKS, NODES, Node, next_action};

/// Moves events through a small mesh on loopback TCP that has two hostile peers.
#[derive(Parser)]
struct Args {
    /// Events as JSON Lines. Without it the demo signs 2,000 of its own
    file: Option<PathBuf>,
    /// Stay in the array dialect, which deployed peers speak
    #[arg(long)]
    no_upgrade: bool,
}

/// With no delivery for this long, whatever is missing counts as lost.
const PATIENCE: Duration = Duration::from_secs(30);

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    examples::log_to_stderr();
    let args = Args::parse();
    let mut publisher = match &args.file {
        Some(path) => Publisher::open(Some(path))?,
        None => Publisher::new(own_events()),
    };
    let mut config = Config::default();
    config.upgrade = !args.no_upgrade;
    // Only what could also reach deployed peers is published.
    config.max_event_bytes = array::MAX_EVENT_BYTES;
    let (mut nodes, names) = tokio::time::timeout(PATIENCE, network::form(&config))
        .await
        .context("the nodes did not find each other")??;
    eprintln!("{} nodes and {} links on loopback TCP", NODES.len(), LINKS.len());

    let started = Instant::now();
    let published = spread(&mut nodes, &mut publisher).await;
    println!(
        "\n{} events published and {} lines refused, in {:.2} s\n",
        published.len(),
        publisher.refused,
        started.elapsed().as_secs_f64()
    );
    let (lost, repeated) =
        (missing(&nodes, &published), receivers(&nodes).map(|n| n.repeats).sum::<u64>());
    tables::print(&nodes, &names);

    ensure!(lost == 0 && repeated == 0, "{lost} deliveries were lost and {repeated} repeated");
    ensure!(!published.is_empty(), "there was no event to publish");
    println!("\nEvery honest node got all {} events exactly once.", published.len());
    Ok(())
}

fn own_events() -> impl Iterator<Item = Line> {
    let authors: Vec<_> = (0..20).map(|_| Keys::generate()).collect();
    (1..=2_000).zip(authors.into_iter().cycle()).map(|(n, keys)| {
        let note =
            EventBuilder::new(Kind::TextNote, format!("Note {n}. {}", "Hello, mesh! ".repeat(11)));
        (n, note.finalize(&keys).map_err(Into::into).and_then(|event| Ok(event.try_into()?)))
    })
}

/// Publishes everything, and runs until it has arrived or nothing moves any more.
async fn spread(nodes: &mut [Node], publisher: &mut Publisher) -> HashSet<EventId> {
    let (mut published, mut is_reading) = (HashSet::new(), true);
    let (mut arrived, mut moved_at) = (0, Instant::now());
    let mut progress = tokio::time::interval(Duration::from_millis(250));
    loop {
        tokio::select! {
            action = next_action(nodes) => published.extend(publisher.observe(&action)),
            next = publisher.next() => match next {
                Some((line, event)) => nodes[0].publish(line, event),
                None => is_reading = false,
            },
            _ = progress.tick() => {
                let due = published.len() * receivers(nodes).count();
                let before = std::mem::replace(&mut arrived, due - missing(nodes, &published));
                if arrived > before {
                    eprintln!("published {:>6}   delivered {arrived:>7} of {due}", published.len());
                    moved_at = Instant::now();
                } else if !is_reading && (arrived == due || moved_at.elapsed() > PATIENCE) {
                    return published;
                }
            }
        }
    }
}

fn receivers(nodes: &[Node]) -> impl Iterator<Item = &Member> {
    nodes[1..].iter().map(MeshDriver::mesh).filter(|member| member.conduct == Conduct::Honest)
}

fn missing(nodes: &[Node], published: &HashSet<EventId>) -> usize {
    receivers(nodes).map(|member| published.difference(&member.delivered).count()).sum()
}

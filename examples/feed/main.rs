//! Prints the notes of some authors as JSON Lines: the stored ones first, then what their relays have.
//!
//! ```text
//! feed --db notes --relay wss://relay.example.com --follow npub1…
//! ```

use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;

use anyhow::{Context, anyhow, bail};
use clap::Parser;
use examples::Publisher;
use futures_util::{StreamExt, stream};
use nostr_sansio_tokio::prelude::*;
use tracing::{info, warn};

/// A long follow list has hundreds.
const MAX_HOLES_SHOWN: usize = 10;

/// Prints the notes of some authors as JSON Lines, each once: the stored ones first, then what the
/// relays in their lists (NIP-65) have, and then new ones.
#[derive(Parser)]
#[command(name = "feed")]
struct Args {
    /// Where notes, relay lists and unsent events are kept
    #[arg(long, value_name = "DIR")]
    db: PathBuf,
    /// A ws:// or wss:// relay to look up relay lists at, to read authors who have none, and to publish to
    #[arg(long, value_name = "URL", num_args = 1.., value_parser = examples::RelayUrlParser)]
    relay: Vec<RelayUrl>,
    /// An author, as an npub, an nprofile or 64 hex digits
    #[arg(long, value_name = "KEY", num_args = 1.., required_unless_present = "publish")]
    follow: Vec<String>,
    /// Also use the loopback and private addresses that relay lists name
    #[arg(long)]
    allow_private: bool,
    /// A file with your nsec or hex secret key, to authenticate to each --relay that demands it
    #[arg(long, value_name = "FILE", value_parser = examples::KeyFileParser)]
    key: Option<PathBuf>,
    /// Publish the signed events in this file, or on standard input for -
    #[arg(long, value_name = "FILE|-")]
    publish: Option<PathBuf>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    examples::log_to_stderr();
    let args = Args::parse();
    let authors = (1..).zip(&args.follow).map(|(number, text)| {
        pasted::profile(text).map_err(|error| anyhow!("key {number} of --follow is {error}"))
    });
    let authors = authors.collect::<Result<Vec<_>, _>>()?;
    let key = args.key.as_deref().map(examples::read_secret_key).transpose()?;
    let mut publisher = Some(Publisher::open(args.publish.as_deref())?);

    let (has_key, allow_private) = (key.is_some(), args.allow_private);
    let mut builder = Node::builder().disk(Disk::open(&args.db, Default::default())?).nip65();
    builder = args.relay.iter().fold(builder, |builder, url| builder.relay(url));
    if let Some(key) = key {
        builder = builder.signer(Keys::new(key));
    }
    let builder = builder.configure(move |config| {
        config.nip65.get_or_insert_default().allow_private = allow_private;
        config.router.forward_protected = has_key;
    });
    let node = builder.start().await?;

    let notes = Filter::new().authors(authors.iter().map(|it| it.public_key)).kind(Kind::TextNote);
    let hints = authors.into_iter().flat_map(|author| author.relays);
    let mut feed = node.subscribe_with(Query::new([notes]).with_hints(hints));
    while let Some(update) = feed.next().await {
        let Update::Event { event, .. } = update else {
            // The first news comes once the stored notes are through.
            publisher.take().map(|publisher| tokio::spawn(publish(node.clone(), publisher)));
            log(&update, allow_private)?;
            continue;
        };
        match writeln!(io::stdout(), "{}", event.as_json()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => break,
            written => written.context("cannot write to standard output")?,
        }
    }
    node.shutdown().await;
    Ok(())
}

/// Several are under way at once, so that they share commits and round trips.
async fn publish(node: Node, publisher: Publisher) {
    let Some(mut lines) = publisher.into_lines() else { return };
    let node = &node;
    let publish = async |(line, event): examples::events::Line| {
        let published = async {
            let event = event?;
            anyhow::Ok((event.id(), node.publish(event).await?))
        };
        match published.await {
            Ok((id, report)) => info!("published {id}: {report}"),
            Err(error) => warn!("line {line}: {error}"),
        }
    };
    stream::poll_fn(|context| lines.poll_recv(context)).for_each_concurrent(256, publish).await;
}

fn log(update: &Update, allow_private: bool) -> anyhow::Result<()> {
    match update {
        Update::CaughtUp { report, .. } if report.is_complete() => info!("caught up"),
        Update::CaughtUp { report, .. } => {
            warn!("caught up in part: notes may be missing");
            for hole in report.holes.iter().take(MAX_HOLES_SHOWN) {
                warn!("{hole}");
            }
        }
        Update::Status { url, status, overall, reason, .. } => {
            let reason = reason.as_ref().map_or(String::new(), |reason| format!(": {reason}"));
            let source = url.as_ref().map_or("database".into(), |url| format!("relay {url}"));
            info!("{source}: {status:?}; the feed: {overall:?}{reason}");
        }
        Update::Uncovered { authors, .. } => {
            let hint = " (a private address in a list needs --allow-private)";
            let hint = if allow_private || authors.is_empty() { "" } else { hint };
            info!("authors whose own relays are not known or not reached: {}{hint}", authors.len());
        }
        Update::Removed { event_id, reason, .. } => info!("{event_id} is gone: {reason:?}"),
        Update::Refused { reason, .. } => bail!("cannot follow these authors: {reason}"),
        missing => warn!("notes may be missing: {missing:?}"),
    }
    Ok(())
}

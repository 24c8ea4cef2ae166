//! A mesh node. With a key its links are secure, and it finds its peers from one address. Without
//! one it speaks plain TCP, which authenticates nobody.
//!
//! It prints each event that a peer delivers as one line of JSON, and relays it.
//!
//! ```text
//! node --listen 127.0.0.1:7368
//! node --listen 127.0.0.1:0 --connect 127.0.0.1:7368 --publish events.jsonl
//! node --key node.key --join npub1…@127.0.0.1:7368
//! node --lan
//! ```

mod reach;

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use bytes::BytesMut;
use clap::{Parser, ValueEnum};
use examples::{JoinFlags, Publisher, Report, Signals, listen_address};
use nostr_sansio::mesh::{Action, Admission, Config, Dialect, Input, Mesh};
use nostr_sansio::wire::{array, envelope};
use nostr_sansio::{Filter, PeerId};
use nostr_sansio_tokio::{Joined, MeshDriver, Traced, random_seed};
use tokio::io::AsyncWriteExt;
use tracing::info;

use self::reach::Reach;

/// A mesh node. Without a key it speaks plain TCP, which authenticates nobody. Delivered events go to standard output.
#[derive(Parser)]
struct Args {
    /// Where to accept peers. A port alone means loopback, and port 0 picks a free one. Default: 127.0.0.1:0, or 0.0.0.0:0 with --lan
    #[arg(long, value_name = "ADDR", value_parser = listen_address)]
    listen: Option<String>,
    /// A peer to dial on plain TCP, and to redial when the connection is lost
    #[arg(long, value_name = "ADDR")]
    connect: Vec<String>,
    #[command(flatten)]
    join: JoinFlags,
    /// What the peers speak
    #[arg(long, value_enum, default_value = "array")]
    dialect: DialectName,
    /// Fetch, print and relay only what one of these NIP-01 filters matches. A node with a key also relays what it carries
    #[arg(long, value_name = "JSON", value_parser = examples::filter)]
    filter: Vec<Filter>,
    /// Publish the events in a JSON or JSON Lines file, or on standard input
    #[arg(long, value_name = "FILE|-")]
    publish: Option<PathBuf>,
    /// The envelope dialect's protocol name
    #[arg(long, value_name = "NAME", default_value = "nostr.pubsub")]
    protocol: String,
    /// The envelope dialect's version
    #[arg(long, value_name = "N", default_value_t = 1)]
    protocol_version: u8,
    /// Stay in that dialect, even with peers that speak the compact one
    #[arg(long)]
    no_upgrade: bool,
    /// Check signatures on this many worker threads
    #[arg(long, value_name = "N", default_value_t = 0)]
    verify_threads: u8,
    /// Record every input for the `step` debugger. The file holds the events and the secret seed
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Keep only the newest N bytes of the trace, in FILE and FILE.1
    #[arg(long, value_name = "N", requires = "trace")]
    trace_max_bytes: Option<u64>,
}

#[derive(Clone, Copy, ValueEnum)]
enum DialectName {
    Array,
    Envelope,
}

/// Fetching pauses while this much output waits for its reader.
const MAX_UNPRINTED_BYTES: usize = 4 << 20;
/// Publishing waits for each dialled peer to subscribe, but only this long once it is connected.
const SUBSCRIBE_WAIT: Duration = Duration::from_secs(2);
/// While every subscribed peer has offers outstanding, publishing waits this long for progress.
const PUBLISH_PATIENCE: Duration = Duration::from_secs(30);

impl Args {
    fn dialect(&self) -> Dialect {
        match self.dialect {
            DialectName::Array => Dialect::Array,
            DialectName::Envelope => Dialect::Envelope,
        }
    }

    fn config(&self) -> Config {
        let mut config = Config::default();
        config.envelope = envelope::Codec::new(&self.protocol, self.protocol_version);
        if !self.filter.is_empty() {
            config.filters = self.filter.clone();
        }
        config.publish_patience = PUBLISH_PATIENCE;
        config.upgrade = !self.no_upgrade;
        // Refusing a line is better than accepting an event that no link can carry.
        if self.no_upgrade && self.dialect() == Dialect::Array {
            config.max_event_bytes = array::MAX_EVENT_BYTES;
        }
        if self.verify_threads > 0 {
            config.admission = Admission::Delegated;
        }
        config
    }
}

fn main() -> anyhow::Result<()> {
    examples::log_to_stderr();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(run(Args::parse()));
    // A write to a pipe that nobody reads must not keep the process alive.
    runtime.shutdown_background();
    outcome
}

async fn run(args: Args) -> anyhow::Result<()> {
    let mut publisher = Publisher::open(args.publish.as_deref())?;
    let mesh = Traced::<Mesh>::new(args.config(), random_seed(), args.trace.as_deref())?
        .with_max_bytes(args.trace_max_bytes.unwrap_or(u64::MAX));
    let mut driver = MeshDriver::new(mesh);
    if let Some(threads) = NonZeroUsize::new(args.verify_threads.into()) {
        driver.verify_on_threads(threads);
    }

    // Before anyone knows that we run.
    let mut signals = Signals::watch()?;
    let peers = driver.peers().with_dialect(args.dialect());
    let anywhere = if args.join.is_on_lan() { "0.0.0.0:0" } else { "127.0.0.1:0" };
    let listen = args.listen.as_deref().unwrap_or(anywhere);
    let (address, joined) = match args.join.joining(!args.filter.is_empty()) {
        Some(joining) => {
            let joined = joining.start(driver.peers(), Some(listen)).await?;
            (joined.address().expect("it listens"), Some(joined))
        }
        None => {
            let address = peers.listen(listen).await;
            (address.with_context(|| format!("cannot listen on {listen:?}"))?, None)
        }
    };
    info!("listening on {address}");
    examples::log_contact(joined.as_ref());
    // Publishing also waits for a first neighbour, if the node has anyone to join.
    let mut is_joining = joined.as_ref().is_some_and(Joined::knows_others);
    if is_joining && args.publish.is_some() {
        info!("publishing waits for a first neighbour");
    }
    let mut awaited: BTreeSet<PeerId> = args.connect.iter().map(|at| peers.dial(at)).collect();

    let (mut stdout, mut unprinted) = (tokio::io::stdout(), BytesMut::new());
    let (mut report, mut is_paused) = (Report::default(), false);
    let mut reach = Reach::default();
    let mut roll_call = tokio::time::interval(SUBSCRIBE_WAIT / 4);
    loop {
        let mut first = None;
        tokio::select! {
            action = driver.next() => first = Some(action),
            next = publisher.next(), if awaited.is_empty() && !is_joining => match next {
                Some((line, event)) => {
                    reach.expect(&event);
                    driver.publish(line, event);
                }
                None => info!("published {} events, refused {}", publisher.published, publisher.refused),
            },
            written = stdout.write_buf(&mut unprinted), if !unprinted.is_empty() => match written {
                Err(error) if error.kind() == ErrorKind::BrokenPipe => break,
                written => drop(written.context("cannot write to standard output")?),
            },
            _ = roll_call.tick(), if !awaited.is_empty() || is_joining => {
                let may_subscribe = |peer: &PeerId| driver.connected_since(*peer).is_none_or(|since| since.elapsed() < SUBSCRIBE_WAIT);
                awaited.retain(may_subscribe);
                is_joining &= joined.iter().all(|joined| joined.neighbours().keys().all(may_subscribe));
            }
            () = reach.watch() => {}
            () = signals.next() => break,
        }
        while let Some(action) = first.take().or_else(|| driver.try_next()) {
            publisher.observe(&action);
            report.observe(&action);
            if joined.is_some() {
                reach.observe(driver.mesh(), &action);
            }
            match action {
                Action::Deliver { event, .. } => {
                    unprinted.extend_from_slice(event.as_json().as_bytes());
                    unprinted.extend_from_slice(b"\n");
                }
                Action::PeerSubscribed { peer, .. } => {
                    awaited.remove(&peer);
                    is_joining = false;
                }
                _ => {}
            }
        }
        if is_paused != (unprinted.len() > MAX_UNPRINTED_BYTES) {
            is_paused = !is_paused;
            driver.handle(if is_paused { Input::PauseFetching } else { Input::ResumeFetching });
        }
    }

    let last_words = async { stdout.write_all(&unprinted).await.and(stdout.flush().await) };
    let _ = tokio::time::timeout(Duration::from_secs(2), last_words).await;
    report.log_summary(&publisher, driver.traffic(), driver.mesh());
    joined.inspect(|joined| reach.log_summary(joined));
    Ok(())
}

//! Runs each side on the same five relays: once with an empty database, and again after a restart.
//!
//! ```text
//! cargo build --release && target/release/compare [ROUNDS]
//! ```

use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use nostr_sansio::provider::Config;
use nostr_sansio::{Kind, Rate, SecretKey, Timestamp, VerifiedEvent};
use nostr_sansio_tokio::Node;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};

const RELAYS: usize = 5;
/// Each note is at this many of them.
const COPIES: usize = 3;
const AUTHORS: usize = 199;
const NOTES: usize = 20_000;
/// Those that are published while the clients are away.
const NEW_NOTES: usize = 100;
const SIDES: [(&str, &str); 3] = [("sansio", "-"), ("sdk", "subscribe"), ("sdk", "sync")];
const ROWS: [&str; 10] = [
    "CPU for each distinct event, µs",
    "Peak memory, MiB",
    "Of that, not mapped from a file, MiB",
    "Time to the first event, ms",
    "Bytes, kB",
    "After a restart: CPU for each distinct event, µs",
    "After a restart: peak memory, MiB",
    "After a restart: of that, not mapped from a file, MiB",
    "After a restart: time to the first event, ms",
    "After a restart: bytes, kB",
];

/// Spread over 30 days, with 0 to 400 bytes of text.
fn notes() -> Result<Vec<VerifiedEvent>> {
    let (now, all) = (Timestamp::now().as_secs(), NOTES + NEW_NOTES);
    let note = |n: usize| {
        let key = SecretKey::from_slice(&[1 + (n % AUTHORS) as u8; 32])?;
        let age = (all - n) as u64 * 30 * 86_400 / all as u64;
        let text = "lorem ipsum ".repeat(n * 7 % 34);
        Ok(VerifiedEvent::sign(&key, (now - age).into(), Kind::TextNote, [], text)?)
    };
    (0..all).map(note).collect()
}

/// No limit holds either side back: one `REQ` can have every note.
fn lift_limits(config: &mut Config) {
    config.router.max_fetch_events = 2 * NOTES;
    let server = config.server.get_or_insert_default();
    (server.default_limit, server.max_limit) = (2 * NOTES, 2 * NOTES);
    (server.max_answer_bytes, server.max_backlog_bytes) = (64 << 20, 256 << 20);
    let unlimited = Rate { burst: u32::MAX, per_second: u32::MAX };
    (server.work_rate, server.request_rate, server.eose_hints) = (unlimited, unlimited, false);
}

struct Relays {
    nodes: Vec<Node>,
    urls: Vec<String>,
    bytes: Arc<AtomicU64>,
}

impl Relays {
    /// Each is behind a proxy that counts the bytes in both directions.
    async fn start() -> Result<Self> {
        let mut relays = Self { nodes: Vec::new(), urls: Vec::new(), bytes: Arc::default() };
        for _ in 0..RELAYS {
            let node = Node::builder().serve("127.0.0.1:0").configure(lift_limits).start().await?;
            let (proxy, bytes) = (TcpListener::bind("127.0.0.1:0").await?, relays.bytes.clone());
            let address = node.server_address().expect("it serves");
            relays.urls.push(format!("ws://{}", proxy.local_addr()?));
            relays.nodes.push(node);
            tokio::spawn(async move {
                while let (Ok((near, _)), Ok(far)) =
                    (proxy.accept().await, TcpStream::connect(address).await)
                {
                    _ = (near.set_nodelay(true), far.set_nodelay(true));
                    let ((from_near, to_near), (from_far, to_far)) =
                        (near.into_split(), far.into_split());
                    tokio::spawn(pump(from_near, to_far, bytes.clone()));
                    tokio::spawn(pump(from_far, to_near, bytes.clone()));
                }
            });
        }
        Ok(relays)
    }

    async fn publish(&self, notes: &[VerifiedEvent]) -> Result<()> {
        for (n, note) in notes.iter().enumerate() {
            for copy in 0..COPIES {
                ensure!(self.nodes[(n + copy) % RELAYS].publish(note.clone()).await?.is_accepted());
            }
        }
        Ok(())
    }

    /// Returns five of the [`ROWS`].
    async fn run(
        &self,
        (program, mode): (&str, &str),
        database: &Path,
        notes: &[VerifiedEvent],
    ) -> Result<[f64; 5]> {
        let authors = Vec::from_iter(notes[..AUTHORS].iter().map(|note| note.author().to_hex()));
        let mut command = Command::new(std::env::current_exe()?.with_file_name(program));
        command.arg(mode).arg(database).stderr(Stdio::inherit());
        command.args([notes.len().to_string(), self.urls.join(","), authors.join(",")]);
        self.bytes.store(0, Ordering::Relaxed);
        let (output, anonymous_kib) = tokio::task::spawn_blocking(move || watch(command)).await??;
        ensure!(output.status.success(), "{program} {mode} has failed");
        let text = String::from_utf8(output.stdout)?;
        let numbers = text.split_whitespace().map(str::parse).collect::<Result<Vec<f64>, _>>()?;
        let bytes = self.bytes.load(Ordering::Relaxed) as f64;
        Ok([
            numbers[0] * 1e6 / notes.len() as f64,
            numbers[1] / 1_024.0,
            anonymous_kib / 1_024.0,
            numbers[2] * 1e3,
            bytes / 1e3,
        ])
    }
}

/// Runs a side, and returns the most anonymous memory that it was seen to have, in KiB.
fn watch(mut command: Command) -> Result<(Output, f64)> {
    let (mut child, mut peak) = (command.stdout(Stdio::piped()).spawn()?, 0.0);
    while child.try_wait()?.is_none() {
        let status = std::fs::read_to_string(format!("/proc/{}/status", child.id()))?;
        let kib =
            status.split_once("RssAnon:").and_then(|(_, rest)| rest.split_whitespace().next());
        peak = f64::max(peak, kib.map_or(Ok(0.0), str::parse)?);
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok((child.wait_with_output()?, peak))
}

async fn pump(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    bytes: Arc<AtomicU64>,
) -> Result<()> {
    let mut buffer = vec![0; 64 << 10];
    while let length @ 1.. = from.read(&mut buffer).await? {
        bytes.fetch_add(length as u64, Ordering::Relaxed);
        to.write_all(&buffer[..length]).await?;
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let rounds = std::env::args().nth(1).map_or(Ok(5), |text| text.parse())?;
    let (notes, mut results) = (notes()?, SIDES.map(|_| Vec::new()));
    for _ in 0..rounds {
        let (relays, directory) = (Relays::start().await?, tempfile::tempdir()?);
        results.iter_mut().for_each(|rounds| rounds.push(Vec::new()));
        for published in [0..NOTES, NOTES..NOTES + NEW_NOTES] {
            relays.publish(&notes[published.clone()]).await?;
            for (side, rounds) in SIDES.into_iter().zip(&mut results) {
                let database = directory.path().join(format!("{}-{}", side.0, side.1));
                let figures = relays.run(side, &database, &notes[..published.end]).await?;
                rounds.last_mut().expect("the round has begun").extend(figures);
            }
        }
    }
    println!(
        "| Median of {rounds} | ours | nostr-sdk, subscribe | ratio | nostr-sdk, sync | ratio |"
    );
    println!("|---|--:|--:|--:|--:|--:|");
    for (row, name) in ROWS.iter().enumerate() {
        let [ours, subscribe, sync] = results.each_ref().map(|rounds| {
            let mut figures = Vec::from_iter(rounds.iter().map(|round| round[row]));
            figures.sort_by(f64::total_cmp);
            figures[figures.len() / 2]
        });
        let (first, second) = (subscribe / ours, sync / ours);
        println!("| {name} | {ours:.1} | {subscribe:.1} | {first:.2} | {sync:.1} | {second:.2} |");
    }
    let json: usize = notes[..NOTES].iter().map(VerifiedEvent::size).sum();
    println!("\nThe notes have {} kB of JSON.", json / 1_000);
    Ok(())
}

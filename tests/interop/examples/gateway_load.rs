//! Puts the same load on the `gateway` example and on `nostr-relay-builder`, in turns, on loopback.
//!
//! ```text
//! cargo build --release --example gateway
//! cargo run --release -p interop --example gateway_load
//! ```
//!
//! Every subscriber wants every event. Each server is a fresh process that keeps events in memory.
//! Its memory and processor time are read from `/proc`, so this runs on Linux only.

use std::cell::RefCell;
use std::path::PathBuf;
use std::process::Command;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use clap::Parser;
use futures_util::{SinkExt, StreamExt, TryStreamExt, stream};
use nostr_relay_builder::prelude as theirs;
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::task::{LocalSet, spawn_local};
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream, connect_async_with_config};

use common::process::Process;

const EVENT_BYTES: usize = 500;
/// Events that are published one at a time, for their latency.
const PROBES: usize = 20;
/// Events of the burst that may await their `OK`.
const WINDOW: usize = 64;
/// A server that sends nothing for this long has lost the rest.
const SILENCE: Duration = Duration::from_secs(20);

/// Measures the gateway example beside nostr-relay-builder.
#[derive(Parser)]
struct Args {
    /// WebSockets, with one subscription each. `ulimit -n` must be higher
    #[arg(long, default_value_t = 5_000, value_parser = clap::value_parser!(u16).range(1..=16_000))]
    subscribers: u16,
    /// Events in the burst
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u16).range(1..=30_000))]
    events: u16,
    /// Turns of each server, of which the medians are printed
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Compare with this other build of the gateway instead
    #[arg(long, value_name = "PROGRAM")]
    baseline: Option<PathBuf>,
    #[arg(long, hide = true)]
    be_their_relay: bool,
}

const ROWS: [&str; 8] = [
    "latency, median (ms)",
    "latency, 99th percentile (ms)",
    "burst: events a second",
    "burst: deliveries a second",
    "burst: server CPU for a delivery (µs)",
    "deliveries lost",
    "memory, idle (MiB)",
    "memory, peak (MiB)",
];

fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    if args.be_their_relay {
        return tokio::runtime::Runtime::new()?.block_on(their_relay());
    }
    let this = std::env::current_exe()?;
    let gateway = this.with_file_name("gateway");
    ensure!(gateway.exists(), "{gateway:?} is missing: cargo build --release --example gateway");
    let command = |program, flag| {
        let mut command = Command::new(program);
        command.arg(flag);
        command
    };
    let (rival, rival_name) = match &args.baseline {
        Some(baseline) => (command(baseline, "--listen=127.0.0.1:0"), "baseline"),
        None => (command(&this, "--be-their-relay"), "nostr-relay-builder"),
    };
    let mut servers = [command(&gateway, "--listen=127.0.0.1:0"), rival];

    let note = |n| format!(r#"["EVENT",{}]"#, common::sized_note(n, EVENT_BYTES).as_json());
    let messages: Vec<_> = (0..PROBES as u64 + u64::from(args.events)).map(note).collect();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut results = [Vec::new(), Vec::new()];
    for _ in 0..args.rounds {
        for (command, results) in servers.iter_mut().zip(&mut results) {
            let server = Process::spawn(command);
            let round = measure(&server, args.subscribers.into(), &messages);
            results.push(LocalSet::new().block_on(&runtime, round)?);
        }
    }

    let Args { subscribers, events, rounds, .. } = args;
    println!("{subscribers} subscribers, {events} events of {EVENT_BYTES} bytes, {rounds} rounds");
    println!("{:38}{:>12}{:>22}", "", "gateway", rival_name);
    for (row, name) in ROWS.iter().enumerate() {
        let median = |rounds: &Vec<[f64; 8]>| quantile(rounds.iter().map(|r| r[row]), 0.5);
        println!("{name:38}{:12.2}{:22.2}", median(&results[0]), median(&results[1]));
    }
    Ok(())
}

async fn their_relay() -> anyhow::Result<()> {
    let options = theirs::MemoryDatabaseOptions { events: true, max_events: None };
    let database = Arc::new(theirs::MemoryDatabase::with_opts(options));
    let builder = theirs::RelayBuilder::default()
        .database(database as Arc<dyn theirs::NostrDatabase>)
        .rate_limit(theirs::RateLimit { max_reqs: 20, notes_per_minute: 1_000_000 });
    let relay = theirs::LocalRelay::new(builder);
    relay.run().await?;
    eprintln!("listening on {}", relay.url().await);
    std::future::pending().await
}

/// When each delivery arrived, over all subscribers.
#[derive(Default)]
struct Arrivals {
    times: RefCell<Vec<Instant>>,
    changed: Notify,
}

impl Arrivals {
    /// Waits for this many, or for the server to fall silent.
    async fn take(&self, count: usize) -> Vec<Instant> {
        while self.times.borrow().len() < count {
            if timeout(SILENCE, self.changed.notified()).await.is_err() {
                break;
            }
        }
        self.times.take()
    }
}

/// Returns a figure for each of [`ROWS`].
async fn measure(server: &Process, clients: usize, events: &[String]) -> anyhow::Result<[f64; 8]> {
    let (url, arrivals) = (server.wait_for("listening on "), Rc::new(Arrivals::default()));
    let subscribers = stream::iter(0..clients).map(|_| subscribe(&url, arrivals.clone()));
    subscribers.buffer_unordered(WINDOW).try_collect::<()>().await?;
    let idle = mebibytes(server, "VmRSS:")?;

    let (mut publisher, (probes, burst)) = (connect(&url).await?, events.split_at(PROBES));
    let mut latencies = Vec::new();
    for probe in probes.chunks(1) {
        let sent = Instant::now();
        publish(&mut publisher, probe).await?;
        let times = arrivals.take(clients).await;
        latencies.extend(times.iter().map(|time| (*time - sent).as_secs_f64() * 1e3));
    }

    let (start, cpu_before) = (Instant::now(), cpu_seconds(server)?);
    publish(&mut publisher, burst).await?;
    let times = arrivals.take(clients * burst.len()).await;
    let seconds = (*times.last().context("nothing was delivered")? - start).as_secs_f64();
    let deliveries = times.len() as f64;
    Ok([
        quantile(latencies.iter().copied(), 0.5),
        quantile(latencies.iter().copied(), 0.99),
        deliveries / clients as f64 / seconds,
        deliveries / seconds,
        (cpu_seconds(server)? - cpu_before) * 1e6 / deliveries,
        (clients * events.len() - latencies.len() - times.len()) as f64,
        idle,
        mebibytes(server, "VmHWM:")?,
    ])
}

type Socket = WebSocketStream<MaybeTlsStream<TcpStream>>;

async fn connect(url: &str) -> anyhow::Result<Socket> {
    let config = WebSocketConfig::default().read_buffer_size(8 << 10);
    let connected = timeout(SILENCE, connect_async_with_config(url, Some(config), true)).await?;
    Ok(connected.context("cannot connect; is `ulimit -n` high enough?")?.0)
}

async fn next_text(socket: &mut Socket) -> anyhow::Result<String> {
    loop {
        let message = timeout(SILENCE, socket.next()).await?.context("the server hung up")??;
        if message.is_text() {
            return Ok(message.to_text()?.to_owned());
        }
    }
}

async fn subscribe(url: &str, arrivals: Rc<Arrivals>) -> anyhow::Result<()> {
    let mut socket = connect(url).await?;
    socket.send(r#"["REQ","load",{"kinds":[1]}]"#.into()).await?;
    let answer = next_text(&mut socket).await?;
    ensure!(answer.starts_with(r#"["EOSE""#), "expected EOSE, not {answer}");
    spawn_local(async move {
        while let Some(Ok(message)) = socket.next().await {
            if message.into_data().starts_with(br#"["EVENT""#) {
                arrivals.times.borrow_mut().push(Instant::now());
                arrivals.changed.notify_one();
            }
        }
    });
    Ok(())
}

async fn publish(socket: &mut Socket, events: &[String]) -> anyhow::Result<()> {
    for n in 0..events.len() + WINDOW {
        if n >= WINDOW {
            let answer = next_text(socket).await?;
            ensure!(answer.starts_with(r#"["OK""#) && answer.contains(",true,"), "{answer}");
        }
        if let Some(event) = events.get(n) {
            socket.send(event.as_str().into()).await?;
        }
    }
    Ok(())
}

fn quantile(values: impl Iterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get((values.len() as f64 * share) as usize).copied().unwrap_or(f64::NAN)
}

fn mebibytes(server: &Process, field: &str) -> anyhow::Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.id()))?;
    let value = status.split_whitespace().skip_while(|word| *word != field).nth(1);
    Ok(value.context("no such field")?.parse::<f64>()? / 1_024.0)
}

/// User and system time, which Linux counts in hundredths of a second.
fn cpu_seconds(server: &Process) -> anyhow::Result<f64> {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", server.id()))?;
    stat.split(' ').skip(13).take(2).map(|ticks| Ok(ticks.parse::<f64>()? / 100.0)).sum()
}

//! A mesh node on `std::net` and threads, with no async runtime. Plain TCP authenticates nobody.

#[path = "shared/lines.rs"]
mod lines;

use std::collections::{HashMap, VecDeque};
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::thread;
use std::time::{Instant, SystemTime};

use anyhow::Context;
use clap::Parser;
use nostr_sansio::mesh::{Action, Config, Dialect, Input, LinkPolicy, Mesh};
use nostr_sansio::mesh::{PublishError, StreamAction, Streams};
use nostr_sansio::{Bytes, LinkId, Machine, Now, PeerId, RequestId, Seed};

/// Prints what peers deliver, and once one has subscribed, publishes standard input's JSON Lines.
#[derive(Parser)]
struct Args {
    /// Where to accept peers
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0")]
    listen: String,
    /// A peer to dial, once
    #[arg(long, value_name = "ADDR")]
    connect: Vec<String>,
}

/// What the threads tell the loop.
enum Event {
    Connected(TcpStream),
    Read(LinkId, Bytes),
    Written(LinkId, usize),
    Closed(LinkId),
    Publish(Input),
}

fn main() -> anyhow::Result<()> {
    let (args, (events, inbox)) = (Args::parse(), mpsc::sync_channel(64));
    let listener = TcpListener::bind(&args.listen).context("cannot listen")?;
    eprintln!("listening on {}", listener.local_addr()?);
    let dial = |at| TcpStream::connect(at).with_context(|| format!("cannot reach {at:?}"));
    let dialled = args.connect.iter().map(dial).collect::<Result<Vec<_>, _>>()?;
    spawn(&events, move |events| {
        let mut sockets = dialled.into_iter().chain(listener.incoming().flatten());
        sockets.try_for_each(|socket| events.send(Event::Connected(socket)).ok())
    });
    let (next_line, turns) = mpsc::channel();
    spawn(&events, move |events| publish_stdin(events, &turns));

    let mut secret = [0; 32];
    getrandom::fill(&mut secret).map_err(anyhow::Error::msg)?;
    let mut mesh = Mesh::new(Config::default(), Seed::new(secret))?;
    let (mut streams, mut sockets, started) =
        (Streams::new(mesh.config()), HashMap::new(), Instant::now());
    let now = || Now::new(started.elapsed(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
    let (mut own, mut publishing, mut has_begun) = (VecDeque::new(), None, false);
    for fresh in 1.. {
        let wait = now().until(mesh.next_deadline());
        match (!wait.is_zero()).then(|| inbox.recv_timeout(wait).ok()).flatten() {
            None => own.push_back(Input::Tick),
            Some(Event::Connected(socket)) => {
                let Ok(handle) = attach(LinkId(fresh), socket, &events) else { continue };
                sockets.insert(LinkId(fresh), handle);
                streams.opened(LinkId(fresh), PeerId(fresh), Dialect::Array, LinkPolicy::default());
            }
            Some(Event::Read(link, bytes)) => streams.received(link, bytes),
            Some(Event::Written(link, bytes)) => streams.written(link, bytes),
            Some(Event::Closed(link)) => streams.close(link),
            Some(Event::Publish(input)) => own.push_back(publishing.insert(input).clone()),
        }
        while let Some(input) = streams.next_input().or_else(|| own.pop_front()) {
            for action in mesh.handle_input(now(), input) {
                match streams.carry_out(action) {
                    Some(Action::Deliver { event, .. }) => {
                        writeln!(io::stdout(), "{}", event.as_json())?
                    }
                    Some(Action::Published { result: Err(PublishError::Busy), .. }) => {}
                    Some(Action::Ready) => own.extend(publishing.clone()),
                    Some(Action::Published { request, result, .. }) => {
                        result.unwrap_or_else(|error| eprintln!("line {request}: {error}"));
                        _ = next_line.send(());
                    }
                    Some(Action::PeerSubscribed { .. }) if !has_begun => {
                        has_begun = next_line.send(()).is_ok()
                    }
                    _ => {}
                }
            }
        }
        while let Some(action) = streams.next_action() {
            match action {
                StreamAction::Write { link, bytes, .. } => _ = sockets[&link].1.send(bytes),
                StreamAction::Disconnect { link, .. } => {
                    _ = sockets.remove(&link).map(|s| s.0.shutdown(Shutdown::Both))
                }
                _ => {}
            }
        }
    }
    Ok(())
}

/// Gives a socket a reader and a writer, so that a slow peer blocks neither the loop nor its own reads.
fn attach(
    link: LinkId,
    socket: TcpStream,
    events: &SyncSender<Event>,
) -> io::Result<(TcpStream, Sender<Bytes>)> {
    socket.set_nodelay(true)?;
    let (mut reader, mut writer) = (socket.try_clone()?, socket.try_clone()?);
    let (queue, unwritten) = mpsc::channel::<Bytes>();
    spawn(events, move |events| {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = reader.read(&mut buffer) {
            events.send(Event::Read(link, Bytes::copy_from_slice(&buffer[..length]))).ok()?;
        }
        events.send(Event::Closed(link)).ok()
    });
    spawn(events, move |events| {
        unwritten.iter().try_for_each(|bytes| {
            writer.write_all(&bytes).ok()?;
            events.send(Event::Written(link, bytes.len())).ok()
        })
    });
    Ok((socket, queue))
}

/// Hands over one event for each turn that it is given.
fn publish_stdin(events: &SyncSender<Event>, turns: &Receiver<()>) -> Option<()> {
    for (line, event) in lines::read(io::stdin()) {
        let Ok(event) = event.inspect_err(|error| eprintln!("line {line}: {error}")) else {
            continue;
        };
        turns.recv().ok()?;
        events.send(Event::Publish(Input::Publish { request: RequestId(line), event })).ok()?;
    }
    None
}

fn spawn(
    events: &SyncSender<Event>,
    work: impl FnOnce(&SyncSender<Event>) -> Option<()> + Send + 'static,
) {
    let events = events.clone();
    thread::spawn(move || work(&events));
}

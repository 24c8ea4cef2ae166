//! Three meshes in a line, each on its own thread: an event crosses from one end to the other.

use std::error::Error;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use nostr_sansio::mesh::{Action, Config, Dialect, Input, LinkPolicy, Mesh};
use nostr_sansio::{Kind, LinkId, Machine, Now, PeerId, RequestId, SecretKey, Seed, VerifiedEvent};

/// A node's inbox takes inputs, and `None` to stop. Its link to node `n` is `LinkId(n)`.
type Inbox = Sender<Option<Input>>;

fn now(started: Instant) -> Now {
    Now::new(started.elapsed(), SystemTime::UNIX_EPOCH.elapsed().expect("it is after 1970"))
}

fn drive(me: u64, inbox: Receiver<Option<Input>>, nodes: &[Inbox], app: Sender<VerifiedEvent>) {
    // A real node takes its seed from the operating system's generator.
    let mut mesh = Mesh::new(Config::default(), Seed::insecure(me)).expect("defaults are valid");
    let started = Instant::now();
    let link = LinkId(me); // What the others call their link to this node.
    let tell = |to: LinkId, input| drop(nodes[to.0 as usize].send(Some(input))); // It may be gone.
    loop {
        let input = match now(started).until(mesh.next_deadline()) {
            Duration::ZERO => Input::Tick, // First, so that a busy inbox cannot starve ticks.
            wait => match inbox.recv_timeout(wait) {
                Ok(Some(input)) => input,
                Err(RecvTimeoutError::Timeout) => Input::Tick,
                Ok(None) | Err(RecvTimeoutError::Disconnected) => return,
            },
        };
        for action in mesh.handle_input(now(started), input) {
            match action {
                Action::Send { link: to, record, .. } => tell(to, Input::Record { link, record }),
                Action::Disconnect { link: to, .. } => tell(to, Input::LinkDown { link }),
                Action::Deliver { event, .. } => app.send(event).expect("the app is listening"),
                _ => {}
            }
        }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let (nodes, inboxes): (Vec<Inbox>, Vec<_>) = (0..3).map(|_| channel()).unzip();
    // Links come up before any thread starts: a record on an unknown link would be ignored.
    for (node, other) in [(0, 1), (1, 0), (1, 2), (2, 1)] {
        let (link, peer, policy) = (LinkId(other), PeerId(other), LinkPolicy::default());
        nodes[node].send(Some(Input::LinkUp { link, peer, dialect: Dialect::Array, policy }))?;
    }
    let (mut threads, mut delivered) = (Vec::new(), Vec::new());
    for (me, inbox) in (0..).zip(inboxes) {
        let (nodes, (app, events)) = (nodes.clone(), channel());
        threads.push(thread::spawn(move || drive(me, inbox, &nodes, app)));
        delivered.push(events);
    }

    // There is no need to wait for the peer: it is offered the cache when it subscribes.
    let (key, date) = (SecretKey::from_slice(&[1; 32])?, now(Instant::now()).unix);
    let event = VerifiedEvent::sign(&key, date, Kind::TextNote, [], "hello")?;
    nodes[0].send(Some(Input::Publish { request: RequestId(1), event: event.clone() }))?;
    // The timeout only turns a hang into a failure.
    assert_eq!(delivered[2].recv_timeout(Duration::from_secs(120))?, event);

    // Stop them in order, so that each handles all that the one before it has sent.
    for (node, thread) in nodes.iter().zip(threads) {
        node.send(None)?;
        thread.join().expect("no node panics");
    }
    let unread: Vec<_> = delivered.iter().map(|events| events.iter().count()).collect();
    assert_eq!(unread, [0, 1, 0], "none at the author, one in the middle, no second at the end");
    println!("mesh: the event crossed two links and was delivered once");
    Ok(())
}

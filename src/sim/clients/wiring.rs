//! The driver of every host in a world: it carries out their actions, and brings them what arrives.

use alloc::boxed::Box;
use alloc::collections::{BTreeSet, VecDeque};
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::time::Duration;

use bytes::Bytes;
use nostr::types::RelayUrl;

use super::disk::Disk;
use super::host::Host;
use super::judge::{Judge, View};
use super::node::Node;
use super::software;
use crate::id::{LinkId, PeerId};
use crate::machine::Machine;
use crate::net::{self, Peer, Socket};
use crate::provider::{Action, Input, LinkEvent};
use crate::relay::{client, server};
use crate::seed::Salt;
use crate::sim::internet::{End, Event, Internet, Listener, Port, Reception};
use crate::sim::workload::EPOCH;
use crate::time::{Instant, Now};

/// What a request for a NIP-11 document takes.
const HTTP_TIME: Duration = Duration::from_millis(200);
/// What a disk takes for anything. A crash loses what it has yet to do.
const DISK_TIME: Duration = Duration::from_millis(5);
/// How long the connections of a host that sleeps last.
const SLEEPER_PATIENCE: Duration = Duration::from_secs(30);
/// Each plain link that a node accepts is to a new peer, numbered from here.
const FIRST_ACCEPTED_PEER: u64 = 1 << 33;

type NetInput = net::Input<software::Input>;

pub(super) enum Planned {
    /// For a node in one of its runs.
    Task { host: usize, run: u64, task: Box<Task> },
    /// A slow relay has got round to a message.
    Message(End, Bytes),
    /// The others give up on a host, if it still sleeps.
    Sleeper(usize),
}

#[allow(clippy::large_enum_variant, reason = "it is boxed")]
pub(super) enum Task {
    Tell(Input),
    Disk(Action),
}

pub(super) struct Wiring {
    pub(super) internet: Internet<Planned>,
    pub(super) hosts: Vec<Host>,
    /// The hosts whose relay or server says nothing.
    pub(super) frozen: BTreeSet<usize>,
    pub(super) tap: Option<Box<dyn FnMut(Bytes) -> Bytes + Send>>,
    pub(super) epoch: Duration,
    pub(super) judge: Option<Box<Judge>>,
}

impl Wiring {
    pub(super) fn new(distances: Salt) -> Self {
        let (hosts, frozen, tap) = Default::default();
        Self { internet: Internet::new(distances), hosts, frozen, tap, epoch: EPOCH, judge: None }
    }

    pub(super) fn now(&self) -> Now {
        let elapsed = self.internet.now().duration_since(Instant::ZERO);
        Now::new(elapsed, self.epoch + elapsed)
    }

    /// The time as a host's own clock has it.
    pub(super) fn now_at(&self, host: usize) -> Now {
        let (mut now, offset) = (
            self.now(),
            if let Host::Node(node) = &self.hosts[host] { node.clock_offset } else { 0 },
        );
        now.unix = now.unix.as_secs().saturating_add_signed(offset).into();
        now
    }

    /// Shows the judge something that happens at a host, if there is a judge.
    pub(super) fn show(&mut self, host: usize, show: impl FnOnce(&mut Judge, &View<'_>)) {
        let Some(mut judge) = self.judge.take() else { return };
        let links = self.internet.ends(host).filter(|(end, ..)| end.port == Port::Mesh);
        let neighbours = links.map(|(_, other, _)| other).collect();
        show(&mut judge, &View { now: self.now_at(host), hosts: &self.hosts, host, neighbours });
        self.judge = Some(judge);
    }

    pub(super) fn set_asleep(&mut self, host: usize, is_asleep: bool) {
        let node = self.node_mut(host);
        if is_asleep {
            node.backlog.get_or_insert_default();
            self.internet.plan(SLEEPER_PATIENCE, Planned::Sleeper(host));
        } else {
            for input in node.backlog.take().into_iter().flatten() {
                self.tell(host, input);
            }
            self.set_alarm(host);
        }
    }

    pub(super) fn add(&mut self, host: Host) -> usize {
        self.hosts.push(host);
        self.internet.add_host()
    }

    pub(super) fn node(&self, host: usize) -> &Node {
        let Host::Node(node) = &self.hosts[host] else { unreachable!("only a node has an ID") };
        node
    }

    pub(super) fn node_mut(&mut self, host: usize) -> &mut Node {
        let Host::Node(node) = &mut self.hosts[host] else { unreachable!("only a node has an ID") };
        node
    }

    pub(super) fn start(&mut self, host: usize, opening: Vec<NetInput>) {
        self.listen(host, Reception::Accepts);
        for input in opening {
            self.tell(host, input);
        }
        self.set_alarm(host);
    }

    pub(super) fn stop(&mut self, host: usize) {
        self.node_mut(host).has_stopped = true;
        self.internet.close_all(host);
        self.listen(host, Reception::Refuses);
    }

    fn listen(&mut self, host: usize, reception: Reception) {
        let device = &self.node(host).device;
        let mesh = device.address.map(|address| (address.to_string(), Port::Mesh));
        let server = device.url.as_ref().map(|url| (url.to_string(), Port::Server));
        for (address, port) in mesh.into_iter().chain(server) {
            self.internet.listen(&address, Listener { host, port, reception });
        }
    }

    /// Cuts those of a host's connections for which this holds, given its end and the other host.
    pub(super) fn cut(&mut self, host: usize, is_cut: impl Fn(End, usize) -> bool) {
        let ends = self.internet.ends(host).filter(|&(end, other, _)| is_cut(end, other));
        for end in Vec::from_iter(ends.map(|(end, ..)| end)) {
            self.internet.cut(end);
        }
    }

    pub(super) fn run_until(&mut self, end: Instant) {
        if let Some(judge) = &mut self.judge {
            judge.observe(self.internet.now(), &self.hosts);
        }
        while let Some(event) = self.internet.next(end) {
            match event {
                Event::Wake(host) => self.wake(host),
                Event::Planned(Planned::Task { host, run, task }) if self.node(host).run == run => {
                    self.carry_out_task(host, *task);
                }
                Event::Planned(Planned::Message(end, message)) => {
                    self.on_link(end, LinkEvent::Received { link: end.link, message })
                }
                Event::Planned(Planned::Sleeper(host)) if self.node(host).backlog.is_some() => {
                    self.cut(host, |_, _| true);
                }
                Event::Planned(_) => {}
                Event::Read(end, _) | Event::Ping(end) if self.is_frozen(end) => {}
                Event::Ping(end) => self.internet.pong(end),
                Event::Accepted { end, from } if end.port == Port::Mesh => {
                    self.accept_peer(end, from)
                }
                Event::Accepted { end, .. } | Event::Connected(end) => {
                    self.on_socket(end, Socket::Connected { link: end.link });
                }
                Event::Read(end, bytes) => self.on_read(end, bytes),
                Event::Arriving { end, .. } if end.port == Port::Mesh || self.is_frozen(end) => {}
                Event::Arriving { end, read, held } => {
                    self.on_link(end, LinkEvent::Arriving { link: end.link, read, held })
                }
                Event::Closed(end) => {
                    self.on_socket(end, Socket::Closed { link: end.link, error: None })
                }
                Event::Pong(end) => {
                    self.on_link(end, LinkEvent::Arriving { link: end.link, read: 2, held: 0 })
                }
            }
        }
    }

    fn is_frozen(&self, end: End) -> bool {
        end.port == Port::Server && self.frozen.contains(&end.host)
    }

    fn wake(&mut self, host: usize) {
        let now = self.internet.now();
        let is_due = |wiring: &Self| wiring.deadline(host).is_some_and(|at| at <= now);
        if is_due(self) {
            self.tell(host, net::Input::Tick);
            assert!(!is_due(self), "a node's deadline is not in the future after a tick");
        }
        self.set_alarm(host);
    }

    fn deadline(&self, host: usize) -> Option<Instant> {
        let node = self.node(host);
        if !node.has_stopped && node.backlog.is_none() { node.net.next_deadline() } else { None }
    }

    fn set_alarm(&mut self, host: usize) {
        self.internet.wake_at(host, self.deadline(host));
    }

    #[cfg_attr(
        not(feature = "link"),
        allow(unused_variables, reason = "only an overlay cares who it is")
    )]
    fn accept_peer(&mut self, End { host, link, .. }: End, from: usize) {
        #[cfg(feature = "link")]
        if self.node(host).device.overlay.is_some() {
            // A node that does not listen still comes from an address group of its own.
            let [_, _, a, b] = (200 * 256 + from as u32).to_be_bytes();
            let from = self.node(from).device.address.unwrap_or(([a, b, 0, 1], 1).into());
            return self.tell(host, Socket::Accepted { link, from }.into());
        }
        let peer = Peer::new(PeerId(FIRST_ACCEPTED_PEER + link.0));
        self.tell(host, Socket::Attached { link, peer }.into());
    }

    fn on_read(&mut self, end: End, bytes: Bytes) {
        let wait = match &mut self.hosts[end.host] {
            Host::Relay(relay) => relay.enqueue(self.internet.now(), &bytes),
            _ => Duration::ZERO,
        };
        if wait.is_zero() {
            self.on_socket(end, Socket::Read { link: end.link, bytes });
        } else {
            self.internet.plan(wait, Planned::Message(end, bytes));
        }
    }

    fn on_socket(&mut self, end: End, socket: Socket) {
        let event = match socket {
            socket if end.port == Port::Mesh => return self.tell(end.host, socket.into()),
            Socket::Connected { link } => LinkEvent::LinkUp { link },
            Socket::Read { link, bytes: message } => LinkEvent::Received { link, message },
            _ => LinkEvent::LinkDown { link: end.link },
        };
        self.on_link(end, event);
    }

    /// Something has happened to a WebSocket.
    fn on_link(&mut self, end: End, event: LinkEvent) {
        let now = self.internet.now();
        let replies = match (&mut self.hosts[end.host], event) {
            (Host::Node(_), event) => {
                let input = if end.port == Port::Client {
                    Input::Client(event)
                } else {
                    Input::Server(event)
                };
                return self.input(end.host, input);
            }
            (Host::Client(inbox), LinkEvent::Received { message, .. }) => {
                return inbox.push(String::from_utf8_lossy(&message).into_owned());
            }
            (Host::Relay(relay), LinkEvent::LinkUp { link }) => Some(relay.connect(link)),
            (Host::Relay(relay), LinkEvent::Received { link, message }) => {
                relay.receive(now, link, &String::from_utf8_lossy(&message))
            }
            (Host::Relay(relay), LinkEvent::LinkDown { link }) => return relay.disconnect(link),
            _ => return,
        };
        self.show(end.host, Judge::on_message);
        match replies {
            Some(replies) => self.reply(end.host, replies),
            None => self.internet.cut(end),
        }
    }

    /// Sends a relay's messages.
    pub(super) fn reply(&mut self, host: usize, messages: Vec<(LinkId, String)>) {
        for (link, text) in messages {
            self.serve(End { host, port: Port::Server, link }, text);
        }
    }

    fn serve(&mut self, end: End, message: String) {
        if !self.is_frozen(end) {
            self.internet.write(end, message.into());
        }
    }

    fn input(&mut self, host: usize, input: Input) {
        self.tell(host, net::Input::Inner(software::Input::Provider(input)));
    }

    /// Gives a node an input, and then the news of the writes that come of it.
    pub(super) fn tell(&mut self, host: usize, input: NetInput) {
        if let Some(backlog) = &mut self.node_mut(host).backlog {
            return backlog.push(input);
        }
        let (now, mut inputs) = (self.now_at(host), VecDeque::from([input]));
        while let Some(input) = inputs.pop_front()
            && !self.node(host).has_stopped
        {
            for action in self.node_mut(host).net.handle_input(now, input) {
                inputs.extend(self.carry_out(host, action).map(NetInput::from));
            }
        }
        self.set_alarm(host);
    }

    fn carry_out(&mut self, host: usize, action: net::Action<Action>) -> Option<Socket> {
        if let (net::Action::Write { link, bytes }, Some(tap)) = (&action, &mut self.tap) {
            let is_open = self
                .internet
                .write(End { host, port: Port::Mesh, link: *link }, tap(bytes.clone()));
            return is_open.then_some(Socket::Written { link: *link, bytes: bytes.len() });
        }
        match self.internet.carry_out(host, action) {
            Ok(written) => return written,
            Err(net::Action::Inner(action)) => self.carry_out_inner(host, action),
            Err(net::Action::Log(news)) => self.node_mut(host).log.push(news),
            Err(_) => self.stop(host),
        }
        None
    }

    fn carry_out_inner(&mut self, host: usize, action: Action) {
        use client::Action as C;
        use server::Action as S;
        let node = self.node(host);
        let dialled = |link| End { host, port: Port::Client, link };
        let served = |link| End { host, port: Port::Server, link };
        match action {
            _ if node.device.has_disk && Disk::serves(&action) => {
                self.plan(host, DISK_TIME, Task::Disk(action))
            }
            Action::Client(C::Connect { link, url, .. }) => {
                let is_online = node.is_online;
                self.internet.dial(dialled(link), url.as_str());
                if !is_online {
                    self.internet.cut(dialled(link));
                }
            }
            Action::Client(C::Send { link, message }) => {
                _ = self.internet.write(dialled(link), message.into())
            }
            Action::Client(C::Ping { link }) => self.internet.ping(dialled(link)),
            Action::Client(C::Disconnect { link, .. }) => self.internet.close(dialled(link)),
            Action::Client(C::FetchInformation { relay, url, .. }) => {
                if let Some(document) = self.document(&url)
                    && node.is_online
                {
                    let answer = Input::Information { relay, document: document.into() };
                    self.plan(host, HTTP_TIME, Task::Tell(answer));
                }
            }
            Action::Client(C::Sign { relay, request, challenge, .. })
                if !node.device.has_signer =>
            {
                let signed = Input::Signed { relay, request, event: node.sign(&challenge) };
                self.plan(host, Duration::ZERO, Task::Tell(signed));
            }
            Action::Server(S::Send { link, message }) => self.serve(served(link), message),
            Action::Server(S::Ping { link }) => self.internet.ping(served(link)),
            Action::Server(S::Disconnect { link, .. }) => {
                self.internet.close(served(link));
                self.node_mut(host).news.push(action);
            }
            news => {
                self.show(host, |judge, view| judge.on_action(view, &news));
                self.node_mut(host).news.push(news);
            }
        }
    }

    /// The NIP-11 document of the relay at a URL, if that answers and has one.
    fn document(&self, url: &RelayUrl) -> Option<String> {
        let Listener { host, reception, .. } = self.internet.listener(url.as_str())?;
        match &self.hosts[host] {
            _ if reception != Reception::Accepts || self.frozen.contains(&host) => None,
            Host::Relay(relay) => relay.document(),
            Host::Node(node) => {
                serde_json::to_string(&node.net.inner().provider()?.config().relay_information()?)
                    .ok()
            }
            Host::Client(_) => None,
        }
    }

    fn plan(&mut self, host: usize, after: Duration, task: Task) {
        self.internet
            .plan(after, Planned::Task { host, run: self.node(host).run, task: task.into() });
    }

    fn carry_out_task(&mut self, host: usize, task: Task) {
        let now = self.now_at(host).unix;
        match task {
            Task::Tell(input) => self.input(host, input),
            Task::Disk(action) => {
                for answer in self.node_mut(host).disk.carry_out(now, action) {
                    self.input(host, answer);
                }
            }
        }
    }
}

//! Hosts with addresses, and the connections between them, on a virtual clock.
//!
//! Connecting takes a round trip. A host may have a bandwidth, which its connections share, and a
//! socket's buffer has no limit. What is written arrives in one piece, so a connection serves for a
//! WebSocket's messages as well as for a stream of bytes.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;
use core::ops::RangeInclusive;
use core::time::Duration;

use bytes::Bytes;

use super::agenda::Agenda;
use super::bottleneck::Bottleneck;
use crate::id::LinkId;
use crate::net::{self, Socket};
use crate::seed::Salt;
use crate::time::Instant;

const LATENCIES: RangeInclusive<Duration> = Duration::from_millis(10)..=Duration::from_millis(100);

/// The parts of a host that have connections, each under numbers of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Port {
    Mesh,
    /// The WebSockets that it dials.
    Client,
    /// Those that it accepts.
    Server,
}

/// One end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct End {
    pub(super) host: usize,
    pub(super) port: Port,
    pub(super) link: LinkId,
}

/// What becomes of a dial to a listener.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reception {
    Accepts,
    Refuses,
    /// There is no answer at all, which is the slowest way to fail.
    #[cfg_attr(not(feature = "link"), expect(dead_code, reason = "only nodes that join do this"))]
    Ignores,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Listener {
    pub(super) host: usize,
    pub(super) port: Port,
    pub(super) reception: Reception,
}

#[derive(Debug, Default)]
pub(super) struct Host {
    /// Nothing passes between hosts on different sides.
    pub(super) side: u8,
    pub(super) bytes_sent: u64,
    pub(super) bytes_received: u64,
    wake_at: Option<Instant>,
    /// By [`Way`], if it has a bandwidth.
    bottlenecks: Option<[Bottleneck<Packet>; 2]>,
}

#[derive(Clone, Copy, Debug)]
enum Way {
    Out,
    In,
}

/// What the owner of the hosts has to handle. `T` is what it has planned itself.
#[derive(Debug)]
pub(super) enum Event<T> {
    /// A host's deadline has come, unless that has moved since.
    Wake(usize),
    Accepted {
        end: End,
        from: usize,
    },
    Connected(End),
    Read(End, Bytes),
    /// `read` bytes have come, after which `held` are here of a write that is still arriving.
    Arriving {
        end: End,
        read: usize,
        held: usize,
    },
    Ping(End),
    Pong(End),
    Closed(End),
    Planned(T),
}

#[derive(Debug)]
struct Connection {
    /// The dialler's first. A dial that nobody has accepted has no second.
    ends: [Option<End>; 2],
    /// What was dialled, if anything.
    address: String,
    /// The dialler's, and that of the listener, if there is one.
    hosts: [usize; 2],
    latency: Duration,
    /// Whatever is on its way is lost.
    is_cut: bool,
}

#[derive(Debug)]
enum Packet {
    Syn,
    SynAck,
    Data(Bytes),
    Ping,
    Pong,
    Reset,
}

#[derive(Debug)]
enum Happening<T> {
    Wake(usize),
    /// At the host's bottleneck, if it has one.
    Reach {
        connection: usize,
        at: usize,
        packet: Packet,
    },
    Arrive {
        connection: usize,
        at: usize,
        packet: Packet,
    },
    /// A bottleneck has had its time for one packet.
    Pass(usize, Way),
    Planned(T),
}

#[derive(Debug)]
pub(super) struct Internet<T> {
    pub(super) hosts: Vec<Host>,
    listeners: BTreeMap<String, Listener>,
    /// Each pair of hosts is a seeded distance apart, within these.
    pub(super) latencies: RangeInclusive<Duration>,
    /// For each open end: its connection, and which end of that it is.
    sockets: BTreeMap<End, (usize, usize)>,
    connections: Vec<Connection>,
    distances: Salt,
    agenda: Agenda<Happening<T>>,
}

impl<T> Internet<T> {
    pub(super) fn new(distances: Salt) -> Self {
        let (hosts, listeners, sockets, connections) = Default::default();
        Self {
            hosts,
            listeners,
            latencies: LATENCIES,
            sockets,
            connections,
            distances,
            agenda: Agenda::new(),
        }
    }

    pub(super) fn now(&self) -> Instant {
        self.agenda.now()
    }

    /// When something may happen next.
    pub(super) fn next_time(&self) -> Option<Instant> {
        self.agenda.peek()
    }

    pub(super) fn add_host(&mut self) -> usize {
        self.hosts.push(Host::default());
        self.hosts.len() - 1
    }

    /// The same each way.
    pub(super) fn set_bandwidth(&mut self, host: usize, bytes_per_second: u64) {
        let new = || [Way::Out, Way::In].map(|_| Bottleneck::new(bytes_per_second, u64::MAX));
        for bottleneck in self.hosts[host].bottlenecks.get_or_insert_with(new) {
            bottleneck.bytes_per_second = bytes_per_second;
        }
    }

    pub(super) fn plan(&mut self, after: Duration, planned: T) {
        self.agenda.add(self.now() + after, Happening::Planned(planned));
    }

    /// An alarm that has become too early is left in place, for the owner to set again when it goes off.
    pub(super) fn wake_at(&mut self, host: usize, deadline: Option<Instant>) {
        let Some(at) = deadline.map(|at| at.max(self.now())) else { return };
        if self.hosts[host].wake_at.is_none_or(|planned| at < planned) {
            self.hosts[host].wake_at = Some(at);
            self.agenda.add(at, Happening::Wake(host));
        }
    }

    /// The next event, unless it comes after `end`. The clock is then at `end`.
    pub(super) fn next(&mut self, end: Instant) -> Option<Event<T>> {
        while let Some(happening) = self.agenda.next(end) {
            let event = match happening {
                Happening::Wake(host) => {
                    let now = self.now();
                    self.hosts[host].wake_at.take_if(|at| *at <= now).map(|_| Event::Wake(host))
                }
                Happening::Reach { connection, at, packet } => {
                    let packet = self.queue(Way::In, connection, at, packet);
                    packet.and_then(|packet| self.arrive(connection, at, packet))
                }
                Happening::Pass(host, way) => self.pass(host, way),
                Happening::Arrive { connection, at, packet } => self.arrive(connection, at, packet),
                Happening::Planned(planned) => Some(Event::Planned(planned)),
            };
            if event.is_some() {
                return event;
            }
        }
        self.skip_to(end);
        None
    }

    /// Whatever was due by then happens late.
    pub(super) fn skip_to(&mut self, time: Instant) {
        self.agenda.skip_to(time);
    }

    pub(super) fn listen(&mut self, address: &str, listener: Listener) {
        self.listeners.insert(resolve(address), listener);
    }

    pub(super) fn listener(&self, address: &str) -> Option<Listener> {
        self.listeners.get(&resolve(address)).copied()
    }

    /// An address without a listener refuses.
    pub(super) fn dial(&mut self, from: End, address: &str) {
        let to = self.listener(address).map_or(from.host, |listener| listener.host);
        let connection = self.lay([from.host, to], address.into());
        self.open(connection, 0, from);
        self.send(connection, 1, Packet::Syn);
    }

    /// Connects two hosts at once, and returns the ends. They have the same link.
    pub(super) fn attach(&mut self, hosts: [usize; 2], port: Port) -> [End; 2] {
        let connection = self.lay(hosts, String::new());
        let ends = hosts.map(|host| End { host, port, link: LinkId(connection as u64) });
        for (at, end) in ends.into_iter().enumerate() {
            self.open(connection, at, end);
        }
        ends
    }

    /// Does what a host's [`Net`](crate::net::Net) asks of a socket, and returns what to tell it of that.
    /// Any other action comes back.
    pub(super) fn carry_out<A>(
        &mut self,
        host: usize,
        action: net::Action<A>,
    ) -> Result<Option<Socket>, net::Action<A>> {
        let end = |link| End { host, port: Port::Mesh, link };
        match action {
            net::Action::Dial { link, address } => self.dial(end(link), &address),
            net::Action::Write { link, bytes } => {
                let written = Socket::Written { link, bytes: bytes.len() };
                return Ok(self.write(end(link), bytes).then_some(written));
            }
            net::Action::Close { link } => self.close(end(link)),
            other => return Err(other),
        }
        Ok(None)
    }

    /// Returns whether the end is open.
    pub(super) fn write(&mut self, end: End, bytes: Bytes) -> bool {
        let length = bytes.len() as u64;
        let is_open = self.send_from(end, Packet::Data(bytes));
        self.hosts[end.host].bytes_sent += if is_open { length } else { 0 };
        is_open
    }

    pub(super) fn ping(&mut self, end: End) {
        self.send_from(end, Packet::Ping);
    }

    pub(super) fn pong(&mut self, end: End) {
        self.send_from(end, Packet::Pong);
    }

    /// What has been written still arrives.
    pub(super) fn close(&mut self, end: End) {
        self.send_from(end, Packet::Reset);
        if let Some((connection, at)) = self.sockets.remove(&end) {
            self.connections[connection].ends[at] = None;
        }
    }

    /// What is on its way is lost, and each end notices a little later.
    pub(super) fn cut(&mut self, end: End) {
        if let Some(&(connection, _)) = self.sockets.get(&end)
            && !core::mem::replace(&mut self.connections[connection].is_cut, true)
        {
            for at in 0..2 {
                self.send(connection, at, Packet::Reset);
            }
        }
    }

    /// A host's ends that are open or opening, each with the host and the address that it leads to.
    pub(super) fn ends(&self, host: usize) -> impl Iterator<Item = (End, usize, &str)> {
        let first = End { host, port: Port::Mesh, link: LinkId(0) };
        let own = self.sockets.range(first..).take_while(move |(end, _)| end.host == host);
        let own = own.map(|(&end, &(connection, at))| (end, &self.connections[connection], at));
        let whole = own.filter(|(_, connection, _)| !connection.is_cut);
        whole.map(|(end, connection, at)| (end, connection.hosts[1 - at], &*connection.address))
    }

    /// Forgets a host's ends without a word to it, as when its process has died.
    pub(super) fn close_all(&mut self, host: usize) {
        let first = End { host, port: Port::Mesh, link: LinkId(0) };
        while let Some((&end, _)) =
            self.sockets.range(first..).next().filter(|(end, _)| end.host == host)
        {
            self.close(end);
        }
    }

    fn lay(&mut self, hosts @ [a, b]: [usize; 2], address: String) -> usize {
        let (least, most) = (*self.latencies.start(), *self.latencies.end());
        let distance = self.distances.mix(a.min(b) as u64, &(a.max(b) as u64).to_le_bytes());
        let spread = distance.checked_rem(most.saturating_sub(least).as_micros() as u64);
        let latency = least + Duration::from_micros(spread.unwrap_or(0));
        self.connections.push(Connection {
            ends: [None; 2],
            address,
            hosts,
            latency,
            is_cut: false,
        });
        self.connections.len() - 1
    }

    fn open(&mut self, connection: usize, at: usize, end: End) {
        self.connections[connection].ends[at] = Some(end);
        self.sockets.insert(end, (connection, at));
    }

    fn send_from(&mut self, end: End, packet: Packet) -> bool {
        let Some(&(connection, at)) = self.sockets.get(&end) else { return false };
        self.send(connection, 1 - at, packet);
        true
    }

    fn send(&mut self, connection: usize, at: usize, packet: Packet) {
        if let Some(packet) = self.queue(Way::Out, connection, at, packet) {
            self.travel(connection, at, packet);
        }
    }

    fn travel(&mut self, connection: usize, at: usize, packet: Packet) {
        let Connection { hosts: [a, b], latency, .. } = self.connections[connection];
        if self.hosts[a].side == self.hosts[b].side {
            self.agenda.add(self.now() + latency, Happening::Reach { connection, at, packet });
        }
    }

    /// Gives the packet back if it meets no bottleneck there.
    fn queue(&mut self, way: Way, connection: usize, at: usize, packet: Packet) -> Option<Packet> {
        let Connection { hosts, is_cut, .. } = self.connections[connection];
        let host = match way {
            Way::Out => hosts[1 - at],
            Way::In => hosts[at],
        };
        if is_cut {
            return Some(packet);
        }
        let Some(bottlenecks) = self.hosts[host].bottlenecks.as_mut() else {
            return Some(packet);
        };
        let bytes = if let Packet::Data(bytes) = &packet { bytes.len().max(1) } else { 1 };
        bottlenecks[way as usize].queue(LinkId((2 * connection + at) as u64), packet, bytes as u64);
        self.start_packet(host, way);
        None
    }

    fn start_packet(&mut self, host: usize, way: Way) {
        let bottlenecks = self.hosts[host].bottlenecks.as_mut();
        if let Some(takes) = bottlenecks.and_then(|both| both[way as usize].start_packet()) {
            self.agenda.add(self.now() + takes, Happening::Pass(host, way));
        }
    }

    fn pass(&mut self, host: usize, way: Way) -> Option<Event<T>> {
        let place = |LinkId(flow)| (flow as usize / 2, flow as usize % 2);
        let is_up = |flow| {
            let (connection, at) = place(flow);
            let Connection { is_cut, ends, .. } = self.connections[connection];
            !is_cut && ends[at].is_some()
        };
        let sent = self.hosts[host].bottlenecks.as_mut()?[way as usize].finish_packet(is_up);
        self.start_packet(host, way);
        let (connection, at) = place(sent.link);
        for packet in sent.records {
            match way {
                Way::Out => self.travel(connection, at, packet),
                Way::In => {
                    self.agenda.add(self.now(), Happening::Arrive { connection, at, packet })
                }
            }
        }
        if !matches!(way, Way::In) {
            return None;
        }
        let end = self.connections[connection].ends[at]?;
        Some(Event::Arriving { end, read: sent.bytes as usize, held: sent.unfinished as usize })
    }

    fn arrive(&mut self, connection: usize, at: usize, packet: Packet) -> Option<Event<T>> {
        let Connection { ends, is_cut, .. } = self.connections[connection];
        match (packet, ends[at]) {
            (Packet::Reset, Some(end)) => {
                self.connections[connection].ends[at] = None;
                self.sockets.remove(&end);
                Some(Event::Closed(end))
            }
            _ if is_cut => None,
            (Packet::Syn, _) => self.receive(connection),
            (Packet::SynAck, Some(end)) => Some(Event::Connected(end)),
            (Packet::Data(bytes), Some(end)) => {
                self.hosts[end.host].bytes_received += bytes.len() as u64;
                Some(Event::Read(end, bytes))
            }
            (Packet::Ping, Some(end)) => Some(Event::Ping(end)),
            (Packet::Pong, Some(end)) => Some(Event::Pong(end)),
            _ => None,
        }
    }

    /// A dial has arrived.
    fn receive(&mut self, connection: usize) -> Option<Event<T>> {
        let Connection { ref address, hosts: [from, _], .. } = self.connections[connection];
        match self.listener(address) {
            Some(Listener { host, port, reception: Reception::Accepts }) => {
                let end = End { host, port, link: LinkId(connection as u64) };
                self.open(connection, 1, end);
                self.send(connection, 0, Packet::SynAck);
                return Some(Event::Accepted { end, from });
            }
            Some(Listener { reception: Reception::Ignores, .. }) => {}
            _ => self.send(connection, 0, Packet::Reset),
        }
        None
    }
}

/// All hosts share one loopback address, as the processes of a test do.
fn resolve(address: &str) -> String {
    address.trim_end_matches('/').replace("localhost:", "127.0.0.1:")
}

//! Providers on byte streams, plain and secure, under a driver that only moves bytes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::SocketAddr;

use nostr_sansio::membership::Contact;
use nostr_sansio::net::{Action, Input, Net, News, Peer, Reason, Socket};
use nostr_sansio::overlay::{self, Overlay};
use nostr_sansio::provider::{self, Config, Provider};
use nostr_sansio::router::Query;
use nostr_sansio::{Filter, LinkId, Machine, PeerId, RequestId, Seed, VerifiedEvent};

use crate::secret;
use common::{at_ms, note, public_key, sized_note, to_mesh};

fn address(host: usize) -> SocketAddr {
    SocketAddr::from(([11, host as u8, 0, 1], 7_368))
}

#[derive(Clone, Copy, PartialEq)]
enum Listener {
    Plain,
    Secure,
    Refuses,
    Hangs,
}

struct Host {
    net: Net<Provider>,
    listener: Listener,
    reports_writes: bool,
    /// Its open sockets and dials, each with its other end if it has one.
    sockets: BTreeMap<LinkId, Option<(usize, LinkId)>>,
    dialled_at: Vec<u64>,
    stopped_at: Vec<u64>,
    log: Vec<News>,
    delivered: Vec<VerifiedEvent>,
}

struct World {
    ms: u64,
    hosts: Vec<Host>,
    /// Writes are read, and reported, in parts of this size.
    segment: usize,
    queue: VecDeque<(usize, Input<provider::Input>)>,
    last_number: u64,
}

impl World {
    /// Each host subscribes to everything. Secure ones join through the first.
    fn new(listeners: &[Listener]) -> Self {
        let (hosts, queue) = Default::default();
        let mut world = Self { ms: 0, hosts, segment: 1_400, queue, last_number: 0 };
        for (n, &listener) in listeners.iter().enumerate() {
            let seed = Seed::insecure(n as u64);
            let mut net =
                Net::new(Provider::new(Config::default().with_mesh(), seed).unwrap(), seed);
            if listener == Listener::Secure {
                let mut config = overlay::Config::default();
                config.membership.listen = Some(address(n));
                let first = Contact { key: public_key(0), address: address(0) };
                config.membership.join.extend((n > 0).then_some(first));
                let seed = Seed::insecure(100 + n as u64);
                net.set_overlay(Overlay::new(config, &secret(n as u64), seed).unwrap()).unwrap();
            }
            let (sockets, dialled_at, stopped_at, log, delivered) = Default::default();
            let reports_writes = true;
            world.hosts.push(Host {
                net,
                listener,
                reports_writes,
                sockets,
                dialled_at,
                stopped_at,
                log,
                delivered,
            });
            let (request, query) = (RequestId(0), Query::new([Filter::new()]));
            world.tell(n, Input::Inner(provider::Input::Subscribe { request, query }));
        }
        world
    }

    fn dial(&mut self, from: usize, to: usize) {
        let (peer, address) = (Peer::new(PeerId(to as u64)), address(to).to_string());
        self.tell(from, Input::Dial { peer, address });
    }

    fn publish(&mut self, host: usize, events: &[VerifiedEvent]) {
        for event in events {
            let request = RequestId(self.number());
            self.tell(host, Input::Inner(provider::Input::publish(request, event.clone())));
        }
    }

    fn has_each_once(&self, host: usize, events: &[VerifiedEvent]) -> bool {
        let ids =
            |events: &[VerifiedEvent]| BTreeSet::from_iter(events.iter().map(VerifiedEvent::id));
        let delivered = &self.hosts[host].delivered;
        delivered.len() == events.len() && ids(delivered) == ids(events)
    }

    fn reasons(&self, host: usize) -> Vec<Reason> {
        let reason = |news: &News| match news {
            News::Down { reason, .. } | News::NoLink { reason, .. } => Some(reason.clone()),
            _ => None,
        };
        self.hosts[host].log.iter().filter_map(reason).collect()
    }

    fn number(&mut self) -> u64 {
        self.last_number += 1;
        1_000 + self.last_number
    }

    fn wait(&mut self, ms: u64) {
        let end = self.ms + ms;
        let due = |host: &Host| Some(host.net.next_deadline()?.as_micros().div_ceil(1_000));
        loop {
            let deadlines = self.hosts.iter().enumerate().filter_map(|(n, it)| Some((due(it)?, n)));
            let Some((at, host)) = deadlines.min().filter(|&(at, _)| at <= end) else { break };
            self.ms = self.ms.max(at);
            self.tell(host, Input::Tick);
        }
        self.ms = end;
    }

    fn tell(&mut self, host: usize, input: Input<provider::Input>) {
        self.queue.push_back((host, input));
        while let Some((host, input)) = self.queue.pop_front() {
            let (now, is_tick, net) =
                (at_ms(self.ms), input == Input::Tick, &mut self.hosts[host].net);
            let actions = net.handle_input(now, input);
            assert!(
                !is_tick || net.next_deadline().is_none_or(|at| at > now.monotonic),
                "it spins"
            );
            actions.into_iter().for_each(|action| self.carry_out(host, action));
        }
    }

    fn carry_out(&mut self, host: usize, action: Action<provider::Action>) {
        match action {
            Action::Dial { link, address, .. } => self.connect(host, link, &address),
            Action::Write { link, bytes, .. } => {
                let (other, theirs) = self.hosts[host].sockets[&link].expect("it has connected");
                for part in bytes.chunks(self.segment).map(|part| bytes.slice_ref(part)) {
                    if self.hosts[host].reports_writes {
                        self.queue
                            .push_back((host, Socket::Written { link, bytes: part.len() }.into()));
                    }
                    self.queue
                        .push_back((other, Socket::Read { link: theirs, bytes: part }.into()));
                }
            }
            Action::Close { link, .. } => {
                let ends = self.hosts[host].sockets.remove(&link).expect("a link is closed once");
                if let Some((other, link)) = ends {
                    self.queue.push_back((other, Socket::Closed { link, error: None }.into()));
                }
            }
            Action::Stopped => self.hosts[host].stopped_at.push(self.ms),
            Action::Log(news) => self.hosts[host].log.push(news),
            Action::Inner(provider::Action::Deliver { event, .. }) => {
                self.hosts[host].delivered.push(event);
            }
            _ => {}
        }
    }

    fn connect(&mut self, host: usize, link: LinkId, to: &str) {
        let other = (0..self.hosts.len()).find(|n| address(*n).to_string() == to).unwrap();
        let theirs = LinkId(self.number());
        self.hosts[host].dialled_at.push(self.ms);
        self.hosts[host].sockets.insert(link, None);
        let arrival = match self.hosts[other].listener {
            Listener::Plain => Socket::Attached { link: theirs, peer: Peer::new(PeerId(theirs.0)) },
            Listener::Secure => Socket::Accepted { link: theirs, from: address(host) },
            Listener::Refuses => {
                return self.queue.push_back((host, Socket::Closed { link, error: None }.into()));
            }
            Listener::Hangs => return,
        };
        self.hosts[host].sockets.insert(link, Some((other, theirs)));
        self.hosts[other].sockets.insert(theirs, Some((host, link)));
        self.queue.push_back((host, Socket::Connected { link }.into()));
        self.queue.push_back((other, arrival.into()));
    }
}

fn large_and_small() -> Vec<VerifiedEvent> {
    (0..20).map(|n| if n % 2 == 0 { note(n) } else { sized_note(n, 100_000) }).collect()
}

#[test]
fn every_event_crosses_a_plain_link_however_the_bytes_are_cut() {
    for segment in [7, 1_400, usize::MAX] {
        let (mut world, events) = (World::new(&[Listener::Plain; 2]), large_and_small());
        world.segment = segment;
        world.dial(0, 1);
        world.publish(0, &events);
        world.wait(120_000);
        assert!(world.has_each_once(1, &events) && world.reasons(0).is_empty());
        let [sender, receiver] = [0, 1].map(|n| world.hosts[n].net.traffic());
        assert!(sender.bytes_written == receiver.bytes_read && sender.bytes_written > 1_000_000);
    }
}

#[test]
fn providers_join_through_one_address_and_all_get_every_event() {
    let (mut world, events) = (World::new(&[Listener::Secure; 6]), large_and_small());
    world.wait(30_000);
    world.publish(5, &events);
    world.wait(120_000);
    for n in 0..6 {
        assert!(world.has_each_once(n, &events), "host {n}");
        assert!(world.hosts[n].net.peers().count() > 1);
    }
}

#[test]
fn a_peer_is_dialled_ever_more_slowly_and_at_once_when_the_network_is_back() {
    let mut world = World::new(&[Listener::Plain, Listener::Refuses]);
    world.dial(0, 1);
    world.wait(100_000);
    let gaps = Vec::from_iter(world.hosts[0].dialled_at.windows(2).map(|at| at[1] - at[0]));
    assert!(
        gaps[0] <= 100 && gaps[7..].iter().all(|gap| (5_000..=10_000).contains(gap)),
        "{gaps:?}"
    );

    world.hosts[1].listener = Listener::Plain;
    world.tell(0, Input::NetworkUp);
    assert_eq!(world.hosts[0].net.peers().count(), 1);
    world.wait(20_000);
    world.tell(0, Input::Disconnect { peer: PeerId(1) });
    assert_eq!(world.hosts[0].net.peers().count(), 0);
    world.wait(100);
    assert_eq!(world.hosts[0].net.peers().count(), 1);
}

#[test]
fn a_dial_that_hangs_is_given_up_and_made_again() {
    let mut world = World::new(&[Listener::Plain, Listener::Hangs]);
    world.dial(0, 1);
    world.wait(9_999);
    assert_eq!(world.reasons(0), []);
    world.hosts[1].listener = Listener::Plain;
    world.wait(101);
    assert_eq!(world.reasons(0), [Reason::TimedOut]);
    assert_eq!((world.hosts[0].net.peers().count(), world.hosts[0].sockets.len()), (1, 1));
}

#[test]
fn a_driver_that_does_not_report_its_writes_is_told() {
    for listener in [Listener::Plain, Listener::Secure] {
        let mut world = World::new(&[listener; 2]);
        world.hosts[1].reports_writes = false;
        if listener == Listener::Plain {
            world.dial(1, 0);
        }
        world.wait(63_000);
        assert!(world.reasons(1).contains(&Reason::Stalled), "{:?}", world.hosts[1].log);
    }
}

#[test]
fn a_shutdown_waits_for_peers_to_fetch_and_ends_once() {
    let mut alone = World::new(&[Listener::Plain]);
    alone.tell(0, Input::ShutDown);
    assert_eq!(alone.hosts[0].stopped_at, [0]);

    let mut world = World::new(&[Listener::Plain; 2]);
    world.dial(0, 1);
    world.wait(1_000);
    let tell_peer = |world: &mut World, input| world.tell(1, Input::Inner(to_mesh(input)));
    tell_peer(&mut world, nostr_sansio::mesh::Input::PauseFetching);
    let events = large_and_small();
    world.publish(0, &events);
    world.tell(0, Input::ShutDown);
    world.wait(400);
    tell_peer(&mut world, nostr_sansio::mesh::Input::ResumeFetching);
    world.wait(20_000);
    assert!(world.has_each_once(1, &events));
    assert!(
        matches!(world.hosts[0].stopped_at[..], [1_900..3_000]),
        "{:?}",
        world.hosts[0].stopped_at
    );
}

#[test]
fn a_record_that_stalls_ends_its_link() {
    let mut world = World::new(&[Listener::Plain; 2]);
    world.dial(0, 1);
    world.wait(5_000);
    let link = *world.hosts[1].sockets.keys().next().unwrap();
    world.tell(1, Socket::Read { link, bytes: "\0\0\x01\0[".into() }.into());
    world.wait(29_000);
    assert_eq!(world.reasons(1), []);
    world.wait(3_000);
    assert_eq!(world.reasons(1), [Reason::Overdue]);
}

//! iroh-gossip's sans-IO core as a node of the simulator, with its default timers.
//!
//! It is held to the scenario's graph: its membership protocol may only greet a neighbour, and so
//! opens no other link. An event travels as its JSON, in one topic.

use std::collections::BTreeMap;
use std::time::Duration;

use iroh_gossip::proto::state::MessageKind;
use iroh_gossip::proto::topic::{InEvent, Message, OutEvent, State, Timer};
use iroh_gossip::proto::{Command, Config, Event, Scope};
use nostr_sansio::mesh::Input;
use nostr_sansio::sim::{Attack, Effect, Node, Setup};
use nostr_sansio::{Bytes, Instant, LinkId, Now};
use rand::SeedableRng;
use rand::rngs::StdRng;

/// As the simulator's own late nodes have it.
const LATENESS: Duration = Duration::from_secs(2);

pub struct Gossip {
    state: State<u64, StdRng>,
    started: n0_future::time::Instant,
    links: BTreeMap<u64, LinkId>,
    peers: BTreeMap<LinkId, u64>,
    agenda: BTreeMap<(Instant, u64), Task>,
    tasks: u64,
    late_from: Option<Instant>,
}

enum Task {
    Timer(Timer<u64>),
    Late(Effect),
}

impl Gossip {
    /// `None` if the node has an attack that is not about serving late.
    pub fn new(setup: &Setup) -> Option<Self> {
        let mut config = Config::default();
        config.membership.active_view_capacity = setup.degree;
        config.max_message_size = setup.config.max_event_bytes;
        let rng = StdRng::seed_from_u64(setup.seed);
        Some(Self {
            state: State::with_rng(setup.node as u64, None, config, rng),
            started: n0_future::time::Instant::now(),
            links: BTreeMap::new(),
            peers: BTreeMap::new(),
            agenda: BTreeMap::new(),
            tasks: 0,
            late_from: match setup.attack {
                None => None,
                Some(Attack::ServeLate) => Some(Instant::ZERO),
                Some(Attack::DefectToLate) => Some(setup.measure_from),
                Some(_) => return None,
            },
        })
    }

    /// `neighbour` is the one peer that membership messages may go to.
    fn step(
        &mut self,
        now: Instant,
        event: InEvent<u64>,
        neighbour: Option<u64>,
        out: &mut Vec<Effect>,
    ) {
        let clock = self.started + now.duration_since(Instant::ZERO);
        for event in Vec::from_iter(self.state.handle(event, clock)) {
            match event {
                OutEvent::SendMessage(to, Message::Swarm(_)) if Some(to) != neighbour => {}
                OutEvent::SendMessage(to, message) => self.send(now, to, &message, out),
                OutEvent::ScheduleTimer(delay, timer @ Timer::Gossip(_)) => {
                    self.schedule(now + delay, Task::Timer(timer));
                }
                OutEvent::EmitEvent(Event::Received(received)) => {
                    out.push(Effect::Deliver(String::from_utf8_lossy(&received.content).into()));
                }
                _ => {}
            }
        }
    }

    fn send(&mut self, now: Instant, to: u64, message: &Message<u64>, out: &mut Vec<Effect>) {
        let Some(&link) = self.links.get(&to) else { return };
        let record = postcard::to_allocvec(message).expect("a message is plain data");
        let effect = Effect::Send(link, record.into());
        if matches!(message.kind(), MessageKind::Data)
            && self.late_from.is_some_and(|from| from <= now)
        {
            self.schedule(now + LATENESS, Task::Late(effect));
        } else {
            out.push(effect);
        }
    }

    fn schedule(&mut self, at: Instant, task: Task) {
        self.tasks += 1;
        self.agenda.insert((at, self.tasks), task);
    }
}

impl Node for Gossip {
    fn handle(&mut self, now: Now, input: Input, out: &mut Vec<Effect>) {
        let now = now.monotonic;
        match input {
            Input::LinkUp { link, peer, .. } => {
                self.links.insert(peer.0, link);
                self.peers.insert(link, peer.0);
                self.step(now, InEvent::Command(Command::Join(vec![peer.0])), Some(peer.0), out);
            }
            Input::LinkDown { link } => {
                if let Some(peer) = self.peers.remove(&link) {
                    self.links.remove(&peer);
                    self.step(now, InEvent::PeerDisconnected(peer), None, out);
                }
            }
            Input::Record { link, record } => {
                let message = postcard::from_bytes(&record).expect("every node is iroh-gossip");
                let peer = self.peers[&link];
                self.step(now, InEvent::RecvMessage(peer, message), Some(peer), out);
            }
            Input::Publish { event, .. } => {
                let json = Bytes::copy_from_slice(event.as_json().as_bytes());
                self.step(now, InEvent::Command(Command::Broadcast(json, Scope::Swarm)), None, out);
            }
            Input::Tick => {
                while let Some(due) = self.agenda.first_entry().filter(|task| task.key().0 <= now) {
                    match due.remove() {
                        Task::Timer(timer) => {
                            self.step(now, InEvent::TimerExpired(timer), None, out)
                        }
                        Task::Late(effect) => out.push(effect),
                    }
                }
            }
            _ => {}
        }
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.agenda.first_key_value().map(|((at, _), _)| *at)
    }
}

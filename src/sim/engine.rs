//! The loop: takes the next happening, steps the node that it concerns, and checks the outcome.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;
use core::any::Any;
use core::panic::AssertUnwindSafe;
use core::time::Duration;

use bytes::Bytes;
use rand::RngExt;
use rand_chacha::ChaCha8Rng;

use super::agenda::Agenda;
use super::bottleneck::{Bottleneck, framed_bytes};
use super::happening::Happening;
use super::links::Connections;
use super::node::Build;
use super::plan::Plan;
use super::preverified::Preverified;
use super::tally::Tally;
use super::workload::EPOCH;
use super::{Attack, Effect, Error, Failure, Gauge, Links, Node, Report, Scenario, Violation};
use crate::error::Excerpt;
use crate::id::{LinkId, PeerId, RequestId};
use crate::mesh::{Input, Offence, Snapshot};
use crate::time::{Instant, Now};

const HAPPENINGS_PER_PROGRESS_CALL: u64 = 8_192;

pub(super) struct Engine<'a, 'b> {
    pub(super) scenario: &'a Scenario,
    pub(super) plan: &'a Plan,
    pub(super) build: &'a mut Build<'b>,
    pub(super) preverified: Preverified,
    pub(super) agenda: Agenda<Happening>,
    pub(super) connections: Connections<'a>,
    pub(super) hosts: Vec<Host>,
    pub(super) tally: Tally<'a>,
    /// The node whose code ran last, and so the one to blame.
    pub(super) current: usize,
    pub(super) churn: ChaCha8Rng,
    loss: ChaCha8Rng,
    effects: Vec<Effect>,
    gauges: Vec<Gauge>,
}

/// The place where one node runs.
#[derive(Default)]
pub(super) struct Host {
    /// `None` while it restarts.
    pub(super) node: Option<Box<dyn Node>>,
    pub(super) starts: u32,
    pub(super) snapshot: Option<Snapshot>,
    /// The publications that have come due while it was away.
    pub(super) overdue: Vec<usize>,
    wake_at: Option<Instant>,
    uplink: Option<Bottleneck<Bytes>>,
}

impl<'a, 'b> Engine<'a, 'b> {
    pub(super) fn new(scenario: &'a Scenario, plan: &'a Plan, build: &'a mut Build<'b>) -> Self {
        let shared =
            if scenario.share_signature_checks { &plan.publications[..] } else { &[] }.iter();
        let mut hosts = Vec::from_iter((0..scenario.nodes).map(|_| Host::default()));
        let Links { uplinks, send_queue_bytes, .. } = scenario.links;
        for &node in &plan.uplinks {
            hosts[node].uplink =
                uplinks.map(|up| Bottleneck::new(up.bytes_per_second, send_queue_bytes));
        }
        Self {
            scenario,
            plan,
            build,
            preverified: Preverified::new(
                shared.map(|p| (p.event.id(), p.event.clone())).collect(),
            ),
            agenda: Agenda::new(),
            connections: Connections::new(&plan.graph, &scenario.links),
            hosts,
            tally: Tally::new(scenario, plan),
            current: 0,
            churn: scenario.rng("churn"),
            loss: scenario.rng("loss"),
            effects: Vec::new(),
            gauges: Vec::new(),
        }
    }

    pub(super) fn run(mut self, progress: &mut dyn FnMut(f64)) -> Result<Report, Error> {
        // A panic is a failure like any other, and is only of use with its seed and its node.
        std::panic::catch_unwind(AssertUnwindSafe(|| self.play(progress)))
            .unwrap_or_else(|panic| Err(self.fail(Violation::Panic(panic_message(&*panic)))))?;
        Ok(self.tally.report())
    }

    fn play(&mut self, progress: &mut dyn FnMut(f64)) -> Result<(), Error> {
        self.schedule_network();
        for (number, entry) in self.plan.publications.iter().enumerate() {
            for &node in &entry.nodes {
                self.agenda.add(Instant::ZERO + entry.at, Happening::Publish(number, node));
            }
        }
        let end = Instant::ZERO + self.plan.calm_from + self.scenario.settle;
        let mut count = 0_u64;
        while let Some(happening) = self.agenda.next(end) {
            self.happen(happening)?;
            count += 1;
            if count.is_multiple_of(HAPPENINGS_PER_PROGRESS_CALL) {
                progress(self.elapsed().div_duration_f64(self.plan.calm_from).min(1.0));
            }
        }
        for node in 0..self.hosts.len() {
            self.audit(node);
        }
        Ok(())
    }

    fn happen(&mut self, happening: Happening) -> Result<(), Error> {
        match happening {
            Happening::Arrive { link, node, record } if self.connections.edge(link).is_some() => {
                self.tally.received(node, &record);
                return self.step(node, Input::Record { link, record });
            }
            Happening::Arrive { .. } => self.tally.lost(),
            Happening::Wake(node) => return self.wake(node),
            Happening::Drain { link, node } => return self.drain(link, node),
            Happening::PacketSent(node) => return self.finish_packet(node),
            Happening::Publish(number, node) => return self.publish(number, node),
            Happening::Subscribe(number) => {
                let (request, filters) = (glance_id(number), self.scenario.glances.filters.clone());
                let node = self.plan.glances[number].node;
                return self.step(node, Input::Subscribe { request, filters });
            }
            Happening::Cancel(number) => {
                let request = glance_id(number);
                return self.step(self.plan.glances[number].node, Input::Cancel { request });
            }
            Happening::Dial(edge) => return self.dial(edge),
            Happening::Notice { link, node } => return self.step(node, Input::LinkDown { link }),
            Happening::BreakSomeLink => self.break_some_link(),
            Happening::Partition(number) => self.partition(number),
            Happening::Stop(node) => self.stop(node),
            Happening::Start(node) => return self.start(node),
        }
        Ok(())
    }

    pub(super) fn publish(&mut self, number: usize, publisher: usize) -> Result<(), Error> {
        let plan = self.plan;
        let entry = &plan.publications[number];
        if self.hosts[publisher].node.is_none() {
            self.hosts[publisher].overdue.push(number);
            return Ok(());
        }
        let input =
            Input::Publish { request: RequestId(number as u64), event: entry.event.clone() };
        self.tally.published(self.elapsed(), number, publisher);
        for (node, attack) in plan.attacks.iter().enumerate() {
            if node == publisher || *attack == Some(Attack::NeverServeForewarned) {
                self.step(node, input.clone())?;
            }
        }
        Ok(())
    }

    /// Gives a node one input, carries out what it does, and checks it.
    pub(super) fn step(&mut self, node: usize, input: Input) -> Result<(), Error> {
        let now = Now::new(self.elapsed(), EPOCH + self.elapsed());
        let Some(running) = &mut self.hosts[node].node else { return Ok(()) };
        self.current = node;
        let mut effects = core::mem::take(&mut self.effects);
        running.handle(now, input, &mut effects);
        let mut congested = Vec::new();
        for effect in effects.drain(..) {
            self.carry_out(node, effect, &mut congested).map_err(|broken| self.fail(broken))?;
        }
        self.effects = effects;
        if let Some(running) = &self.hosts[node].node
            && self.plan.is_honest(node)
        {
            self.gauges.clear();
            running.gauges(&mut self.gauges);
            self.tally.measured(&self.gauges).map_err(|broken| self.fail(broken))?;
        }
        self.set_alarm(node);
        for link in congested {
            if self.hosts[node].uplink.is_none() {
                self.agenda.add(now.monotonic, Happening::Drain { link, node });
            }
            self.step(node, Input::Congested { link })?;
        }
        Ok(())
    }

    fn carry_out(
        &mut self,
        node: usize,
        effect: Effect,
        congested: &mut Vec<LinkId>,
    ) -> Result<(), Violation> {
        match effect {
            Effect::Send(link, record) => congested.extend(self.send(node, link, record)),
            Effect::Disconnect(link) => {
                if let Some((edge, _)) = self.connections.end(link, node) {
                    self.break_link(edge);
                }
            }
            _ if !self.plan.is_honest(node) => {}
            Effect::Deliver(json) => self.tally.delivered(self.elapsed(), node, &json)?,
            Effect::Charge(peer, reason) => self.tally.charged(peer, reason)?,
            Effect::Refuse(request) => self.tally.refused(request),
            Effect::Unserved(peer) if self.is_blameless(node, peer) => {
                self.tally.charged(peer, Excerpt::new(Offence::Unserved))?;
            }
            Effect::Unserved(peer) => self.tally.unserved(peer),
            Effect::Admit(..) => {}
        }
        Ok(())
    }

    /// Whether a peer keeps its offers, and no fault of the link can have kept an event from `node`.
    fn is_blameless(&self, node: usize, peer: PeerId) -> bool {
        let graph = &self.plan.graph;
        // A request that a break has cut off can stay open for `route_ttl` after the last asking.
        let lately = self.scenario.config.route_ttl.saturating_mul(2);
        graph.incident[node].iter().any(|&edge| {
            let other = graph.edges[edge].other_end(node);
            PeerId(other as u64) == peer
                && self.plan.is_honest(other)
                && self.hosts[other].node.as_ref().is_some_and(|other| other.keeps_its_offers())
                && self.connections.is_sound(self.agenda.now(), edge, lately)
        })
    }

    /// Returns the link if this record congests it.
    fn send(&mut self, node: usize, link: LinkId, record: Bytes) -> Option<LinkId> {
        let bytes = framed_bytes(&record);
        self.tally.sent(self.elapsed(), node, bytes);
        let Some(uplink) = &mut self.hosts[node].uplink else {
            return self.transmit(node, link, record);
        };
        let congests = uplink.queue(link, record, bytes);
        self.start_packet(node);
        congests.then_some(link)
    }

    fn start_packet(&mut self, node: usize) {
        if let Some(takes) = self.hosts[node].uplink.as_mut().and_then(Bottleneck::start_packet) {
            self.agenda.add(self.agenda.now() + takes, Happening::PacketSent(node));
        }
    }

    fn finish_packet(&mut self, node: usize) -> Result<(), Error> {
        let uplink = self.hosts[node].uplink.as_mut().expect("it has sent a packet");
        let sent = uplink.finish_packet(|link| self.connections.edge(link).is_some());
        for record in sent.records {
            self.transmit(node, sent.link, record);
        }
        self.start_packet(node);
        if sent.ends_congestion {
            self.step(node, Input::Drained { link: sent.link })?;
        }
        Ok(())
    }

    /// Puts a record on its link, and returns the link if that congests it.
    fn transmit(&mut self, node: usize, link: LinkId, record: Bytes) -> Option<LinkId> {
        let bytes = framed_bytes(&record);
        let transit = self.connections.transmit(self.agenda.now(), link, node, bytes);
        let vanishes = self.loss.random_bool(self.scenario.links.silent_loss);
        match &transit {
            // The upgrade relies on a stream's order: its marker has to come before what follows.
            Some(transit) if !vanishes || transit.is_first && self.scenario.config.upgrade => {
                let arrival = Happening::Arrive { link, node: transit.to, record };
                self.agenda.add(transit.arrives_at, arrival);
            }
            _ => {
                self.connections.note_silent_loss(link);
                self.tally.lost();
            }
        }
        transit?.congests.then_some(link)
    }

    fn drain(&mut self, link: LinkId, node: usize) -> Result<(), Error> {
        match self.connections.drain(self.agenda.now(), link, node) {
            Some(at) if at <= self.agenda.now() => return self.step(node, Input::Drained { link }),
            Some(at) => self.agenda.add(at, Happening::Drain { link, node }),
            None => {}
        }
        Ok(())
    }

    fn deadline(&self, node: usize) -> Option<Instant> {
        self.hosts[node].node.as_ref()?.next_deadline()
    }

    /// An alarm that has become too early is left in place, and set again when it goes off.
    pub(super) fn set_alarm(&mut self, node: usize) {
        let Some(at) = self.deadline(node).map(|at| at.max(self.agenda.now())) else { return };
        if self.hosts[node].wake_at.is_none_or(|set| at < set) {
            self.hosts[node].wake_at = Some(at);
            self.agenda.add(at, Happening::Wake(node));
        }
    }

    fn wake(&mut self, node: usize) -> Result<(), Error> {
        let now = self.agenda.now();
        if self.hosts[node].wake_at.take_if(|set| *set == now).is_none() {
            return Ok(());
        }
        let is_due = |engine: &Self| engine.deadline(node).is_some_and(|deadline| deadline <= now);
        if is_due(self) {
            self.step(node, Input::Tick)?;
            if is_due(self) {
                return Err(self.fail(Violation::StuckDeadline));
            }
        }
        self.set_alarm(node);
        Ok(())
    }

    pub(super) fn audit(&mut self, node: usize) {
        self.current = node;
        if let Some(running) = &self.hosts[node].node {
            running.audit();
        }
    }

    pub(super) fn elapsed(&self) -> Duration {
        self.agenda.now().duration_since(Instant::ZERO)
    }

    fn fail(&self, violation: Violation) -> Error {
        let (seed, node, at) = (self.scenario.seed, self.current, self.elapsed());
        Failure { seed, node, at, violation }.into()
    }
}

/// Above those of the publications.
fn glance_id(number: usize) -> RequestId {
    RequestId((1 << 32) + number as u64)
}

fn panic_message(panic: &(dyn Any + Send)) -> Excerpt {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    Excerpt::new(text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message"))
}

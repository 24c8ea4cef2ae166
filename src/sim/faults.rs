//! Links and nodes going down and coming up.

use alloc::format;
use core::time::Duration;

use rand::RngExt;

use super::attack::portion;
use super::engine::Engine;
use super::happening::Happening;
use super::workload::MAX_TIME;
use super::{Error, Partition, Setup};
use crate::id::PeerId;
use crate::mesh::{Input, LinkPolicy};
use crate::time::Instant;

impl Engine<'_, '_> {
    pub(super) fn schedule_network(&mut self) {
        let mut add = |at: Duration, happening| self.agenda.add(Instant::ZERO + at, happening);
        for node in 0..self.hosts.len() {
            add(Duration::ZERO, Happening::Start(node));
        }
        for edge in 0..self.plan.graph.edges.len() {
            add(Duration::ZERO, Happening::Dial(edge));
        }
        for &(at, node) in &self.plan.restarts {
            add(at, Happening::Stop(node));
        }
        for (number, glance) in self.plan.glances.iter().enumerate() {
            add(glance.from, Happening::Subscribe(number));
            add(glance.until, Happening::Cancel(number));
        }
        for (number, partition) in self.scenario.partitions.iter().enumerate() {
            add(partition.at, Happening::Partition(number));
        }
        self.schedule_break();
    }

    pub(super) fn start(&mut self, node: usize) -> Result<(), Error> {
        let mut config = self.scenario.config.clone();
        config.filters = self.plan.filters[node].clone();
        if self.scenario.favours_workload {
            let workload = &self.plan.publications[..self.plan.workload_events];
            config.favoured_authors.extend(workload.iter().map(|entry| entry.event.author()));
        }
        let host = &mut self.hosts[node];
        self.current = node;
        host.starts += 1;
        host.node = Some((self.build)(Setup {
            node,
            degree: self.plan.graph.incident[node].len(),
            attack: self.plan.attacks[node],
            config,
            seed: self.scenario.rng(&format!("node {node} start {}", host.starts)).random(),
            preverified: self.preverified.clone(),
            recorder: Default::default(),
            measure_from: Instant::ZERO + self.plan.measure_from,
            calm_from: Instant::ZERO + self.plan.calm_from,
        })?);
        let snapshot = host.snapshot.take();
        self.set_alarm(node);
        if let Some(snapshot) = snapshot {
            self.step(node, Input::Restore(snapshot))?;
        }
        let overdue = core::mem::take(&mut self.hosts[node].overdue);
        overdue.into_iter().try_for_each(|number| self.publish(number, node))
    }

    pub(super) fn stop(&mut self, node: usize) {
        self.audit(node);
        let (host, restarts) = (&mut self.hosts[node], &self.scenario.restarts);
        let Some(stopped) = host.node.take() else { return };
        host.snapshot = restarts.keep_state.then(|| stopped.export()).flatten();
        let remembers = host.snapshot.is_some();
        self.tally.restarted(node, self.elapsed() + restarts.downtime, remembers);
        self.agenda.add(self.agenda.now() + restarts.downtime, Happening::Start(node));
        for &edge in &self.plan.graph.incident[node] {
            _ = self.break_link(edge);
        }
    }

    pub(super) fn dial(&mut self, edge: usize) -> Result<(), Error> {
        let [a, b] = self.plan.graph.edges[edge].ends;
        let now = self.elapsed();
        let mut cuts = self.scenario.partitions.iter();
        if cuts.any(|cut| (cut.at..cut.at + cut.lasts).contains(&now) && self.severs(cut, edge))
            || [a, b].iter().any(|&node| self.hosts[node].node.is_none())
        {
            self.redial(edge);
            return Ok(());
        }
        let (link, dialect) = (self.connections.open(edge), self.scenario.dialect);
        for (node, peer) in [(a, b), (b, a)] {
            let policy =
                LinkPolicy { filters: self.plan.filters[peer].clone(), ..LinkPolicy::default() };
            self.step(node, Input::LinkUp { link, peer: PeerId(peer as u64), dialect, policy })?;
        }
        Ok(())
    }

    fn redial(&mut self, edge: usize) {
        let delay = self.scenario.links.redial + self.plan.graph.edges[edge].latency * 2;
        self.agenda.add(self.agenda.now() + delay, Happening::Dial(edge));
    }

    /// Each end goes on writing into the void until it notices, one latency later.
    pub(super) fn break_link(&mut self, edge: usize) -> bool {
        let Some(link) = self.connections.close(self.agenda.now(), edge) else { return false };
        let noticed_at = self.agenda.now() + self.plan.graph.edges[edge].latency;
        for node in self.plan.graph.edges[edge].ends {
            self.agenda.add(noticed_at, Happening::Notice { link, node });
        }
        self.tally.link_broke();
        self.redial(edge);
        true
    }

    pub(super) fn break_some_link(&mut self) {
        // A link that is down cannot break, and another has to take its place for the rate to hold.
        const TRIES: usize = 16;
        for _ in 0..TRIES {
            let edge = self.churn.random_range(0..self.plan.graph.edges.len());
            if self.break_link(edge) {
                break;
            }
        }
        self.schedule_break();
    }

    fn schedule_break(&mut self) {
        let per_second = self.scenario.links.breaks_per_second * self.plan.graph.edges.len() as f64;
        let gap =
            Duration::try_from_secs_f64(1.0 / per_second).map_or(MAX_TIME, |gap| gap.min(MAX_TIME));
        if per_second > 0.0 && self.elapsed() + gap < self.plan.calm_from {
            self.agenda.add(self.agenda.now() + gap, Happening::BreakSomeLink);
        }
    }

    pub(super) fn partition(&mut self, number: usize) {
        for edge in 0..self.plan.graph.edges.len() {
            if self.severs(&self.scenario.partitions[number], edge) {
                self.break_link(edge);
            }
        }
    }

    fn severs(&self, partition: &Partition, edge: usize) -> bool {
        let cut_off = portion(partition.share, self.hosts.len());
        let [a, b] = self.plan.graph.edges[edge].ends;
        (a < cut_off) != (b < cut_off)
    }
}

//! Watches what honest nodes do: checks each step against the rules, and adds up the report.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec;
use alloc::vec::Vec;
use core::time::Duration;

use nostr::event::EventId;

use super::plan::Plan;
use super::report::Outcomes;
use super::{Gauge, Report, Scenario, Violation, records};
use crate::error::Excerpt;
use crate::event::VerifiedEvent;
use crate::filter::CompiledFilter;
use crate::id::{PeerId, RequestId};

pub(super) struct Tally<'a> {
    scenario: &'a Scenario,
    plan: &'a Plan,
    by_id: BTreeMap<EventId, usize>,
    by_json: BTreeMap<&'a str, usize>,
    /// For each event, how it fared at each node.
    fates: Vec<Vec<Fate>>,
    refused: BTreeSet<u64>,
    /// The events that the scenario says should be dropped.
    dropped: BTreeSet<EventId>,
    /// For each node, the events that it has delivered and that the workload does not hold.
    strays: Vec<BTreeSet<EventId>>,
    /// For each node, the end of its last restart.
    up_since: Vec<Duration>,
    peaks: Vec<Gauge>,
    delivered_bytes: u64,
    report: Report,
}

#[derive(Clone, Copy, Default)]
struct Fate {
    delay_micros: Option<u32>,
    payloads: u32,
    /// Whether the node, since it last lost its state, has delivered or published the event.
    is_known: bool,
    /// Whether the node was running when the event was published.
    was_up: bool,
}

impl<'a> Tally<'a> {
    pub(super) fn new(scenario: &'a Scenario, plan: &'a Plan) -> Self {
        let events = || plan.publications.iter().map(|entry| &entry.event).zip(0..);
        let dropped = Vec::from_iter(scenario.dropped.iter().map(CompiledFilter::new));
        let is_dropped = |event| dropped.iter().any(|filter| filter.matches(event));
        Self {
            scenario,
            plan,
            by_id: events().map(|(event, number)| (event.id(), number)).collect(),
            by_json: events().map(|(event, number)| (event.as_json(), number)).collect(),
            fates: vec![vec![Fate::default(); scenario.nodes]; plan.publications.len()],
            refused: BTreeSet::new(),
            dropped: events()
                .filter(|(event, _)| is_dropped(event))
                .map(|(it, _)| it.id())
                .collect(),
            strays: vec![BTreeSet::new(); scenario.nodes],
            up_since: vec![Duration::ZERO; scenario.nodes],
            peaks: Vec::new(),
            delivered_bytes: 0,
            report: Report::blank(scenario, plan),
        }
    }

    pub(super) fn published(&mut self, now: Duration, number: usize, publisher: usize) {
        for (fate, up_since) in self.fates[number].iter_mut().zip(&self.up_since) {
            fate.was_up = *up_since <= now;
        }
        self.fates[number][publisher].is_known = true;
    }

    pub(super) fn refused(&mut self, request: RequestId) {
        self.refused.insert(request.0);
    }

    pub(super) fn sent(&mut self, now: Duration, node: usize, bytes: u64) {
        self.report.records += 1;
        if self.plan.is_honest(node) && now >= self.plan.measure_from {
            self.report.wire_bytes += bytes;
        }
    }

    pub(super) fn lost(&mut self) {
        self.report.records_lost += 1;
    }

    pub(super) fn link_broke(&mut self) {
        self.report.link_breaks += 1;
    }

    pub(super) fn received(&mut self, node: usize, record: &[u8]) {
        for id in records::payloads(&self.scenario.config, record) {
            if let Some(&number) = self.by_id.get(&id) {
                self.fates[number][node].payloads += 1;
            }
        }
    }

    pub(super) fn restarted(&mut self, node: usize, back_at: Duration, remembers: bool) {
        self.report.restarts += 1;
        self.up_since[node] = back_at;
        if !remembers {
            for fates in &mut self.fates {
                fates[node].is_known = false;
            }
            self.strays[node].clear();
        }
    }

    pub(super) fn delivered(
        &mut self,
        now: Duration,
        node: usize,
        json: &str,
    ) -> Result<(), Violation> {
        // Bytes other than the published ones have to verify afresh.
        let id = match self.by_json.get(json) {
            Some(&number) => self.plan.publications[number].event.id(),
            None => VerifiedEvent::from_json(json)
                .map_err(|error| Violation::UnverifiedDelivery(Excerpt::new(error)))?
                .id(),
        };
        if self.dropped.contains(&id) {
            return Err(Violation::UndroppedDelivery(id));
        }
        let is_new = match self.by_id.get(&id) {
            Some(&number) => {
                let (entry, fate) =
                    (&self.plan.publications[number], &mut self.fates[number][node]);
                let delay = now.saturating_sub(entry.at).as_micros();
                fate.delay_micros.get_or_insert(u32::try_from(delay).unwrap_or(u32::MAX));
                if now >= self.plan.measure_from {
                    self.delivered_bytes += entry.event.size() as u64;
                }
                !core::mem::replace(&mut fate.is_known, true)
            }
            None => self.strays[node].insert(id),
        };
        if is_new { Ok(()) } else { Err(Violation::RepeatedDelivery(id)) }
    }

    pub(super) fn charged(&mut self, peer: PeerId, reason: Excerpt) -> Result<(), Violation> {
        match usize::try_from(peer.0).ok().filter(|&peer| self.plan.is_honest(peer)) {
            None => self.report.hostile_charges += 1,
            Some(_) if self.scenario.allow_false_charges => self.report.false_charges += 1,
            Some(peer) => return Err(Violation::FalseCharge(peer, reason)),
        }
        Ok(())
    }

    /// A charge of not serving an offer, for which there may be a cause.
    pub(super) fn unserved(&mut self, peer: PeerId) {
        let is_honest = usize::try_from(peer.0).is_ok_and(|peer| self.plan.is_honest(peer));
        self.report.honest_unserved += u64::from(is_honest);
    }

    pub(super) fn measured(&mut self, gauges: &[Gauge]) -> Result<(), Violation> {
        for (position, gauge) in gauges.iter().enumerate() {
            if gauge.size > gauge.limit {
                return Err(Violation::BoundExceeded(*gauge));
            }
            // This runs at every step, and nodes of one kind list their gauges in one order.
            let is_same = |peak: &Gauge| core::ptr::eq(peak.name, gauge.name);
            if self.peaks.get(position).is_some_and(|peak| is_same(peak) && peak.size >= gauge.size)
            {
                continue;
            }
            match self.peaks.iter_mut().find(|peak| peak.name == gauge.name) {
                Some(peak) => peak.size = peak.size.max(gauge.size),
                None => self.peaks.push(*gauge),
            }
        }
        Ok(())
    }

    pub(super) fn report(mut self) -> Report {
        let compile = |filters: &Vec<_>| filters.iter().map(CompiledFilter::new).collect();
        let filters: Vec<Vec<_>> = self.plan.filters.iter().map(compile).collect();
        let mut outcomes =
            Outcomes { delivered_bytes: self.delivered_bytes, ..Outcomes::default() };
        let mut background = Outcomes::default();
        for number in 0..self.fates.len() {
            if self.refused.contains(&(number as u64)) {
                self.report.events_refused += 1;
            } else if self.dropped.contains(&self.plan.publications[number].event.id()) {
                continue;
            } else if number < self.plan.workload_events {
                self.count(number, &filters, &mut outcomes);
            } else {
                self.count(number, &filters, &mut background);
            }
        }
        self.report.peak_state = self.peaks.iter().map(|peak| (peak.name, peak.size)).collect();
        self.report.conclude(outcomes, &background)
    }

    /// Adds one event's fate at each honest node.
    fn count(&self, number: usize, filters: &[Vec<CompiledFilter>], outcomes: &mut Outcomes) {
        let (plan, entry) = (self.plan, &self.plan.publications[number]);
        let wants = |node: usize| filters[node].iter().any(|filter| filter.matches(&entry.event));
        let relays: Vec<_> = (0..filters.len()).map(|n| plan.is_honest(n) && wants(n)).collect();
        let flood = plan.graph.flood(&entry.nodes, &relays);
        let is_measured = number >= self.scenario.warm_up;
        for (node, fate) in self.fates[number].iter().enumerate() {
            if relays[node] && fate.was_up && !entry.nodes.contains(&node) {
                outcomes.subscribers += 1;
                outcomes.reached += u64::from(fate.delay_micros.is_some());
            }
            if !plan.is_honest(node) || self.up_since[node] > entry.at {
                continue;
            }
            if is_measured {
                outcomes.payloads += u64::from(fate.payloads);
                outcomes.deliveries += u64::from(fate.delay_micros.is_some());
            }
            if entry.nodes.contains(&node) {
                continue;
            }
            let Some(flood) = flood[node] else {
                continue;
            };
            outcomes.expected += 1;
            outcomes.delivered += u64::from(fate.delay_micros.is_some());
            if let Some(delay) = fate.delay_micros
                && is_measured
            {
                outcomes.delays.push((delay.into(), flood.as_micros() as u64));
            }
        }
    }
}

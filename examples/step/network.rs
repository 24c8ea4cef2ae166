//! Several nodes' timelines as one.
//!
//! Two links are the ends of one connection if each has received the start of what the other sent.
//! Steps are put in order by the nodes' clocks, but a message never arrives before it was sent.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, VecDeque};

use step::item::{Channel, Item};
use step::text::{self, count};
use step::timeline::{Health, Step, Timeline};

const MICROS: i128 = 1_000_000;
/// Idle links all look alike. Ends that opened further apart than clocks differ are not joined.
const MAX_SKEW: i128 = 300 * MICROS;

type End = (usize, Channel);

#[derive(Default)]
struct Stream {
    opened: i128,
    sent: Vec<u64>,
    received: Vec<u64>,
}

/// `nodes` are the traces, each with its name.
pub fn join(nodes: Vec<(String, Timeline)>) -> Timeline {
    let clocks = Vec::from_iter(nodes.iter().map(|(_, timeline)| clock_offset(timeline)));
    let other_ends = pair_up(&streams(&nodes, &clocks));
    let names = Vec::from_iter(nodes.iter().map(|(name, _)| name.clone()));
    let mut whole =
        Timeline { machine: "network".into(), nodes: names.clone(), ..Timeline::default() };
    let mut queues = Vec::new();
    for (name, timeline) in nodes {
        whole.summary.extend(timeline.summary.iter().map(|line| format!("{name}: {line}")));
        whole
            .start
            .extend(timeline.start.into_iter().map(|(key, to)| (format!("{name}.{key}"), to)));
        whole.health = match (whole.health, timeline.health) {
            (damaged @ Health::Damaged(_), _) => damaged,
            (_, Health::Damaged(why)) => Health::Damaged(format!("{name}: {why}")),
            (Health::Exact, Health::Differs(why)) => Health::Differs(format!("{name}: {why}")),
            (worst, _) => worst,
        };
        queues.push(VecDeque::from(timeline.steps));
    }

    let mut in_flight = HashMap::<End, isize>::new();
    let mut parties = HashMap::<_, Option<String>>::new();
    let (mut first_time, mut elapsed) = (None, 0);
    while let Some((node, time)) = next_node(&queues, &clocks, |end| {
        other_ends.contains_key(&end) && in_flight.get(&end).is_none_or(|&waiting| waiting <= 0)
    }) {
        let mut step = queues[node].pop_front().expect("the node has a step");
        for (at, item) in [&mut step.input].into_iter().chain(&mut step.actions).enumerate() {
            let far = item.channel.and_then(|own| other_ends.get(&(node, own))).copied();
            // What names a party and no link is about that party's latest link.
            let latest = parties.entry((node, item.party.clone())).or_default();
            if item.channel.is_some() {
                *latest = far.map(|(other, _)| names[other].clone());
            }
            item.far.clone_from(latest);
            if let (Some(_), Some(channel), Some(far)) = (item.fingerprint, item.channel, far) {
                let (receiver, change) = if at == 0 { ((node, channel), -1) } else { (far, 1) };
                *in_flight.entry(receiver).or_default() += change;
            }
        }
        for it in step.changes.iter_mut() {
            it.name = format!("{}.{}", names[node], it.name);
        }
        elapsed = elapsed.max(time - *first_time.get_or_insert(time));
        step.time = text::seconds(u64::try_from(elapsed).unwrap_or(u64::MAX));
        (step.number, step.node) = (whole.steps.len() + 1, Some(names[node].clone()));
        whole.steps.push(step);
    }
    let (steps, links) = (count(whole.steps.len(), "step"), count(other_ends.len() / 2, "link"));
    whole.summary.insert(0, format!("{} traces, {steps}: {links} joined", names.len()));
    whole
}

/// What turns a node's monotonic time into Unix time, both in microseconds. The dates are rounded down.
fn clock_offset(timeline: &Timeline) -> i128 {
    let offsets = timeline.steps.iter().map(|it| i128::from(it.unix) * MICROS - i128::from(it.at));
    offsets.max().unwrap_or(0)
}

fn streams(nodes: &[(String, Timeline)], clocks: &[i128]) -> BTreeMap<End, Stream> {
    let mut streams = BTreeMap::new();
    for (node, (_, timeline)) in nodes.iter().enumerate() {
        for step in &timeline.steps {
            for (at, Item { channel, fingerprint, .. }) in step.items().enumerate() {
                let (Some(channel), Some(message)) = (channel, fingerprint) else { continue };
                let opened = clocks[node] + i128::from(step.at);
                let stream = streams.entry((node, *channel));
                let stream = stream.or_insert_with(|| Stream { opened, ..Stream::default() });
                if at == 0 { &mut stream.received } else { &mut stream.sent }.push(*message);
            }
        }
    }
    streams
}

/// Each joined end with its other end. The longest agreement wins, and then the nearest start.
fn pair_up(streams: &BTreeMap<End, Stream>) -> HashMap<End, End> {
    // A trace may end before the other does, or before its last messages have come.
    let agreement = |sent: &[u64], received: &[u64]| {
        sent.iter().zip(received).all(|(a, b)| a == b).then_some(sent.len().min(received.len()))
    };
    let mut candidates = Vec::new();
    for (a, ours) in streams {
        for (b, theirs) in streams.iter().filter(|(b, _)| a.0 < b.0) {
            let skew = (ours.opened - theirs.opened).abs();
            let there = agreement(&ours.sent, &theirs.received);
            let back = agreement(&theirs.sent, &ours.received);
            if let (Some(there @ 1..), Some(back @ 1..), ..=MAX_SKEW) = (there, back, skew) {
                candidates.push((Reverse(there + back), skew, a.1 != b.1, *a, *b));
            }
        }
    }
    candidates.sort_unstable();
    let mut other_ends = HashMap::new();
    for (.., a, b) in candidates {
        if !other_ends.contains_key(&a) && !other_ends.contains_key(&b) {
            other_ends.extend([(a, b), (b, a)]);
        }
    }
    other_ends
}

/// The node whose next step comes first, and when. One that receives what is yet to be sent goes
/// only if all do.
fn next_node(
    queues: &[VecDeque<Step>],
    clocks: &[i128],
    has_nothing_coming: impl Fn(End) -> bool,
) -> Option<(usize, i128)> {
    let heads = queues.iter().enumerate().filter_map(|(node, steps)| {
        let Step { input, at, .. } = steps.front()?;
        let arrives_on = input.fingerprint.and(input.channel);
        let is_early = arrives_on.is_some_and(|channel| has_nothing_coming((node, channel)));
        Some((is_early, clocks[node] + i128::from(*at), node))
    });
    heads.min().map(|(_, time, node)| (node, time))
}

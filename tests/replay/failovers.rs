//! A seeded simulation of pods with skewed clocks on a Redis and its replica. Pods and Redis restart,
//! Redis is flushed and fails over, and all of that also happens in the middle of a pod's look.
//!
//! The pods run the real guard and the real [`History`]. `pods.rs` has the lost and late messages.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use nostr_sansio::replay::redis::{
    Found, History, Look, Marker, Primary, Reading, Record, Standing,
};
use nostr_sansio::replay::{
    Claim, Config, Input, Mark, ReplayGuard, Request, authenticate_blocking,
};
use nostr_sansio::{Machine, Now, RequestId};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use common::at_ms;
use common::replay_fixtures::{guard, signed_get};

const SEEDS: u64 = 60;
const RUN_MS: u64 = 900_000;
const PODS: usize = 3;
/// How long an old primary takes writes beside the new one, and a Sentinel may still name it.
const OVERLAP_MS: u64 = 5_000;
/// What the default margin leaves after the claim timeout and the overlap.
const MAX_SKEW_MS: u64 = 22_000;

/// A fault put into the pods on purpose, to show that the simulation can fail.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Sabotage {
    InitAtEveryStart,
    IgnoreRestarts,
    IgnorePromotions,
    NoMarkerBehindClaims,
    BelieveAnyRecord,
}

#[derive(Clone, Default)]
struct Data {
    expiries: BTreeMap<String, u64>,
    marker: Option<Marker>,
    record: Option<Record>,
}

#[derive(Default)]
struct Redis {
    run_id: u64,
    promoted_from: Option<u64>,
    started_ms: u64,
    was_flushed: bool,
    /// Changes whenever its connections are closed: at a restart, and when it is demoted.
    connections: u64,
    data: Data,
}

/// A connection to the Redis of this index.
#[derive(Clone, Copy)]
struct Connection {
    to: usize,
    generation: u64,
}

/// What a pod does next in its look. Anything can happen between two of these.
#[derive(Default)]
enum Phase {
    #[default]
    Read,
    Judge(Connection, Reading),
    Plant(Connection, Reading, Marker),
    Record(Connection, Record),
}

struct Pod {
    guard: ReplayGuard,
    history: History,
    phase: Phase,
    routes: Option<(Connection, Standing)>,
}

impl Pod {
    fn new() -> Self {
        let (history, phase) = Default::default();
        Self { guard: guard(Config::default()), history, phase, routes: None }
    }
}

#[derive(Debug, Default)]
struct Tally {
    admitted: usize,
    replays_tried: usize,
    replays_admitted: usize,
    /// Pods that served at their first look on a promoted primary.
    prompt_starts: usize,
}

struct World<'a> {
    rng: ChaCha8Rng,
    sabotage: Option<Sabotage>,
    /// One for each second, signed when it is first needed.
    tokens: &'a mut BTreeMap<u64, Request>,
    tally: &'a mut Tally,
    ms: u64,
    redis: [Redis; 2],
    primary: usize,
    /// Until when the other Redis still takes writes.
    overlap_ends_ms: Option<u64>,
    pods: [Pod; PODS],
    skews: [u64; PODS],
    used: BTreeSet<u64>,
}

impl World<'_> {
    fn run(&mut self) {
        self.init(0);
        while self.ms < RUN_MS {
            self.ms += self.rng.random_range(0..400);
            if self.overlap_ends_ms.take_if(|end| *end <= self.ms).is_some() {
                self.redis[1 - self.primary].connections += 1;
            }
            let pod = self.rng.random_range(0..PODS);
            match self.rng.random_range(0..1_000) {
                0 => self.disaster(),
                1..5 => self.pods[pod] = Pod::new(),
                5..15 => self.replicate(),
                15..50 => self.send_new_token(pod),
                50..80 => self.replay(pod),
                _ => self.step(pod),
            }
        }
    }

    /// Tokens are used just before it, and sent again just after, when they are most likely to pass.
    fn disaster(&mut self) {
        let pod = self.rng.random_range(0..PODS);
        self.send_new_token(pod);
        let redis = &mut self.redis[self.primary];
        match self.rng.random_range(0..4) {
            0 => (redis.data, redis.was_flushed) = (Data::default(), true),
            1 => self.restart_redis(),
            _ => self.fail_over(),
        }
        if self.rng.random_ratio(1, 3) {
            self.pods = std::array::from_fn(|_| Pod::new());
        }
        for pod in 0..PODS {
            self.replay(pod);
        }
    }

    /// It comes back empty, or from a dump that is as stale as the replica.
    fn restart_redis(&mut self) {
        let dump = self.redis[1 - self.primary].data.clone();
        self.redis[self.primary] = Redis {
            run_id: self.rng.random(),
            started_ms: self.ms,
            connections: self.redis[self.primary].connections + 1,
            data: if self.rng.random() { dump } else { Data::default() },
            ..Redis::default()
        };
    }

    fn fail_over(&mut self) {
        // Only a replica can be promoted.
        if self.overlap_ends_ms.is_none() {
            self.primary = 1 - self.primary;
            self.redis[self.primary].promoted_from = Some(self.rng.random());
            self.overlap_ends_ms = Some(self.ms + self.rng.random_range(0..=OVERLAP_MS));
        }
    }

    fn replicate(&mut self) {
        if self.overlap_ends_ms.is_none() {
            self.redis[1 - self.primary].data = self.redis[self.primary].data.clone();
        }
    }

    fn clock(&self, pod: usize) -> Now {
        Now { unix: at_ms(self.ms + self.skews[pod]).unix, ..at_ms(self.ms) }
    }

    fn data(&mut self, connection: Connection) -> Option<&mut Data> {
        let redis = &mut self.redis[connection.to];
        (redis.connections == connection.generation).then_some(&mut redis.data)
    }

    fn read(&mut self) -> (Connection, Reading) {
        let is_stale = self.overlap_ends_ms.is_some() && self.rng.random();
        let to = if is_stale { 1 - self.primary } else { self.primary };
        let redis = &self.redis[to];
        let mut primary = Primary {
            run_id: format!("{:x}", redis.run_id),
            promoted_from: redis.promoted_from.map(|id| format!("{id:x}")),
            uptime: Duration::from_secs(self.ms / 1_000 - redis.started_ms / 1_000),
            slots: vec![0..=16_383],
        };
        let mut record = redis.data.record.clone();
        match self.sabotage {
            Some(Sabotage::IgnoreRestarts) => primary.run_id = to.to_string(),
            Some(Sabotage::IgnorePromotions) => primary.promoted_from = None,
            Some(Sabotage::BelieveAnyRecord) => record = record.map(|it| readdress(&it, &primary)),
            _ => {}
        }
        let reading = Reading {
            primary,
            marker: redis.data.marker.clone().map_or(Found::Nothing, Found::Value),
            record: record.map_or(Found::Nothing, Found::Value),
            was_never_flushed: !redis.was_flushed,
        };
        (Connection { to, generation: redis.connections }, reading)
    }

    fn init(&mut self, pod: usize) {
        let (mut history, now) = (History::default(), self.clock(pod).unix);
        let (connection, mut reading) = self.read();
        let nonce = self.rng.random();
        let data = self.data(connection).expect("it was just made");
        while let Look::Plant(mut missing) = history.look(now, nonce, &[reading.clone()]) {
            reading.marker = Found::Value(data.marker.insert(missing.remove(0).1).clone());
        }
        if let Some(mut records) = history.init() {
            data.record = records.pop();
        }
    }

    fn step(&mut self, pod: usize) {
        let next = match std::mem::take(&mut self.pods[pod].phase) {
            Phase::Read => {
                let is_starting = self.pods[pod].routes.is_none();
                if is_starting && self.sabotage == Some(Sabotage::InitAtEveryStart) {
                    self.init(pod);
                }
                let (connection, reading) = self.read();
                Phase::Judge(connection, reading)
            }
            Phase::Judge(connection, reading) => self.judge(pod, connection, reading),
            Phase::Plant(connection, reading, marker) => match self.data(connection) {
                Some(data) => {
                    let marker = Found::Value(data.marker.get_or_insert(marker).clone());
                    Phase::Judge(connection, Reading { marker, ..reading })
                }
                None => Phase::Read,
            },
            Phase::Record(connection, record) => {
                if let Some(data) = self.data(connection) {
                    data.record = Some(record);
                }
                Phase::Read
            }
        };
        self.pods[pod].phase = next;
    }

    fn judge(&mut self, pod: usize, connection: Connection, reading: Reading) -> Phase {
        let (now, nonce) = (self.clock(pod), self.rng.random());
        let Pod { guard, history, routes, .. } = &mut self.pods[pod];
        let mut standing = match history.look(now.unix, nonce, std::slice::from_ref(&reading)) {
            Look::Plant(mut missing) => {
                return Phase::Plant(connection, reading, missing.remove(0).1);
            }
            Look::Serve(standing) => standing,
        };
        // The guard of a pod that is starting would hear this with its first claim.
        if routes.is_none() {
            drop(guard.handle_input(now, Input::StoreReset { at: standing.remembers_since }));
            if reading.primary.promoted_from.is_some() && guard.readiness(now.unix).is_ok() {
                self.tally.prompt_starts += 1;
            }
        }
        let record = standing.records.pop();
        *routes = Some((connection, standing));
        record.map_or(Phase::Read, |(_, record)| Phase::Record(connection, record))
    }

    fn send_new_token(&mut self, pod: usize) {
        let now = self.clock(pod).unix.as_secs();
        let date = match self.rng.random_range(0..3) {
            0 => now,
            1 => now + 60,
            _ => self.rng.random_range(now - 60..=now + 60),
        };
        self.send(pod, date);
    }

    fn replay(&mut self, pod: usize) {
        let now = self.clock(pod).unix.as_secs();
        let current = Vec::from_iter(self.used.range(now - 60..=now + 60).copied());
        if !current.is_empty() {
            self.tally.replays_tried += 1;
            let pick = self.rng.random_range(0..current.len());
            self.send(pod, current[pick]);
        }
    }

    fn send(&mut self, pod: usize, date: u64) {
        let now = self.clock(pod);
        let request = self.tokens.entry(date).or_insert_with(|| signed_get(0, date)).clone();
        let Pod { guard, routes, .. } = &mut self.pods[pod];
        let try_mark = |claim: &Claim| {
            let (connection, standing) = routes.as_ref().ok_or("not connected")?;
            let Redis { connections, data, .. } = &mut self.redis[connection.to];
            if *connections != connection.generation {
                return Err("the connection is closed");
            }
            if data.expiries.get(claim.key()).is_some_and(|&expiry| self.ms < expiry) {
                return Ok(Mark::Seen);
            }
            data.expiries.insert(claim.key().into(), self.ms + claim.ttl_secs() * 1_000);
            let is_flushed = data.marker != standing.markers[0]
                && self.sabotage != Some(Sabotage::NoMarkerBehindClaims);
            let remembers_since = if is_flushed { now.unix } else { standing.remembers_since };
            Ok(Mark::Fresh { remembers_since })
        };
        let step = |input| guard.handle_input(now, input);
        if authenticate_blocking(RequestId(0), request, step, try_mark).is_ok() {
            self.tally.admitted += 1;
            self.tally.replays_admitted += usize::from(!self.used.insert(date));
        }
    }
}

/// The same record, as if it were about this primary.
fn readdress(record: &Record, primary: &Primary) -> Record {
    let mut words = Vec::from_iter(str::from_utf8(&record.0).unwrap().split(' '));
    (words[3], words[4]) = (&primary.run_id, primary.promoted_from.as_deref().unwrap_or("-"));
    Record(words.join(" ").into())
}

/// The tally of all runs, or the first seed that admits a token twice.
fn search(sabotage: Option<Sabotage>) -> Result<Tally, u64> {
    let (mut tokens, mut tally) = Default::default();
    for seed in 0..SEEDS {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let skews = [0, MAX_SKEW_MS, rng.random_range(0..=MAX_SKEW_MS)];
        let mut world = World {
            rng,
            sabotage,
            tokens: &mut tokens,
            tally: &mut tally,
            ms: 0,
            redis: [0, 1].map(|run_id| Redis { run_id, ..Redis::default() }),
            primary: 0,
            overlap_ends_ms: None,
            pods: std::array::from_fn(|_| Pod::new()),
            skews,
            used: BTreeSet::new(),
        };
        world.run();
        if tally.replays_admitted > 0 {
            return Err(seed);
        }
    }
    Ok(tally)
}

#[test]
fn restarts_flushes_failovers_and_skewed_clocks_admit_no_token_twice() {
    let tally = search(None).expect("this seed admits a token twice");
    println!("{tally:?}");
    // Refusing nearly everything would prove nothing.
    assert!(tally.admitted > 4_000 && tally.replays_tried > 4_000, "{tally:?}");
    assert!(tally.prompt_starts > 100, "{tally:?}");
}

#[test]
fn the_simulation_finds_the_replay_that_each_sabotage_admits() {
    for sabotage in [
        Sabotage::InitAtEveryStart,
        Sabotage::IgnoreRestarts,
        Sabotage::IgnorePromotions,
        Sabotage::NoMarkerBehindClaims,
        Sabotage::BelieveAnyRecord,
    ] {
        assert!(search(Some(sabotage)).is_err(), "{sabotage:?}");
    }
}

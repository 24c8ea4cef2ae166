//! Several pods with skewed clocks on one store that loses and delays messages, and is reset.

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use nostr_sansio::replay::{Action, Claim, Config, Input, Mark, ReplayGuard, Request, Ticket};
use nostr_sansio::{Excerpt, Machine, Now, RequestId, Seed, Timestamp};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{TestError, TestRunner};

use common::replay_fixtures::signed_get;
use common::{self, EPOCH, at_ms};

const PODS: usize = 3;
/// What the default margin of 29 s leaves after the claim timeout.
const MAX_SKEW_MS: u64 = 27_000;
/// The dates of the tokens, in seconds into the run.
const DATES: [u64; 3] = [100, 130, 220];

static REQUESTS: LazyLock<[Request; 3]> =
    LazyLock::new(|| DATES.map(|date| signed_get(0, EPOCH + date)));

#[derive(Clone, Debug)]
struct Scenario {
    skews: [u64; PODS],
    uses: Vec<Use>,
    resets: Vec<Reset>,
}

#[derive(Clone, Copy, Debug)]
struct Use {
    pod: usize,
    token: usize,
    /// When it arrives, by the pod's own clock, counted from the token's date.
    offset_ms: i64,
    /// How long the claim and the answer travel. `None` is lost.
    claim_delay: Option<u64>,
    answer_delay: Option<u64>,
    /// The store sets the key, but its answer is an error.
    is_garbled: bool,
}

#[derive(Clone, Copy, Debug)]
struct Reset {
    at_ms: u64,
    /// A pod that is also told directly. The others have only the answers to go by.
    told: Option<usize>,
}

fn scenarios() -> impl Strategy<Value = Scenario> {
    let skew = prop_oneof![Just(0), Just(MAX_SKEW_MS), 0..=MAX_SKEW_MS];
    let offset_ms = prop_oneof![-60_100..-59_900_i64, 60_900..61_100_i64, -70_000..70_000_i64];
    let delay = prop_oneof![6 => 0..20_u64, 2 => 1_900..2_100_u64, 1 => 0..200_000_u64];
    let delay = prop::option::weighted(0.9, delay);
    let one_use = (0..PODS, 0..DATES.len(), offset_ms, delay.clone(), delay, 0..10).prop_map(
        |(pod, token, offset_ms, claim_delay, answer_delay, roll)| Use {
            pod,
            token,
            offset_ms,
            claim_delay,
            answer_delay,
            is_garbled: roll == 0,
        },
    );
    let reset =
        (0..280_000_u64, prop::option::of(0..PODS)).prop_map(|(at_ms, told)| Reset { at_ms, told });
    // A reset refuses most of what follows it, so half of the runs have none.
    let resets = prop_oneof![Just(Vec::new()), vec(reset, 1..3)];
    (prop::array::uniform(skew), vec(one_use, 4..20), resets)
        .prop_map(|(skews, uses, resets)| Scenario { skews, uses, resets })
}

/// A fault put into the store on purpose, to show that the test can fail.
#[derive(Clone, Copy, PartialEq)]
enum Sabotage {
    ForceTtl(u64),
    HideResets,
}

enum Happening {
    Request(usize),
    Claim(usize, Ticket, Claim),
    Input(usize, Input),
    Reset(Reset),
}

struct World<'a> {
    scenario: &'a Scenario,
    sabotage: Option<Sabotage>,
    guards: [ReplayGuard; PODS],
    agenda: BTreeMap<(u64, usize), Happening>,
    scheduled: usize,
    ms: u64,
    keys_expire_at: HashMap<String, u64>,
    last_reset_ms: Option<u64>,
    /// For each use, whether each of its verdicts admitted it.
    verdicts: Vec<Vec<bool>>,
}

impl World<'_> {
    fn schedule(&mut self, at_ms: u64, happening: Happening) {
        self.scheduled += 1;
        self.agenda.insert((at_ms, self.scheduled), happening);
    }

    fn clock(&self, pod: usize, ms: u64) -> Now {
        Now { unix: at_ms(ms + self.scenario.skews[pod]).unix, ..at_ms(ms) }
    }

    fn happen(&mut self, happening: Happening) {
        match happening {
            Happening::Request(n) => {
                let Use { pod, token, .. } = self.scenario.uses[n];
                let request = REQUESTS[token].clone();
                self.step(pod, Input::Request { request: RequestId(n as u64), http: request });
            }
            Happening::Claim(n, ticket, claim) => {
                let Use { pod, answer_delay, is_garbled, .. } = self.scenario.uses[n];
                let mark = self.mark(pod, &claim);
                let result = if is_garbled { Err(Excerpt::new("garbled")) } else { Ok(mark) };
                if let Some(delay) = answer_delay {
                    let answer = Input::Answer { ticket, result };
                    self.schedule(self.ms + delay, Happening::Input(pod, answer));
                }
            }
            Happening::Input(pod, input) => self.step(pod, input),
            Happening::Reset(Reset { told, .. }) => {
                self.keys_expire_at.clear();
                if self.sabotage != Some(Sabotage::HideResets) {
                    self.last_reset_ms = Some(self.ms);
                    if let Some(pod) = told {
                        self.step(pod, Input::StoreReset { at: self.clock(pod, self.ms).unix });
                    }
                }
            }
        }
    }

    fn mark(&mut self, pod: usize, claim: &Claim) -> Mark {
        if self.keys_expire_at.get(claim.key()).is_some_and(|&at| self.ms < at) {
            return Mark::Seen;
        }
        let ttl = match self.sabotage {
            Some(Sabotage::ForceTtl(secs)) => secs,
            _ => claim.ttl_secs(),
        };
        self.keys_expire_at.insert(claim.key().into(), self.ms + ttl * 1_000);
        let reset = self.last_reset_ms.map(|ms| self.clock(pod, ms).unix);
        Mark::Fresh { remembers_since: reset.unwrap_or(Timestamp::from_secs(0)) }
    }

    fn step(&mut self, pod: usize, input: Input) {
        let now = self.clock(pod, self.ms);
        for action in self.guards[pod].handle_input(now, input) {
            match action {
                Action::Claim { request: id, ticket, claim, .. } => {
                    let n = id.0 as usize;
                    if let Some(delay) = self.scenario.uses[n].claim_delay {
                        self.schedule(self.ms + delay, Happening::Claim(n, ticket, claim));
                    }
                }
                Action::Admit { request: id, .. } => self.verdicts[id.0 as usize].push(true),
                Action::Reject { request: id, .. } => self.verdicts[id.0 as usize].push(false),
                other => panic!("unexpected {other:?}"),
            }
        }
        self.guards[pod].check_invariants();
        assert!(self.guards[pod].next_deadline().is_none_or(|due| due > now.monotonic));
    }
}

/// How often each token is admitted.
fn admissions(scenario: &Scenario, sabotage: Option<Sabotage>) -> [usize; DATES.len()] {
    let guard = |pod| ReplayGuard::new(Config::default(), Seed::insecure(pod as u64)).unwrap();
    let mut world = World {
        scenario,
        sabotage,
        guards: std::array::from_fn(guard),
        agenda: BTreeMap::new(),
        scheduled: 0,
        ms: 0,
        keys_expire_at: HashMap::new(),
        last_reset_ms: None,
        verdicts: vec![Vec::new(); scenario.uses.len()],
    };
    for (n, &Use { pod, token, offset_ms, .. }) in scenario.uses.iter().enumerate() {
        let on_pod = (DATES[token] * 1_000).saturating_add_signed(offset_ms);
        world.schedule(on_pod - scenario.skews[pod], Happening::Request(n));
    }
    for &reset in &scenario.resets {
        world.schedule(reset.at_ms, Happening::Reset(reset));
    }
    // No tick comes before the end, so a late answer has to be caught without one.
    for pod in 0..PODS {
        world.schedule(1_000_000, Happening::Input(pod, Input::Tick));
    }
    while let Some(((ms, _), happening)) = world.agenda.pop_first() {
        world.ms = ms;
        world.happen(happening);
    }
    let mut admissions = [0; DATES.len()];
    for (one_use, verdicts) in scenario.uses.iter().zip(&world.verdicts) {
        assert_eq!(verdicts.len(), 1, "each request gets exactly one verdict");
        admissions[one_use.token] += usize::from(verdicts[0]);
    }
    admissions
}

/// Returns how many tokens were admitted in all, or a scenario that admits one twice.
fn search(sabotage: Option<Sabotage>) -> Result<usize, TestError<Scenario>> {
    let mut settings = common::seeded(2_000);
    if sabotage.is_some() {
        settings.max_shrink_iters = 0;
    }
    let admitted = std::cell::Cell::new(0);
    TestRunner::new(settings).run(&scenarios(), |scenario| {
        let admissions = admissions(&scenario, sabotage);
        prop_assert!(admissions.iter().all(|&count| count <= 1), "admitted twice");
        admitted.update(|total| total + admissions.iter().sum::<usize>());
        Ok(())
    })?;
    Ok(admitted.get())
}

fn assert_finds_a_replay(sabotage: Sabotage) {
    let failure = search(Some(sabotage)).unwrap_err().to_string();
    assert!(failure.contains("admitted twice"), "{failure}");
}

#[test]
fn no_token_is_admitted_twice() {
    let admitted = search(None).unwrap();
    assert!(admitted > 2_000, "refusing nearly everything proves nothing: {admitted}");
}

#[test]
fn a_ttl_of_exactly_120_s_admits_a_replay() {
    assert_finds_a_replay(Sabotage::ForceTtl(120));
}

#[test]
fn a_ttl_that_leaves_out_the_claim_timeout_admits_a_replay() {
    assert_finds_a_replay(Sabotage::ForceTtl(148));
}

#[test]
fn a_reset_that_nobody_reports_admits_a_replay() {
    assert_finds_a_replay(Sabotage::HideResets);
}

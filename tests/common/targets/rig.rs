//! What the targets of all machines share: a clock that misbehaves, and the rules of `Machine`.

use std::fmt::Debug;
use std::sync::LazyLock;

use arbitrary::{Arbitrary, Result, Unstructured};
use nostr_sansio::trace::{self, Traceable};
use nostr_sansio::{Instant, Machine, Now, Seed, Timestamp};

use super::settings;
use crate::EPOCH;

pub type Input<M> = <<M as Model>::Machine as Machine>::Input;
pub type Action<M> = <<M as Model>::Machine as Machine>::Action;
pub type Config<M> = <<M as Model>::Machine as Traceable>::Config;

/// A plain account of what a machine was told and what it did, against which each step is checked.
pub trait Model: Default {
    type Machine: Traceable<Input: for<'a> Arbitrary<'a> + Clone + PartialEq + Debug, Action: Debug>;
    const TICK: Input<Self>;

    /// Caps so small that every overflow rule runs.
    fn config(u: &mut Unstructured<'_>) -> Result<Config<Self>>;

    /// Inputs that spare the fuzzer a cold start.
    fn opening() -> Vec<Input<Self>> {
        Vec::new()
    }

    /// Points an arbitrary input at a token that the machine has issued.
    fn aim(
        &mut self,
        u: &mut Unstructured<'_>,
        now: Now,
        input: Input<Self>,
    ) -> Result<Input<Self>>;

    fn check(&mut self, machine: &Self::Machine, step: &Step<'_, Self>);

    /// Has everyone leave, and checks that nothing stays behind.
    fn finish(rig: &mut Rig<Self>);
}

pub struct Step<'a, M: Model> {
    /// Clamped, as the machine sees it.
    pub now: Now,
    /// Whether the two clocks have so far kept in step.
    pub is_steady: bool,
    pub input: &'a Input<M>,
    pub actions: &'a [Action<M>],
}

pub struct Rig<M: Model> {
    pub machine: M::Machine,
    pub model: M,
    /// Whether the settings are the model's own, without extremes.
    pub is_tame: bool,
    pub trace: Option<String>,
    clock: Clock,
}

const MAX_STEPS: usize = 400;
/// Far more than the steps can leave to be done.
pub const MAX_IDLE_TICKS: usize = 20_000;

/// Runs the script that the bytes stand for.
pub fn run<M: Model>(data: &[u8], is_traced: bool) -> Result<Rig<M>> {
    let u = &mut Unstructured::new(data);
    let (config, seed) = (M::config(u)?, Seed::insecure(u.int_in_range(0..=3)?));
    let extreme = settings::stretch(u, &config, |config| M::Machine::build(config, seed).is_ok())?;
    let (is_tame, config) = (extreme.is_none(), extreme.unwrap_or(config));
    let trace = is_traced.then(|| trace::header::<M::Machine>(&config, seed).unwrap());
    log(|| serde_json::to_string(&config).unwrap());
    let machine = M::Machine::build(config, seed).unwrap();
    let mut rig = Rig { machine, model: M::default(), is_tame, trace, clock: Clock::new() };
    M::opening().into_iter().for_each(|input| _ = rig.send(input));
    for _ in 0..MAX_STEPS {
        if u.is_empty() {
            break;
        }
        rig.step(u)?;
    }
    M::finish(&mut rig);
    Ok(rig)
}

impl<M: Model> Rig<M> {
    fn step(&mut self, u: &mut Unstructured<'_>) -> Result<()> {
        match u.int_in_range(0..=63)? {
            0..=47 => {}
            48..=54 => {
                self.tick();
                return Ok(());
            }
            55..=62 => self.clock.pass(u.choose(&[1, 100, 600, 1_000, 2_500, 60_000])? * 1_000),
            _ => self.clock.jump(u)?,
        }
        let input = u.arbitrary()?;
        let input = self.model.aim(u, self.clock.clamped(), input)?;
        self.send(input);
        Ok(())
    }

    pub fn send(&mut self, input: Input<M>) -> Vec<Action<M>> {
        let (raw, now, mut actions) = (self.clock.raw(), self.clock.read(), Vec::new());
        log(|| format!("{raw:?} {input:?}"));
        match &mut self.trace {
            Some(text) => {
                let write = |line: &str| text.push_str(line);
                trace::record(&mut self.machine, raw, input.clone(), &mut actions, write).unwrap();
            }
            None => self.machine.handle_input_into(raw, input.clone(), &mut actions),
        }
        log(|| actions.iter().map(|action| format!("    {action:?}\n")).collect());
        if input == M::TICK {
            let deadline = self.machine.next_deadline();
            assert!(deadline.is_none_or(|at| at > now.monotonic), "the driver would spin");
        }
        let step = Step { now, is_steady: self.clock.is_steady, input: &input, actions: &actions };
        self.model.check(&self.machine, &step);
        actions
    }

    /// Ticks at the next deadline, unless there is none that time can reach.
    pub fn tick(&mut self) -> Option<Vec<Action<M>>> {
        let deadline = self.machine.next_deadline().filter(|at| at.as_micros() < u64::MAX)?;
        self.clock.pass(deadline.as_micros().saturating_sub(self.clock.monotonic));
        Some(self.send(M::TICK))
    }

    /// Lets every timer run out, and returns whether none is left that is set to "never".
    pub fn settle(&mut self) -> bool {
        assert!((0..MAX_IDLE_TICKS).any(|_| self.tick().is_none()), "it never comes to rest");
        self.machine.next_deadline().is_none()
    }

    /// Whether time has gone as it does in life.
    pub fn is_steady(&self) -> bool {
        self.clock.is_steady
    }
}

/// One of the last few, the newest being the likeliest.
pub fn recent<'a, T>(u: &mut Unstructured<'_>, items: &'a [T]) -> Result<Option<&'a T>> {
    Ok(items.iter().rev().nth(*u.choose(&[0, 0, 0, 1, 1, 2, 3, 5])?))
}

fn log(text: impl FnOnce() -> String) {
    static IS_ON: LazyLock<bool> = LazyLock::new(|| std::env::var_os("SHOW_STEPS").is_some());
    if *IS_ON {
        eprintln!("{}", text().trim_end());
    }
}

/// All in microseconds.
struct Clock {
    monotonic: u64,
    latest: u64,
    unix: u128,
    is_steady: bool,
}

const SECOND: u64 = 1_000_000;

impl Clock {
    fn new() -> Self {
        Self { monotonic: 0, latest: 0, unix: (EPOCH * SECOND).into(), is_steady: true }
    }

    fn pass(&mut self, micros: u64) {
        self.monotonic = self.monotonic.saturating_add(micros);
        self.unix += u128::from(micros);
    }

    fn jump(&mut self, u: &mut Unstructured<'_>) -> Result<()> {
        let monotonic = [0, self.monotonic / 2, u64::MAX / 2, u64::MAX - 3 * SECOND, u64::MAX];
        let unix = [0, EPOCH - 700, EPOCH, EPOCH + 700, u64::MAX - 3, u64::MAX];
        if u.arbitrary()? {
            self.monotonic = *u.choose(&monotonic)?;
        } else {
            self.unix = u128::from(*u.choose(&unix)?) * u128::from(SECOND);
        }
        self.is_steady = false;
        Ok(())
    }

    fn raw(&self) -> Now {
        let unix = u64::try_from(self.unix / u128::from(SECOND)).unwrap_or(u64::MAX);
        Now { monotonic: Instant::from_micros(self.monotonic), unix: Timestamp::from_secs(unix) }
    }

    fn clamped(&self) -> Now {
        let latest = self.latest.max(self.monotonic).min(u64::MAX - 1);
        Now { monotonic: Instant::from_micros(latest), ..self.raw() }
    }

    fn read(&mut self) -> Now {
        self.latest = self.clamped().monotonic.as_micros();
        self.clamped()
    }
}

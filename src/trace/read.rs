//! Reading a trace, and replaying it.

use alloc::string::String;
use alloc::vec::Vec;
use core::iter;
use core::marker::PhantomData;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::format::{FORMAT, Header, InputLine, Preamble, VERSION};
use super::outcome::Outcome;
use super::{TraceError, Traceable};
use crate::error::Excerpt;
use crate::time::Now;

/// The [name](Traceable::NAME) of the machine that a trace is of. It reads only the first line.
///
/// # Errors
///
/// If it is not a trace, or is of a later version.
pub fn machine_name(trace: &[u8]) -> Result<String, TraceError> {
    let line = split_line(trace).0;
    match serde_json::from_slice(line) {
        Ok(Preamble { format, version }) if format == FORMAT => match version {
            VERSION => Ok(parse::<Header<IgnoredAny>>(1, line)?.machine),
            0 => Err(TraceError::NotATrace),
            _ => Err(TraceError::UnknownVersion(version)),
        },
        Err(error) if memchr::memmem::find(line, FORMAT.as_bytes()).is_some() => {
            Err(TraceError::damaged(1, &error))
        }
        _ => Err(TraceError::NotATrace),
    }
}

/// A recording of an `M`. Its steps are parsed as they are asked for.
#[derive(Clone)]
pub struct Trace<'a, M> {
    header: &'a [u8],
    body: &'a [u8],
    is_cut_off: bool,
    machine: PhantomData<fn() -> M>,
}

/// Leaves out the lines, which hold the seed.
impl<M: Traceable> core::fmt::Debug for Trace<'_, M> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("Trace").field("machine", &M::NAME).finish_non_exhaustive()
    }
}

impl<'a, M: Traceable> Trace<'a, M> {
    /// Checks the header. A last line that was cut off is left out.
    ///
    /// # Errors
    ///
    /// If it is not a trace of an `M`, is of a later version, or its header is damaged.
    pub fn open(trace: &'a [u8]) -> Result<Self, TraceError> {
        let name = machine_name(trace)?;
        if name != M::NAME {
            return Err(TraceError::WrongMachine { found: Excerpt::new(name), expected: M::NAME });
        }
        let (header, body) = split_line(trace);
        let (whole, last) = body.split_at(memchr::memrchr(b'\n', body).map_or(0, |at| at + 1));
        let is_cut_off =
            !last.trim_ascii().is_empty() && serde_json::from_slice::<IgnoredAny>(last).is_err();
        let body = if is_cut_off { whole } else { body };
        Ok(Self { header, body, is_cut_off, machine: PhantomData })
    }

    /// Whether it ends in part of a line, as when its writer was killed.
    pub fn is_cut_off(&self) -> bool {
        self.is_cut_off
    }

    /// The machine as it was before the first step.
    ///
    /// # Errors
    ///
    /// If the machine refuses the recorded config.
    pub fn start(&self) -> Result<M, TraceError> {
        let Header { config, seed, .. } = parse(1, self.header)?;
        M::build(config, seed).map_err(|error| TraceError::Config(Excerpt::new(error)))
    }

    /// The steps in order. They end after the first error.
    pub fn steps(&self) -> impl Iterator<Item = Result<Step<M>, TraceError>> + use<'a, M> {
        let lines = (2..).zip(self.body.split(|&byte| byte == b'\n'));
        let mut lines = lines.filter(|(_, line)| !line.trim_ascii().is_empty()).peekable();
        let (mut number, mut has_failed) = (0, false);
        iter::from_fn(move || {
            if has_failed {
                return None;
            }
            let (at, line) = lines.next()?;
            number += 1;
            let step = parse(at, line).map(|InputLine { at, unix, input }| {
                // Any other line is left for the next step, which takes it or reports it.
                let outcome = lines.peek().and_then(|(_, line)| serde_json::from_slice(line).ok());
                lines.next_if(|_| outcome.is_some());
                Step { number, now: Now { monotonic: at, unix }, input, outcome }
            });
            has_failed = step.is_err();
            Some(step)
        })
    }

    /// Replays every step, and returns the machine after the last. It stops with
    /// [`TraceError::Diverged`] at the first step that differs from its recording.
    ///
    /// # Errors
    ///
    /// If the replay differs from the recording, or the recording cannot be read.
    pub fn replay(&self) -> Result<M, TraceError> {
        let (mut machine, mut actions) = (self.start()?, Vec::new());
        for step in self.steps() {
            step?.replay(&mut machine, &mut actions)?;
            actions.clear();
        }
        Ok(machine)
    }
}

/// One recorded input.
#[derive(Clone, Debug)]
pub struct Step<M: Traceable> {
    /// Its place in the trace, counted from 1.
    pub number: usize,
    /// When it came.
    pub now: Now,
    /// What the machine was told.
    pub input: M::Input,
    outcome: Option<Outcome>,
}

impl<M: Traceable> Step<M> {
    /// Whether the trace says what the step did. It does not if the machine never returned from it.
    pub fn has_outcome(&self) -> bool {
        self.outcome.is_some()
    }

    /// Hands the input to the machine and appends its actions to `out`. If they or the next deadline
    /// differ from the recording, the step has still been taken, and the result says how.
    ///
    /// # Errors
    ///
    /// If the replay differs from the recording, or the recording cannot be read.
    pub fn replay(self, machine: &mut M, out: &mut Vec<M::Action>) -> Result<(), TraceError> {
        let earlier = out.len();
        machine.handle_input_into(self.now, self.input, out);
        if let Some(recorded) = self.outcome {
            recorded.compare(&Outcome::of(machine, &out[earlier..])?, self.number)?;
        }
        Ok(())
    }
}

fn split_line(bytes: &[u8]) -> (&[u8], &[u8]) {
    bytes.split_at(memchr::memchr(b'\n', bytes).map_or(bytes.len(), |at| at + 1))
}

fn parse<'a, T: Deserialize<'a>>(number: usize, line: &'a [u8]) -> Result<T, TraceError> {
    serde_json::from_slice(line).map_err(|error| TraceError::damaged(number, &error))
}

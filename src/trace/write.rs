//! Making a trace's lines. Each ends in a newline.

use alloc::string::String;
use alloc::vec::Vec;

use serde::Serialize;

use super::format::{FORMAT, Header, InputLine, VERSION};
use super::outcome::Outcome;
use super::{TraceError, Traceable};
use crate::seed::Seed;
use crate::time::Now;

/// The first line of a trace, for a machine that is built from this config and seed.
///
/// # Errors
///
/// If the config has no JSON form.
pub fn header<M: Traceable>(config: &M::Config, seed: Seed) -> Result<String, TraceError> {
    line(&Header {
        format: FORMAT.into(),
        version: VERSION,
        release: env!("CARGO_PKG_VERSION").into(),
        machine: M::NAME.into(),
        seed,
        config,
    })
}

/// [`handle_input_into`](crate::Machine::handle_input_into), with the step's lines passed to
/// `write`: the input before the machine sees it, and then a summary of what it did.
///
/// The machine handles the input even if that fails. The trace then lacks a step, so end it.
///
/// # Errors
///
/// If the input or an action has no JSON form.
pub fn record<M: Traceable>(
    machine: &mut M,
    now: Now,
    input: M::Input,
    out: &mut Vec<M::Action>,
    mut write: impl FnMut(&str),
) -> Result<(), TraceError> {
    let input_line = InputLine { at: now.monotonic, unix: now.unix, input: &input };
    let written = line(&input_line).map(|line| write(&line));
    let earlier = out.len();
    machine.handle_input_into(now, input, out);
    written?;
    write(&line(&Outcome::of(machine, &out[earlier..])?)?);
    Ok(())
}

fn line(value: &impl Serialize) -> Result<String, TraceError> {
    Ok(serde_json::to_string(value).map_err(TraceError::unwritable)? + "\n")
}

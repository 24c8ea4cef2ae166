//! The header and input lines. Every later release has to read what these types write.

use alloc::string::String;

use nostr::types::Timestamp;
use serde::{Deserialize, Serialize};

use crate::seed::Seed;
use crate::time::Instant;

pub(super) const FORMAT: &str = "nostr-sansio-trace";
pub(super) const VERSION: u64 = 1;

/// The part of the header that every version has.
#[derive(Deserialize)]
pub(super) struct Preamble {
    pub(super) format: String,
    pub(super) version: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Header<C> {
    pub(super) format: String,
    pub(super) version: u64,
    /// The release of this crate that wrote the trace.
    pub(super) release: String,
    pub(super) machine: String,
    pub(super) seed: Seed,
    pub(super) config: C,
}

/// Written before the machine sees the input, so that a trace ends with the input that crashed it.
#[derive(Serialize, Deserialize)]
pub(super) struct InputLine<I> {
    pub(super) at: Instant,
    pub(super) unix: Timestamp,
    pub(super) input: I,
}

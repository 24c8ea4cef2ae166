//! NIP-98 and the replay guard: the machine by itself, and the `http_auth` example on real Redis.

#[path = "../common/mod.rs"]
mod common;

mod cluster;
mod example;
mod faults;
mod fixtures;
mod guard;
mod helper;
mod interop;
mod pods;
mod redis_store;
mod servers;
mod verifier;

//! The router and the history cursor, through their public API.

#[path = "../common/mod.rs"]
mod common;
#[allow(dead_code, reason = "the store's tests use the rest")]
#[path = "../store/naive.rs"]
mod naive;

mod cursor;
mod harness;
mod live;
mod lookups;
mod model;
mod publish;
mod query;

//! What `docs/limits.md` promises: a bounded heap, quick refusals, and costs that follow size.

#[path = "../common/mod.rs"]
mod common;
#[path = "../common/counting.rs"]
mod counting;

mod flood;
mod heap;
mod mesh;
mod refusals;
mod scaling;
mod server;
mod tables;

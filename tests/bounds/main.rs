//! What `docs/limits.md` promises: a bounded heap, quick refusals, and costs that follow size.

mod flood;
mod heap;
mod mesh;
mod refusals;
mod scaling;
mod server;
mod tables;

#[global_allocator]
static ALLOCATOR: common::counting::Counting = common::counting::Counting;

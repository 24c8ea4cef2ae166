//! The disk, through its public API.

#[path = "../../../../tests/common/mod.rs"]
mod common;
#[path = "../../../../tests/store/naive.rs"]
#[allow(dead_code, reason = "the store's tests use the rest")]
mod naive;

#[cfg(unix)]
mod crashes;
mod migration;
mod model;
mod provider;
mod queries;
mod rig;
mod upkeep;

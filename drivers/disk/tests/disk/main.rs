//! The disk, through its public API.

#[path = "../../../../tests/common/mod.rs"]
mod common;
#[path = "../../../../tests/common/database.rs"]
mod database;
#[path = "../../../../tests/store/databases.rs"]
mod databases;
#[path = "../../../../tests/store/naive.rs"]
#[allow(dead_code, reason = "the store's tests use the rest")]
mod naive;
#[path = "../../../../tests/common/small_disk.rs"]
mod small_disk;

#[cfg(unix)]
mod crashes;
mod files;
mod migration;
mod model;
mod provider;
mod queries;
mod removal;
mod rig;
mod upkeep;

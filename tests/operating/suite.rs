//! What a relay's operator does, through the gateway and the `Node` handle.
#![cfg(unix)]

#[path = "../common/mod.rs"]
mod common;
#[path = "../common/database.rs"]
mod database;
#[path = "../store/databases.rs"]
mod databases;
#[path = "../defaults/rig.rs"]
#[allow(dead_code, reason = "the tests of the defaults use the rest")]
mod defaults;
#[path = "../store/naive.rs"]
#[allow(dead_code, reason = "the store's tests use the rest")]
mod naive;
#[path = "../provider/process.rs"]
mod process;

mod addresses;
mod data;
mod many;
mod moderation;
mod postgres;
mod rig;
mod running;
mod server;

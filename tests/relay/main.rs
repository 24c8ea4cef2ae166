//! Both ends of a NIP-01 link, and their codec.

#[path = "../common/mod.rs"]
mod common;

mod auth;
mod chaos;
mod codec;
mod fetch;
mod link;
mod publish;
mod rig;
mod server;
mod subscribe;

//! Both ends of a NIP-01 link, and their codec.

mod auth;
mod chaos;
mod codec;
mod downloads;
mod fetch;
mod habits;
mod link;
mod publish;
mod rig;
mod server;
mod subscribe;
mod sync;
mod whole;

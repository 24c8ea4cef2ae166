//! The provider through its public API, and the gateway example through its sockets.

mod admission;
mod bad_input;
mod catch_up;
mod crowds;
mod database;
mod gateway;
mod modes;
mod net;
mod peers;
mod relays;
mod serving;
mod sources;
mod split;

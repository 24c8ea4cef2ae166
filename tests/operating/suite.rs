//! What a relay's operator does, through the gateway and the `Node` handle.
#![cfg(unix)]

mod addresses;
mod both;
mod data;
mod many;
mod moderation;
mod postgres;
mod running;
mod server;

//! What users run, through the `Node` handle and the examples, and with its own defaults.

#[path = "../common/mod.rs"]
mod common;
#[path = "../provider/process.rs"]
mod process;

mod claims;
mod clients;
mod leaks;
mod losses;
mod memory;
mod messages;
mod rig;
mod upstream;

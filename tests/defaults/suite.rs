//! What users run, through the `Node` handle and the examples, and with its own defaults.

mod claims;
mod clients;
mod leaks;
mod losses;
mod memory;
mod messages;
mod upstream;

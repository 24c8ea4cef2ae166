//! NIP-98 and the replay guard, with no I/O. `drivers/http` has the tests on real Redis.

mod failovers;
mod guard;
mod heads;
mod helper;
mod log;
mod pods;
mod verifier;

//! Recording, replay and the `step` debugger.

// The part of `step` that takes any machine, for the test of one that panics.

mod answers;
mod commands;
mod drivers;
mod embedder;
mod format;
mod network;
mod old;
mod page;
mod scenes;
mod why;

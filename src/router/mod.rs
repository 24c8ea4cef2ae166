//! The router machine.

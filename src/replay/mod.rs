//! The replay machine.

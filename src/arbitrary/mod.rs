//! `Arbitrary` for the inputs of every machine.

//! Recording, replay and the `step` debugger.

#[path = "../common/mod.rs"]
mod common;
#[path = "../../examples/shared/traced.rs"]
mod traced;

mod file;

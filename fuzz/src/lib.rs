//! The bodies of the fuzz targets, which `tests/properties` shares.

#[path = "../../tests/common/mod.rs"]
mod common;
#[path = "../../tests/joining/targets/mod.rs"]
mod joining;
#[path = "../../tests/properties/targets/mod.rs"]
mod targets;

pub use joining::*;
pub use targets::*;

//! The bodies of the fuzz targets, which `tests/properties` shares.

#[path = "../../tests/common/mod.rs"]
mod common;
#[path = "../../tests/properties/targets/mod.rs"]
mod targets;

pub use targets::*;

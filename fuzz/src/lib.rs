//! The bodies of the fuzz targets, which the property tests share.

pub use common::joining_targets::*;
pub use common::targets::*;

//! What the programs of this benchmark share.

pub mod routed;
pub mod side;
pub mod workload;

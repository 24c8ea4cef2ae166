//! What the programs of this benchmark share.

pub mod side;
pub mod workload;

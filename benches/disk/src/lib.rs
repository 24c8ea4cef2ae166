//! What the programs of this benchmark share.

pub mod handle;
pub mod side;
pub mod workload;

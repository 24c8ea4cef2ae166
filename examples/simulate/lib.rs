//! What the simulator and the comparisons share: running in batches, loading events and drawing.

pub mod batch;
pub mod script;
pub mod svg;

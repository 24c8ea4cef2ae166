//! Reads the counting allocator.

use common::counting::{heap_bytes, peak_bytes, reset_peak};

/// Measures this thread's heap from the moment that it is made.
pub struct Gauge(isize);

impl Gauge {
    pub fn start() -> Self {
        reset_peak();
        Self(heap_bytes())
    }

    pub fn held(&self) -> usize {
        (heap_bytes() - self.0).max(0) as usize
    }

    pub fn peak(&self) -> usize {
        (peak_bytes() - self.0) as usize
    }
}

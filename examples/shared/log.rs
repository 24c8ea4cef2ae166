//! The log on standard error.

use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

/// Prints each `tracing` message from `info` up as a bare line. A failed write is ignored.
pub fn log_to_stderr() {
    let bare = tracing_subscriber::fmt().without_time().with_level(false).with_target(false);
    let subscriber = bare.with_writer(std::io::stderr).log_internal_errors(false).finish();
    // FIPS narrates its every step.
    let levels =
        Targets::new().with_default(LevelFilter::INFO).with_target("fips_core", LevelFilter::OFF);
    subscriber.with(levels).init();
}

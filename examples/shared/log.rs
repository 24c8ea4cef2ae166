//! The log on standard error.

/// Prints each `tracing` message from `info` up as a bare line. A failed write is ignored.
pub fn log_to_stderr() {
    let bare = tracing_subscriber::fmt().without_time().with_level(false).with_target(false);
    bare.with_writer(std::io::stderr).log_internal_errors(false).init();
}

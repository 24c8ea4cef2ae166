//! What the example programs share: their log.

mod log;

pub use self::log::log_to_stderr;

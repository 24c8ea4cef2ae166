//! What the example programs share: reading files of events, and talking to their operator.

mod args;
pub mod events;
#[cfg(feature = "join")]
mod join;
mod key;
mod lines;
mod log;
mod printer;
mod publisher;
mod report;
#[cfg(feature = "signals")]
mod signals;
mod text;

pub use self::args::{KeyFileParser, ProfileParser, RelayUrlParser, filter, listen_address};
#[cfg(feature = "join")]
pub use self::join::{JoinFlags, log_contact};
pub use self::key::read_secret_key;
pub use self::lines::lines_of_stdin;
pub use self::log::log_to_stderr;
pub use self::printer::Printer;
pub use self::publisher::Publisher;
pub use self::report::Report;
#[cfg(feature = "signals")]
pub use self::signals::Signals;

//! What mesh links and WebSockets share.
//!
//! An open connection has no task. The loop that runs the machine polls it when it is its turn, so
//! nothing is queued between the two, and dropping the loop closes every connection.

mod dialler;
mod proxy;
mod tasks;
pub(crate) mod tcp;
#[cfg(feature = "join")]
pub(crate) mod tunnel;
mod turns;

use tokio::io::{AsyncRead, AsyncWrite};

pub(crate) use self::dialler::{Destination, Dialler};
pub(crate) use self::tasks::{Spawner, Tasks};
pub(crate) use self::turns::{Pace, Turn, Turns};

/// Any byte stream.
pub(crate) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

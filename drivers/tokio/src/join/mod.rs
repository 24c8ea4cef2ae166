//! Secure links and joining. An overlay runs on a task of its own, and gives the mesh each of its
//! neighbours as a stream in memory.

mod book;
mod connection;
mod error;
mod joining;
mod key;
mod task;
mod text;

pub use self::error::JoinError;
pub use self::joining::{Joined, Joining};

//! Mesh links on byte streams, and the driver of a bare mesh.

mod driver;
mod links;
mod peers;
mod sockets;

pub use self::driver::MeshDriver;
pub(crate) use self::links::Links;
#[cfg(feature = "sim")]
pub(crate) use self::links::log;
#[cfg(feature = "join")]
pub(crate) use self::peers::Handover;
pub use self::peers::Peers;

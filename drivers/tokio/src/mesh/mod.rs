//! Mesh links on byte streams, and the driver of a bare mesh.

mod driver;
mod links;
mod peers;
mod verifiers;

pub use self::driver::MeshDriver;
pub(crate) use self::links::Links;
pub use self::links::Traffic;
pub use self::peers::Peers;
pub(crate) use self::verifiers::judge;

//! The provider as a client: in the simulator, and as the `feed` and `gateway` programs.

mod apps;
mod chaos;
mod claims;
mod cover;
mod feeds;
mod lists;
mod meshes;
mod programs;
mod publishing;
mod rig;
mod slow;
mod sources;

//! Record framing and the mesh's codecs.

#[path = "../common/mod.rs"]
mod common;

mod compact;
mod framing;
mod refusals;
mod vectors;

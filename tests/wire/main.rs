//! Record framing and the mesh's codecs.

mod compact;
mod framing;
mod refusals;
mod vectors;

//! Record framing and the codecs.

pub mod nip01;

//! Reading a trace into steps that can be shown.

pub mod decode;
pub mod item;
pub mod recorded;
pub mod replay;
pub mod text;
pub mod timeline;

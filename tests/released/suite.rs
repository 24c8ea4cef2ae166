//! What each release wrote opens whole.

mod data;
// An LMDB file is for one word size and byte order.
#[cfg(all(target_pointer_width = "64", target_endian = "little"))]
mod databases;
mod exports;
mod joining;
mod traces;

//! The npm package's WebAssembly: a whole node, and a bare mesh.
//!
//! All that decides anything is here or in the library. The TypeScript in `js/` moves bytes between
//! this, the sockets, the database's file and the pages.

#![forbid(unsafe_code)]

mod accounts;
mod calls;
mod database;
mod file;
mod mesh;
mod node;
mod options;
mod platform;
mod protocol;
mod reports;
mod requests;
mod tables;

//! The router and the history cursor, through their public API.

mod cursor;
mod harness;
mod live;
mod lookups;
mod model;
mod publish;
mod query;

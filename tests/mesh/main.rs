//! The mesh, through its public API and the public codecs.

mod absence;
mod admission;
mod compact;
mod evidence;
mod fairness;
mod faults;
mod flow;
mod harness;
mod lifecycle;
mod pair;
mod patience;
mod random;
mod records;
mod routes;
mod spreading;
mod trees;
mod waiting;
mod wanting;

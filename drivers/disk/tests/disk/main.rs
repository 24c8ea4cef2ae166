//! The disk, through its public API.

#[cfg(unix)]
mod crashes;
mod files;
mod migration;
mod model;
mod provider;
mod queries;
mod removal;
mod upkeep;

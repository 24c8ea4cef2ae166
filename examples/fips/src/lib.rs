//! A [`Mesh`](nostr_sansio::mesh::Mesh) on the FIPS overlay.
//!
//! The loop is the one that the plain TCP node uses. Only [`tcp::Links`] differs.

#[path = "../../shared/clock.rs"]
pub mod clock;
#[path = "../../shared/driver.rs"]
pub mod driver;
pub mod endpoint;
#[path = "../../shared/lines.rs"]
pub mod lines;
#[path = "../../shared/publisher.rs"]
pub mod publisher;
#[path = "../../node/report.rs"]
pub mod report;
mod streams;
pub mod tcp;
#[path = "../../shared/traced.rs"]
pub mod traced;

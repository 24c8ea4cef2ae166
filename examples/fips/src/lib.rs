//! A [`Mesh`](nostr_sansio::mesh::Mesh) on the FIPS overlay: its streams become the tokio driver's links.

pub mod endpoint;
mod links;
mod pipe;
mod streams;

pub use self::links::Links;

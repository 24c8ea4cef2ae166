//! A [`Mesh`](nostr_sansio::mesh::Mesh) on the FIPS overlay: its streams become the tokio driver's links.
//!
//! | Matter | Rule |
//! |---|---|
//! | Reach | One UDP socket, on loopback unless `--listen` names another address, and links only to `--connect` peers and to those who link to it. FIPS's control socket, mDNS, Nostr discovery, STUN and TUN device are off. For other settings, give `Links::start` an endpoint of your own. |
//! | Streams | Service port 7368, array dialect. It dials every direct neighbour, again after 1 s and then up to 60 s apart, and accepts a stream from anyone that FIPS routes to it. |
//! | Identity | FIPS authenticates the npub. One npub is one `PeerId`, so its evidence outlives a reconnect. |
//! | Both sides dial | The stream that the smaller npub opened survives. One that opens more than 5 s after the other replaces it. |
//! | Publishing | `--publish` starts once the stream to every `--connect` peer has been up for a second. |

pub mod endpoint;
mod links;
mod pipe;
mod streams;

pub use self::links::Links;

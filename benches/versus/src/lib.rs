//! Measures this crate beside `nostr-pubsub`.

pub mod rival;

//! Measures this crate beside `nostr-pubsub`.

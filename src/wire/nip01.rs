//! NIP-01 client and relay messages.

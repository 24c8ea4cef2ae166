//! Names that the embedder picks and the machines repeat.

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
        pub struct $name(pub u64);

        impl core::fmt::Display for $name {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}
pub(crate) use id;

/// Secure links name their own peers and dials from here up, and leave the rest to the embedder.
/// Twice this is still exact in a JavaScript number.
pub(crate) const FIRST_RESERVED: u64 = 1 << 52;

id! {
    /// A remote party. Give the same identity the same ID, so that evidence outlives a reconnect.
    PeerId
}

id! {
    /// One connection. It is never reused, so input left over from an earlier one is recognised.
    ///
    /// The driver picks it, except that a relay client names the connections that it asks for. The
    /// mesh, the relay client and the relay server each have their own numbers, also in a provider.
    LinkId
}

id! {
    /// A place that events come from or go to, such as a relay or a database.
    SourceId
}

id! {
    /// Ties an outcome to the request that caused it.
    RequestId
}

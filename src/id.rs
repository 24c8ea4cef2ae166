//! Names that the embedder picks and the machines repeat.

use core::fmt;

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
        pub struct $name(pub u64);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

id! {
    /// A remote party. Give the same identity the same ID, so that evidence outlives a reconnect.
    PeerId
}

id! {
    /// One connection. Never reuse one: it is how input left over from an earlier connection is
    /// recognised.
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

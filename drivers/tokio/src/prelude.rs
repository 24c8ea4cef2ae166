//! All that an application needs in one import, with the `nostr` crate's own prelude.
//!
//! ```
//! use nostr_sansio_tokio::prelude::*;
//! ```

#[doc(no_inline)]
pub use nostr::prelude::*;
pub use nostr_sansio::filter::{Decision, EventRule};
pub use nostr_sansio::pasted::{self, Pointer};
pub use nostr_sansio::provider::Lookup;
pub use nostr_sansio::relay::client::{Direction, SyncReport};
pub use nostr_sansio::router::{
    AuthRule, CountReport, DeliveryStatus, Identity, Policy, PublishOutcome, PublishReport, Query,
    QueryReport, Reach, Refusal, Removal, Route,
};
pub use nostr_sansio::{SourceId, VerifiedEvent};
#[cfg(feature = "disk")]
pub use nostr_sansio_disk::Disk;

#[cfg(feature = "sim")]
pub use crate::Simulated;
pub use crate::{Builder, Edit, Node, Signer, Subscription, Update};

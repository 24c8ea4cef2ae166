//! What a database keeps, and what one node asks of it.

use std::num::NonZeroUsize;
use std::time::Duration;

use nostr_sansio::database::Limits;
use nostr_sansio::store;

/// The settings of a [`Postgres`](crate::Postgres). Give all nodes on one database the same `store`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// The rules. The bounds of its retention policies may change, but their filters stay those that the
    /// database was made with. Default: the store's, with no bound on the number or bytes of events.
    pub store: store::Config,
    /// Whether opening may remove the stored events that the bounds have no room for. Without it, such
    /// an opening fails with [`OverBounds`](crate::Error::OverBounds). Default: false.
    pub allow_removal: bool,
    /// What one query may cost.
    pub limits: Limits,
    /// The threads that read, each on a connection of its own. A node has three more connections.
    /// Default: 4.
    pub readers: NonZeroUsize,
    /// The summed size of the events that wait to be written. A publish beyond it fails.
    /// Default: 32 MiB.
    pub max_queued_bytes: usize,
    /// How long a node may be cut off and still get every live event. An ephemeral event stays in the
    /// database for up to twice as long. Default: 10 minutes.
    pub live_window: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            store: store::Config::up_to(usize::MAX),
            allow_removal: false,
            limits: Limits::default(),
            readers: NonZeroUsize::new(4).expect("it is not zero"),
            max_queued_bytes: 32 << 20,
            live_window: Duration::from_secs(600),
        }
    }
}

//! The seen-set on Redis or Redis Cluster: one `SET key 1 NX EX ttl` for each claim.
//!
//! The `redis` crate's managed and cluster connections reconnect, redirect and retry unseen, which
//! could take a claim to a server that has forgotten. So claims travel only on plain connections,
//! which die with their server, and only once a survey has identified the server at the other end.

mod error;
mod init;
mod layout;
mod monitor;
mod options;
mod routes;
mod sentinel;
mod survey;
mod watch;

use std::fmt;
use std::sync::Arc;

use nostr_sansio::Timestamp;
use nostr_sansio::replay::{Claim, Config, Mark};
use tokio::sync::watch::{Receiver, channel};

use self::error::Fault;
pub use self::error::RedisError;
pub use self::options::RedisOptions;
use self::routes::Routes;
use self::survey::Surveyor;
use self::watch::Watch;
use crate::store::{Condition, SharedSeenSet};

/// The used tokens, in a Redis or Redis Cluster that all pods share.
///
/// It notices restarts, failovers, moved slots and flushes, and says so in its answers. A task
/// keeps watch until the last clone is dropped. [`Builder::on_redis`](crate::Builder::on_redis)
/// makes one for the layer. Without tower, give one to
/// [`authenticate`](nostr_sansio::replay::authenticate).
#[derive(Clone)]
pub struct RedisSeenSet {
    /// Absent while the last look has failed.
    routes: Receiver<Option<Arc<Routes>>>,
}

impl RedisSeenSet {
    /// Connects to a Redis, a cluster or a Sentinel's primary. `config` is the guard's.
    ///
    /// # Errors
    ///
    /// If Redis is out of reach, is a replica or may evict keys.
    pub async fn connect(
        redis: impl Into<RedisOptions>,
        config: &Config,
    ) -> Result<Self, RedisError> {
        let mut surveyor = Surveyor::new(redis.into());
        let survey = surveyor.survey().await?;
        if !survey.nodes.iter().all(|node| node.knows_eviction_policy) {
            tracing::warn!(
                "warning: cannot read maxmemory-policy; any but noeviction admits replays"
            );
        }
        let (sender, routes) = channel(None);
        let mut watch = Watch::new(surveyor, &config.key_prefix, sender);
        // A Redis that is loading or full has no marker to give yet, and that will pass.
        watch.update(Ok(survey)).await;
        tokio::spawn(watch.run());
        Ok(Self { routes })
    }
}

impl SharedSeenSet for RedisSeenSet {
    type Error = RedisError;

    async fn claim(&self, claim: &Claim) -> Result<Mark, RedisError> {
        let routes = self.routes.borrow().clone().ok_or(Fault::NotConnected)?;
        Ok(routes.claim(claim).await?)
    }

    fn remembers_since(&self) -> Timestamp {
        self.routes.borrow().as_ref().map_or(Timestamp::zero(), |routes| routes.remembers_since)
    }

    fn condition(&self) -> Condition {
        match &*self.routes.borrow() {
            Some(routes) => Condition::in_service(routes.may_be_new),
            None => Condition::Unavailable,
        }
    }
}

impl fmt::Debug for RedisSeenSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_in_service = self.routes.borrow().is_some();
        f.debug_struct("RedisSeenSet").field("is_in_service", &is_in_service).finish()
    }
}

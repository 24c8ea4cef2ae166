//! The seen-set on Redis or Redis Cluster: one `SET key 1 NX EX ttl` for each claim.
//!
//! The `redis` crate's managed and cluster connections reconnect, redirect and retry unseen, which
//! could take a claim to a server that has forgotten. So claims travel only on plain connections,
//! which die with their server, and only once a survey has identified the server at the other end.

mod error;
mod history;
mod layout;
mod marker;
mod routes;
mod survey;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use nostr_sansio::Timestamp;
use nostr_sansio::replay::{Claim, Config, Mark, SeenSet};
use tokio::sync::watch;

use self::error::Fault;
pub use self::error::RedisError;
use self::history::{History, Look};
use self::routes::Routes;
use self::survey::{Survey, Surveyor, in_time};
use crate::store::SharedSeenSet;

const SURVEY_INTERVAL: Duration = Duration::from_millis(500);

/// The used tokens, in a Redis or Redis Cluster that all pods share.
///
/// It notices restarts, failovers, moved slots and flushes, and says so in its answers. A task
/// keeps watch until the last clone is dropped. [`Builder::on_redis`](crate::Builder::on_redis)
/// makes one for the layer. Without tower, give one to
/// [`authenticate`](nostr_sansio::replay::authenticate).
#[derive(Clone)]
pub struct RedisSeenSet {
    /// Absent while the last look has failed.
    routes: watch::Receiver<Option<Arc<Routes>>>,
}

impl RedisSeenSet {
    /// Connects to a Redis, or to a cluster through any one node. `config` is the guard's, and
    /// `is_new_store` is as for [`Builder::new_store`](crate::Builder::new_store).
    ///
    /// # Errors
    ///
    /// If Redis is out of reach, is a replica or may evict keys.
    pub async fn connect(
        client: redis::Client,
        config: &Config,
        is_new_store: bool,
    ) -> Result<Self, RedisError> {
        let mut surveyor = Surveyor::new(client);
        let survey = surveyor.survey().await?;
        if !survey.knows_eviction_policy() {
            tracing::warn!(
                "warning: cannot read maxmemory-policy; any but noeviction admits replays"
            );
        }
        let history = History::new(&survey, &config.key_prefix, is_new_store);
        let (sender, routes) = watch::channel(None);
        let mut watch = Watch { history, routes: sender, is_out_of_service: false };
        // A Redis that is loading or full has no marker to give yet, and that will pass.
        watch.update(Ok(survey)).await;
        tokio::spawn(async move {
            while !watch.routes.is_closed() {
                tokio::time::sleep(SURVEY_INTERVAL).await;
                watch.update(surveyor.survey().await).await;
            }
        });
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
}

impl SeenSet for RedisSeenSet {
    type Error = RedisError;

    async fn try_mark(&self, claim: &Claim) -> Result<Mark, RedisError> {
        self.claim(claim).await
    }
}

impl fmt::Debug for RedisSeenSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_in_service = self.routes.borrow().is_some();
        f.debug_struct("RedisSeenSet").field("is_in_service", &is_in_service).finish()
    }
}

/// Opens and closes the routes as surveys come in, and logs each change.
struct Watch {
    history: History,
    routes: watch::Sender<Option<Arc<Routes>>>,
    is_out_of_service: bool,
}

impl Watch {
    async fn update(&mut self, survey: Result<Survey, Fault>) {
        if let Err(fault) = self.open_routes(survey).await {
            self.history.note_fault(&fault);
            self.routes.send_replace(None);
            if !std::mem::replace(&mut self.is_out_of_service, true) {
                tracing::error!("Redis is out of service: {fault}");
            }
        }
    }

    async fn open_routes(&mut self, survey: Result<Survey, Fault>) -> Result<(), Fault> {
        let survey = survey?;
        let Look { markers, is_reset } = in_time(self.history.look(&survey)).await?;
        let are_current = self.routes.borrow().as_ref().is_some_and(|it| it.markers == markers);
        if is_reset || !are_current {
            let routes = Routes::new(&survey, markers, self.history.remembers_since);
            self.routes.send_replace(Some(Arc::new(routes)));
        }
        let is_back = std::mem::take(&mut self.is_out_of_service);
        if is_reset {
            tracing::warn!("Redis was reset: earlier tokens are refused");
        } else if is_back {
            tracing::info!("Redis is back");
        }
        Ok(())
    }
}

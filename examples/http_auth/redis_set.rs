//! The seen-set on Redis or Redis Cluster: one `SET key 1 NX EX ttl` for each claim.
//!
//! The `redis` crate's managed and cluster connections reconnect, redirect and retry unseen, which
//! could take a claim to a server that has forgotten. So claims travel only on plain connections,
//! which die with their server, and only once a survey has identified the server at the other end.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nostr_sansio::Timestamp;
use nostr_sansio::replay::{Claim, Mark, SeenSet};
use redis::Value;
use redis::aio::MultiplexedConnection;
use redis::cluster_routing::Slot;
use tokio::sync::watch;

use crate::now;
use crate::survey::{Evicts, Survey, Surveyor};

const SURVEY_INTERVAL: Duration = Duration::from_millis(500);

pub struct RedisSeenSet {
    /// Absent while the last survey has failed.
    routes: watch::Receiver<Option<Arc<Routes>>>,
}

struct Routes {
    primaries: Vec<MultiplexedConnection>,
    primary_of: HashMap<Slot, usize>,
    remembers_since: Timestamp,
}

impl RedisSeenSet {
    /// Connects, and keeps watch from then on. `on_reset` is told when Redis last may have lost
    /// keys, before any claim goes to the server that lost them.
    pub async fn connect(
        client: redis::Client,
        is_new_store: bool,
        on_reset: impl Fn(Timestamp) + Send + 'static,
    ) -> Result<Self> {
        let mut surveyor = Surveyor::new(client);
        let survey = surveyor.survey().await.context("cannot use Redis")?;
        if !survey.knows_eviction_policy() {
            eprintln!("warning: cannot read maxmemory-policy; any but noeviction admits replays");
        }
        let remembers_since = match is_new_store {
            true => Timestamp::from_secs(0),
            false => now().unix - survey.proven_memory(),
        };
        on_reset(remembers_since);
        let (sender, routes) = watch::channel(Some(Routes::new(&survey, remembers_since)));
        tokio::spawn(keep_watch(surveyor, survey, remembers_since, sender, on_reset));
        Ok(Self { routes })
    }
}

impl SeenSet for RedisSeenSet {
    type Error = anyhow::Error;

    async fn try_mark(&self, claim: &Claim) -> Result<Mark> {
        let routes = self.routes.borrow().clone().context("not connected to Redis")?;
        let primary = routes.primary_of.get(&Slot::for_key(claim.key()));
        let mut primary = routes.primaries[*primary.context("no node has the key's slot")?].clone();
        let mut set = redis::cmd("SET");
        set.arg(claim.key()).arg(1).arg("NX").arg("EX").arg(claim.ttl_secs());
        match set.query_async(&mut primary).await? {
            Value::Okay => Ok(Mark::Fresh { remembers_since: routes.remembers_since }),
            Value::Nil => Ok(Mark::Seen),
            other => bail!("unknown reply to SET: {other:?}"),
        }
    }
}

impl Routes {
    fn new(survey: &Survey, remembers_since: Timestamp) -> Arc<Self> {
        let mut routes = Self { primaries: vec![], primary_of: HashMap::new(), remembers_since };
        for (index, primary) in survey.primaries.iter().enumerate() {
            let slots = primary.slots.iter().cloned().flatten().filter_map(Slot::new);
            routes.primary_of.extend(slots.map(|slot| (slot, index)));
            routes.primaries.push(primary.connection.clone());
        }
        Arc::new(routes)
    }
}

async fn keep_watch(
    mut surveyor: Surveyor,
    mut trusted: Survey,
    mut remembers_since: Timestamp,
    routes: watch::Sender<Option<Arc<Routes>>>,
    on_reset: impl Fn(Timestamp),
) {
    let mut has_evicted = false;
    while !routes.is_closed() {
        tokio::time::sleep(SURVEY_INTERVAL).await;
        let survey = match surveyor.survey().await {
            Ok(survey) => survey,
            Err(error) => {
                has_evicted |= error.is::<Evicts>();
                if routes.send_replace(None).is_some() {
                    eprintln!("Redis is out of service: {error:#}");
                }
                continue;
            }
        };
        let is_reset = std::mem::take(&mut has_evicted) || !survey.continues(&trusted);
        if is_reset {
            remembers_since = now().unix;
            on_reset(remembers_since);
        }
        if is_reset || routes.borrow().is_none() {
            routes.send_replace(Some(Routes::new(&survey, remembers_since)));
            let state = if is_reset { "was reset: earlier tokens are refused" } else { "is back" };
            eprintln!("Redis {state}");
        }
        trusted = survey;
    }
}

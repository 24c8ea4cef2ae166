//! The layer's settings.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::request::Parts;
use nostr_sansio::replay::{Config, MemorySeenSet, Origin, ReplayGuard, Tenant, TenantError};
use nostr_sansio::{ConfigError, Excerpt, Timestamp};
use nostr_sansio_tokio::random_seed;

use crate::body::Limits;
use crate::cors::Cors;
use crate::gate::{Gate, Guard};
use crate::layer::Nip98Layer;
use crate::store::{SharedSeenSet, Store};
use crate::tenants::Tenants;

const MEMORY_SET_KEYS: usize = 1 << 20;

/// Why a [`Builder`] gave no layer.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BuildError {
    /// Every request would be refused.
    #[error("there is no tenant: call `tenant` or `find_tenant`")]
    NoTenant,
    /// This community or origin is malformed.
    #[error("`{0}` cannot be part of a tenant: {1}")]
    BadTenant(Excerpt, TenantError),
    /// The host picks the tenant, so no two may answer to the same one.
    #[error("more than one tenant has the host {}", .0.authority())]
    SharedHost(Origin),
    /// The largest body would never find room.
    #[error("`max_body_bytes` must not be over `max_buffered_bytes`")]
    BodyLimits,
    /// The guard refuses its config.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The trace cannot be written.
    #[cfg(feature = "trace")]
    #[error(transparent)]
    Trace(#[from] nostr_sansio_tokio::TraceError),
    /// Redis cannot be reached, or is set up so that it would admit replays.
    #[cfg(feature = "redis")]
    #[error("cannot use Redis")]
    Redis(#[from] crate::redis::RedisError),
}

/// The settings of a [`Nip98Layer`]. Name at least one tenant, and end by choosing a seen-set.
#[derive(Debug, Default)]
#[must_use]
pub struct Builder {
    tenants: Tenants,
    bad_tenant: Option<BuildError>,
    config: Config,
    limits: Limits,
    cors: Cors,
    #[cfg(feature = "redis")]
    is_new_store: bool,
    #[cfg(feature = "trace")]
    trace: Option<std::path::PathBuf>,
}

impl Nip98Layer {
    /// Starts with the default settings, and no tenant.
    pub fn builder() -> Builder {
        Builder::default()
    }
}

impl Builder {
    /// Serves a community at its public origin, such as `https://acme.example`.
    ///
    /// A request's `Host` picks the tenant, so a proxy must pass it on. Tokens must name this
    /// origin, whatever the request's scheme or forwarded headers say.
    pub fn tenant(mut self, community: &str, origin: &str) -> Self {
        let bad = |text| move |error| BuildError::BadTenant(Excerpt::new(text), error);
        match (community.parse().map_err(bad(community)), origin.parse().map_err(bad(origin))) {
            (Ok(community), Ok(origin)) => self.tenants.listed.push(Tenant::new(community, origin)),
            (Err(error), _) | (_, Err(error)) => _ = self.bad_tenant.get_or_insert(error),
        }
        self
    }

    /// Decides the tenant of a request whose `Host` names none of those from [`tenant`](Self::tenant):
    /// for tenants that come and go, or behind a proxy that rewrites `Host`.
    ///
    /// Return only origins that are yours. One that is made from the request's own headers would
    /// admit tokens that were signed for other sites.
    pub fn find_tenant(
        mut self,
        find: impl Fn(&Parts) -> Option<Tenant> + Send + Sync + 'static,
    ) -> Self {
        self.tenants.finder = Some(Box::new(find));
        self
    }

    /// The guard's tolerances, timeout and key prefix.
    pub fn config(self, config: Config) -> Self {
        Self { config, ..self }
    }

    /// What is done for web pages of other origins. Default: [`Cors::SameOrigin`].
    pub fn cors(self, cors: Cors) -> Self {
        Self { cors, ..self }
    }

    /// A longer body gets a 413. Default: 2 MiB, as for axum's own `DefaultBodyLimit`.
    pub fn max_body_bytes(mut self, bytes: usize) -> Self {
        self.limits.max_bytes = bytes;
        self
    }

    /// The memory that all bodies share, until their handlers drop them. A body that finds no room
    /// gets a 503. Default: 64 MiB.
    pub fn max_buffered_bytes(mut self, bytes: usize) -> Self {
        self.limits.max_buffered_bytes = bytes;
        self
    }

    /// A body gets a 408 if it falls this far behind 1 kB/s, as it does in a pause of this length,
    /// or if it outlasts any token. Default: 10 s.
    pub fn body_timeout(mut self, timeout: Duration) -> Self {
        self.limits.timeout = timeout;
        self
    }

    /// Checks each body as it streams by, and gives handlers an empty one. A body of any size then
    /// takes no memory.
    pub fn discard_bodies(mut self) -> Self {
        self.limits.is_kept = false;
        self
    }

    /// Records the guard's inputs for the `step` debugger. The file holds the callers' tokens.
    #[cfg(feature = "trace")]
    pub fn trace(self, path: impl Into<std::path::PathBuf>) -> Self {
        Self { trace: Some(path.into()), ..self }
    }

    /// Vouches that Redis has lost no tokens, so that service begins at once even if Redis has just
    /// started. This is for the first deployment only: after a restart of Redis it admits replays.
    #[cfg(feature = "redis")]
    pub fn new_store(self, is_new_store: bool) -> Self {
        Self { is_new_store, ..self }
    }

    /// Keeps the used tokens in the Redis that all pods share. For a Redis Cluster, give a client
    /// of any one node. The client's credentials and TLS settings are used for every node.
    ///
    /// # Errors
    ///
    /// If a setting is wrong, or Redis is out of reach, is a replica or may evict keys.
    #[cfg(feature = "redis")]
    pub async fn on_redis(mut self, client: ::redis::Client) -> Result<Nip98Layer, BuildError> {
        let guard = self.guard()?;
        let set = crate::redis::RedisSeenSet::connect(client, &self.config, self.is_new_store);
        let set = set.await?;
        Ok(self.finish(guard, set))
    }

    /// Keeps up to 1,048,576 used tokens in this process. Another pod, or this one after a restart,
    /// admits them again.
    ///
    /// # Errors
    ///
    /// If a setting is wrong.
    pub fn in_memory(self) -> Result<Nip98Layer, BuildError> {
        self.on(Mutex::new(MemorySeenSet::new(MEMORY_SET_KEYS, Timestamp::zero())))
    }

    /// Keeps the used tokens in a store of your own.
    ///
    /// # Errors
    ///
    /// If a setting is wrong.
    pub fn on(mut self, seen: impl SharedSeenSet) -> Result<Nip98Layer, BuildError> {
        let guard = self.guard()?;
        Ok(self.finish(guard, seen))
    }

    /// Checks every setting before it touches a file.
    fn guard(&mut self) -> Result<Guard, BuildError> {
        if let Some(error) = self.bad_tenant.take() {
            return Err(error);
        }
        if self.tenants.is_empty() {
            return Err(BuildError::NoTenant);
        }
        if let Some(origin) = self.tenants.ambiguous() {
            return Err(BuildError::SharedHost(origin.clone()));
        }
        if self.limits.max_bytes > self.limits.max_buffered_bytes {
            return Err(BuildError::BodyLimits);
        }
        let guard = ReplayGuard::new(self.config.clone(), random_seed())?;
        #[cfg(feature = "trace")]
        let guard = Guard::new(guard.config().clone(), random_seed(), self.trace.as_deref())?;
        Ok(guard)
    }

    fn finish(self, guard: Guard, seen: impl SharedSeenSet) -> Nip98Layer {
        let gate = Gate::new(guard, Store(Box::new(seen)), self.tenants, self.limits);
        Nip98Layer { gate: Arc::new(gate), cors: self.cors }
    }
}

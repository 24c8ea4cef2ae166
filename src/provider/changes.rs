//! Sources that come and go while the provider runs. The config is the table of them.

use super::config::{Config, FURTHER_LINKS, MESH, STORE};
use crate::error::ConfigError;
use crate::id::SourceId;
use crate::relay::client::RelayConfig;
use crate::router::{Route, SourceKind};

/// The sources beyond which the application can add none.
const MAX_SOURCES: usize = 1_024;

#[derive(Clone, Debug)]
#[allow(clippy::large_enum_variant, reason = "changes are rare")]
pub(super) enum Change {
    /// With its link's settings, if it is a relay that the provider runs.
    Add(Route, Option<RelayConfig>),
    Remove(SourceId),
}

impl Change {
    pub(super) fn source(&self) -> SourceId {
        match self {
            Self::Add(route, _) => route.source,
            Self::Remove(source) => *source,
        }
    }
}

impl Config {
    /// Checks a change that the application asks for.
    pub(super) fn check(&self, change: &Change) -> Result<(), ConfigError> {
        let (require, source) = (ConfigError::require, change.source());
        let is_reserved = [STORE, MESH].contains(&source) || self.is_listed(source);
        require(!is_reserved, "source", "must not be the store, the mesh or a listed relay")?;
        let Change::Add(route, relay) = change else {
            return require(
                self.route(source).is_some(),
                "source",
                "must be one of the provider's",
            );
        };
        require(self.router.routes.len() < MAX_SOURCES, "router.routes", "must not be over 1,024")?;
        require(self.mode.allows(route.kind), "mode", "does not allow a source of this kind")?;
        if let Some(relay) = relay {
            let fits = (route.source, route.kind) == (relay.id, SourceKind::Relay);
            require(fits, "route", "must have the relay's ID and kind")?;
            require(relay.id.0 < FURTHER_LINKS, "source", "must be under 2^63")?;
            let is_plain = !route.can(Route::VET) && !route.can(Route::LIST);
            require(is_plain, "route", "must not give a relay the capabilities of an index")?;
        }
        let mut changed = self.clone();
        changed.apply(change);
        changed.router.validate()?;
        relay.as_ref().map_or(Ok(()), |_| changed.client.validate())
    }

    pub(super) fn apply(&mut self, change: &Change) {
        match change {
            Change::Add(route, relay) => {
                self.router.routes.push(route.clone());
                self.client.relays.extend(relay.clone());
            }
            Change::Remove(source) => {
                self.router.routes.retain(|route| route.source != *source);
                self.client.relays.retain(|relay| relay.id != *source);
            }
        }
    }
}

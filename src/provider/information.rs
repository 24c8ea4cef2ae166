//! The NIP-11 document of a provider that serves clients.

use core::time::Duration;

use super::config::Config;
use crate::relay::server::Information;
use crate::router::SourceKind;

impl Config {
    /// The NIP-11 document for the driver to serve, or `None` without a [`server`](Self::server). It
    /// states the tightest limit of any part. Give it a name, and add the limits of a local index of
    /// your own with [`Information::with_store_limits`].
    pub fn relay_information(&self) -> Option<Information> {
        let has_index = self.store.is_some()
            || self.router.routes.iter().any(|route| route.kind == SourceKind::LocalIndex);
        let mut server = self.server.clone()?;
        if !has_index {
            server.max_syncs = 0;
        }
        server.counts = true;
        let mut information = server.information();
        information.set_supported(9, has_index);
        information.set_supported(50, has_index);
        information.set_supported(62, has_index);

        let limits = &mut information.limitation;
        limits.max_filters = limits.max_filters.min(self.router.max_filters);
        limits.max_filter_cost = limits.max_filter_cost.min(self.router.max_filter_cost);
        limits.max_limit = limits.max_limit.min(self.router.max_fetch_events);
        limits.default_limit = limits.default_limit.min(limits.max_limit);
        let tolerance = self.future_tolerance();
        limits.created_at_upper_limit = (tolerance != Duration::MAX).then_some(tolerance.as_secs());

        if let Some(mesh) = &self.mesh {
            information.limit_event_bytes(mesh.max_event_bytes);
        }
        if let Some(store) = &self.store {
            let takes_any = store.retention.iter().any(|policy| policy.filters.is_empty());
            information.limitation.restricted_writes = !takes_any;
            information =
                information.with_store_limits(store.max_event_bytes, store.future_tolerance);
        }
        Some(information)
    }
}

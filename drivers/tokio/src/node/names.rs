//! Which relay is which source, for the handles to read.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nostr_sansio::provider::Config;
use nostr_sansio::{RelayUrl, SourceId};

/// Reports and updates outlive the relays that they name.
const MAX_REMOVED: usize = 1_024;

#[derive(Clone, Debug)]
pub(super) struct Names(Arc<Mutex<Table>>);

#[derive(Debug)]
struct Table {
    present: HashMap<SourceId, RelayUrl>,
    removed: VecDeque<(SourceId, RelayUrl)>,
}

impl Names {
    pub(super) fn new(config: &Config) -> Self {
        let present = config.client.relays.iter().map(|it| (it.id, it.url.clone())).collect();
        Self(Arc::new(Mutex::new(Table { present, removed: VecDeque::new() })))
    }

    pub(super) fn insert(&self, source: SourceId, url: RelayUrl) {
        self.lock().present.insert(source, url);
    }

    pub(super) fn remove(&self, source: SourceId) {
        let table = &mut *self.lock();
        if let Some(url) = table.present.remove(&source) {
            table.removed.truncate(MAX_REMOVED - 1);
            table.removed.push_front((source, url));
        }
    }

    pub(super) fn url(&self, source: SourceId) -> Option<RelayUrl> {
        let table = self.lock();
        let removed = || table.removed.iter().find(|(id, _)| *id == source).map(|(_, url)| url);
        table.present.get(&source).or_else(removed).cloned()
    }

    /// A configured relay has a lower ID than a listed one at the same address.
    pub(super) fn source(&self, url: &RelayUrl) -> Option<SourceId> {
        self.lock().present.iter().filter(|(_, known)| *known == url).map(|(id, _)| *id).min()
    }

    fn lock(&self) -> MutexGuard<'_, Table> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

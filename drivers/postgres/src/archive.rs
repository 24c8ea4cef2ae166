//! What an operator does with a database: exports, imports and deletions. Nodes may run meanwhile.

use nostr_sansio::database::{Archive, DeleteFilter};
use nostr_sansio::filter::Mark;
use nostr_sansio::store::backend::{Record, Tables};
use nostr_sansio::{Filter, VerifiedEvent};

use crate::error::{Error, Result};
use crate::outbox;
use crate::postgres::Postgres;
use crate::shared::Shared;
use crate::store::Verdict;
use crate::tables::View;

/// How many events one transaction deletes.
const DELETIONS: usize = 1_024;

impl Archive for Postgres {
    type Error = Error;

    fn export(&self, filter: &Filter, mut visit: impl FnMut(&Record) -> bool + Send) -> Result<()> {
        let store = &self.shared.store;
        self.with_session(|session| {
            store.read(session, |view| {
                let mut matches = store.rules.matches(filter);
                while matches.next(view)?.is_some_and(|record| visit(&record)) {}
                if view.has_met_damage() { Err(Error::Damaged) } else { Ok(()) }
            })
        })
    }

    /// What is imported is no news, so subscribers do not get it.
    fn import(&self, events: &[(VerifiedEvent, Mark)]) -> Result<Vec<Verdict>> {
        let Shared { store, clock, .. } = &*self.shared;
        self.with_session(|session| {
            let mut verdicts = Vec::new();
            while verdicts.len() < events.len() {
                let (now, rest) = (clock(), &events[verdicts.len()..]);
                let insert = |view: &mut View<'_>| {
                    store.insert_some(view, now, rest.iter().map(|(event, mark)| (event, *mark)))
                };
                verdicts.extend(store.write(session, insert, |_| Vec::new())?);
            }
            Ok(verdicts)
        })
    }

    fn delete(&self, filter: &DeleteFilter, mut progress: impl FnMut(usize) + Send) -> Result<()> {
        let store = &self.shared.store;
        self.with_session(|session| {
            let mut matches = store.rules.matches(filter.as_filter());
            loop {
                let remove = |view: &mut View<'_>| {
                    let (mut rest, mut ids) = (matches.clone(), Vec::new());
                    while ids.len() < DELETIONS
                        && let Some(id) = store.rules.remove_next(view, &mut rest)?
                    {
                        ids.push(id);
                    }
                    Ok((rest, ids))
                };
                let (rest, ids) =
                    store.write(session, remove, |(_, ids)| vec![outbox::erase_everywhere(ids)])?;
                progress(ids.len());
                if ids.len() < DELETIONS {
                    return Ok(());
                }
                matches = rest;
            }
        })
    }
}

//! Every record that matches a filter, for those who maintain a store.

use nostr::filter::Filter;
use nostr::types::Timestamp;

use super::key::Lists;
use super::plan::{Step, Terms, Walk};
use super::record::Record;
use super::tables::Tables;
use super::union::Work;
use crate::filter::CompiledFilter;

/// The records that match a filter, newest first and up to its `limit`. Unlike a query it hides none,
/// and no bound cuts it short. It borrows nothing, so it can go on in another transaction.
#[derive(Clone, Debug)]
pub struct Matches {
    filter: CompiledFilter,
    lists: Lists,
    walk: Walk,
    wanted: usize,
}

impl Matches {
    pub(super) fn new(lists: Lists, filter: &Filter) -> Self {
        let filter = CompiledFilter::new(filter);
        let wanted = if filter.matches_nothing() { 0 } else { filter.limit.unwrap_or(usize::MAX) };
        Self { filter, lists, walk: Walk::Unopened { may_defer: false }, wanted }
    }

    /// The next record, if there is one.
    ///
    /// # Errors
    ///
    /// If the tables fail.
    pub fn next<T: Tables>(&mut self, tables: &T) -> Result<Option<Record>, T::Error> {
        while self.wanted > 0 {
            let (filter, lists, wanted) = (&self.filter, &self.lists, self.wanted);
            let terms = Terms { filter, lists, wanted, needs_records: true };
            match self.walk.step(tables, &mut Work::default(), &terms)? {
                Step::Candidate(position, _) => {
                    let created_at = Timestamp::from_secs(position.second());
                    if let Some(record) = tables.record(created_at, &position.id())?
                        && self.filter.matches(&record.event)
                    {
                        self.wanted -= 1;
                        return Ok(Some(record));
                    }
                }
                Step::Passed | Step::Missed => {}
                Step::Ended => self.wanted = 0,
            }
        }
        Ok(None)
    }
}

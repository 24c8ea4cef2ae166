//! The log by which nodes learn of each other's events and bans.
//!
//! Its rows are numbered under the writers' lock, so their order is that of the commits. A stored event is
//! only named there, so one that is deleted leaves no copy.

use std::time::{Duration, SystemTime};

use nostr_sansio::filter::{Mark, Origin};
use nostr_sansio::store::Insertion;
use nostr_sansio::store::backend::{Record, RecordCodec};
use nostr_sansio::{Timestamp, VerifiedEvent};
use tokio_postgres::Row;

use crate::connection::Connection;
use crate::error::{Error, Result};
use crate::statement::{Statement, bytes_of};
use crate::store::Verdict;

pub(crate) const LISTEN: &str = "LISTEN nostr_changes";
pub(crate) const NOTIFY: &str = "NOTIFY nostr_changes";
pub(crate) const PAGE: usize = 128;

/// A row of the log. The time tells it from the one that has its number in a database that was restored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    number: i64,
    at: SystemTime,
}

impl Place {
    fn of(row: &Row) -> Result<Self> {
        Ok(Self { number: row.try_get("number")?, at: row.try_get("at")? })
    }

    pub(crate) fn newest(connection: &Connection) -> Result<Self> {
        let select = "SELECT number, at FROM nostr_changes ORDER BY number DESC LIMIT 1";
        Self::of(connection.run(&Statement::new(select))?.first().ok_or(Error::Replaced)?)
    }
}

pub(crate) enum Change {
    Event(VerifiedEvent, Mark),
    Moderation,
    /// An event that has been deleted or replaced since.
    Gone,
}

/// The statements that log what is news of some inserts. What one node has only read at a relay is not:
/// the others' subscribers read that relay themselves.
pub(crate) fn add_events<'a, 'b>(
    codec: RecordCodec,
    inserts: impl Iterator<Item = ((&'a VerifiedEvent, Mark), &'b Verdict)>,
) -> Vec<Statement> {
    let (mut marks, mut ids, mut records) = (Vec::new(), Vec::new(), Vec::new());
    for ((event, mark), verdict) in inserts {
        let is_news = mark.origin != Origin::Read || mark.is_on_mesh;
        if is_news && verdict.is_ok_and(|it| it != Insertion::Duplicate) {
            let record = || codec.encode(&Record::unfiled(event.clone(), Timestamp::zero()));
            marks.push(i32::from(mark.to_byte()));
            ids.push(bytes_of(&event.id()));
            records.push((*verdict != Ok(Insertion::Stored)).then(record));
        }
    }
    if ids.is_empty() {
        return Vec::new();
    }
    let insert = "INSERT INTO nostr_changes (mark, id, record) SELECT * FROM unnest($1, $2, $3)";
    vec![Statement::new(insert).with(marks).with(ids).with(records), Statement::new(NOTIFY)]
}

/// Up to a [`PAGE`] of the rows after a place. `None` if the log no longer has that place.
pub(crate) fn after(
    connection: &Connection,
    codec: RecordCodec,
    place: Place,
) -> Result<Option<Vec<(Place, Change)>>> {
    let select = format!(
        "SELECT number, at, mark, CASE WHEN number > $1 THEN
             coalesce(record, (SELECT record FROM nostr_events e WHERE e.id = c.id)) END AS record
         FROM nostr_changes c WHERE number >= $1 ORDER BY number LIMIT {PAGE} + 1"
    );
    let rows = connection.run(&Statement::new(select).with(place.number))?;
    if rows.first().map(Place::of).transpose()? != Some(place) {
        return Ok(None);
    }
    let mut changes = Vec::new();
    for row in &rows[1..] {
        let record = row.try_get::<_, Option<&[u8]>>("record")?.map(|bytes| codec.decode(bytes));
        let change = match (row.try_get::<_, Option<i32>>("mark")?, record) {
            (None, _) => Change::Moderation,
            (Some(_), None) => Change::Gone,
            (Some(_), Some(None)) => return Ok(None),
            (Some(mark), Some(Some(it))) => {
                Change::Event(it.event().clone(), Mark::from_byte(mark as u8))
            }
        };
        changes.push((Place::of(row)?, change));
    }
    Ok(Some(changes))
}

/// Removes what is older than the window. The newest of that stays, without its event, since nodes that
/// have missed nothing are at that place.
pub(crate) fn prune(window: Duration) -> Statement {
    let prune = "
        WITH last AS (SELECT number FROM nostr_changes
            WHERE at < now() - make_interval(secs => $1) ORDER BY at DESC LIMIT 1),
        emptied AS (UPDATE nostr_changes SET record = NULL
            WHERE number = (SELECT number FROM last) AND record IS NOT NULL)
        DELETE FROM nostr_changes WHERE number < (SELECT number FROM last)";
    Statement::new(prune).with(window.as_secs_f64())
}

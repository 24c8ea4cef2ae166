//! The outboxes of all nodes, in one table.
//!
//! Each run of a node draws a number, and holds the advisory lock of that number while it is connected. A
//! node that starts takes over the records whose lock nobody holds.

use std::collections::BTreeMap;

use nostr_sansio::{EventId, outbox};

use crate::connection::Connection;
use crate::error::Result;
use crate::statement::{Statement, bytes_of};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Owner(i64);

impl Owner {
    pub(crate) fn draw() -> Result<Self> {
        Ok(Self(getrandom::u64().map_err(std::io::Error::from)? as i64))
    }

    /// The lock is shared, since the server may not have noticed that an earlier connection is dead.
    pub(crate) fn hold(self, connection: &Connection) -> Result<()> {
        connection.run(&Statement::new("SELECT pg_advisory_lock_shared($1)").with(self.0)).map(drop)
    }

    pub(crate) fn release(self, connection: &Connection) -> Result<()> {
        connection.run_script("SELECT pg_advisory_unlock_all()")
    }

    pub(crate) fn take_over(self, connection: &Connection) -> Result<Vec<outbox::Record>> {
        let update = "
            UPDATE nostr_outbox SET owner = $1 WHERE pg_try_advisory_xact_lock(owner) RETURNING record";
        let mut records = Vec::new();
        for row in connection.run(&Statement::new(update).with(self.0))? {
            records.push(outbox::Record(row.try_get::<_, Vec<u8>>(0)?.into()));
        }
        Ok(records)
    }

    /// The statements that save and, for `None`, erase some records. Of one event's, the last counts.
    pub(crate) fn write<'a>(
        self,
        writes: impl Iterator<Item = (EventId, Option<&'a outbox::Record>)>,
    ) -> Vec<Statement> {
        let (mut saved, mut records, mut erased) = (Vec::new(), Vec::new(), Vec::new());
        for (id, record) in BTreeMap::from_iter(writes) {
            if let Some(outbox::Record(bytes)) = record {
                saved.push(bytes_of(&id));
                records.push(bytes.to_vec());
            } else {
                erased.push(bytes_of(&id));
            }
        }
        let mut statements = Vec::new();
        if !saved.is_empty() {
            let insert = "
                INSERT INTO nostr_outbox SELECT id, $1, record FROM unnest($2, $3) saved(id, record)
                ON CONFLICT (id) DO UPDATE SET owner = $1, record = excluded.record";
            statements.push(Statement::new(insert).with(self.0).with(saved).with(records));
        }
        if !erased.is_empty() {
            let delete = "DELETE FROM nostr_outbox WHERE owner = $1 AND id = ANY($2)";
            statements.push(Statement::new(delete).with(self.0).with(erased));
        }
        statements
    }
}

/// The statement that takes events out of every node's outbox.
pub(crate) fn erase_everywhere(ids: &[EventId]) -> Statement {
    let delete = Statement::new("DELETE FROM nostr_outbox WHERE id = ANY($1)");
    delete.with(Vec::from_iter(ids.iter().map(bytes_of)))
}

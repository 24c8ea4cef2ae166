//! The decisions of a relay's operator, and the claims on their requests.

use std::sync::{Mutex, OnceLock, PoisonError};

use nostr_sansio::moderation::{Change, Update};
use nostr_sansio::replay::Claim;

use crate::changes;
use crate::connection::Connection;
use crate::error::Result;
use crate::statement::Statement;

/// Passes the stored decisions on to one node, each once and in order, whichever thread reads them.
#[derive(Default)]
pub(crate) struct Updates {
    send: OnceLock<Box<dyn Fn(Update) + Send + Sync>>,
    /// The number of the last one that was passed on. It is held while they are read.
    last: Mutex<i64>,
}

impl Updates {
    pub(crate) fn open(&self, send: Box<dyn Fn(Update) + Send + Sync>) {
        assert!(self.send.set(send).is_ok(), "moderation is opened once");
    }

    pub(crate) fn is_open(&self) -> bool {
        self.send.get().is_some()
    }

    pub(crate) fn send_all(&self, connection: &Connection) -> Result<()> {
        let Some(send) = self.send.get() else { return Ok(()) };
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        let (changes, newest) = after(connection, 0)?;
        *last = newest;
        send(Update::All(changes));
        Ok(())
    }

    pub(crate) fn send_new(&self, connection: &Connection) -> Result<()> {
        let Some(send) = self.send.get() else { return Ok(()) };
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        let (changes, newest) = after(connection, *last)?;
        *last = newest;
        for change in changes {
            send(Update::One(change));
        }
        Ok(())
    }
}

/// The decisions with a higher number, and the highest.
fn after(connection: &Connection, mut number: i64) -> Result<(Vec<Change>, i64)> {
    let select = "SELECT number, record FROM nostr_moderation WHERE number > $1 ORDER BY number";
    let mut changes = Vec::new();
    for row in connection.run(&Statement::new(select).with(number))? {
        number = row.try_get(0)?;
        changes.push(Change::from_record(row.try_get(1)?)?);
    }
    Ok((changes, number))
}

/// The statements that keep a decision, under the number of a new row of the log.
pub(crate) fn keep(change: &Change) -> Vec<Statement> {
    let insert = "
        WITH logged AS (INSERT INTO nostr_changes DEFAULT VALUES RETURNING number)
        INSERT INTO nostr_moderation SELECT $1, number, $2 FROM logged
        ON CONFLICT (subject) DO UPDATE SET number = excluded.number, record = excluded.record";
    let insert =
        Statement::new(insert).with(change.subject()).with(change.to_record().into_bytes());
    vec![insert, Statement::new(changes::NOTIFY)]
}

/// Returns whether the key was absent.
pub(crate) fn claim(connection: &Connection, claim: &Claim) -> Result<bool> {
    let insert = "
        INSERT INTO nostr_claims VALUES ($1, now() + make_interval(secs => $2))
        ON CONFLICT DO NOTHING RETURNING key";
    let rows = connection.run_all(&[
        Statement::new("DELETE FROM nostr_claims WHERE expires_at < now()"),
        Statement::new(insert).with(claim.key().to_owned()).with(claim.ttl_secs() as f64),
    ])?;
    Ok(!rows[1].is_empty())
}

//! Transactions under the store's rules.

use std::iter;

use nostr_sansio::filter::Mark;
use nostr_sansio::store::backend::{RecordCodec, Rules};
use nostr_sansio::store::{Insertion, Refusal};
use nostr_sansio::{Kind, Seed, Timestamp, VerifiedEvent};

use crate::config::Config;
use crate::connection::Session;
use crate::error::{Error, Result};
use crate::schema::{self, State};
use crate::statement::Statement;
use crate::tables::View;

/// The events in one transaction, and their summed size.
const MAX_BATCH: usize = 512;
const MAX_BATCH_BYTES: usize = 4 << 20;

pub(crate) type Verdict = Result<Insertion, Refusal>;

pub(crate) struct Store {
    pub(crate) rules: Rules,
    pub(crate) codec: RecordCodec,
    seed: Seed,
}

impl Store {
    /// Makes or migrates the tables, and brings what they hold within the bounds.
    pub(crate) fn open(session: &mut Session, config: &Config) -> Result<Self> {
        // A wrong setting must not leave tables that were made with it.
        Rules::new(config.store.clone(), Seed::insecure(0))?;
        let State { seed, usage } = session.with(|it| schema::migrate(it, &config.store))?;
        let store = Self::new(config, seed)?;
        let policies = iter::once(&config.store.deletions).chain(&config.store.retention);
        for (policy, usage) in policies.zip(usage) {
            if usage.events > policy.max_events as u64 || usage.bytes > policy.max_bytes as u64 {
                if !config.allow_removal {
                    return Err(Error::OverBounds { events: usage.events, bytes: usage.bytes });
                }
                store.repeat(session, |view| store.rules.trim_one(view))?;
            }
        }
        Ok(store)
    }

    pub(crate) fn open_existing(session: &mut Session, config: &Config) -> Result<Self> {
        Self::new(config, session.with(schema::find)?.seed)
    }

    fn new(config: &Config, seed: Seed) -> Result<Self> {
        Ok(Self {
            rules: Rules::new(config.store.clone(), seed)?,
            codec: RecordCodec::new(seed),
            seed,
        })
    }

    /// Runs `read` on one snapshot.
    pub(crate) fn read<T>(
        &self,
        session: &mut Session,
        read: impl FnOnce(&mut View<'_>) -> Result<T>,
    ) -> Result<T> {
        let begin = ["BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", State::SELECT];
        session.transact(&begin.map(Statement::new), |connection, rows| {
            let State { usage, .. } = self.check(State::from_rows(&rows[1])?)?;
            let result = read(&mut View::new(connection, self.codec, usage))?;
            connection.run_script("COMMIT")?;
            Ok(result)
        })
    }

    /// Takes the lock that all writers share, and commits what `change` has changed, with the statements
    /// that `also` makes of its result. `change` is rehearsed, so it runs more than once.
    pub(crate) fn write<T>(
        &self,
        session: &mut Session,
        change: impl FnMut(&mut View<'_>) -> Result<T>,
        also: impl FnOnce(&T) -> Vec<Statement>,
    ) -> Result<T> {
        // A node that freezes with the lock must not stop the others.
        let give_up = "SET LOCAL idle_in_transaction_session_timeout = '10s'";
        let begin = ["BEGIN", give_up, &format!("{} FOR UPDATE", State::SELECT)];
        session.transact(&begin.map(Statement::new), |connection, rows| {
            let State { usage, .. } = self.check(State::from_rows(&rows[2])?)?;
            let mut view = View::new(connection, self.codec, usage);
            let result = view.rehearse(change)?;
            let mut statements = view.into_statements(&self.rules);
            statements.extend(also(&result));
            statements.push(Statement::new("COMMIT"));
            connection.run_all(&statements)?;
            Ok(result)
        })
    }

    /// Takes steps until one has nothing to do, a batch of them in each transaction.
    pub(crate) fn repeat(
        &self,
        session: &mut Session,
        step: impl Fn(&mut View<'_>) -> Result<bool>,
    ) -> Result<()> {
        let batch = |view: &mut View<'_>| {
            for _ in 0..MAX_BATCH {
                if !step(view)? {
                    return Ok(false);
                }
            }
            Ok(true)
        };
        while self.write(session, batch, |_| Vec::new())? {}
        Ok(())
    }

    /// Inserts as many of the first events as one transaction should hold, and at least one.
    pub(crate) fn insert_some<'a>(
        &self,
        view: &mut View<'_>,
        now: Timestamp,
        events: impl Iterator<Item = (&'a VerifiedEvent, Mark)>,
    ) -> Result<Vec<Verdict>> {
        let (mut verdicts, mut bytes) = (Vec::new(), 0);
        for (event, mark) in events.take(MAX_BATCH) {
            // It removes what SQL finds, and that is not yet the events before it.
            let must_go_first = event.kind() == Kind::RequestToVanish;
            if bytes > MAX_BATCH_BYTES || must_go_first && !verdicts.is_empty() {
                break;
            }
            bytes += event.size();
            verdicts.push(self.rules.insert(view, now, event.clone(), mark)?);
        }
        Ok(verdicts)
    }

    fn check(&self, state: State) -> Result<State> {
        if state.seed == self.seed { Ok(state) } else { Err(Error::Replaced) }
    }
}

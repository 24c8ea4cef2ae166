//! The local index and the outbox in one file, under the store's own rules.
//!
//! One transaction stays open for reads and writes alike, so a read sees every write before it. Writes
//! share a commit, and each is answered after it.

use std::collections::VecDeque;
use std::time::Duration;

use nostr_sansio::database::{Job, Limits};
use nostr_sansio::filter::Origin;
use nostr_sansio::provider::Input;
use nostr_sansio::router::{Answer, Ask};
use nostr_sansio::store;
use nostr_sansio::store::backend::{RecordCodec, Rules, Tables};
use nostr_sansio::{EventId, Excerpt, Instant, Now, Seed, SourceId, Timestamp, outbox};
use redb::{Error, ReadableTable, WriteTransaction};

use crate::file::DatabaseFile;
use crate::tables::{META, OUTBOX, View};

const FORMAT: [u8; 4] = 1_u32.to_be_bytes();
const CACHE_BYTES: usize = 32 << 20;
/// What was only read is committed once no more has come for a moment, or after this long.
const LULL: Duration = Duration::from_millis(30);
const MAX_DELAY: Duration = Duration::from_secs(1);

pub enum Work {
    Ask(Ask),
    Outbox(outbox::Action),
}

pub struct Database {
    file: DatabaseFile,
    /// `None` after a failure, until the next work opens the file again.
    open: Option<Open>,
    rules: Rules,
    codec: RecordCodec,
    queue: VecDeque<Work>,
    /// The answers that wait for the commit.
    promised: Vec<Input>,
    /// When to commit, and when at the latest.
    due: Option<(Instant, Instant)>,
}

struct Open {
    // It has to be dropped first.
    transaction: Option<WriteTransaction>,
    database: redb::Database,
}

impl Open {
    fn new(file: &DatabaseFile) -> Result<Self, Error> {
        let database =
            redb::Builder::new().set_cache_size(CACHE_BYTES).create_with_backend(file.clone())?;
        Ok(Self { transaction: None, database })
    }

    fn transaction(&mut self) -> Result<&WriteTransaction, Error> {
        let mut transaction =
            self.transaction.take().map_or_else(|| self.database.begin_write(), Ok)?;
        // A page that is closed has no time to close the file, and the next must not walk all of it.
        transaction.set_quick_repair(true);
        Ok(self.transaction.insert(transaction))
    }

    fn commit(&mut self) -> Result<(), Error> {
        Ok(self.transaction.take().map_or(Ok(()), WriteTransaction::commit)?)
    }

    /// The seed that salts the index. A new file is given `fresh`.
    fn seed(&mut self, fresh: [u8; 32]) -> Result<Seed, Error> {
        let mut meta = self.transaction()?.open_table(META)?;
        if meta.first()?.is_none() {
            meta.insert("format", &FORMAT[..])?;
            meta.insert("seed", &fresh[..])?;
        }
        let is_known = meta.get("format")?.is_some_and(|format| format.value() == FORMAT);
        let seed = meta.get("seed")?.and_then(|seed| seed.value().try_into().ok());
        match seed {
            Some(seed) if is_known => Ok(Seed::new(seed)),
            _ => Err(std::io::Error::other("it is not in a format that this release knows").into()),
        }
    }

    fn outbox(&mut self) -> Result<Vec<outbox::Record>, Error> {
        let table = self.transaction()?.open_table(OUTBOX)?;
        table.iter()?.map(|entry| Ok(outbox::Record(entry?.1.value().to_vec().into()))).collect()
    }
}

impl Database {
    pub const SOURCE: SourceId = SourceId(2);

    /// Also returns the outbox of the last run.
    pub fn open(
        file: DatabaseFile,
        fresh_seed: [u8; 32],
    ) -> Result<(Self, Vec<outbox::Record>), Error> {
        let mut open = Open::new(&file)?;
        let (seed, unsent) = (open.seed(fresh_seed)?, open.outbox()?);
        let rules = Rules::new(store::Config::default(), seed).expect("the defaults are valid");
        let (queue, promised, due) = Default::default();
        let codec = RecordCodec::new(seed);
        let mut database = Self { file, open: Some(open), rules, codec, queue, promised, due };
        // A later transaction may be rolled back, and the seed must not go with it.
        if seed == Seed::new(fresh_seed) {
            database.open.as_mut().map_or(Ok(()), Open::commit)?;
        }
        Ok((database, unsent))
    }

    pub fn push(&mut self, work: Work) {
        self.queue.push_back(work);
    }

    /// If it cannot be read, nothing is known to be lacking.
    pub fn lacks(&mut self, id: &EventId) -> bool {
        let date = |open: &mut Open| View::new(open.transaction()?, self.codec)?.created_at(id);
        matches!(self.open.as_mut().map(date), Some(Ok(None)))
    }

    pub fn next_deadline(&self, now: Instant) -> Option<Instant> {
        if self.queue.is_empty() { self.due.map(|(at, _)| at) } else { Some(now) }
    }

    /// Does all that waits, commits if it is time to, and returns the answers.
    pub fn run(&mut self, now: Now) -> Vec<Input> {
        let mut answers = Vec::new();
        if let Err(error) = self.work(now, &mut answers) {
            self.fail(&Excerpt::new(error), &mut answers);
        }
        answers
    }

    pub fn close(mut self) {
        _ = self.open.as_mut().map(Open::commit);
    }

    fn work(&mut self, now: Now, answers: &mut Vec<Input>) -> Result<(), Error> {
        let Self { file, open, rules, codec, queue, promised, due } = self;
        if !queue.is_empty() {
            let opened = open.take().map_or_else(|| Open::new(file), Ok)?;
            let transaction = open.insert(opened).transaction()?;
            let mut tables = View::new(transaction, *codec)?;
            while let Some(work) = queue.front() {
                match work {
                    Work::Outbox(action) => promised.extend(write_outbox(transaction, action)?),
                    Work::Ask(Ask::Publish { attempt, event, mark, .. }) => {
                        let outcome =
                            rules.insert(&mut tables, now.unix, event.clone(), *mark)?.into();
                        promised
                            .push(Input::Source(Answer::Published { attempt: *attempt, outcome }));
                    }
                    Work::Ask(ask) => {
                        answers.extend(
                            read(rules, &tables, now.unix, ask)?.into_iter().map(Input::Source),
                        );
                    }
                }
                if let Some(wait) = patience(work) {
                    let latest = due.map_or(now.monotonic + MAX_DELAY, |(_, latest)| latest);
                    let at = latest.min(now.monotonic + wait);
                    *due = Some((at, if wait.is_zero() { at } else { latest }));
                }
                queue.pop_front();
            }
        }
        if due.is_some_and(|(at, _)| at <= now.monotonic) {
            open.as_mut().map_or(Ok(()), Open::commit)?;
            *due = None;
            answers.append(promised);
        }
        Ok(())
    }

    /// All since the last commit is rolled back. Reads that wait are tried again, since a full file
    /// can still be read, unless the first of them is what has failed.
    fn fail(&mut self, reason: &Excerpt, answers: &mut Vec<Input>) {
        (self.open, self.due) = (None, None);
        let unsaved =
            |request| Input::Saved(outbox::Saved { request, error: Some(reason.clone()) });
        let failed = |attempt| Input::Source(Answer::Failed { attempt, reason: reason.clone() });
        for promise in self.promised.drain(..) {
            match promise {
                Input::Saved(saved) => answers.push(unsaved(saved.request)),
                Input::Source(answer) => answers.extend(answer.attempt().map(failed)),
                _ => {}
            }
        }
        for (place, work) in std::mem::take(&mut self.queue).into_iter().enumerate() {
            match work {
                _ if place > 0 && patience(&work).is_none() => self.queue.push_back(work),
                Work::Ask(ask) => answers.push(failed(ask.attempt())),
                Work::Outbox(outbox::Action::Save { request, .. }) => {
                    answers.push(unsaved(request))
                }
                Work::Outbox(_) => {}
            }
        }
    }
}

/// How long a write may wait for its commit. `None` for a read.
fn patience(work: &Work) -> Option<Duration> {
    match work {
        Work::Ask(Ask::Publish { mark, .. }) if mark.origin == Origin::Read => Some(LULL),
        Work::Ask(Ask::Publish { .. }) | Work::Outbox(_) => Some(Duration::ZERO),
        Work::Ask(_) => None,
    }
}

fn write_outbox(
    transaction: &WriteTransaction,
    action: &outbox::Action,
) -> Result<Option<Input>, Error> {
    let mut table = transaction.open_table(OUTBOX)?;
    match action {
        outbox::Action::Save { request, event_id, record, .. } => {
            table.insert(event_id.as_bytes(), &record.0[..])?;
            return Ok(Some(Input::Saved(outbox::Saved { request: *request, error: None })));
        }
        outbox::Action::Erase { event_id, .. } => drop(table.remove(event_id.as_bytes())?),
        _ => {}
    }
    Ok(None)
}

fn read(rules: &Rules, tables: &View<'_>, now: Timestamp, ask: &Ask) -> Result<Vec<Answer>, Error> {
    let mut answers = Vec::new();
    let Some(mut job) = Job::new(rules, now, Limits::default(), ask) else { return Ok(answers) };
    tables.forget_damage();
    loop {
        if let Some(ending) = job.take_turn((rules, tables), usize::MAX, |it| answers.push(it))? {
            answers.push(ending);
            return Ok(answers);
        }
    }
}

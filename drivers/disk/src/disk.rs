//! The handle: opening a directory, and passing requests to the threads.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{Sender, channel};
use std::thread::{self, JoinHandle};

use nostr_sansio::database::{self, Job, Written};
use nostr_sansio::filter::Mark;
use nostr_sansio::moderation::Update;
use nostr_sansio::router::{Answer, Ask, AttemptId, PublishOutcome, Route};
use nostr_sansio::store::backend::{Rules, Tables};
use nostr_sansio::{EventId, Excerpt, SourceId, Timestamp, VerifiedEvent, outbox};

use crate::config::Config;
use crate::database::Database;
use crate::directory::Directory;
use crate::error::{Cause, Error};
use crate::reader::{Message, Reader};
use crate::shared::Shared;
use crate::writer::{Write, Writer};
use crate::{moderation, start};

pub(crate) const READ_ONLY: &str = "the database is open for reading only";

/// Events in a directory. See the [crate](crate) for an example.
///
/// Dropping it commits what is queued, gives up the open queries, and waits for its threads.
#[derive(Debug)]
pub struct Disk {
    pub(crate) shared: Arc<Shared>,
    reader: Sender<Message>,
    /// `None` if it is read-only, and once it is closed.
    writer: Option<Sender<Write>>,
    /// How many publishes the writer has been given.
    published: u64,
    threads: Vec<JoinHandle<()>>,
    /// `None` if it is read-only. It comes last, so that the file is closed before the lock is free.
    pub(crate) directory: Option<Directory>,
}

impl Disk {
    /// Opens the database in a directory, and makes both if need be, for their owner only.
    ///
    /// It blocks while it migrates a database of an earlier release or of `nostr-lmdb`, or applies
    /// changed retention policies, and reports on each through `tracing`, at the level `info`.
    ///
    /// # Errors
    ///
    /// If a setting is out of range, the directory cannot be used or has a writer already, or the
    /// retention policies would remove stored events without [leave](Config::allow_removal).
    pub fn open(directory: impl AsRef<Path>, config: Config) -> Result<Self, Error> {
        Self::open_with_clock(directory, config, Timestamp::now)
    }

    /// As [`open`](Self::open), with another clock than the system's.
    ///
    /// # Errors
    ///
    /// As for `open`.
    pub fn open_with_clock(
        directory: impl AsRef<Path>,
        config: Config,
        clock: impl Fn() -> Timestamp + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let directory = directory.as_ref();
        let open = || {
            let directory = Directory::claim(directory)?;
            let database = start::open(&directory)?;
            let rules = Rules::new(config.store.clone(), database.seed())?;
            start::prepare(&directory, &database, &rules, &config, clock())?;
            Self::spawn(Shared::new(config, database, rules, Box::new(clock)), Some(directory))
        };
        open().map_err(|cause| Error { directory: directory.into(), cause })
    }

    /// Opens a database for reading, also while another process writes to it. Each read sees what
    /// has been committed by then. Nothing is migrated or removed, and a publish fails.
    ///
    /// # Errors
    ///
    /// If a setting is out of range, there is no database, or this process has it open already.
    pub fn open_read_only(directory: impl AsRef<Path>, config: Config) -> Result<Self, Error> {
        let directory = directory.as_ref();
        let open = || {
            let database = Database::open_read_only(directory)?;
            let rules = Rules::new(config.store.clone(), database.seed())?;
            Self::spawn(Shared::new(config, database, rules, Box::new(Timestamp::now)), None)
        };
        open().map_err(|cause| Error { directory: directory.into(), cause })
    }

    /// The directory that it writes to, unless it is read-only.
    pub fn directory(&self) -> Option<&Path> {
        self.directory.as_ref().map(Directory::path)
    }

    /// Whether it comes from [`open_read_only`](Self::open_read_only).
    pub fn is_read_only(&self) -> bool {
        self.directory.is_none()
    }

    /// The settings in force.
    pub fn config(&self) -> &Config {
        &self.shared.config
    }

    /// The route to a disk. By it, what the disk knows to be deleted or replaced is hidden in the
    /// answers of every other source.
    pub fn route(source: SourceId) -> Route {
        database::route(source)
    }

    /// Says where the answers go. `answer` is called from any thread, also within [`ask`](Self::ask), and
    /// must not block.
    ///
    /// # Panics
    ///
    /// If it has been started already.
    pub fn start(&mut self, answer: impl Fn(Answer) + Send + Sync + 'static) {
        assert!(self.shared.answers.set(Box::new(answer)).is_ok(), "a disk is started once");
    }

    /// Takes an action of the router's for this source. It waits for no write, and does no more of a read
    /// than [`max_work_in_place`](Config::max_work_in_place).
    ///
    /// A publish is answered once it is synced. A read sees every publish that came before it.
    ///
    /// # Panics
    ///
    /// If it has not been [started](Self::start).
    pub fn ask(&mut self, action: Ask) {
        let Shared { config, rules, clock, answers, .. } = &*self.shared;
        assert!(answers.get().is_some(), "a disk is started before it is asked");
        match action {
            Ask::Publish { attempt, event, mark, .. } => self.publish(attempt, event, mark),
            Ask::Cancel { attempt, .. } => _ = self.reader.send(Message::Cancel(attempt)),
            // A provider asks this of no local index: it passes on what is published itself.
            Ask::Subscribe { attempt, .. } => {
                let reason = Excerpt::new("a database has no live events");
                self.shared.answer(Answer::Failed { attempt, reason });
            }
            read => {
                if let Some(job) = Job::new(rules, clock(), config.limits(), &read) {
                    self.read(job);
                }
            }
        }
    }

    /// Keeps a provider's durable [outbox] too. Returns the records of the last run, for
    /// [`RestoreOutbox`](nostr_sansio::provider::Input::RestoreOutbox). `answer` is called from any thread, and must not block.
    ///
    /// # Errors
    ///
    /// If the records cannot be read.
    ///
    /// # Panics
    ///
    /// If it has been opened already.
    pub fn open_outbox(
        &mut self,
        answer: impl Fn(outbox::Saved) + Send + Sync + 'static,
    ) -> Result<Vec<outbox::Record>, Cause> {
        let records = self.shared.database.read(|tables| tables.outbox())?;
        assert!(
            self.shared.outbox_answers.set(Box::new(answer)).is_ok(),
            "an outbox is opened once"
        );
        Ok(records)
    }

    /// Takes a `Save` or an `Erase` of the outbox, and returns at once. It is synced no later than
    /// any publish that follows it.
    ///
    /// # Panics
    ///
    /// If the outbox has not been [opened](Self::open_outbox).
    pub fn write_outbox(&mut self, action: outbox::Action) {
        assert!(
            self.shared.outbox_answers.get().is_some(),
            "an outbox is opened before it is written"
        );
        match action {
            outbox::Action::Save { request, .. } if self.is_read_only() => {
                let error = Some(Excerpt::new(READ_ONLY));
                self.shared.outbox_answers.wait()(outbox::Saved { request, error });
            }
            _ if self.is_read_only() => {}
            outbox::Action::Save { request, event_id, record, .. } => {
                self.write(Write::Outbox(event_id, Some((request, record))));
            }
            outbox::Action::Erase { event_id, .. } => self.write(Write::Outbox(event_id, None)),
            _ => {}
        }
    }

    /// Keeps a relay's [moderation](nostr_sansio::moderation) too. `update` gets all that is stored before
    /// this returns, and then each change, for [`Moderate`](nostr_sansio::provider::Input::Moderate). It
    /// is called from any thread, and must not block.
    ///
    /// # Errors
    ///
    /// If the records cannot be read.
    ///
    /// # Panics
    ///
    /// If it has been opened already.
    pub fn open_moderation(
        &mut self,
        update: impl Fn(Update) + Send + Sync + 'static,
    ) -> Result<(), Cause> {
        update(Update::All(moderation::read(&self.shared.database)?));
        let is_first = self.shared.moderation_updates.set(Box::new(update)).is_ok();
        assert!(is_first, "moderation is opened once");
        Ok(())
    }

    /// Stores a change or a claim, and returns at once. `done` is called once that is synced, and a change
    /// has been passed on.
    ///
    /// # Panics
    ///
    /// If moderation has not been [opened](Self::open_moderation).
    pub fn write_moderation(
        &mut self,
        write: database::Write,
        done: impl FnOnce(Written) + Send + 'static,
    ) {
        assert!(self.shared.moderation_updates.get().is_some(), "moderation is opened first");
        if self.is_read_only() {
            return done(Err(Excerpt::new(READ_ONLY)));
        }
        self.write(Write::Moderation(write, Box::new(done)));
    }

    /// Reads the event with this ID, if one has been committed, whoever may see it and even if it has expired.
    ///
    /// # Errors
    ///
    /// If the database cannot be read.
    pub fn get(&self, id: &EventId) -> Result<Option<VerifiedEvent>, Cause> {
        self.shared.database.read(|tables| {
            let Some(created_at) = tables.created_at(id)? else { return Ok(None) };
            Ok(tables.record(created_at, id)?.map(|record| record.event().clone()))
        })
    }

    /// Whether half of [`max_queued_bytes`](Config::max_queued_bytes) wait to be written. A driver
    /// that then stops reading until the next answer has no publish fail for lack of room.
    pub fn is_behind(&self) -> bool {
        self.queued_bytes() > self.shared.config.max_queued_bytes / 2
    }

    fn spawn(shared: Shared, directory: Option<Directory>) -> Result<Self, Cause> {
        let shared = Arc::new(shared);
        let named = |name: &str| thread::Builder::new().name(name.into());
        let (reader, (to_reader, reads)) = (Reader::new(shared.clone()), channel());
        let threads = vec![named("disk reader").spawn(move || reader.run(&reads))?];
        let mut disk =
            Self { shared, reader: to_reader, writer: None, published: 0, threads, directory };
        if !disk.is_read_only() {
            let writer = Writer::new(disk.shared.clone(), disk.reader.clone());
            let (to_writer, writes) = channel();
            disk.threads.push(named("disk writer").spawn(move || writer.run(&writes))?);
            disk.writer = Some(to_writer);
        }
        Ok(disk)
    }

    /// To wake the reader, and to be woken by it, costs more than most reads do.
    fn read(&self, mut job: Job) {
        let Shared { config, written, .. } = &*self.shared;
        let is_written = written.load(Ordering::Acquire) == self.published;
        let message = if is_written && job.least_work() < config.max_work_in_place {
            match self.shared.take_turn(&mut job, config.max_work_in_place) {
                Some(ending) => return self.shared.answer(ending),
                None => Message::Resume(Box::new(job)),
            }
        } else {
            Message::Start { job: Box::new(job), after: self.published }
        };
        self.reader.send(message).expect("the reader runs until the drop");
    }

    fn queued_bytes(&self) -> usize {
        self.shared.queued_bytes.load(Ordering::Relaxed)
    }

    fn publish(&mut self, attempt: AttemptId, event: VerifiedEvent, mark: Mark) {
        if self.is_read_only() {
            return self.fail_publish(attempt, READ_ONLY);
        } else if self.queued_bytes() > self.shared.config.max_queued_bytes {
            return self.fail_publish(attempt, "the database is behind with its writes");
        }
        self.shared.queued_bytes.fetch_add(event.size(), Ordering::Relaxed);
        self.published += 1;
        self.write(Write::Event(attempt, event, mark));
    }

    /// Not `Refused`, which says that the rules do not want the event, and so that nothing is lost.
    fn fail_publish(&self, attempt: AttemptId, reason: &str) {
        let outcome = PublishOutcome::Failed(Excerpt::new(reason));
        self.shared.answer(Answer::Published { attempt, outcome });
    }

    fn write(&self, write: Write) {
        let writer = self.writer.as_ref().expect("it is open until the drop");
        writer.send(write).expect("the writer runs until the drop");
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        _ = self.reader.send(Message::Stop);
        self.writer = None;
        for thread in self.threads.drain(..) {
            // A panic there has been reported already.
            _ = thread.join();
        }
    }
}

//! The handle: opening a database, and passing asks to the threads.

use std::sync::atomic::Ordering;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::{fmt, panic};

use nostr_sansio::database::{self, Job, Written};
use nostr_sansio::filter::Mark;
use nostr_sansio::moderation::Update;
use nostr_sansio::router::{Answer, Ask, AttemptId, PublishOutcome, Route};
use nostr_sansio::{Excerpt, SourceId, Timestamp, VerifiedEvent, outbox};

use crate::changes::Place;
use crate::config::Config;
use crate::connection::{Address, Session};
use crate::error::{Error, Result};
use crate::follower::Follower;
use crate::outbox::Owner;
use crate::reader::{Read, Readers};
use crate::shared::Shared;
use crate::store::Store;
use crate::writer::{Write, Writer};

/// One node's use of a database. See the [crate](crate) for an example.
///
/// Dropping it commits what is queued, gives up the open queries, and waits for its threads.
pub struct Postgres {
    pub(crate) shared: Arc<Shared>,
    /// For the calls that block.
    session: Mutex<Session>,
    /// Where the log ended when it was opened.
    opened_at: Place,
    readers: Arc<Readers>,
    follower: Arc<Follower>,
    /// `None` until it is started, and once it is closed.
    writer: Option<Sender<Write>>,
    /// How many publishes the writer has been given.
    published: u64,
    threads: Vec<JoinHandle<()>>,
}

impl Postgres {
    /// Connects to `postgres://user:password@host:port/database`, and makes or migrates the tables, whose
    /// names start with `nostr_`. It blocks meanwhile.
    ///
    /// Without a password in the URL, that in `PGPASSWORD` is used. A server on another host must have TLS,
    /// with a certificate that the system or `SSL_CERT_FILE` trusts, unless the URL has `sslmode=disable`.
    ///
    /// # Errors
    ///
    /// If a setting or the URL is wrong, the server cannot be used, or the bounds would remove stored
    /// events without [leave](Config::allow_removal).
    pub fn open(url: &str, config: Config) -> Result<Self, Error> {
        Self::open_with_clock(url, config, Timestamp::now)
    }

    /// As [`open`](Self::open), but it makes, migrates and removes nothing. A role that may only read
    /// can export through it.
    ///
    /// # Errors
    ///
    /// If a setting or the URL is wrong, the server cannot be used, or the tables are not there.
    pub fn open_existing(url: &str, config: Config) -> Result<Self, Error> {
        Self::connect(url, config, Timestamp::now, Store::open_existing)
    }

    /// As [`open`](Self::open), with another clock than the system's for the dates of events.
    ///
    /// # Errors
    ///
    /// As for `open`.
    pub fn open_with_clock(
        url: &str,
        config: Config,
        clock: impl Fn() -> Timestamp + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        Self::connect(url, config, clock, Store::open)
    }

    fn connect(
        url: &str,
        config: Config,
        clock: impl Fn() -> Timestamp + Send + Sync + 'static,
        open: fn(&mut Session, &Config) -> Result<Store>,
    ) -> Result<Self> {
        let address = Arc::new(Address::parse(url)?);
        let mut session = Session::new(address.clone());
        let (store, opened_at) = off_any_runtime(|| {
            Ok::<_, Error>((open(&mut session, &config)?, session.with(Place::newest)?))
        })?;
        let (answers, outbox_answers, moderation, queued_bytes) = Default::default();
        let (owner, clock) = (Owner::draw()?, Box::new(clock));
        let shared = Shared {
            config,
            address,
            store,
            owner,
            clock,
            answers,
            outbox_answers,
            moderation,
            queued_bytes,
        };
        let (readers, follower, writer, published, threads) = Default::default();
        let (shared, session) = (shared.into(), session.into());
        Ok(Self { shared, session, opened_at, readers, follower, writer, published, threads })
    }

    /// The settings in force.
    pub fn config(&self) -> &Config {
        &self.shared.config
    }

    /// The route to a database that other nodes write to as well.
    pub fn route(source: SourceId) -> Route {
        database::route(source).with_capability(Route::SHARED)
    }

    /// Starts its threads as this source. `answer` is called from any thread, and must not block.
    ///
    /// # Panics
    ///
    /// If it has been started already, or the system has no more threads.
    pub fn start(&mut self, source: SourceId, answer: impl Fn(Answer) + Send + Sync + 'static) {
        assert!(self.shared.answers.set(Box::new(answer)).is_ok(), "a database is started once");
        let (writer, writes) = channel();
        self.writer = Some(writer);
        let (readers, follower, place) =
            (self.readers.clone(), self.follower.clone(), self.opened_at);
        self.spawn("postgres writer", move |shared| Writer::new(shared, &readers).run(&writes));
        self.spawn("postgres follower", move |shared| follower.run(shared, source, place));
        for _ in 0..self.shared.config.readers.get() {
            let readers = self.readers.clone();
            self.spawn("postgres reader", move |shared| readers.run(shared));
        }
    }

    /// Takes an ask of the router's for this source, and returns at once.
    ///
    /// A publish is answered once it is committed. A read sees every publish that came before it.
    ///
    /// # Panics
    ///
    /// If it has not been [started](Self::start).
    pub fn ask(&mut self, ask: Ask) {
        let Shared { config, store, clock, answers, .. } = &*self.shared;
        assert!(answers.get().is_some(), "a database is started before it is asked");
        match ask {
            Ask::Publish { attempt, event, mark, .. } => self.publish(attempt, event, mark),
            Ask::Subscribe { attempt, .. } => self.follower.subscribe(&self.shared, attempt),
            Ask::Cancel { attempt, .. } => {
                self.readers.cancel(attempt);
                self.follower.cancel(attempt);
            }
            read => {
                if let Some(job) = Job::new(&store.rules, clock(), config.limits, &read) {
                    let is_vet = matches!(read, Ask::Vet { .. });
                    self.readers.add(Read { job, is_vet, after: self.published });
                }
            }
        }
    }

    /// Whether half of [`max_queued_bytes`](Config::max_queued_bytes) wait to be written. A driver
    /// that then stops reading until the next answer has no publish fail for lack of room.
    pub fn is_behind(&self) -> bool {
        self.queued_bytes() > self.shared.config.max_queued_bytes / 2
    }

    /// Keeps a provider's durable [outbox] too. Returns the records of the nodes that no longer run, for
    /// [`RestoreOutbox`](nostr_sansio::provider::Input::RestoreOutbox). `answer` is called from any
    /// thread, and must not block.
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
    ) -> Result<Vec<outbox::Record>, Error> {
        let Shared { outbox_answers, owner, .. } = &*self.shared;
        assert!(outbox_answers.set(Box::new(answer)).is_ok(), "an outbox is opened once");
        self.with_session(|session| session.with(|connection| owner.take_over(connection)))
    }

    /// Takes a `Save` or an `Erase` of the outbox, and returns at once. It is committed no later than
    /// any publish that follows it.
    ///
    /// # Panics
    ///
    /// If the database has not been started, or the outbox [opened](Self::open_outbox).
    pub fn write_outbox(&mut self, action: outbox::Action) {
        assert!(self.shared.outbox_answers.get().is_some(), "an outbox is opened first");
        match action {
            outbox::Action::Save { request, event_id, record, .. } => {
                self.write(Write::Outbox(event_id, Some((request, record))));
            }
            outbox::Action::Erase { event_id, .. } => self.write(Write::Outbox(event_id, None)),
            _ => {}
        }
    }

    /// Keeps a relay's [moderation](nostr_sansio::moderation) too. `update` gets all that is stored before
    /// this returns, and then each change that any node makes, for
    /// [`Moderate`](nostr_sansio::provider::Input::Moderate). It is called from any thread, and must not block.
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
    ) -> Result<(), Error> {
        let updates = &self.shared.moderation;
        updates.open(Box::new(update));
        self.with_session(|session| session.with(|connection| updates.send_all(connection)))
    }

    /// Stores a change or a claim, and returns at once. `done` is called once that is committed, and a
    /// change has been passed on here.
    ///
    /// # Panics
    ///
    /// If the database has not been started, or moderation [opened](Self::open_moderation).
    pub fn write_moderation(
        &mut self,
        write: database::Write,
        done: impl FnOnce(Written) + Send + 'static,
    ) {
        assert!(self.shared.moderation.is_open(), "moderation is opened first");
        self.write(Write::Moderation(write, Box::new(done)));
    }

    pub(crate) fn with_session<T: Send>(&self, work: impl FnOnce(&mut Session) -> T + Send) -> T {
        let session = &mut *self.session.lock().unwrap_or_else(PoisonError::into_inner);
        off_any_runtime(|| work(session))
    }

    fn spawn(&mut self, name: &str, run: impl FnOnce(&Shared) + Send + 'static) {
        let shared = self.shared.clone();
        let thread = thread::Builder::new().name(name.into()).spawn(move || run(&shared));
        self.threads.push(thread.expect("the system has threads to give"));
    }

    fn queued_bytes(&self) -> usize {
        self.shared.queued_bytes.load(Ordering::Relaxed)
    }

    fn publish(&mut self, attempt: AttemptId, event: VerifiedEvent, mark: Mark) {
        if self.queued_bytes() > self.shared.config.max_queued_bytes {
            let outcome =
                PublishOutcome::Failed(Excerpt::new("the database is behind with its writes"));
            return self.shared.answer(Answer::Published { attempt, outcome });
        }
        self.shared.queued_bytes.fetch_add(event.size(), Ordering::Relaxed);
        self.published += 1;
        self.write(Write::Event(attempt, event, mark));
    }

    fn write(&self, write: Write) {
        let writer = self.writer.as_ref().expect("a database is started before it is written");
        writer.send(write).expect("the writer runs until the drop");
    }
}

/// A connection has a runtime of its own, which tokio does not let a thread of another block on.
fn off_any_runtime<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|it| panic::resume_unwind(it))
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.readers.stop();
        self.follower.stop();
        self.writer = None;
        for thread in self.threads.drain(..) {
            // A panic there has been reported already.
            _ = thread.join();
        }
    }
}

impl fmt::Debug for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Postgres").field("config", self.config()).finish_non_exhaustive()
    }
}

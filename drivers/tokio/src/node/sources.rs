//! Sources of the user's own.

use std::collections::BTreeMap;
use std::io;

use nostr_sansio::database::{Write, Written};
use nostr_sansio::router::{Answer, Ask};
use nostr_sansio::{EventId, Excerpt, SourceId, VerifiedEvent, moderation, outbox, provider};
use tokio::sync::{mpsc, oneshot};

/// A place to publish to and fetch from, such as a database. `docs/routing.md` has the protocol.
///
/// Its methods run on the node's task, so they must not block: hand the work to a thread or a task,
/// and answer from there. It is dropped, on a thread that may block, when the node stops.
///
/// ```
/// use nostr_sansio::VerifiedEvent;
/// use nostr_sansio::router::{Ask, FetchOutcome, Answer, Role, Route, SourceKind};
/// use nostr_sansio_tokio::{Answers, Builder, Source};
///
/// struct Archive(Vec<VerifiedEvent>);
///
/// impl Source for Archive {
///     fn ask(&mut self, ask: Ask, answers: &Answers) {
///         if let Ask::Fetch { attempt, .. } = ask {
///             // The router drops what does not match, sorts, and applies the limits.
///             answers.send(Answer::Events { attempt, events: self.0.clone() });
///             answers.send(Answer::Fetched { attempt, outcome: FetchOutcome::Complete });
///         }
///     }
/// }
///
/// fn with_archive(builder: Builder, archive: Archive) -> Builder {
///     builder.source(|id| Route::new(id, SourceKind::LocalIndex).with_roles([Role::Query]), archive)
/// }
/// ```
pub trait Source: Send + 'static {
    /// Takes what this source is asked, and answers now or later.
    fn ask(&mut self, ask: Ask, answers: &Answers);

    /// Called once, before the first `ask`.
    fn start(&mut self, answers: &Answers) {
        let _ = answers;
    }

    /// While this holds, the node reads nothing from relays and clients. It is looked at again after
    /// each answer.
    fn is_behind(&self) -> bool {
        false
    }

    /// The event with this ID, if it can be found at once. A client's copy of it is then not verified again.
    fn held(&self, id: &EventId) -> Option<VerifiedEvent> {
        let _ = id;
        None
    }

    /// Called once, after `start`. A source that can keep the outbox returns the records that it
    /// holds. The first that does so gets every [`write_outbox`](Self::write_outbox).
    ///
    /// # Errors
    ///
    /// If they cannot be read. The node then does not start.
    fn open_outbox(&mut self, answers: &Answers) -> io::Result<Option<Vec<outbox::Record>>> {
        let _ = answers;
        Ok(None)
    }

    /// Takes a `Save`, to be answered through [`Answers::send_to_outbox`], or an `Erase`.
    fn write_outbox(&mut self, action: outbox::Action, answers: &Answers) {
        let _ = (action, answers);
    }

    /// Called once, after `start`. A source that can keep a relay's bans and allow lists sends all that it
    /// holds through [`Answers::send_moderation`], and then returns true. The first that does so gets
    /// every [`write_moderation`](Self::write_moderation).
    ///
    /// # Errors
    ///
    /// If they cannot be read. The node then does not start.
    fn open_moderation(&mut self, answers: &Answers) -> io::Result<bool> {
        let _ = answers;
        Ok(false)
    }

    /// Stores a change or a claim. A change goes through [`Answers::send_moderation`] before it is `done`.
    fn write_moderation(&mut self, write: Write, done: Done) {
        let _ = (write, done);
    }
}

/// Where a [`Source`] sends its answers, from any thread.
#[derive(Clone, Debug)]
pub struct Answers {
    source: SourceId,
    node: mpsc::UnboundedSender<provider::Input>,
}

impl Answers {
    /// The ID that the source has at this node.
    pub fn source(&self) -> SourceId {
        self.source
    }

    /// It never blocks, and does nothing once the node has stopped.
    pub fn send(&self, answer: Answer) {
        _ = self.node.send(provider::Input::Source(answer));
    }

    /// Likewise, for a save of the outbox.
    pub fn send_to_outbox(&self, answer: outbox::Saved) {
        _ = self.node.send(provider::Input::Saved(answer));
    }

    /// Likewise, for the bans and allow lists that it keeps.
    pub fn send_moderation(&self, update: moderation::Update) {
        _ = self.node.send(provider::Input::Moderate(update));
    }
}

/// Where a [`Source`] says how one [`write_moderation`](Source::write_moderation) has ended.
#[derive(Debug)]
pub struct Done(oneshot::Sender<Written>);

impl Done {
    /// It never blocks.
    pub fn send(self, written: Written) {
        _ = self.0.send(written);
    }
}

pub(super) struct Sources {
    sources: BTreeMap<SourceId, (Box<dyn Source>, Answers)>,
    outbox_keeper: Option<SourceId>,
    moderation_keeper: Option<SourceId>,
    sender: mpsc::UnboundedSender<provider::Input>,
    inbox: mpsc::UnboundedReceiver<provider::Input>,
}

impl Sources {
    pub(super) fn start(sources: BTreeMap<SourceId, Box<dyn Source>>) -> Self {
        let (sender, inbox) = mpsc::unbounded_channel();
        let (outbox_keeper, moderation_keeper) = (None, None);
        let mut all =
            Self { sources: BTreeMap::new(), outbox_keeper, moderation_keeper, sender, inbox };
        for (id, source) in sources {
            all.insert(id, source);
        }
        all
    }

    /// The records of the last run, if a source keeps the outbox.
    pub(super) fn open_outbox(&mut self) -> io::Result<Option<Vec<outbox::Record>>> {
        for (&id, (source, answers)) in &mut self.sources {
            if let Some(records) = source.open_outbox(answers)? {
                self.outbox_keeper = Some(id);
                return Ok(Some(records));
            }
        }
        Ok(None)
    }

    /// Returns whether a source keeps it.
    pub(super) fn open_moderation(&mut self) -> io::Result<bool> {
        for (&id, (source, answers)) in &mut self.sources {
            if source.open_moderation(answers)? {
                self.moderation_keeper = Some(id);
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(super) fn held(&self, id: &EventId) -> Option<VerifiedEvent> {
        self.sources.values().find_map(|(source, _)| source.held(id))
    }

    /// What a source keeps for the node, beside events.
    pub(super) fn kept_by(&self, source: SourceId) -> Option<&'static str> {
        if self.outbox_keeper == Some(source) {
            Some("the outbox")
        } else {
            (self.moderation_keeper == Some(source)).then_some("the bans")
        }
    }

    pub(super) fn write_outbox(&mut self, action: outbox::Action) {
        if let Some((keeper, answers)) = self.outbox_keeper.and_then(|id| self.sources.get_mut(&id))
        {
            keeper.write_outbox(action, answers);
        }
    }

    pub(super) fn write_moderation(&mut self, write: Write, reply: oneshot::Sender<Written>) {
        match self.moderation_keeper.and_then(|id| self.sources.get_mut(&id)) {
            Some((keeper, _)) => keeper.write_moderation(write, Done(reply)),
            None => Done(reply).send(Err(Excerpt::new("the node has no database"))),
        }
    }

    pub(super) fn insert(&mut self, id: SourceId, mut source: Box<dyn Source>) {
        let answers = Answers { source: id, node: self.sender.clone() };
        source.start(&answers);
        self.sources.insert(id, (source, answers));
    }

    pub(super) fn remove(&mut self, id: SourceId) {
        if let Some(source) = self.sources.remove(&id) {
            tokio::task::spawn_blocking(move || drop(source));
        }
    }

    pub(super) fn ask(&mut self, ask: Ask) {
        if let Some((source, answers)) = self.sources.get_mut(&ask.source()) {
            source.ask(ask, answers);
        }
    }

    pub(super) fn is_behind(&self) -> bool {
        self.sources.values().any(|(source, _)| source.is_behind())
    }

    /// It is safe to cancel.
    pub(super) async fn next(&mut self) -> provider::Input {
        self.inbox.recv().await.expect("we hold a sender")
    }

    /// What they have said so far.
    pub(super) fn take_waiting(&mut self) -> Vec<provider::Input> {
        (0..self.inbox.len()).map_while(|_| self.inbox.try_recv().ok()).collect()
    }

    pub(super) async fn shut_down(self) {
        if !self.sources.is_empty() {
            _ = tokio::task::spawn_blocking(move || drop(self)).await;
        }
    }
}

//! Sources of the user's own.

use std::collections::HashMap;

use nostr_sansio::SourceId;
use nostr_sansio::router::{Action, Input};
use tokio::sync::mpsc;

/// A place to publish to and fetch from, such as a database. `docs/routing.md` has the protocol.
///
/// Its methods run on the node's task, so they must not block: hand the work to a thread or a task,
/// and answer from there. It is dropped, on a thread that may block, when the node stops.
///
/// ```
/// use nostr_sansio::VerifiedEvent;
/// use nostr_sansio::router::{Action, FetchOutcome, Input, Role, Route, SourceKind};
/// use nostr_sansio_tokio::{Answers, Builder, Source};
///
/// struct Archive(Vec<VerifiedEvent>);
///
/// impl Source for Archive {
///     fn ask(&mut self, action: Action, answers: &Answers) {
///         if let Action::Fetch { attempt, .. } = action {
///             // The router drops what does not match, sorts, and applies the limits.
///             answers.send(Input::Events { attempt, events: self.0.clone() });
///             answers.send(Input::Fetched { attempt, outcome: FetchOutcome::Complete });
///         }
///     }
/// }
///
/// fn with_archive(builder: Builder, archive: Archive) -> Builder {
///     builder.source(|id| Route::new(id, SourceKind::LocalIndex).with_roles([Role::Query]), archive)
/// }
/// ```
pub trait Source: Send + 'static {
    /// Takes an action for this source, and answers it now or later.
    fn ask(&mut self, action: Action, answers: &Answers);

    /// Called once, before the first `ask`.
    fn start(&mut self, answers: &Answers) {
        let _ = answers;
    }

    /// While this holds, the node reads nothing from relays and clients. It is looked at again after
    /// each answer.
    fn is_behind(&self) -> bool {
        false
    }
}

#[cfg(feature = "disk")]
impl Source for nostr_sansio_disk::Disk {
    fn start(&mut self, answers: &Answers) {
        let answers = answers.clone();
        self.start(move |answer| answers.send(answer));
    }

    fn ask(&mut self, action: Action, _: &Answers) {
        self.ask(action);
    }

    fn is_behind(&self) -> bool {
        self.is_behind()
    }
}

/// Where a [`Source`] sends its answers, from any thread.
#[derive(Clone, Debug)]
pub struct Answers(mpsc::UnboundedSender<Input>);

impl Answers {
    /// It never blocks, and does nothing once the node has stopped.
    pub fn send(&self, answer: Input) {
        _ = self.0.send(answer);
    }
}

pub(super) struct Sources {
    sources: HashMap<SourceId, Box<dyn Source>>,
    answers: Answers,
    inbox: mpsc::UnboundedReceiver<Input>,
}

impl Sources {
    pub(super) fn start(mut sources: HashMap<SourceId, Box<dyn Source>>) -> Self {
        let (answers, inbox) = mpsc::unbounded_channel();
        let answers = Answers(answers);
        sources.values_mut().for_each(|source| source.start(&answers));
        Self { sources, answers, inbox }
    }

    pub(super) fn ask(&mut self, action: Action) {
        if let Some(source) = action.source().and_then(|id| self.sources.get_mut(&id)) {
            source.ask(action, &self.answers);
        }
    }

    pub(super) fn is_behind(&self) -> bool {
        self.sources.values().any(|source| source.is_behind())
    }

    /// It is safe to cancel.
    pub(super) async fn next(&mut self) -> Input {
        self.inbox.recv().await.expect("we hold a sender")
    }

    pub(super) async fn shut_down(self) {
        if !self.sources.is_empty() {
            _ = tokio::task::spawn_blocking(move || drop(self)).await;
        }
    }
}

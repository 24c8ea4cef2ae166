//! A subscription as a stream.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::Stream;
use nostr_sansio::Filter;
use nostr_sansio::provider::Input;
use nostr_sansio::router::SubscriptionStatus;

use super::command::{Command, OpenRequest};
use super::updates::{self, Update};

/// A [`Stream`] of [`Update`]s, which ends when the node stops. Dropping it cancels the
/// subscription at every source.
#[derive(Debug)]
#[must_use = "dropping a subscription cancels it"]
pub struct Subscription {
    pub(super) open: OpenRequest,
    pub(super) updates: updates::Receiver,
}

impl Subscription {
    /// The next update. It is safe to cancel.
    pub async fn next(&mut self) -> Option<Update> {
        poll_fn(|context| self.poll(context)).await
    }

    /// Scrolls back, so that the subscription is whole for this many more events of the filters that have
    /// a `limit`. They are yielded, and then a `CaughtUp` whose report has the date from which it is whole,
    /// which is 0 at the end. Calls that are made before that share one.
    pub fn load_more(&self, events: usize) {
        self.tell(Input::LoadMore { request: self.open.request, events });
    }

    /// Replaces the filters. If one has only gained authors, only their events are read, as far back as
    /// the others are. Events that no longer match are `Removed`, and another `CaughtUp` follows.
    pub fn set_filters(&self, filters: impl IntoIterator<Item = Filter>) {
        let filters = filters.into_iter().collect();
        self.tell(Input::SetFilters { request: self.open.request, filters });
    }

    fn tell(&self, input: Input) {
        self.open.commands.send(Command::Tell(input));
    }

    fn poll(&self, context: &Context<'_>) -> Poll<Option<Update>> {
        if self.updates.take_resume() {
            self.tell(Input::Pause { request: self.open.request, is_paused: false });
        }
        self.updates.poll(context)
    }

    /// How each source stands now, which can be ahead of the updates that have been read. `None` if
    /// the subscription was refused or the node has stopped.
    pub async fn status(&self) -> Option<SubscriptionStatus> {
        let command = |reply| Command::SubscriptionStatus(self.open.request, reply);
        self.open.commands.ask(command).await.ok()?
    }
}

impl Stream for Subscription {
    type Item = Update;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Update>> {
        self.poll(context)
    }
}

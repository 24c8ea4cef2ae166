//! The pages' open calls, and the way of each outcome to its page.

use std::collections::BTreeMap;

use nostr_sansio::provider::{self, Action, Input, UpdateQueue};
use nostr_sansio::router::Removal;
use nostr_sansio::{EventId, RequestId, outbox};
use serde::Serialize;
use serde_json::value::to_raw_value;

use crate::platform::{self, Platform};
use crate::protocol::{ErrorCode, Failure, Message};
use crate::reports::{
    CountReport, Lookup, OutboxEntry, PublishReport, QueryReport, SyncReport, Update,
};

/// What one reply brings a page, so that none keeps its main thread for long.
const MAX_BATCH: usize = 256;
const MAX_BATCH_BYTES: usize = 256 << 10;

/// A page's call.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Caller {
    pub page: u32,
    pub call: u32,
}

impl Caller {
    pub fn request(self) -> RequestId {
        RequestId(u64::from(self.page) << 32 | u64::from(self.call))
    }

    fn of(RequestId(request): RequestId) -> Self {
        Self { page: (request >> 32) as u32, call: request as u32 }
    }
}

pub enum Open {
    /// It goes on without its page.
    Publish,
    Read,
    Feed(Feed),
    Sent(EventId),
}

#[derive(Default)]
pub struct Feed {
    /// What to remove before any update.
    gone: Vec<EventId>,
    updates: UpdateQueue,
    /// The `Pull` that waits.
    reader: Option<Caller>,
    /// How it has ended, once the updates before that have been sent.
    end: Option<Failure>,
}

pub struct Requests {
    platform: Platform,
    open: BTreeMap<Caller, Open>,
}

impl Requests {
    pub fn new(platform: Platform) -> Self {
        Self { platform, open: BTreeMap::new() }
    }

    pub fn open(&mut self, caller: Caller, open: Open) {
        self.open.insert(caller, open);
    }

    /// Returns the inputs that end them.
    pub fn close(&mut self, is_closed: impl Fn(&Caller, &Open) -> bool) -> Vec<Input> {
        let closed = self.open.extract_if(.., |caller, open| is_closed(caller, open));
        let readers = closed.filter(|(_, open)| matches!(open, Open::Read | Open::Feed(_)));
        readers.map(|(caller, _)| Input::Cancel { request: caller.request() }).collect()
    }

    /// Returns whether there is such a feed.
    pub fn pull(&mut self, feed: Caller, reader: Caller) -> bool {
        let Some(Open::Feed(feed)) = self.open.get_mut(&feed) else { return false };
        feed.reader = Some(reader);
        true
    }

    pub fn post(&self, page: u32, message: &Message) {
        post(&self.platform, page, message);
    }

    pub fn reply(&self, caller: Caller, result: Result<impl Serialize, Failure>) {
        reply(&self.platform, caller, result);
    }

    /// Takes the actions that answer a call, and gives back any other.
    pub fn answer(&mut self, action: Action) -> Option<Action> {
        match provider::Update::from_action(action) {
            Ok((request, update)) => self.update(request, update),
            Err(Action::PublishDone { request, report, .. }) if report.has_failed() => {
                let failure = Failure::of_publish(
                    ErrorCode::NotPublished,
                    "the event was not published",
                    report,
                );
                self.end(request, Err::<(), _>(failure));
            }
            Err(Action::PublishDone { request, report, .. }) => {
                self.end(request, Ok(PublishReport::from(report)))
            }
            Err(Action::LookupDone { request, lookup, .. }) => {
                self.end(request, Ok(Lookup::from(lookup)))
            }
            Err(Action::CountDone { request, report, .. }) => {
                self.end(request, Ok(CountReport::from(report)))
            }
            Err(Action::SyncDone { request, report, .. }) => {
                self.end(request, Ok(SyncReport::from(report)))
            }
            Err(Action::Outbox(outbox::Action::Done { entry, end, .. })) => {
                let awaits = |_: &Caller, open: &mut Open| matches!(open, Open::Sent(id) if *id == entry.event.id());
                for (caller, _) in self.open.extract_if(.., awaits) {
                    reply(&self.platform, caller, Ok(OutboxEntry::new(&entry, Some(end))));
                }
            }
            Err(other) => return Some(other),
        }
        None
    }

    /// Answers the readers who wait. Returns the inputs that pause feeds, or let them go on.
    pub fn flush(&mut self) -> Vec<Input> {
        let mut inputs = Vec::new();
        for (caller, open) in &mut self.open {
            let Open::Feed(feed) = open else { continue };
            feed.serve(&self.platform);
            let is_paused = feed.updates.take_pause();
            if is_paused || feed.updates.take_resume() {
                inputs.push(Input::Pause { request: caller.request(), is_paused });
            }
        }
        inputs
    }

    fn update(&mut self, request: RequestId, update: provider::Update) {
        match (self.open.get_mut(&Caller::of(request)), update) {
            (Some(Open::Feed(feed)), update) => feed.updates.push(update, || platform::now().unix),
            (_, provider::Update::CaughtUp { report, .. }) => {
                self.end(request, Ok(QueryReport::from(report)))
            }
            (_, provider::Update::Refused { reason, .. }) => {
                self.end(request, Err::<(), _>(reason.into()))
            }
            _ => {}
        }
    }

    fn end(&mut self, request: RequestId, result: Result<impl Serialize, Failure>) {
        if self.open.remove(&Caller::of(request)).is_some() {
            self.reply(Caller::of(request), result);
        }
    }
}

impl Feed {
    pub fn removing(gone: Vec<EventId>) -> Self {
        Self { gone, ..Self::default() }
    }

    fn serve(&mut self, platform: &Platform) {
        let Some(reader) = self.reader else { return };
        let removed = |id: EventId| Update::Removed { id: id.to_hex(), reason: Removal::Deleted };
        let gone = self.gone.drain(..self.gone.len().min(MAX_BATCH));
        let (mut batch, mut bytes) = (Vec::from_iter(gone.map(removed)), 0);
        while batch.len() < MAX_BATCH
            && bytes < MAX_BATCH_BYTES
            && let Some(update) = self.updates.pop()
        {
            if let provider::Update::Event { event, .. } = &update {
                bytes += event.size();
            }
            match Update::new(update) {
                Ok(update) => batch.push(update),
                Err(failure) => self.end = Some(failure),
            }
        }
        let result = if batch.is_empty() { self.end.take().map(Err) } else { Some(Ok(batch)) };
        if let Some(result) = result {
            self.reader = None;
            reply(platform, reader, result);
        }
    }
}

fn reply(
    platform: &Platform,
    Caller { page, call }: Caller,
    result: Result<impl Serialize, Failure>,
) {
    let message = match result {
        Ok(value) => {
            Message::Reply { call, value: to_raw_value(&value).expect("it is plain data") }
        }
        Err(error) => Message::Error { call, error },
    };
    post(platform, page, &message);
}

fn post(platform: &Platform, page: u32, message: &Message) {
    platform.post(page, &serde_json::to_string(message).expect("it is plain data"));
}

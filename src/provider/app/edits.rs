//! Edits of replaceable events. A new version replaces the old one whole, so one that is made from a
//! stale base wipes out whatever came since. It is therefore published only once the sources have been
//! asked, and have nothing newer than its base.

use alloc::collections::BTreeMap;
use core::time::Duration;

use nostr::filter::Filter;

use crate::error::Excerpt;
use crate::event::VerifiedEvent;
use crate::filter::{Address, supersedes};
use crate::id::RequestId;
use crate::provider::Action;
use crate::provider::requests::Requests;
use crate::provider::step::Step;
use crate::router::{self, Asker, Query, QueryReport, Refusal, Ticket};

/// How long an edit that insists waits to hear of a newer version.
const INSISTENT_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub(in crate::provider) struct Edits {
    open: BTreeMap<RequestId, Edit>,
    queries: Requests<RequestId>,
}

#[derive(Clone, Debug)]
struct Edit {
    event: VerifiedEvent,
    base: Option<VerifiedEvent>,
    insists: bool,
    /// `None` once it is being published.
    query: Option<RequestId>,
    /// The latest version that another edit has published meanwhile, which no source may have yet.
    rival: Option<VerifiedEvent>,
}

impl Edits {
    pub(super) fn new() -> Self {
        Self { open: BTreeMap::new(), queries: Requests::new(Asker::Edits) }
    }

    pub(super) fn len(&self) -> usize {
        self.open.len()
    }

    pub(in crate::provider) fn is_asking(&self) -> bool {
        self.queries.len() > 0
    }

    pub(super) fn contains(&self, request: RequestId) -> bool {
        self.open.contains_key(&request)
    }

    pub(super) fn tickets(&self) -> impl Iterator<Item = Ticket> {
        self.queries.tickets()
    }

    pub(in crate::provider) fn start(
        &mut self,
        step: &mut Step<'_>,
        request: RequestId,
        (event, base): (VerifiedEvent, Option<VerifiedEvent>),
        insists: bool,
    ) -> Result<(), Refusal> {
        let address = Address::of(&event).ok_or(Refusal::NotReplaceable)?;
        if base.as_ref().is_some_and(|base| !supersedes(&event, base)) {
            return Err(Refusal::NotAReplacement);
        }
        let published = self.open.values().filter(|other| other.query.is_none());
        let rivals = published.map(|other| &other.event);
        let rival = newest(rivals.filter(|other| Address::of(other).as_ref() == Some(&address)));
        let mut query = Query::new([versions_of(&event)]);
        query.timeout = insists.then_some(INSISTENT_WAIT);
        let ticket = self.queries.open(request);
        let edit =
            Edit { rival: rival.cloned(), event, base, insists, query: Some(ticket.request) };
        self.open.insert(request, edit);
        step.router().query(ticket, query);
        Ok(())
    }

    pub(super) fn cancel(&mut self, step: &mut Step<'_>, request: RequestId) {
        if let Some(Edit { query: Some(query), .. }) = self.open.remove(&request) {
            self.queries.cancel(step, query);
        }
    }

    /// A publish of the application's is over, which may have been an edit's.
    pub(in crate::provider) fn on_publish_ended(&mut self, request: RequestId) {
        if self.open.get(&request).is_some_and(|edit| edit.query.is_none()) {
            self.open.remove(&request);
        }
    }

    pub(super) fn on_outcome(
        &mut self,
        step: &mut Step<'_>,
        id: RequestId,
        outcome: router::Action,
    ) {
        let Some(request) = self.queries.remove(id) else { return };
        let edit = self.open.get_mut(&request).expect("its query ends with it");
        let verdict = match outcome {
            router::Action::QueryDone { report, .. } => edit.check(&report),
            router::Action::Refused { reason, .. } => Err(reason),
            other => unreachable!("a query does not end in {other:?}"),
        };
        if let Err(reason) = verdict {
            self.open.remove(&request);
            return step.emit(Action::Refused { request, reason });
        }
        edit.query = None;
        let (event, address) = (edit.event.clone(), Address::of(&edit.event));
        for other in self.open.values_mut().filter(|other| Address::of(&other.event) == address) {
            other.rival = Some(event.clone());
        }
        step.router().publish(request, event, None, None);
    }
}

impl Edit {
    fn check(&self, report: &QueryReport) -> Result<(), Refusal> {
        let (address, found) = (Address::of(&self.event), report.events.iter().map(|it| &it.event));
        let versions = found.chain(&self.rival).filter(|other| Address::of(other) == address);
        let is_newer = |other: &&VerifiedEvent| {
            other.id() != self.event.id()
                && self.base.as_ref().is_none_or(|it| supersedes(other, it))
        };
        match newest(versions.filter(is_newer)) {
            Some(newer) => Err(Refusal::Outdated(newer.clone())),
            None if self.insists || report.is_complete() => Ok(()),
            None => Err(Refusal::Unproved(Excerpt::new(report))),
        }
    }
}

fn newest<'a>(versions: impl Iterator<Item = &'a VerifiedEvent>) -> Option<&'a VerifiedEvent> {
    versions.min_by(|a, b| crate::filter::standard_order(a, b))
}

fn versions_of(event: &VerifiedEvent) -> Filter {
    let tag = event.tags().find(|tag| tag.escaped_name() == "d");
    let identifier = tag.and_then(|tag| tag.value()).unwrap_or_default();
    let filter = Filter::new().kind(event.kind()).author(event.author());
    // An event without a `d` tag has the empty identifier, and no filter finds it by that.
    if event.kind().is_addressable() && !identifier.is_empty() {
        return filter.identifier(identifier);
    }
    filter
}

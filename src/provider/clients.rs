//! Serving Nostr clients from the sources.
//!
//! The server matches live events against its own index, so an event costs the router nothing for
//! each subscriber. A `REQ` is subscribed at the router only where a source needs its filters.

use alloc::vec::Vec;
use core::fmt::Display;

use nostr::filter::Filter;

use super::machine::{Pending, Step, is_local};
use super::requests::Owner;
use super::{Action, Provider};
use crate::event::VerifiedEvent;
use crate::id::{RequestId, SourceId};
use crate::relay::server::{self, Input};
use crate::router::{self, FetchOutcome, PublishOutcome, PublishReport, Query, QueryReport, Role};
use crate::wire::nip01::{Hint, Prefix, Reason};

impl Provider {
    pub(super) fn tell_server(&mut self, step: &mut Step<'_>, input: Input) {
        step.drive(self.server.as_mut(), input, Pending::Server);
    }

    pub(super) fn on_client_input(&mut self, step: &mut Step<'_>, input: Input) {
        use Input::{Congested, Drained, LinkDown, LinkUp, Received};
        if let LinkUp { .. }
        | Received { .. }
        | Congested { .. }
        | Drained { .. }
        | LinkDown { .. } = input
        {
            self.tell_server(step, input);
        }
    }

    pub(super) fn on_server_action(&mut self, step: &mut Step<'_>, action: server::Action) {
        match action {
            server::Action::Subscribed { request, filters, .. } => {
                self.open_feeds(step, request, &filters);
            }
            server::Action::Query { request: token, filters, .. } => {
                let limit = filters.iter().filter_map(|filter| filter.limit).min();
                let owner = Owner::ClientQuery { token, limit: limit.unwrap_or(usize::MAX) };
                let query = |request| router::Input::Query { request, query: Query::new(filters) };
                let started = self.start(step, owner, query);
                self.served.entry(token).or_default().extend(started);
            }
            server::Action::Unsubscribed { request } => {
                for request in self.served.remove(&request).unwrap_or_default() {
                    self.close(step, request);
                }
            }
            server::Action::Publish { request, event, .. } => {
                self.store_for_client(step, request, &event);
            }
            for_the_driver => step.out.push(Action::Server(for_the_driver)),
        }
    }

    fn open_feeds(&mut self, step: &mut Step<'_>, token: RequestId, filters: &[Filter]) {
        let hears_all = self.mesh.as_ref().is_some_and(|mesh| mesh.hears_all);
        let remote = self.config.router.routes.iter().filter(|route| !is_local(route));
        let live = remote.filter(|route| route.roles.contains(&Role::Live)).map(|r| r.source);
        let sources: Vec<_> = live.filter(|&source| source != Self::MESH || !hears_all).collect();
        for source in sources {
            let query = Query::new(filters.iter().cloned()).with_source(source);
            let feed = |request| router::Input::Subscribe { request, query, with_history: false };
            let started = self.start(step, Owner::ClientFeed(token), feed);
            self.served.entry(token).or_default().extend(started);
        }
    }

    pub(super) fn answer_client(
        &mut self,
        step: &mut Step<'_>,
        token: RequestId,
        limit: usize,
        report: QueryReport,
    ) {
        // An `EOSE` would tell the client that the events which it has had an `OK` for are gone.
        let is_broken = report.missing().any(|fetch| {
            self.is_local(fetch.source)
                && matches!(fetch.outcome, FetchOutcome::Failed(_) | FetchOutcome::TimedOut)
        });
        if is_broken {
            return self.refuse_req(step, token, "error: the stored events cannot be read");
        }
        let hint = (report.is_complete() && report.events.len() < limit).then_some(Hint::Finish);
        let events = report.events.into_iter().map(|found| found.event).collect();
        self.tell_server(step, Input::Stored { request: token, events, hint });
    }

    /// The local indexes go first, so that what they refuse does not spread.
    fn store_for_client(&mut self, step: &mut Step<'_>, token: RequestId, event: &VerifiedEvent) {
        let limit = self.config.mesh.as_ref().map_or(usize::MAX, |mesh| mesh.max_event_bytes);
        if event.size() > limit {
            let reason = alloc::format!("invalid: an event has at most {limit} bytes");
            return self.refuse_event(step, token, reason);
        }
        let owner = Owner::ClientStore { token, event: event.clone() };
        self.publish(step, owner, event, None, &is_local);
    }

    pub(super) fn on_stored_for_client(
        &mut self,
        step: &mut Step<'_>,
        token: RequestId,
        event: VerifiedEvent,
        report: &PublishReport,
    ) {
        // One index that refuses may merely not keep such events. One that breaks may be the one
        // that lasts.
        let weight = |outcome: &PublishOutcome| match outcome {
            PublishOutcome::Duplicate => 1,
            PublishOutcome::Accepted => 2,
            PublishOutcome::Refused(_) => 3,
            _ => 0,
        };
        let owner = match report.sources.iter().min_by_key(|each| weight(&each.outcome)) {
            None => Owner::ClientForward { token, event: event.clone() },
            Some(index) if index.outcome.is_accepted() => {
                self.acknowledge(step, token, &event, index.source, &index.outcome);
                Owner::Forward(event.id())
            }
            Some(index) => return self.send_ok(step, token, Some(&index.outcome)),
        };
        self.publish(step, owner, &event, None, &|route| !is_local(route));
    }

    /// A source has a client's event.
    pub(super) fn acknowledge(
        &mut self,
        step: &mut Step<'_>,
        token: RequestId,
        event: &VerifiedEvent,
        source: SourceId,
        outcome: &PublishOutcome,
    ) {
        self.send_ok(step, token, Some(outcome));
        if *outcome == PublishOutcome::Accepted {
            self.announce(step, source, event);
        }
    }

    /// `None` if no source was asked. What a broken source said is not for clients to read.
    pub(super) fn send_ok(
        &mut self,
        step: &mut Step<'_>,
        request: RequestId,
        outcome: Option<&PublishOutcome>,
    ) {
        let reason = match outcome {
            Some(PublishOutcome::Accepted) => Reason::none(),
            Some(PublishOutcome::Duplicate) => Reason::new(Prefix::Duplicate, "already stored"),
            Some(PublishOutcome::Refused(reason)) => Reason::from_text(reason.as_str()),
            Some(_) => Reason::new(Prefix::Error, "the event could not be stored"),
            None => Reason::new(Prefix::Blocked, "this relay does not take the event"),
        };
        let accepted = outcome.is_some_and(PublishOutcome::is_accepted);
        self.tell_server(step, Input::Verdict { request, accepted, reason });
    }

    /// The reason starts with its prefix.
    pub(super) fn refuse_event(
        &mut self,
        step: &mut Step<'_>,
        request: RequestId,
        why: impl Display,
    ) {
        let reason = Reason::from_text(why);
        self.tell_server(step, Input::Verdict { request, accepted: false, reason });
    }

    /// The reason starts with its prefix.
    pub(super) fn refuse_req(
        &mut self,
        step: &mut Step<'_>,
        request: RequestId,
        why: impl Display,
    ) {
        self.tell_server(step, Input::End { request, reason: Reason::from_text(why) });
    }
}

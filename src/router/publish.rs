//! The application's publishes: a write to the sources that answer at once, a post to the outbox for
//! the relays, and one report of both.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use nostr::event::Kind;

use super::jobs::Jobs;
use super::output::Output;
use super::owner::{Asker, Owner, RequestInfo};
use super::posts::{AtRelay, Post, Posted, Posts};
use super::report::NoInbox;
use super::setup::Setup;
use super::step::Step;
use super::writes::Write;
use super::{Action, PublishOutcome, PublishReport, Refusal, SourceKind, SourceOutcome};
use crate::event::VerifiedEvent;
use crate::filter::{Mark, Origin, is_draft};
use crate::id::{RequestId, SourceId};
use crate::outbox::Sender;

#[derive(Clone, Debug, Default)]
pub(super) struct Publishes {
    open: BTreeMap<u64, Publish>,
    numbers: BTreeMap<RequestId, u64>,
    latest: u64,
    /// Those that name a relay which has yet to become a source. That takes no time.
    waiting: Vec<Order>,
    /// The relays that were acquired for publishes which are over.
    released: Vec<SourceId>,
}

/// What the application asks for.
#[derive(Clone, Debug)]
pub(super) struct Order {
    pub(super) request: RequestId,
    pub(super) event: VerifiedEvent,
    pub(super) origin: Option<SourceId>,
    pub(super) targets: Option<Vec<SourceId>>,
    /// Those of the targets that it has named by URL, which are acquired for it.
    pub(super) by_url: Vec<SourceId>,
}

#[derive(Clone, Debug)]
struct Publish {
    request: RequestId,
    event: VerifiedEvent,
    mark: Mark,
    by_url: Vec<SourceId>,
    /// Whether it names a source elsewhere, or is for the relays that lists name.
    is_outbound: bool,
    /// Whether it is a gift wrap, for its recipient's relays alone.
    needs_inbox: bool,
    /// The meshes that it is kept from.
    withheld: Vec<SourceOutcome>,
    /// Whether it was safe in the outbox when that had done its part.
    is_in_outbox: bool,
    /// Whether a source has taken it, so that subscribers here have been given it.
    is_announced: bool,
    /// The write's part, once it is done.
    report: Option<PublishReport>,
    /// The outbox's part, likewise.
    posted: Option<Vec<SourceOutcome>>,
}

impl Publishes {
    pub(super) fn len(&self) -> usize {
        self.open.len()
    }

    pub(super) fn contains(&self, request: RequestId) -> bool {
        self.numbers.contains_key(&request)
    }

    pub(super) fn wait(&mut self, order: Order) {
        self.waiting.push(order);
    }

    pub(super) fn take_waiting(&mut self) -> Vec<Order> {
        core::mem::take(&mut self.waiting)
    }

    pub(super) fn take_released(&mut self) -> impl Iterator<Item = SourceId> {
        self.released.drain(..)
    }

    pub(super) fn start(
        &mut self,
        step: &mut Step<'_>,
        jobs: &mut Jobs,
        posts: Option<&mut Posts>,
        Order { request, event, origin, targets: named, by_url }: Order,
    ) -> Result<(), Refusal> {
        let (setup, is_named) = (step.setup, named.is_some());
        let follows_lists =
            setup.may_queue(&event) && !is_named && setup.provider_settings.nip65.is_some();
        let (mut targets, withheld) = match named {
            Some(targets) => (targets, Vec::new()),
            None => default_targets(setup, &event),
        };
        if let Some(&unknown) = targets.iter().find(|&&source| setup.route(source).is_none()) {
            return Err(Refusal::NoSuchSource(unknown));
        }
        setup.judge(step.now.unix, &event, origin)?;
        let is_outbound =
            follows_lists || is_named && targets.iter().any(|&to| !setup.is_local(to));
        let mut relays = setup.take_queued(&event, &mut targets);
        relays.extend(targets.extract_if(.., |relay| {
            by_url.contains(relay) && setup.may_queue(&event) && setup.may_publish(*relay, &event)
        }));
        let posts = if follows_lists || !relays.is_empty() { posts } else { None };
        let sender = if is_named { Sender::Targeted } else { Sender::Application };
        if posts.as_ref().is_some_and(|posts| posts.outbox().check_room(&event, sender).is_err()) {
            return Err(Refusal::OutboxFull);
        }
        let goes_to = |mesh| targets.contains(&mesh) && setup.may_publish(mesh, &event);
        let is_on_mesh = setup.provider_settings.mesh.is_some_and(goes_to);
        let mark = Mark { is_on_mesh, is_confined: is_named, ..Mark::new(Origin::Application) };
        let publish = Publish {
            request,
            event: event.clone(),
            mark,
            by_url: by_url.clone(),
            is_outbound,
            needs_inbox: follows_lists && event.kind() == Kind::GiftWrap,
            withheld,
            is_in_outbox: false,
            is_announced: false,
            report: None,
            posted: posts.is_none().then(Vec::new),
        };
        self.latest += 1;
        self.open.insert(self.latest, publish);
        self.numbers.insert(request, self.latest);
        let owner = Owner::Publish(self.latest);
        if let Some(posts) = posts {
            let (event, awaits_relays) = (event.clone(), true);
            posts.post(
                step,
                jobs,
                Post { owner, event, sender, relays, by_url, follows_lists, awaits_relays },
            );
        }
        jobs.writes.start(
            step,
            owner,
            RequestInfo::default(),
            Write { event, mark, origin, targets },
        );
        Ok(())
    }

    /// What is in the outbox stays there.
    pub(super) fn cancel(&mut self, step: &mut Step<'_>, jobs: &mut Jobs, request: RequestId) {
        if let Some(number) = self.numbers.remove(&request) {
            self.released.extend(self.open.remove(&number).into_iter().flat_map(|it| it.by_url));
            jobs.cancel(step, Owner::Publish(number));
        }
    }

    /// Returns the event if subscribers here are to get it now. A relay that takes an event sends it
    /// to our subscriptions itself.
    pub(super) fn on_progress(
        &mut self,
        step: &mut Step<'_>,
        number: u64,
        source: SourceId,
        outcome: PublishOutcome,
    ) -> Option<(VerifiedEvent, Mark)> {
        let publish = self.open.get_mut(&number)?;
        let is_here = step.setup.is_own_mesh(source) || step.setup.is_local(source);
        let is_first = is_here && outcome.is_accepted() && !publish.is_announced;
        publish.is_announced |= is_first;
        let is_news = is_first && outcome == PublishOutcome::Accepted;
        publish.tell_progress(step, source, outcome);
        is_news.then(|| (publish.event.clone(), publish.mark))
    }

    pub(super) fn on_written(&mut self, step: &mut Step<'_>, number: u64, report: PublishReport) {
        self.open.entry(number).and_modify(|publish| publish.report = Some(report));
        self.end_if_done(step, number);
    }

    pub(super) fn on_posted(
        &mut self,
        step: &mut Step<'_>,
        number: u64,
        posted: Posted,
        posts: &Posts,
    ) {
        let Some(publish) = self.open.get_mut(&number) else { return };
        publish.is_in_outbox =
            posted.result.is_ok() && posts.outbox().get(&publish.event.id()).is_some();
        let mut at_relays = Vec::new();
        for AtRelay { source, url, outcome, refusal } in posted.outcomes {
            let route = step.setup.route(source).cloned();
            let route = route.unwrap_or_else(|| Setup::listed_route(source));
            let mut at_relay =
                SourceOutcome::new(&route, Some(url), route.priority, outcome.clone());
            at_relay.refusal = refusal;
            at_relays.push(at_relay);
            publish.tell_progress(step, source, outcome);
        }
        publish.posted = Some(at_relays);
        self.end_if_done(step, number);
    }

    fn end_if_done(&mut self, step: &mut Step<'_>, number: u64) {
        let is_done = |publish: &Publish| publish.report.is_some() && publish.posted.is_some();
        if self.open.get(&number).is_some_and(is_done)
            && let Some(mut publish) = self.open.remove(&number)
            && let (Some(mut report), Some(mut posted)) =
                (publish.report.take(), publish.posted.take())
        {
            if publish.needs_inbox && posted.is_empty() {
                report.no_inbox =
                    Some(if publish.is_in_outbox { NoInbox::LookingUp } else { NoInbox::NotFound });
            }
            let bonus = report.decision.priority().unwrap_or_default();
            for at in &mut posted {
                at.priority = at.priority.saturating_add(bonus);
            }
            report.sources.append(&mut posted);
            report.sources.append(&mut publish.withheld);
            report.is_stranded = publish.is_stranded(step.setup, &report);
            let Publish { request, event, is_in_outbox, by_url, .. } = publish;
            self.released.extend(by_url);
            self.numbers.remove(&request);
            step.emit(Output::Published { request, event, report, is_in_outbox });
        }
    }
}

impl Publish {
    fn tell_progress(&self, step: &mut Step<'_>, source: SourceId, outcome: PublishOutcome) {
        let progress = Action::PublishProgress { request: self.request, source, outcome };
        step.emit(Output::Tell(Asker::Application, progress));
    }

    /// Whether it was meant to leave this node, and nobody else has it or will get it.
    fn is_stranded(&self, setup: &Setup, report: &PublishReport) -> bool {
        // A draft is for its author, and those for whom anything else is can be served it here.
        let may_stay = is_draft(self.event.kind()) || setup.provider_settings.privacy.serves;
        let mut is_outbound = self.is_outbound;
        for SourceOutcome { source, outcome, .. } in &report.sources {
            match outcome {
                _ if setup.is_local(*source) => {}
                PublishOutcome::Accepted | PublishOutcome::Duplicate | PublishOutcome::Queued => {
                    return false;
                }
                PublishOutcome::Withheld if may_stay => {}
                _ => is_outbound = true,
            }
        }
        is_outbound && !self.is_in_outbox
    }
}

/// Every source but, for a private event, the meshes. Those come second.
fn default_targets(setup: &Setup, event: &VerifiedEvent) -> (Vec<SourceId>, Vec<SourceOutcome>) {
    let (mut targets, mut withheld) = (Vec::new(), Vec::new());
    // With outbox routing, a gift wrap goes to its recipient's relays and no other.
    let skips_relays = event.kind() == Kind::GiftWrap && setup.provider_settings.nip65.is_some();
    for route in setup.default_routes().filter(|it| !skips_relays || it.kind != SourceKind::Relay) {
        if !route.is_mesh() || !setup.provider_settings.privacy.is_private(event.kind()) {
            targets.push(route.source);
        } else if setup.may_publish(route.source, event) {
            withheld.push(SourceOutcome::new(
                route,
                None,
                route.priority,
                PublishOutcome::Withheld,
            ));
        }
    }
    (targets, withheld)
}

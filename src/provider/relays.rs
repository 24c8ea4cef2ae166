//! The relay links as sources. An attempt's number is its token at the link.
//!
//! A relay has a link for each [`Login`], opened when something is first asked under it, so that it can
//! never tell that two of them are one node. Guests use the link that authenticates as nobody. Outside
//! this file all of a relay's links are one source.

use alloc::collections::BTreeMap;
use alloc::vec;
use alloc::vec::Vec;

use bytes::Bytes;
use nostr::key::PublicKey;

use super::Action;
use super::config::FURTHER_LINKS;
use super::links::LinkEvent;
use super::logins::Logins;
use super::step::Step;
use crate::error::{ConfigError, Excerpt};
use crate::event::VerifiedEvent;
use crate::id::{RequestId, SourceId};
use crate::machine::Nested;
use crate::relay::client::{self, Challenge, Client, Failure, RelayConfig};
use crate::router::{Answer, Ask, AttemptId, Login, Operation, PublishOutcome, RequestInfo};
use crate::seed::Seed;
use crate::wire::nip01::{Prefix, Reason};

#[derive(Clone, Debug)]
pub(super) struct Relays {
    pub(super) client: Nested<Client>,
    /// Each relay's links, by their IDs at the client. The first has the relay's own.
    links: BTreeMap<SourceId, BTreeMap<Login, SourceId>>,
    /// The same, the other way round, with the link's latest call for a signature.
    owners: BTreeMap<SourceId, (SourceId, Login, Option<RequestId>)>,
    further_links: u64,
    logins: Logins,
}

impl Relays {
    pub(super) fn new(own: client::Config, seed: Seed) -> Result<Self, ConfigError> {
        let client = Nested::new(Client::new(client::Config { relays: Vec::new(), ..own }, seed)?);
        let (links, owners, further_links) = Default::default();
        Ok(Self { client, links, owners, further_links, logins: Logins::new(seed) })
    }

    /// Closes a relay's links, but for those that are still `allowed`.
    pub(super) fn close_links(
        &mut self,
        step: &Step<'_>,
        relay: SourceId,
        allowed: impl Fn(Login) -> bool,
    ) {
        for (login, link) in self.links.remove(&relay).unwrap_or_default() {
            if allowed(login) {
                self.links.entry(relay).or_default().insert(login, link);
            } else {
                self.owners.remove(&link);
                self.tell(step, client::Input::RemoveRelay { relay: link });
            }
        }
    }

    /// The user may be asked again about any relay.
    pub(super) fn on_account_added(&mut self, account: PublicKey) {
        self.logins.forget_refusals(Login::Account(account));
    }

    /// The link for a request, which is opened if need be.
    pub(super) fn link_for(
        &mut self,
        step: &Step<'_>,
        relay: SourceId,
        request_info: RequestInfo,
        operation: Operation<'_>,
    ) -> SourceId {
        let login = if request_info.is_guest {
            Login::Nobody
        } else {
            step.setup().login_for(relay, operation)
        };
        if let Some(link) = self.links.get(&relay).and_then(|links| links.get(&login)) {
            return *link;
        }
        // The client answers for a relay that is gone.
        let Some(config) = step.config.relay(relay) else { return relay };
        self.further_links += 1;
        let is_first = !self.owners.contains_key(&relay);
        let link = if is_first { relay } else { SourceId(FURTHER_LINKS | self.further_links) };
        self.links.entry(relay).or_default().insert(login, link);
        self.owners.insert(link, (relay, login, None));
        let is_the_user = matches!(login, Login::Signer | Login::Account(_));
        let own = RelayConfig {
            id: link,
            authenticate: login != Login::Nobody,
            account: match login {
                Login::Account(key) => Some(key),
                Login::Signer => config.account,
                Login::Nobody | Login::Throwaway => None,
            },
            authenticate_on_challenge: config.authenticate_on_challenge && is_the_user,
            ..config.clone()
        };
        self.tell(step, client::Input::AddRelay(own));
        link
    }

    pub(super) fn tell(&mut self, step: &Step<'_>, input: client::Input) {
        self.client.tell(step.now, input);
    }

    /// Tells each of a relay's links, since the router does not know which one has a request.
    pub(super) fn tell_links(
        &mut self,
        step: &Step<'_>,
        relay: SourceId,
        input: impl Fn(SourceId) -> client::Input,
    ) {
        for link in self.links.get(&relay).into_iter().flat_map(BTreeMap::values) {
            self.client.tell(step.now, input(*link));
        }
    }

    pub(super) fn on_link_event(&mut self, step: &mut Step<'_>, event: LinkEvent) {
        let dialled = match event {
            LinkEvent::LinkUp { link } => self.client.relay_of(link).map(|relay| (relay, true)),
            LinkEvent::LinkDown { link } => self.client.relay_of(link).map(|relay| (relay, false)),
            _ => None,
        };
        if let Some(event) = event.verified_copy(step) {
            self.tell(step, client::Input::Verified { event });
        }
        if let Some(input) = event.for_client() {
            self.tell(step, input);
        }
        if let Some((link, is_up)) = dialled
            && (is_up || self.client.is_unreachable(link))
        {
            // What the link has to say of its requests comes first.
            while let Some(action) = self.client.actions.pop_front() {
                self.on_action(step, action);
            }
            step.router().on_dialled(self.relay_of(link), is_up);
        }
    }

    pub(super) fn on_information(&mut self, step: &Step<'_>, relay: SourceId, document: &Bytes) {
        self.tell_links(step, relay, |relay| client::Input::Information {
            relay,
            document: document.clone(),
        });
    }

    pub(super) fn on_signed(
        &mut self,
        step: &Step<'_>,
        relay: SourceId,
        request: RequestId,
        event: Option<VerifiedEvent>,
    ) {
        let mut owners = self.owners.iter_mut();
        if let Some((_, (_, login, asked))) =
            owners.find(|(_, it)| (it.0, it.2) == (relay, Some(request)))
            && let Some(url) = step.setup().url(relay)
        {
            *asked = None;
            self.logins.on_answer(step.now.monotonic, (url.clone(), *login), event.is_some());
        }
        self.tell_links(step, relay, |relay| client::Input::Signed {
            relay,
            request,
            event: event.clone(),
        });
    }

    pub(super) fn on_ask(&mut self, step: &Step<'_>, ask: Ask, request_info: RequestInfo) {
        let (source, request) = (ask.source(), token(ask.attempt()));
        let input = match ask {
            Ask::Fetch { filters, .. } => {
                let relay = self.link_for(step, source, request_info, Operation::Reading(&filters));
                client::Input::Fetch { relay, request, filters }
            }
            Ask::Subscribe { filters, .. } => {
                let relay = self.link_for(step, source, request_info, Operation::Reading(&filters));
                client::Input::Subscribe {
                    relay,
                    request,
                    filters,
                    reads_history: request_info.reads_history,
                }
            }
            Ask::Publish { event, .. } => {
                let relay =
                    self.link_for(step, source, request_info, Operation::Publishing(&event));
                client::Input::Publish { relay, request, event }
            }
            Ask::Cancel { .. } => {
                return self
                    .tell_links(step, source, |relay| client::Input::Cancel { relay, request });
            }
            other => unreachable!("a relay's route does not offer {other:?}"),
        };
        self.tell(step, input);
    }

    fn relay_of(&self, link: SourceId) -> SourceId {
        self.owners.get(&link).map_or(link, |(relay, ..)| *relay)
    }

    pub(super) fn on_action(&mut self, step: &mut Step<'_>, mut action: client::Action) {
        use client::Action as A;
        match &mut action {
            A::Sign { relay: link, request, challenge, .. } => {
                if self.sign_unasked(step, *link, *request, challenge) {
                    return;
                }
                *link = self.relay_of(*link);
                step.router.on_signing_in(*link);
            }
            A::Connect { relay, .. }
            | A::FetchInformation { relay, .. }
            | A::Notice { relay, .. }
            | A::BadMessage { relay, .. } => *relay = self.relay_of(*relay),
            _ => {}
        }
        pass_on(step, action);
    }

    /// Answers a call for a signature that is not for the user. Returns whether it was one.
    fn sign_unasked(
        &mut self,
        step: &Step<'_>,
        link: SourceId,
        request: RequestId,
        challenge: &Challenge,
    ) -> bool {
        let Some((relay, login, asked)) = self.owners.get_mut(&link) else { return true };
        let Some(url) = step.setup().url(*relay) else { return true };
        let event = if *login == Login::Throwaway {
            self.logins.sign_as_throwaway(request, challenge)
        } else if self.logins.has_declined(step.now.monotonic, &(url.clone(), *login)) {
            None
        } else {
            *asked = Some(request);
            return false;
        };
        self.tell(step, client::Input::Signed { relay: link, request, event });
        true
    }
}

pub(super) fn token(attempt: AttemptId) -> RequestId {
    RequestId(attempt.0)
}

/// Takes an action to the router, or to the driver.
fn pass_on(step: &mut Step<'_>, action: client::Action) {
    use client::Action as A;
    let attempt = |request: RequestId| AttemptId(request.0);
    let answer = match action {
        A::Supply { request, ids, .. } => return step.router().on_supply(attempt(request), ids),
        A::Synced { request, report, .. } => {
            return step.router().on_synced(attempt(request), report);
        }
        A::Counted { request, result, .. } => {
            return step.router().on_counted(attempt(request), result);
        }
        A::Deliver { request, event, .. } => {
            Answer::Events { attempt: attempt(request), events: vec![event] }
        }
        A::Fetched { request, outcome, .. } => {
            Answer::Fetched { attempt: attempt(request), outcome: outcome.into() }
        }
        A::Published { request, outcome, .. } => {
            Answer::Published { attempt: attempt(request), outcome: published(outcome) }
        }
        A::CaughtUp { request, has_gap: true, .. } => Answer::Lagged { attempt: attempt(request) },
        // One that has nothing left to match is as up to date as it will ever be.
        A::CaughtUp { request, .. } | A::Ended { request, failure: None, .. } => {
            Answer::Subscribed { attempt: attempt(request) }
        }
        A::Ended { request, failure: Some(failure), .. } => {
            Answer::Failed { attempt: attempt(request), reason: Excerpt::new(failure) }
        }
        A::Interrupted { request, is_connected, .. } => {
            let reason = match is_connected {
                true => Excerpt::new("the relay is busy, has refused it for now, or is being read"),
                false => Excerpt::new(Failure::Unreachable),
            };
            Answer::Suspended { attempt: attempt(request), reason }
        }
        A::Ready { .. } => return,
        for_the_driver => return step.emit(Action::Client(for_the_driver)),
    };
    step.answer_from_outside(answer);
}

fn published(outcome: client::PublishOutcome) -> PublishOutcome {
    use client::PublishOutcome::{Accepted, Failed, Unknown};
    match outcome {
        // Relays differ on whether an event that they have already is accepted.
        Accepted(reason) | Failed(Failure::Refused(reason))
            if reason.prefix() == Some(Prefix::Duplicate) =>
        {
            PublishOutcome::Duplicate
        }
        Accepted(_) => PublishOutcome::Accepted,
        Failed(Failure::Refused(reason)) => PublishOutcome::Refused(Excerpt::new(reason)),
        Failed(Failure::NotForwardable) => PublishOutcome::Withheld,
        // No later try would fare better.
        Failed(failure @ Failure::TooLarge) => {
            PublishOutcome::Refused(Excerpt::new(Reason::new(Prefix::Invalid, failure)))
        }
        Failed(failure) => PublishOutcome::Failed(Excerpt::new(failure)),
        Unknown => PublishOutcome::Unknown,
    }
}

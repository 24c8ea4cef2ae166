//! What a router goes by: its settings, its duties, and what it knows of each source.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::ops::Range;
use core::time::Duration;

use nostr::event::Kind;
use nostr::key::PublicKey;
use nostr::types::{RelayUrl, Timestamp};

use super::accounts::Accounts;
use super::privacy::Privacy;
use super::{Config, Context, Policy, PublishOutcome, Refusal, Role, Route, SourceKind};
use crate::event::VerifiedEvent;
use crate::filter::{CompiledPolicy, Decision, Mark, is_ephemeral};
use crate::id::SourceId;
use crate::moderation::{Moderation, Unwelcome};
use crate::relay::client::RelayConfig;
use crate::{nip65, outbox};

/// The IDs of relays that only a list or a publish names. They are exact in a JavaScript number.
pub(crate) const LISTED: Range<u64> = 1 << 48..1 << 49;

/// What a router does as the heart of a provider, whose config says what each means. A bare one
/// has none.
#[derive(Clone, Debug, Default)]
pub(crate) struct ProviderSettings {
    /// Whether it can have relays connected that it was not given.
    pub(crate) dials_relays: bool,
    pub(crate) keep: bool,
    pub(crate) keep_fetched: bool,
    /// Whether what the mesh brings is kept though no feed wants it.
    pub(crate) keep_carried: bool,
    pub(crate) future_tolerance: Option<Duration>,
    pub(crate) privacy: Privacy,
    /// The source that is the provider's own mesh.
    pub(crate) mesh: Option<SourceId>,
    pub(crate) outbox: Option<outbox::Config>,
    pub(crate) outbox_wait: Duration,
    pub(crate) nip65: Option<nip65::Config>,
    /// How long a relay that could not be reached is taken to stay so.
    pub(crate) relay_outage: Duration,
    pub(crate) max_sync_events: usize,
}

#[derive(Clone, Debug)]
pub(crate) struct Setup {
    pub(super) config: Config,
    pub(crate) provider_settings: ProviderSettings,
    event_policy: CompiledPolicy,
    /// The relays that the provider runs, which can sync.
    urls: BTreeMap<SourceId, RelayUrl>,
    /// Those for which the signer has been asked. It does not end with a connection, since what came
    /// on that may still be on its way in.
    pub(super) signed_in: BTreeSet<SourceId>,
    /// Those at which the embedder signs with a key of its own choice, unless it names accounts.
    pub(super) signs_at: BTreeSet<SourceId>,
    pub(super) accounts: Accounts,
    pub(crate) moderation: Moderation,
}

impl Setup {
    pub(super) fn new(
        config: Config,
        provider_settings: ProviderSettings,
        relays: &[RelayConfig],
    ) -> Self {
        let event_policy = CompiledPolicy::new(&config.policy.events);
        let (urls, signed_in, signs_at, accounts, moderation) = Default::default();
        let mut setup = Self {
            config,
            provider_settings,
            event_policy,
            urls,
            signed_in,
            signs_at,
            accounts,
            moderation,
        };
        for relay in relays {
            setup.add_relay(relay);
        }
        setup
    }

    pub(super) fn set_policy(&mut self, policy: Policy) {
        self.event_policy = CompiledPolicy::new(&policy.events);
        self.config.policy = policy;
    }

    pub(super) fn add_relay(&mut self, relay: &RelayConfig) {
        self.urls.insert(relay.id, relay.url.clone());
        self.signs_at.extend(relay.authenticate.then_some(relay.id));
    }

    pub(super) fn remove(&mut self, source: SourceId) {
        self.config.routes.retain(|route| route.source != source);
        self.urls.remove(&source);
        self.signs_at.remove(&source);
        // What was read at an account's own relay may still be on its way in.
        if !self.is_listed(source) {
            self.signed_in.remove(&source);
        }
    }

    pub(super) fn relays(&self) -> impl Iterator<Item = SourceId> {
        self.urls.keys().copied()
    }

    pub(crate) fn route(&self, source: SourceId) -> Option<&Route> {
        self.config.routes.iter().find(|route| route.source == source)
    }

    pub(crate) fn is_local(&self, source: SourceId) -> bool {
        self.route(source).is_some_and(|route| route.kind == SourceKind::LocalIndex)
    }

    /// Whether it is a local index that other nodes write to as well.
    pub(crate) fn is_shared(&self, source: SourceId) -> bool {
        self.is_local(source) && self.route(source).is_some_and(|route| route.can(Route::SHARED))
    }

    pub(crate) fn local_indexes(&self) -> impl Iterator<Item = SourceId> {
        let local = self.config.routes.iter().filter(|route| route.kind == SourceKind::LocalIndex);
        local.map(|route| route.source)
    }

    /// Those that a request uses without naming them.
    pub(super) fn default_routes(&self) -> impl Iterator<Item = &Route> {
        self.config.routes.iter().filter(|route| !route.can(Route::ON_REQUEST))
    }

    pub(crate) fn remote_routes(&self) -> impl Iterator<Item = &Route> {
        self.default_routes().filter(|route| route.kind != SourceKind::LocalIndex)
    }

    /// Whether what comes in is written to a local index.
    pub(super) fn keeps_events(&self) -> bool {
        self.provider_settings.keep && self.local_indexes().next().is_some()
    }

    pub(super) fn is_own_mesh(&self, source: SourceId) -> bool {
        self.provider_settings.mesh == Some(source)
    }

    /// The address of a relay that the provider runs.
    pub(crate) fn url(&self, source: SourceId) -> Option<&RelayUrl> {
        self.urls.get(&source)
    }

    /// Whether it is a relay that only a list or a publish names.
    pub(super) fn is_listed(&self, source: SourceId) -> bool {
        self.provider_settings.dials_relays && LISTED.contains(&source.0)
    }

    /// The relays that the application has given.
    pub(super) fn configured(&self) -> impl Iterator<Item = (SourceId, &RelayUrl)> {
        let relays = self.urls.iter().map(|(source, url)| (*source, url));
        relays.filter(|(source, _)| !self.is_listed(*source))
    }

    pub(crate) fn configured_at(&self, url: &RelayUrl) -> Option<SourceId> {
        self.configured().find(|(_, other)| *other == url).map(|(source, _)| source)
    }

    /// The route of a relay that a list names. It is used only where it is named.
    pub(super) fn listed_route(source: SourceId) -> Route {
        Route::of_relay(source).with_capability(Route::ON_REQUEST)
    }

    /// Whether the routes and the policy let a request that names a source use it in a role.
    pub(super) fn uses(&self, source: SourceId, role: Role) -> bool {
        self.uses_for(source, role, &Context { source: Some(source), ..Context::default() })
    }

    /// Whether they let a request with this context do so.
    pub(crate) fn uses_for(&self, source: SourceId, role: Role, context: &Context) -> bool {
        self.config.choice(source, role, context).is_some()
    }

    /// Whether they let the event go to a source that is named.
    pub(crate) fn may_publish(&self, source: SourceId, event: &VerifiedEvent) -> bool {
        let (author, named) = (Some(event.author()), Some(source));
        self.uses_for(
            source,
            Role::Publish,
            &Context { author, source: named, ..Context::default() },
        )
    }

    /// The latest date that an event may have now.
    pub(super) fn latest_date(&self, now: Timestamp) -> Timestamp {
        now.as_secs().saturating_add(self.future_tolerance().as_secs()).into()
    }

    pub(super) fn future_tolerance(&self) -> Duration {
        self.provider_settings.future_tolerance.unwrap_or(Duration::MAX)
    }

    /// What the relay's lists say of an event whose sender has `proved` these keys.
    pub(crate) fn welcome(
        &self,
        event: &VerifiedEvent,
        proved: &[PublicKey],
    ) -> Result<(), Unwelcome> {
        self.moderation.admit(
            event,
            proved,
            self.provider_settings.privacy.is_asked_to_forget(event),
        )
    }

    /// The priority that event policy adds for an event from this source, unless that or moderation keeps
    /// it out. What is stored already stays, whatever the allow lists say.
    pub(super) fn admit(&self, source: SourceId, event: &VerifiedEvent) -> Option<i32> {
        if !self.is_local(source) && self.welcome(event, &[]).is_err() {
            return None;
        }
        self.event_policy.judge(event, Some(source)).priority()
    }

    pub(super) fn allows(&self, source: SourceId, event: &VerifiedEvent) -> bool {
        self.admit(source, event).is_some()
    }

    /// A source's priority for a request, plus what policy adds for it and for an event.
    pub(super) fn priority(
        &self,
        source: SourceId,
        context: &Context,
        event: &VerifiedEvent,
    ) -> i32 {
        let of_source = self.route(source).and_then(|route| self.config.priority(route, context));
        let of_event = self.event_policy.judge(event, Some(source)).priority();
        of_source.unwrap_or_default().saturating_add(of_event.unwrap_or_default())
    }

    /// What event policy says of publishing an event, unless it may not be published at all.
    pub(crate) fn judge(
        &self,
        now: Timestamp,
        event: &VerifiedEvent,
        origin: Option<SourceId>,
    ) -> Result<Decision, Refusal> {
        if event.kind() == Kind::Authentication {
            return Err(Refusal::Authentication);
        } else if event.is_expired(now) {
            return Err(Refusal::Expired);
        }
        match self.event_policy.judge(event, origin) {
            Decision::Drop { reason } => Err(Refusal::Policy(reason.clone())),
            decision => Ok(decision.clone()),
        }
    }

    /// Whether an event goes to relays through the outbox. An ephemeral one is of no use later.
    pub(super) fn may_queue(&self, event: &VerifiedEvent) -> bool {
        self.provider_settings.outbox.is_some()
            && !is_ephemeral(event.kind())
            && (!event.is_protected() || self.config.forward_protected)
    }

    /// Takes out the targets that the event is to reach through the outbox.
    pub(crate) fn take_queued(
        &self,
        event: &VerifiedEvent,
        targets: &mut Vec<SourceId>,
    ) -> Vec<SourceId> {
        let is_queued = |&mut source: &mut SourceId| {
            self.may_queue(event)
                && self.url(source).is_some()
                && !self.is_listed(source)
                && self.may_publish(source, event)
        };
        targets.extract_if(.., is_queued).collect()
    }

    /// The mark of an event that was read from a source for the user.
    pub(super) fn mark(&self, source: SourceId) -> Mark {
        if self.is_own_mesh(source) {
            return Mark::MESH;
        }
        // Nothing is remembered of a source that has been removed.
        let is_unknown = self.route(source).is_none() && !self.is_listed(source);
        Mark { is_confined: is_unknown || self.signed_in.contains(&source), ..Mark::default() }
    }

    /// Whether it is worth a word that a source has answered so, of an event that nobody waits for.
    pub(crate) fn is_not_passed_on(&self, source: SourceId, outcome: &PublishOutcome) -> bool {
        let is_kept_out = matches!(outcome, PublishOutcome::Refused(_)) && self.is_local(source);
        !outcome.is_accepted() && !is_kept_out
    }
}

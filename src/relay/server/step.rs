//! What every part of a session can reach while one input is handled.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use nostr::event::Kind;
use nostr::message::SubscriptionId;

use super::accounts::Accounts;
use super::api::{Action, Totals};
use super::config::Config;
use super::memory::Memory;
use crate::bounded::Timers;
use crate::event::{VerificationCache, VerifiedEvent};
use crate::id::{LinkId, RequestId};
use crate::seed::Salt;
use crate::time::{Instant, Now};

pub(super) struct Step<'a> {
    pub(super) now: Now,
    pub(super) config: &'a Config,
    pub(super) salt: Salt,
    pub(super) tokens: &'a mut Tokens,
    pub(super) timers: &'a mut Timers<Timer>,
    pub(super) memory: &'a mut Memory,
    pub(super) accounts: &'a mut Accounts,
    pub(super) totals: &'a mut Totals,
    pub(super) signatures: &'a mut VerificationCache,
    /// The messages in `out`, each of which is a copy.
    pub(super) sent_bytes: usize,
    pub(super) out: &'a mut Vec<Action>,
    /// Clients to close once the input has been handled.
    pub(super) too_slow: Vec<LinkId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    SendQueue(LinkId),
    Request(RequestId),
    Turn(LinkId),
    Memory,
}

/// What each token that the owner may still use stands for.
#[derive(Clone, Debug, Default)]
pub(super) struct Tokens {
    open: BTreeMap<RequestId, (LinkId, Token)>,
    issued: u64,
}

#[derive(Clone, Debug)]
pub(super) enum Token {
    Subscription(SubscriptionId),
    Sync(SubscriptionId),
    Count(SubscriptionId),
    Publish,
}

impl Tokens {
    pub(super) fn len(&self) -> usize {
        self.open.len()
    }

    pub(super) fn issue(&mut self, link: LinkId, token: Token) -> RequestId {
        self.issued += 1;
        self.open.insert(RequestId(self.issued), (link, token));
        RequestId(self.issued)
    }

    pub(super) fn get(&self, request: RequestId) -> Option<(LinkId, Token)> {
        self.open.get(&request).cloned()
    }
}

impl Step<'_> {
    pub(super) fn retire(&mut self, request: RequestId, mut timer: Option<Instant>) {
        self.tokens.open.remove(&request);
        self.timers.reset(&mut timer, None, Timer::Request(request));
    }

    /// Whether the driver has to write out what it has been given, before it is given more.
    pub(super) fn has_sent_enough(&self) -> bool {
        self.sent_bytes > self.config.countable_bytes() / 16
    }

    /// Whether any client may have it. Protected events are served only where they can be published.
    pub(super) fn may_serve(&self, event: &VerifiedEvent) -> bool {
        event.kind() != Kind::Authentication
            && (self.config.auth_url.is_some() || !event.is_protected())
            && !event.is_expired(self.now.unix)
    }

    /// A quarter of the size of an ID, and salted so that nobody can make two collide.
    pub(super) fn fingerprint(&self, event: &VerifiedEvent) -> u64 {
        self.salt.mix(0, event.id().as_bytes())
    }
}

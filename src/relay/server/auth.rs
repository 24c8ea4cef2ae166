//! Who a client has proved to be (NIP-42).

use alloc::collections::BTreeSet;
use alloc::format;
use alloc::string::String;

use nostr::event::Kind;
use nostr::key::PublicKey;

use super::api::Action;
use super::step::Step;
use crate::error::Excerpt;
use crate::event::VerifiedEvent;
use crate::filter::Audience;
use crate::id::LinkId;
use crate::wire::nip01::{Prefix, Reason};

/// How far from our clock a proof may be dated, as NIP-42 suggests.
const TOLERANCE_SECS: u64 = 600;
/// The keys that one connection can prove.
const MAX_KEYS: usize = 16;

#[derive(Clone, Debug)]
pub(super) struct Auth {
    /// `None` if NIP-42 is off. It holds for the whole connection.
    challenge: Option<String>,
    is_challenged: bool,
    keys: BTreeSet<PublicKey>,
    audience: Audience,
}

impl Auth {
    /// No two connections may have the same `serial`, which a `LinkId` does not promise.
    pub(super) fn new(step: &Step<'_>, serial: u64) -> Self {
        let half = |name: &[u8]| step.salt.mix(serial, name);
        let challenge = || format!("{:016x}{:016x}", half(b"challenge 1"), half(b"challenge 2"));
        Self {
            challenge: step.config.auth_url.is_some().then(challenge),
            is_challenged: false,
            keys: BTreeSet::new(),
            audience: step.config.anonymous(),
        }
    }

    pub(super) fn is_offered(&self) -> bool {
        self.challenge.is_some()
    }

    /// The challenge, if it has yet to be sent.
    pub(super) fn take_challenge(&mut self) -> Option<String> {
        let is_sent = core::mem::replace(&mut self.is_challenged, true);
        if is_sent { None } else { self.challenge.clone() }
    }

    pub(super) fn is_anonymous(&self) -> bool {
        self.keys.is_empty()
    }

    pub(super) fn has_key(&self, key: &PublicKey) -> bool {
        self.keys.contains(key)
    }

    pub(super) fn keys(&self) -> &BTreeSet<PublicKey> {
        &self.keys
    }

    pub(super) fn audience(&self) -> &Audience {
        &self.audience
    }

    /// Adds the author of a good proof to the connection's keys. It is verified only if NIP-42 is on.
    pub(super) fn accept(
        &mut self,
        step: &mut Step<'_>,
        link: LinkId,
        verify: impl FnOnce(&mut Step<'_>) -> Result<VerifiedEvent, Reason>,
    ) -> Result<(), Reason> {
        let invalid = |text: &str| Err(Reason::new(Prefix::Invalid, text));
        let (Some(challenge), true) = (&self.challenge, self.is_challenged) else {
            return invalid("this relay has sent no challenge");
        };
        let proof = verify(step)?;
        let tag = |name| proof.tags().find(|tag| tag.name() == name).and_then(|tag| tag.value());
        if proof.kind() != Kind::Authentication {
            return invalid("an AUTH event has kind 22242");
        }
        if proof.created_at().as_secs().abs_diff(step.now.unix.as_secs()) > TOLERANCE_SECS {
            return invalid("an AUTH event is dated within ten minutes of now");
        }
        if tag("challenge").as_deref() != Some(challenge) {
            return invalid("that is not this connection's challenge");
        }
        let Some(url) = tag("relay") else { return invalid("an AUTH event has a `relay` tag") };
        if !step.config.is_named_by(&url) {
            let text = format!(
                "this relay lacks that name, which its operator can add with --url or `aliases`: {url}"
            );
            step.out.push(Action::UnknownName { link, reason: Excerpt::new(&text) });
            return invalid(&text);
        }
        if self.keys.len() == MAX_KEYS && !self.has_key(&proof.author()) {
            let text = alloc::format!("a connection has at most {MAX_KEYS} keys");
            return Err(Reason::new(Prefix::Restricted, text));
        }
        self.keys.insert(proof.author());
        let private_kinds = step.config.private_kinds.iter().copied();
        self.audience = Audience::client(private_kinds, self.keys.iter().copied());
        Ok(())
    }
}

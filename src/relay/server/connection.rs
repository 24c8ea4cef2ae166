//! What a client's publishes, subscriptions and syncs have in common.

use core::net::IpAddr;

use nostr::message::SubscriptionId;

use super::accounts::AccountId;
use super::auth::Auth;
use super::config::MAX_ID_CHARS;
use super::send_queue::SendQueue;
use super::step::Step;
use super::turns::Turns;
use crate::id::LinkId;
use crate::wire::nip01::{Prefix, Reason, ToClient};

#[derive(Clone, Debug)]
pub(super) struct Connection {
    pub(super) link: LinkId,
    pub(super) send_queue: SendQueue,
    pub(super) auth: Auth,
    pub(super) turns: Turns,
    pub(super) address: Option<IpAddr>,
}

impl Connection {
    pub(super) fn new(
        link: LinkId,
        address: Option<IpAddr>,
        account: AccountId,
        auth: Auth,
    ) -> Self {
        let (send_queue, turns) = (SendQueue::new(link), Turns::new(link, account));
        Self { link, send_queue, auth, turns, address }
    }

    /// Sends the connection's challenge, once. It comes only when the client has a use for it.
    pub(super) fn challenge(&mut self, step: &mut Step<'_>) {
        if let Some(challenge) = self.auth.take_challenge() {
            self.send_queue.send(step, ToClient::Auth(challenge));
        }
    }

    /// Counts a message against `request_rate`.
    pub(super) fn spend(&self, step: &mut Step<'_>) -> Result<(), Reason> {
        let requests = &mut step.accounts[self.turns.account].requests;
        let affordable = requests.try_spend(step.now.monotonic, step.config.request_rate, 1);
        if affordable { Ok(()) } else { Err(Reason::new(Prefix::RateLimited, "slow down")) }
    }
}

/// The rule for the name of a subscription or a sync.
pub(super) fn check_id(id: &SubscriptionId) -> Result<(), Reason> {
    if (1..=MAX_ID_CHARS).contains(&id.as_str().chars().count()) {
        Ok(())
    } else {
        Err(Reason::new(Prefix::Invalid, "a subscription ID has 1 to 64 characters"))
    }
}

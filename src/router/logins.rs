//! Who the node is at each relay (NIP-42).
//!
//! | The relay is | Reading and publishing | Sending a gift wrap to someone else |
//! |---|---|---|
//! | configured, or in the account's own lists (kinds 10002 and 10050) | the account | the account |
//! | configured only for requests that name it | the account | a throwaway key |
//! | any other | nobody | a throwaway key |
//!
//! A rule of the [policy](super::Policy::auth) comes before that. With several accounts, a request is
//! made as the one that it is about, and otherwise as the one that was added last.

use alloc::vec::Vec;

use super::accounts::{Login, Operation, is_wrap};
use super::setup::Setup;
use super::{Identity, Route};
use crate::id::SourceId;

impl Setup {
    /// Those that the user may be at a relay, the first choice last. If there is none, it is nobody.
    pub(crate) fn logins_at(&self, relay: SourceId) -> Vec<Login> {
        let Some(url) = self.url(relay) else { return Vec::new() };
        let rule = self.config.policy.identity_at(url);
        let takes_all = rule == Some(Identity::Account) || !self.is_listed(relay);
        match (rule, &self.accounts.keys) {
            (Some(Identity::Nobody), _) => Vec::new(),
            (Some(Identity::Throwaway), _) => [Login::Throwaway].into(),
            (_, None) if self.signs_at.contains(&relay) => [Login::Signer].into(),
            (_, keys) => {
                let own = keys
                    .iter()
                    .flatten()
                    .filter(|key| takes_all || self.accounts.lists(**key, url));
                own.copied().map(Login::Account).collect()
            }
        }
    }

    /// Under whose name the user asks this of a relay.
    pub(crate) fn login_for(&self, relay: SourceId, operation: Operation<'_>) -> Login {
        let (logins, subject) = (self.logins_at(relay), self.accounts.subject(operation));
        let login = match (logins.last(), subject) {
            (Some(Login::Account(_)), Some(key)) => {
                logins.iter().find(|it| **it == Login::Account(key))
            }
            // An account that does not use this relay must not bring in another that does.
            (Some(Login::Account(key)), None) if self.accounts.keys().last() != Some(key) => None,
            (login, _) => login,
        };
        let has_rule =
            self.url(relay).and_then(|url| self.config.policy.identity_at(url)).is_some();
        let is_on_request = self.route(relay).is_some_and(|route| route.can(Route::ON_REQUEST));
        let is_anothers = match login {
            None => true,
            Some(_) if subject.is_some() || !is_on_request => false,
            Some(Login::Account(key)) => {
                self.url(relay).is_some_and(|it| !self.accounts.lists(*key, it))
            }
            Some(_) => true,
        };
        match operation {
            Operation::Publishing(event) if is_wrap(event) && is_anothers && !has_rule => {
                Login::Throwaway
            }
            _ => login.copied().unwrap_or(Login::Nobody),
        }
    }
}

//! What clients have spent. Those at one address share an account, so more connections buy nothing.

use alloc::collections::BTreeMap;
use core::net::IpAddr;
use core::ops::{Index, IndexMut};
use core::time::Duration;

use slab::Slab;

use crate::bounded::{Budget, QueueMap, Rate};
use crate::scope::subscriber_of;
use crate::seed::Salt;
use crate::time::Instant;

/// The most that a unit of work is taken to have lasted. A longer silence was the client's own.
const MAX_MICROS_PER_UNIT: u64 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct AccountId(usize);

#[derive(Clone, Debug)]
pub(super) struct Accounts {
    open: Slab<Account>,
    by_address: BTreeMap<IpAddr, AccountId>,
    /// Of the latest addresses to have left, so that to reconnect pays off no debt.
    departed: QueueMap<IpAddr, Account>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Account {
    /// `None` if it is one connection's own.
    address: Option<IpAddr>,
    connections: usize,
    pub(super) requests: Budget,
    pub(super) work: Work,
}

impl Accounts {
    pub(super) fn new(salt: Salt) -> Self {
        Self { open: Slab::new(), by_address: BTreeMap::new(), departed: QueueMap::new(salt) }
    }

    pub(super) fn connections(&self) -> usize {
        self.open.iter().map(|(_, account)| account.connections).sum()
    }

    /// How many addresses have a connection that counts towards their share.
    pub(super) fn addresses(&self) -> usize {
        self.by_address.len()
    }

    /// Adds a connection, unless its address has `most` already. One from loopback has an account of its
    /// own, since it may be a proxy's, for anybody.
    pub(super) fn join(&mut self, from: Option<IpAddr>, most: usize) -> Option<AccountId> {
        let Some(address) = from.filter(|it| !it.to_canonical().is_loopback()).map(subscriber_of)
        else {
            let own = Account { connections: 1, ..Account::default() };
            return Some(AccountId(self.open.insert(own)));
        };
        let id = *self.by_address.entry(address).or_insert_with(|| {
            let earlier = self.departed.remove(&address).unwrap_or_default();
            AccountId(self.open.insert(Account { address: Some(address), ..earlier }))
        });
        if self[id].connections >= most {
            return None;
        }
        self[id].connections += 1;
        Some(id)
    }

    pub(super) fn leave(&mut self, id: AccountId, max_departed: usize) {
        self[id].connections -= 1;
        if self[id].connections > 0 {
            return;
        }
        let account = self.open.remove(id.0);
        if let Some(address) = account.address {
            self.by_address.remove(&address);
            self.departed.push_within(max_departed, address, account);
        }
    }
}

impl Index<AccountId> for Accounts {
    type Output = Account;

    fn index(&self, id: AccountId) -> &Account {
        &self.open[id.0]
    }
}

impl IndexMut<AccountId> for Accounts {
    fn index_mut(&mut self, id: AccountId) -> &mut Account {
        &mut self.open[id.0]
    }
}

/// Work that is paid for afterwards, by resting, since its size is not known before.
///
/// The clock runs on while the owner works, and that time is no rest. Were it counted, a machine
/// slower than the rate would never see a client fall behind.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Work {
    budget: Budget,
    updated: Instant,
    /// The work that was done at `updated`, whose time the clock has yet to show.
    fresh: u64,
}

impl Work {
    /// For work that was done just now, on the thread that reads the clock.
    pub(super) fn charge_fresh(&mut self, now: Instant, rate: Rate, work: usize) {
        self.charge(now, rate, work);
        self.fresh = self.fresh.saturating_add(work as u64);
    }

    pub(super) fn charge(&mut self, now: Instant, rate: Rate, work: usize) {
        self.update(now, rate);
        self.budget.spend(now, rate, work);
    }

    /// How long it must rest before its debt is within the burst.
    pub(super) fn wait(&mut self, now: Instant, rate: Rate) -> Duration {
        self.update(now, rate);
        self.budget.wait(now, rate, 0)
    }

    pub(super) fn is_fresh(&self, now: Instant) -> bool {
        self.updated == now && self.fresh > 0
    }

    fn update(&mut self, now: Instant, rate: Rate) {
        if now > self.updated {
            let working = Duration::from_micros(self.fresh.saturating_mul(MAX_MICROS_PER_UNIT));
            self.budget.forgo(working.min(now.duration_since(self.updated)));
            self.budget.spend(now, rate, 0);
            (self.updated, self.fresh) = (now, 0);
        }
    }
}

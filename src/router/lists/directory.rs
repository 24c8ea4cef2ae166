//! The lists of relays that feeds, queries and publishes need, and how sure each is.
//!
//! Lists are looked up by feeds of their own. A new one opens for the lists that have come to be wanted,
//! so one more author costs one author's lookup.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use nostr::event::{EventId, Kind};
use nostr::filter::Filter;
use nostr::key::PublicKey;
use nostr::types::RelayUrl;

use crate::event::VerifiedEvent;
use crate::filter::Position;
use crate::nip65::{Config, Outcome, Party, RelayList, may_be_public};
use crate::router::feeds::{FeedNews, Feeds, MAX_LOOKUPS, Proof};
use crate::router::hole::Holes;
use crate::router::jobs::Jobs;
use crate::router::owner::FeedId;
use crate::router::plan::Plan;
use crate::router::setup::Setup;
use crate::router::step::Step;
use crate::router::{HoleCause, Query};

const MAX_USERS: usize = 64;
/// The lists in which an account names its own relays.
const OWN_LISTS: [Kind; 2] = [Kind::RelayList, Kind::InboxRelays];

/// A list's kind and author.
pub(super) type Name = (Kind, PublicKey);

#[derive(Clone, Debug)]
pub(in crate::router) struct Directory {
    config: Config,
    entries: BTreeMap<Name, Entry>,
    lookups: BTreeMap<FeedId, Lookup>,
    /// Those that are wanted, and have no lookup yet.
    unasked: BTreeSet<Name>,
    /// Those whose blocked relays count. Their lists are wanted while any other is.
    users: BTreeSet<PublicKey>,
    /// They are users too, and their own lists are wanted likewise.
    accounts: Vec<PublicKey>,
    /// Those of their lists that have yet to be taken.
    accounts_lists: BTreeSet<Name>,
    wanted_users: Vec<Name>,
    wanted: usize,
    changes: Changes,
}

#[derive(Clone, Debug, Default)]
struct Entry {
    wanted_by: usize,
    lookup: Option<FeedId>,
    latest: Option<(Position, EventId, RelayList)>,
}

#[derive(Clone, Debug)]
struct Lookup {
    names: Vec<Name>,
    /// How many of those are wanted.
    wanted: usize,
    progress: Progress,
}

/// How far a lookup has got.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Progress {
    pub(super) has_read_stored: bool,
    /// Whether every source has answered, or has had its time.
    pub(super) is_reported: bool,
    /// Whether a configured relay has answered, so that an author without a list may have none.
    pub(super) is_answered: bool,
    pub(super) proof: Proof,
}

/// What has happened since the last look.
#[derive(Clone, Debug, Default)]
pub(in crate::router) struct Changes {
    pub(super) lists: BTreeSet<Name>,
    /// The lookups that have got further.
    pub(super) lookups: BTreeSet<FeedId>,
}

/// Where a party's events ought to be.
#[derive(Clone, Debug, Default)]
pub(super) struct PartyRelays {
    pub(super) relays: Vec<RelayUrl>,
    /// Those that may not be used.
    barred: Vec<RelayUrl>,
    /// Whether it names a relay that is not among `relays`.
    pub(super) has_unusable: bool,
}

pub(super) fn name_of(party: &Party) -> Option<Name> {
    let kind =
        if matches!(party, Party::Recipient(_)) { Kind::InboxRelays } else { Kind::RelayList };
    Some((kind, party.key()?))
}

/// Wanting lists.
impl Directory {
    pub(in crate::router) fn new(config: Config) -> Self {
        let (entries, lookups, unasked, accounts, accounts_lists, wanted_users, changes) =
            Default::default();
        let users = config.users.iter().copied().collect();
        Self {
            config,
            entries,
            lookups,
            unasked,
            users,
            accounts,
            accounts_lists,
            wanted_users,
            wanted: 0,
            changes,
        }
    }

    pub(super) fn config(&self) -> &Config {
        &self.config
    }

    /// How often a list is wanted, all told.
    pub(super) fn wanted(&self) -> usize {
        self.wanted
    }

    /// A hint has no list, and needs the users' blocked relays all the same.
    pub(super) fn want_for<'a>(&mut self, parties: impl Iterator<Item = &'a Party>) {
        for party in parties {
            match name_of(party) {
                Some(name) => self.want([name]),
                None => self.wanted += 1,
            }
        }
    }

    pub(super) fn release_for<'a>(&mut self, parties: impl Iterator<Item = &'a Party>) {
        for party in parties {
            match name_of(party) {
                Some(name) => self.release([name]),
                None => self.wanted -= 1,
            }
        }
    }

    pub(super) fn want(&mut self, names: impl IntoIterator<Item = Name>) {
        for name in names {
            let entry = self.entries.entry(name).or_default();
            (entry.wanted_by, self.wanted) = (entry.wanted_by + 1, self.wanted + 1);
            match entry.lookup.and_then(|feed| self.lookups.get_mut(&feed)) {
                Some(lookup) => lookup.wanted += usize::from(entry.wanted_by == 1),
                None => _ = self.unasked.insert(name),
            }
        }
    }

    pub(super) fn release(&mut self, names: impl IntoIterator<Item = Name>) {
        for name in names {
            let entry = self.entries.get_mut(&name).expect("it was wanted");
            (entry.wanted_by, self.wanted) = (entry.wanted_by - 1, self.wanted - 1);
            match entry.lookup.and_then(|feed| self.lookups.get_mut(&feed)) {
                _ if entry.wanted_by > 0 => {}
                Some(lookup) => lookup.wanted -= 1,
                None => _ = (self.unasked.remove(&name), self.entries.remove(&name)),
            }
        }
    }

    pub(in crate::router) fn set_accounts(&mut self, accounts: &[PublicKey]) {
        self.accounts = accounts.into();
        self.accounts_lists = self.own_lists().collect();
    }

    fn own_lists(&self) -> impl Iterator<Item = Name> {
        self.accounts.iter().flat_map(|key| OWN_LISTS.map(|kind| (kind, *key)))
    }

    fn users(&self) -> impl Iterator<Item = PublicKey> {
        self.users.iter().chain(&self.accounts).copied()
    }

    /// The accounts' own lists that have changed, each with all its relays.
    pub(in crate::router) fn take_accounts_lists(
        &mut self,
    ) -> Vec<(PublicKey, Kind, Vec<RelayUrl>)> {
        let names = core::mem::take(&mut self.accounts_lists).into_iter();
        let with_relays = |name @ (kind, key): Name| {
            let list = self.list(&name)?;
            Some((key, kind, [&list.write[..], &list.read[..]].concat()))
        };
        names.filter_map(with_relays).collect()
    }

    /// The application publishes an event.
    pub(in crate::router) fn on_publish(&mut self, event: &VerifiedEvent) {
        if event.kind() == Kind::BlockedRelays && self.users.len() < MAX_USERS {
            self.users.insert(event.author());
        }
    }

    pub(in crate::router) fn on_news(&mut self, setup: &Setup, feed: FeedId, news: &FeedNews) {
        let Some(Lookup { progress, .. }) = self.lookups.get_mut(&feed) else { return };
        match news {
            FeedNews::Event(event) => return self.on_list(event),
            FeedNews::StoredRead => progress.has_read_stored = true,
            FeedNews::Reported => progress.is_reported = true,
            FeedNews::Proved(proof) => progress.proof = *proof,
            &FeedNews::Asked(source, outcome) => {
                let is_configured = setup.url(source).is_some() && !setup.is_listed(source);
                if progress.is_answered || !is_configured || outcome == Outcome::Failed {
                    return;
                }
                progress.is_answered = true;
            }
        }
        self.changes.lookups.insert(feed);
    }

    fn on_list(&mut self, event: &VerifiedEvent) {
        let (name, position) = ((event.kind(), event.author()), Position::of(event));
        let Some(entry) = self.entries.get_mut(&name) else { return };
        if entry.latest.as_ref().is_none_or(|(latest, ..)| position < *latest) {
            entry.latest = Some((position, event.id(), RelayList::new(event, &self.config)));
            self.changes.lists.insert(name);
            if self.own_lists().any(|own| own == name) {
                self.accounts_lists.insert(name);
            }
        }
    }

    pub(in crate::router) fn take_changes(&mut self) -> Changes {
        core::mem::take(&mut self.changes)
    }

    /// Opens and closes lookups, as wishes have changed.
    pub(in crate::router) fn on_idle(
        &mut self,
        step: &mut Step<'_>,
        jobs: &mut Jobs,
        feeds: &mut Feeds,
    ) {
        let mut users = Vec::new();
        if self.wanted > self.wanted_users.len() {
            users.extend(
                self.users().map(|user| (Kind::BlockedRelays, user)).chain(self.own_lists()),
            );
        }
        if users != self.wanted_users {
            self.want(users.iter().copied());
            let earlier = core::mem::replace(&mut self.wanted_users, users);
            self.release(earlier);
        }
        let mut by_size = Vec::from_iter(self.lookups.iter().map(|(feed, it)| (it.wanted, *feed)));
        by_size.sort_unstable();
        // With no room for another, the smaller half are made one.
        let is_full = !self.unasked.is_empty() && by_size.len() >= MAX_LOOKUPS;
        for (at, (wanted, feed)) in by_size.into_iter().enumerate() {
            if wanted == 0 || is_full && at < MAX_LOOKUPS / 2 {
                feeds.close(step, jobs, feed);
                self.forget(feed);
            }
        }
        if !self.unasked.is_empty() {
            self.look_up(step, jobs, feeds);
        }
    }

    fn forget(&mut self, feed: FeedId) {
        for name in self.lookups.remove(&feed).into_iter().flat_map(|lookup| lookup.names) {
            let entry = self.entries.get_mut(&name).expect("it lasts as long as its lookup");
            entry.lookup = None;
            if entry.wanted_by > 0 {
                self.unasked.insert(name);
            } else {
                self.entries.remove(&name);
            }
        }
    }

    fn look_up(&mut self, step: &mut Step<'_>, jobs: &mut Jobs, feeds: &mut Feeds) {
        let names = Vec::from_iter(core::mem::take(&mut self.unasked));
        let filter =
            |same: &[Name]| Filter::new().kind(same[0].0).authors(same.iter().map(|it| it.1));
        let query = Query::new(names.chunk_by(|a, b| a.0 == b.0).map(filter));
        let query = query.with_timeout(self.config.lookup_timeout);
        // So they are also followed wherever their authors are read.
        let plan = Plan::new(step.setup, &query);
        let feed = feeds.open(step, jobs, None, (query, plan));
        for name in &names {
            _ = self.entries.entry(*name).and_modify(|it| it.lookup = Some(feed));
        }
        self.lookups
            .insert(feed, Lookup { wanted: names.len(), names, progress: Progress::default() });
    }
}

/// What is known.
impl Directory {
    pub(super) fn progress(&self, name: &Name) -> Progress {
        let lookup = self.entries.get(name).and_then(|entry| self.lookups.get(&entry.lookup?));
        lookup.map(|lookup| lookup.progress).unwrap_or_default()
    }

    pub(super) fn has_list(&self, name: &Name) -> bool {
        self.list_id(name).is_some()
    }

    pub(super) fn list_id(&self, name: &Name) -> Option<EventId> {
        self.entries.get(name)?.latest.as_ref().map(|(_, id, _)| *id)
    }

    fn list(&self, name: &Name) -> Option<&RelayList> {
        self.entries.get(name)?.latest.as_ref().map(|(.., list)| list)
    }

    /// Whether the users' blocked relays have been looked for, so that other relays may be dialled.
    pub(super) fn knows_blocked(&self) -> bool {
        let mut names = self.users().map(|user| (Kind::BlockedRelays, user));
        names.all(|name| self.has_list(&name) || self.progress(&name).is_reported)
    }

    /// Whether a user has blocked a relay, or the author of an event that is being published has.
    pub(super) fn is_blocked(&self, relay: &RelayUrl, author: Option<PublicKey>) -> bool {
        let keys = self.users().chain(author);
        keys.filter_map(|key| self.list(&(Kind::BlockedRelays, key)))
            .any(|it| it.write.contains(relay))
    }

    /// A configured relay may be used, whatever a list makes of it.
    pub(super) fn party_relays(&self, setup: &Setup, party: &Party) -> PartyRelays {
        let (named, barred, has_junk) = match (party, name_of(party).and_then(|it| self.list(&it)))
        {
            (Party::Hint(url), _) if self.config.allow_private || may_be_public(url) => {
                (core::slice::from_ref(&**url), &[][..], false)
            }
            (Party::Hint(url), _) => (&[][..], core::slice::from_ref(&**url), false),
            (Party::Author(_), Some(list)) => {
                (&list.write[..], &list.barred[0][..], list.has_unusable)
            }
            (_, Some(list)) => (&list.read[..], &list.barred[1][..], false),
            (_, None) => return PartyRelays::default(),
        };
        let mut found = PartyRelays::default();
        for (url, is_named) in
            named.iter().map(|it| (it, true)).chain(barred.iter().map(|it| (it, false)))
        {
            let may_use =
                is_named && !self.is_blocked(url, None) || setup.configured_at(url).is_some();
            if may_use { &mut found.relays } else { &mut found.barred }.push(url.clone());
        }
        found.has_unusable = has_junk || !found.barred.is_empty();
        found
    }

    /// Notes what the lists themselves leave in doubt, and returns the party's relays.
    pub(super) fn add_holes(
        &self,
        setup: &Setup,
        party: &Party,
        holes: &mut Holes,
    ) -> Vec<RelayUrl> {
        let PartyRelays { relays, barred, has_unusable } = self.party_relays(setup, party);
        match name_of(party).map_or(Proof::Whole, |name| self.progress(&name).proof) {
            Proof::Pending => holes.add(HoleCause::LookingUp, None, party),
            Proof::Failed => holes.add(HoleCause::LookupFailed, None, party),
            Proof::Whole => {}
        }
        for url in &barred {
            holes.add(HoleCause::NotAllowed, Some(url), party);
        }
        // Someone who has no list is read at the configured relays.
        let is_lost = has_unusable || setup.configured().next().is_none();
        if relays.is_empty() && barred.is_empty() && is_lost {
            holes.add(HoleCause::NoRelay, None, party);
        }
        relays
    }
}

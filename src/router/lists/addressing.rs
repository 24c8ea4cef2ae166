//! Where an event is published.
//!
//! | It is | It goes to |
//! |---|---|
//! | a gift wrap | its recipients' inboxes (kind 10050), once those have been looked up |
//! | any other | its author's write relays, and the read relays of those whom it tags |
//! | a deletion request | also wherever the events that it names have gone |
//!
//! An event goes to the relays of the lists that are stored at once. It stays open in the outbox until
//! a relay has been asked for newer ones, which may be days later.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use nostr::event::{EventId, Kind};
use nostr::filter::{Filter, SingleLetterTag};
use nostr::key::PublicKey;
use nostr::nips::nip01::Coordinate;
use nostr::types::RelayUrl;

use super::directory::{Changes, Directory, Name, name_of};
use crate::bounded::QueueMap;
use crate::event::VerifiedEvent;
use crate::filter::is_draft;
use crate::id::RequestId;
use crate::nip65::Party;
use crate::outbox::{Entry, Input, Sender};
use crate::router::feeds::Proof;
use crate::router::jobs::Jobs;
use crate::router::owner::{Owner, RequestInfo};
use crate::router::step::Step;
use crate::router::{Query, QueryReport};
use crate::seed::Seed;

/// How many of a stranger's relays get an event, however many they list.
const MAX_INBOXES: usize = 8;
const MAX_REMEMBERED: usize = 4_096;
/// How many of the events that a deletion request names are looked at.
const MAX_NAMED: usize = 256;
/// The token at the outbox of an event that nobody waits for.
pub(in crate::router) const UNATTENDED: RequestId = RequestId(0);

/// It holds only events that are open in the outbox, whose caps therefore bound it.
#[derive(Clone, Debug)]
pub(in crate::router) struct Addressing {
    max_tagged: usize,
    events: BTreeMap<EventId, Addressed>,
    /// Those whose lists are not yet wanted, since too many are.
    waiting: BTreeSet<EventId>,
    /// Those whose relays may have changed.
    due: BTreeSet<EventId>,
    /// The lists that no event wants any more.
    released: Vec<Name>,
    local_reads: BTreeMap<u64, LocalRead>,
    latest_local_read: u64,
    latest_event: u64,
    /// Where the latest events went, and which of the authors' lists have gone where.
    sent: QueueMap<EventId, Vec<RelayUrl>>,
    for_the_outbox: Vec<Input>,
}

#[derive(Clone, Debug)]
struct Addressed {
    /// Events are routed in the order in which they were added.
    number: u64,
    author: PublicKey,
    is_wrap: bool,
    /// Those whom it is for, in order of importance.
    tagged: Vec<Party>,
    /// The events that it deletes.
    named: Vec<EventId>,
    /// Its lists, once they are wanted.
    names: Option<Vec<Name>>,
}

/// What is being read from the local indexes.
#[derive(Clone, Debug)]
enum LocalRead {
    /// The events that this one deletes.
    Named(EventId),
    /// An author's list, for these relays.
    List(Vec<RelayUrl>),
}

impl Addressing {
    pub(in crate::router) fn new(max_tagged: usize, seed: Seed) -> Self {
        let (events, waiting, due, released, local_reads, for_the_outbox) = Default::default();
        let sent = QueueMap::new(seed.salt("sent"));
        Self {
            max_tagged,
            events,
            waiting,
            due,
            released,
            local_reads,
            latest_local_read: 0,
            latest_event: 0,
            sent,
            for_the_outbox,
        }
    }

    /// Call it before the event is stored, which removes those that it deletes.
    pub(in crate::router) fn add(
        &mut self,
        step: &mut Step<'_>,
        jobs: &mut Jobs,
        event: &VerifiedEvent,
    ) {
        let (id, author, is_wrap) = (event.id(), event.author(), event.kind() == Kind::GiftWrap);
        self.forget(&id);
        self.latest_event += 1;
        let mut addressed = Addressed {
            number: self.latest_event,
            author,
            is_wrap,
            tagged: Vec::new(),
            named: Vec::new(),
            names: None,
        };
        addressed.add_tagged(event, self.max_tagged);
        let filters = named_by(event);
        addressed.named.extend(filters.iter().flat_map(|filter| filter.ids.iter().flatten()));
        self.events.insert(id, addressed);
        if filters.is_empty() {
            self.waiting.insert(id);
        } else {
            self.read(step, jobs, LocalRead::Named(id), filters);
        }
    }

    /// An event has left the outbox.
    pub(in crate::router) fn on_done(&mut self, entry: &Entry) {
        if matches!(entry.sender, Sender::Application | Sender::Targeted) {
            self.note_sent(entry.event.id(), entry.relays.keys().cloned());
        }
    }

    pub(in crate::router) fn forget(&mut self, id: &EventId) {
        self.released.extend(self.events.remove(id).and_then(|it| it.names).into_iter().flatten());
        self.waiting.remove(id);
        self.due.remove(id);
    }

    pub(in crate::router) fn on_read(&mut self, local_read: u64, report: QueryReport) {
        let mut events = report.events.into_iter().map(|found| found.event);
        match self.local_reads.remove(&local_read) {
            Some(LocalRead::Named(id)) => {
                let Some(deletion) = self.events.get_mut(&id) else { return };
                for named in events {
                    deletion.add_tagged(&named, self.max_tagged);
                    deletion.named.push(named.id());
                }
                self.waiting.insert(id);
            }
            Some(LocalRead::List(relays)) => {
                let Some(event) = events.next() else { return };
                let (event_id, request, sender) = (event.id(), UNATTENDED, Sender::Application);
                self.for_the_outbox.extend([
                    Input::Add {
                        request,
                        event,
                        relays: Vec::new(),
                        named: Vec::new(),
                        is_open: true,
                        sender,
                    },
                    Input::Route {
                        event_id,
                        own: Vec::new(),
                        relays,
                        is_last: !self.events.contains_key(&event_id),
                    },
                ]);
            }
            None => {}
        }
    }

    /// Returns what to tell the outbox.
    pub(in crate::router) fn on_idle(
        &mut self,
        step: &mut Step<'_>,
        jobs: &mut Jobs,
        (directory, changes): (&mut Directory, &Changes),
    ) -> Vec<Input> {
        while directory.wanted() < directory.config().max_authors.saturating_mul(2)
            && let Some(id) = self.waiting.pop_first()
        {
            let event = self.events.get_mut(&id).expect("only an open event waits");
            directory.want(event.lists());
            // A deletion request that was published twice has waited twice.
            self.released.extend(event.names.replace(event.lists()).into_iter().flatten());
            self.due.insert(id);
        }
        if !changes.lookups.is_empty() {
            self.due
                .extend(self.events.iter().filter(|(_, it)| it.names.is_some()).map(|(id, _)| *id));
        }
        if directory.knows_blocked() {
            let mut due = Vec::from_iter(core::mem::take(&mut self.due));
            due.sort_by_key(|id| self.events[id].number);
            for id in due {
                self.route(step, jobs, directory, id);
            }
        }
        directory.release(self.released.drain(..));
        core::mem::take(&mut self.for_the_outbox)
    }

    fn route(
        &mut self,
        step: &mut Step<'_>,
        jobs: &mut Jobs,
        directory: &Directory,
        event_id: EventId,
    ) {
        let event = &self.events[&event_id];
        let progress = Vec::from_iter(
            event.names.iter().flatten().map(|name| (name, directory.progress(name))),
        );
        let is_last = progress.iter().all(|(name, it)| {
            // Only a lookup that is whole shows that a recipient has no inbox.
            let is_sure = !event.is_wrap || it.proof == Proof::Whole || directory.has_list(name);
            it.is_reported && it.is_answered && is_sure
        });
        if !is_last && (event.is_wrap || progress.iter().any(|(_, it)| !it.has_read_stored)) {
            return;
        }
        let relays_of = |party: &Party| {
            let mut relays = directory.party_relays(step.setup, party).relays;
            relays.retain(|url| !directory.is_blocked(url, Some(event.author)));
            relays
        };
        let own = if event.is_wrap { Vec::new() } else { relays_of(&Party::Author(event.author)) };
        let earlier = event.named.iter().filter_map(|id| self.sent.get(id)).flatten();
        let lists = Vec::from_iter(event.tagged.iter().map(relays_of));
        // Everybody's first relay comes before anybody's second, in case there is no room for all.
        let inboxes =
            (0..MAX_INBOXES).flat_map(|rank| lists.iter().filter_map(move |list| list.get(rank)));
        let inboxes = Vec::from_iter(inboxes.cloned());
        let relays = own.iter().chain(earlier).chain(&inboxes).cloned().collect();
        let list = if is_last && !event.is_wrap {
            directory.list_id(&(Kind::RelayList, event.author))
        } else {
            None
        };
        let strangers = Vec::from_iter(inboxes.into_iter().filter(|url| !own.contains(url)));
        self.for_the_outbox.push(Input::Route { event_id, own, relays, is_last });
        if let Some(list) = list {
            self.send_list(step, jobs, list, strangers.clone());
        }
        if is_last {
            self.forget(&event_id);
        }
    }

    /// Whoever reads a reply must be able to find its author.
    fn send_list(
        &mut self,
        step: &mut Step<'_>,
        jobs: &mut Jobs,
        list: EventId,
        mut relays: Vec<RelayUrl>,
    ) {
        let has_it = |url: &RelayUrl| self.sent.get(&list).is_some_and(|sent| sent.contains(url));
        relays.retain(|url| step.setup.configured_at(url).is_none() && !has_it(url));
        if !relays.is_empty() {
            self.note_sent(list, relays.iter().cloned());
            self.read(step, jobs, LocalRead::List(relays), [Filter::new().id(list)].into());
        }
    }

    fn note_sent(&mut self, id: EventId, relays: impl Iterator<Item = RelayUrl>) {
        let earlier = self.sent.remove(&id).unwrap_or_default();
        let all = BTreeSet::from_iter(relays.chain(earlier.into_iter().take(MAX_NAMED)));
        self.sent.push_within(MAX_REMEMBERED, id, all.into_iter().collect());
    }

    /// What was published to named targets is left out, since it has gone nowhere else.
    fn read(
        &mut self,
        step: &mut Step<'_>,
        jobs: &mut Jobs,
        local_read: LocalRead,
        filters: Vec<Filter>,
    ) {
        let query = Query::new(filters).with_sources(step.setup.local_indexes());
        let query = query.with_audience(step.setup.provider_settings.privacy.for_relays());
        self.latest_local_read += 1;
        self.local_reads.insert(self.latest_local_read, local_read);
        jobs.queries.start(
            step,
            Owner::Address(self.latest_local_read),
            RequestInfo::default(),
            query,
        );
    }
}

impl Addressed {
    fn add_tagged(&mut self, event: &VerifiedEvent, most: usize) {
        let role = if self.is_wrap { Party::Recipient } else { Party::Mentioned };
        let keys = values(event, "p").filter_map(|value| PublicKey::from_hex(value).ok());
        for key in keys
            .filter(|key| speaks_to_tagged(event.kind()) && (self.is_wrap || *key != self.author))
        {
            if self.tagged.len() < most && !self.tagged.contains(&role(key)) {
                self.tagged.push(role(key));
            }
        }
    }

    fn lists(&self) -> Vec<Name> {
        let mut lists = Vec::new();
        if !self.is_wrap {
            lists.extend([Kind::RelayList, Kind::BlockedRelays].map(|kind| (kind, self.author)));
        }
        lists.extend(self.tagged.iter().filter_map(name_of));
        lists
    }
}

fn values<'a>(event: &'a VerifiedEvent, name: &'a str) -> impl Iterator<Item = &'a str> {
    event.tags().filter(move |tag| tag.escaped_name() == name).filter_map(|tag| tag.escaped_value())
}

/// Filters for the events that a deletion request names.
fn named_by(event: &VerifiedEvent) -> Vec<Filter> {
    if event.kind() != Kind::EventDeletion {
        return Vec::new();
    }
    let own = Filter::new().author(event.author());
    let ids = Vec::from_iter(
        values(event, "e").filter_map(|it| EventId::from_hex(it).ok()).take(MAX_NAMED),
    );
    let by_id = (!ids.is_empty()).then(|| own.clone().ids(ids));
    let addresses = values(event, "a").filter_map(|it| Coordinate::parse(it).ok()).take(MAX_NAMED);
    let at = |address: Coordinate| {
        own.clone().kind(address.kind).custom_tag(SingleLetterTag::LOWERCASE_D, address.identifier)
    };
    by_id.into_iter().chain(addresses.map(at)).collect()
}

/// A list or a set of people, such as whom one follows or mutes, is no message to them, and neither
/// is a draft. New sorts of set keep appearing, so an addressable kind counts as one unless it is
/// known to be a publication.
fn speaks_to_tagged(kind: Kind) -> bool {
    match kind.as_u16() {
        // Articles, live activities, listings, wiki pages, calendar events and answers, and videos.
        30_023 | 30_311..=30_313 | 30_402 | 30_818 | 31_922 | 31_923 | 31_925 | 34_235 | 34_236 => {
            true
        }
        _ => !kind.is_replaceable() && !kind.is_addressable() && !is_draft(kind),
    }
}

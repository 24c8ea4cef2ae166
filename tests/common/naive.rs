//! A small universe of events that collide often, and the rules written the slow, plain way on
//! the `nostr` crate's types. The router's and the disk's tests use it too.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use nostr_sansio::filter::{Mark, Origin};
use nostr_sansio::nostr::filter::{MatchEventOptions, SingleLetterTag};
use nostr_sansio::store::{Insertion, Refusal, RetentionPolicy};
use nostr_sansio::{Event, EventId, Filter, Kind, Timestamp, VerifiedEvent};
use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;

use crate::{EPOCH, public_key, sign};

const KINDS: [u16; 6] = [1, 7, 0, 30_000, 20_000, 5];
const TOPICS: [&str; 3] = ["a", "b", "c:d"];

/// Dated within 12 seconds after `EPOCH`. Each deletion is later than what it deletes.
pub static UNIVERSE: LazyLock<Vec<Event>> = LazyLock::new(|| {
    let mut events: Vec<Event> = (0..90_u64)
        .map(|n| {
            let topic = |divisor| TOPICS[(n / divisor % 3) as usize];
            let expiration = (EPOCH + n / 2).to_string();
            let all: [&[&str]; 4] = [
                &["d", topic(15)],
                &["t", topic(2)],
                &["t", topic(7)],
                &["expiration", &expiration],
            ];
            let tags = &all[..if n % 8 == 0 { 4 } else { (n % 4) as usize }];
            let content = format!("{n} w{}, {}", n % 4, "x".repeat((n * 37 % 300) as usize));
            sign(n % 3, KINDS[(n % 5) as usize], EPOCH + n * 7 % 11, tags, &content)
        })
        .collect();
    for n in 0..12_u64 {
        let target = &events[(n * 7) as usize];
        let address = format!("30000:{}:{}", public_key(n / 2 % 3), TOPICS[(n / 4) as usize]);
        let tags: [&[&str]; 2] = [&["e", &target.id.to_hex()], &["a", &address]];
        events.push(sign(n % 2, 5, target.created_at.as_secs() + 1, &tags, ""));
    }
    events
});

pub static VERIFIED: LazyLock<Vec<VerifiedEvent>> =
    LazyLock::new(|| UNIVERSE.iter().map(|event| event.try_into().unwrap()).collect());

pub fn any_filter() -> impl Strategy<Value = Filter> {
    let list = |chance, values: usize, most: usize| weighted(chance, vec(0..values, 1..=most));
    let time = || weighted(0.25, (0..13_u64).prop_map(|n| Timestamp::from_secs(EPOCH + n)));
    let lists = (list(0.1, UNIVERSE.len(), 30), list(0.4, 4, 2), list(0.5, KINDS.len(), 4));
    let tags = (list(0.3, 3, 2), list(0.2, 3, 2));
    let rest = (
        time(),
        time(),
        weighted(0.6, 0..8_usize),
        weighted(0.15, "(W[0-3] )?([1-3]|w|w[1-3]|x{9,12})"),
    );
    (lists, tags, rest).prop_map(|drawn| filter_of(&UNIVERSE, &KINDS, &TOPICS, drawn))
}

/// Places in a list of values, if the filter has such a list.
type Places = Option<Vec<usize>>;
/// IDs, authors and kinds; `#t` and `#d`; and `since`, `until`, `limit` and `search`.
type Drawn = (
    (Places, Places, Places),
    (Places, Places),
    (Option<Timestamp>, Option<Timestamp>, Option<usize>, Option<String>),
);

pub(crate) fn filter_of(
    events: &[Event],
    all_kinds: &[u16],
    tag_values: &[impl ToString],
    ((ids, authors, kinds), (t, d), (since, until, limit, search)): Drawn,
) -> Filter {
    let mut filter = Filter { since, until, limit, search, ..Filter::new() };
    filter.ids = ids.map(|list| list.iter().map(|&n| events[n].id).collect());
    filter.authors = authors.map(|list| list.iter().map(|&n| public_key(n as u64)).collect());
    filter.kinds = kinds.map(|list| list.iter().map(|&n| Kind::from(all_kinds[n])).collect());
    for (letter, list) in [(b't', t), (b'd', d)] {
        let letter = SingleLetterTag::from_byte(letter).unwrap();
        let values = list.map(|list| list.iter().map(|&n| tag_values[n].to_string()).collect());
        filter.generic_tags.extend(values.map(|values| (letter, values)));
    }
    filter
}

pub fn rank(event: &Event) -> impl Ord + use<> {
    (Reverse(event.created_at), event.id.to_hex())
}

fn values<'a>(event: &'a Event, name: &'a str) -> impl Iterator<Item = &'a str> {
    let named = event.tags.iter().map(|tag| tag.as_slice()).filter(move |tag| tag[0] == name);
    named.map(|tag| tag.get(1).map_or("", String::as_str))
}

pub fn address(event: &Event) -> Option<String> {
    let identifier = match event.kind.as_u16() {
        0 | 3 | 10_000..20_000 => "",
        30_000..40_000 => values(event, "d").next().unwrap_or(""),
        _ => return None,
    };
    Some(format!("{}:{}:{identifier}", event.kind, event.pubkey))
}

pub fn is_expired(event: &Event, now: u64) -> bool {
    values(event, "expiration").next().is_some_and(|at| at.parse::<u64>().unwrap() <= now)
}

pub fn replaces(new: &Event, old: &Event) -> bool {
    (new.kind, new.pubkey) == (old.kind, old.pubkey)
        && rank(new) < rank(old)
        && address(new).is_some_and(|at| Some(at) == address(old))
}

pub fn deletes(request: &Event, event: &Event) -> bool {
    let is_recipient =
        || event.kind.as_u16() == 1_059 && values(event, "p").any(|p| p == request.pubkey.to_hex());
    (request.kind.as_u16() == 5 && event.kind.as_u16() != 5)
        && (request.pubkey == event.pubkey || is_recipient())
        && (values(request, "e").any(|id| id == event.id.to_hex())
            || event.created_at <= request.created_at
                && values(request, "a").any(|named| Some(named) == address(event).as_deref()))
}

pub fn matches(filter: &Filter, event: &Event) -> bool {
    let but_for_search = Filter { search: None, ..filter.clone() };
    but_for_search.match_event(event, MatchEventOptions::new())
        && filter.search.as_ref().is_none_or(|search| is_found_by(search, event))
}

/// For words with spaces between them and for single emoji, in content that is not JSON.
fn is_found_by(search: &str, event: &Event) -> bool {
    let words = |text: &str| -> Vec<String> {
        let is_emoji = |c: char| ('\u{1f000}'..='\u{1faff}').contains(&c);
        let parts = text.split(|c: char| !c.is_alphanumeric()).filter(|it| !it.is_empty());
        parts.chain(text.matches(is_emoji)).map(str::to_lowercase).collect()
    };
    let (wanted, held) = (words(search), words(&event.content));
    let Some((last, whole)) = wanted.split_last() else { return search.is_empty() };
    !nostr_sansio::filter::is_message(event.kind)
        && whole.iter().all(|word| held.contains(word))
        && held.iter().any(|word| word.starts_with(last))
}

/// Each filter's newest matches, and of those the newest `limit`.
pub fn scan<'a>(events: &[&'a Event], filters: &[Filter], limit: Option<usize>) -> Vec<&'a Event> {
    let mut found = Vec::new();
    for filter in filters {
        let mut matching: Vec<_> = events.iter().filter(|e| matches(filter, e)).copied().collect();
        matching.sort_by_cached_key(|event| rank(event));
        matching.dedup_by_key(|event| event.id);
        found.extend(matching.into_iter().take(filter.limit.unwrap_or(usize::MAX)));
    }
    found.sort_by_cached_key(|event| rank(event));
    found.dedup_by_key(|event| event.id);
    found.truncate(limit.unwrap_or(usize::MAX));
    found
}

/// Who brings an event of the model's. Most are only read.
pub fn mark(event: &Event) -> Mark {
    Mark::new(match event.id.as_bytes()[0] % 8 {
        0 => Origin::Application,
        1 | 2 => Origin::Client,
        _ => Origin::Read,
    })
}

/// One policy for kind 1, one for every other kind, and one for deletion requests.
pub struct Model {
    pub held: Vec<&'static Event>,
    bounds: [(usize, usize); 3],
    /// When each came, and how much it is worth beside others of its policy.
    arrivals: BTreeMap<EventId, (Timestamp, u8)>,
    /// Those that had to go, or were read and had no room.
    evicted: Vec<&'static Event>,
}

fn pool(event: &Event) -> usize {
    match event.kind.as_u16() {
        1 => 0,
        5 => 2,
        _ => 1,
    }
}

impl Model {
    /// Each policy has a number of events and a number of bytes.
    pub fn new(bounds: [(usize, usize); 3]) -> Self {
        Self { held: Vec::new(), bounds, arrivals: BTreeMap::new(), evicted: Vec::new() }
    }

    /// Gives a store the model's policies.
    pub fn configure(&self, config: &mut nostr_sansio::store::Config) {
        let policy = |pool: usize, filters: Vec<Filter>| {
            RetentionPolicy::new(filters, self.bounds[pool].0).with_max_bytes(self.bounds[pool].1)
        };
        let notes = vec![Filter::new().kind(Kind::TextNote)];
        config.retention = vec![policy(0, notes), policy(1, vec![])];
        config.deletions = policy(2, vec![]);
    }

    /// Checks what an answer says of itself: not complete only after an eviction, and complete only
    /// if no evicted event belongs in it.
    pub fn check_claim(
        &self,
        now: u64,
        filters: &[Filter],
        limit: Option<usize>,
        is_complete: bool,
    ) {
        assert!(is_complete || !self.evicted.is_empty());
        let mut current = self.held.clone();
        current.retain(|event| !is_expired(event, now));
        let with_evicted = [current.as_slice(), &self.evicted].concat();
        assert!(
            !is_complete || scan(&current, filters, limit) == scan(&with_evicted, filters, limit)
        );
    }

    fn worth(&self, event: &Event, has_removed: bool) -> u8 {
        let origin = mark(event).origin;
        if pool(event) != 2 {
            return origin as u8;
        }
        let earlier =
            self.held.iter().filter(|held| pool(held) == 2 && held.pubkey == event.pubkey);
        let bytes: usize = earlier.clone().chain([&event]).map(|it| it.as_json().len()).sum();
        let ((max_events, max_bytes), share) = (self.bounds[2], if has_removed { 16 } else { 256 });
        let is_within_share = earlier.count() <= max_events / share && bytes <= max_bytes / share;
        if origin == Origin::Application {
            4
        } else {
            2 * u8::from(is_within_share) + u8::from(has_removed)
        }
    }

    /// No event may be larger than a policy's bytes.
    pub fn insert(&mut self, now: u64, event: &'static Event) -> Result<Insertion, Refusal> {
        self.held.retain(|held| !is_expired(held, now));
        if is_expired(event, now) {
            return Err(Refusal::Expired);
        } else if event.kind.is_ephemeral() {
            return Ok(Insertion::Ephemeral);
        } else if self.held.iter().any(|held| held.id == event.id) {
            return Ok(Insertion::Duplicate);
        } else if self.held.iter().any(|held| deletes(held, event)) {
            return Err(Refusal::Deleted);
        } else if self.held.iter().any(|held| replaces(held, event)) {
            return Err(Refusal::Superseded);
        }
        let worth = self.worth(event, self.held.iter().any(|held| deletes(event, held)));
        self.held.retain(|held| !deletes(event, held));
        self.arrivals.insert(event.id, (Timestamp::from_secs(now), worth));
        let mut next = self.held.clone();
        next.retain(|held| !replaces(event, held));
        next.push(event);
        next.sort_by_cached_key(|event| {
            let (arrival, worth) = self.arrivals[&event.id];
            (Reverse((worth, event.created_at.min(arrival))), event.created_at > arrival, event.id)
        });
        let (mut count, mut bytes) = (0, 0);
        let (max_events, max_bytes) = self.bounds[pool(event)];
        let over = Vec::from_iter(next.extract_if(.., |held| {
            if pool(held) != pool(event) {
                return false;
            }
            (count, bytes) = (count + 1, bytes + held.as_json().len());
            count > max_events || bytes > max_bytes
        }));
        if !over.contains(&event) {
            self.held = next;
            self.evicted.extend(over);
            return Ok(Insertion::Stored);
        } else if mark(event).origin == Origin::Read {
            self.evicted.push(event);
        }
        if event.kind.as_u16() == 5 { Ok(Insertion::Applied) } else { Err(Refusal::NoRoom) }
    }
}

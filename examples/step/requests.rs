//! Why an event is not in an answer: its date, a limit, or a relay that was not asked.

use std::collections::{BTreeMap, BTreeSet};

use nostr_sansio::filter::{CompiledFilter, parse_filter};
use nostr_sansio::router::Hole;
use nostr_sansio::{RelayUrl, VerifiedEvent, store};
use serde::Deserialize;
use serde_json::Value;

use step::item::Item;
use step::timeline::Step;

/// What one node's steps say of its requests and its relays. It is read once, for all events.
#[derive(Default)]
pub struct Requests {
    requests: Vec<Request>,
    /// By the number that the steps know a relay by.
    urls: BTreeMap<u64, RelayUrl>,
    /// Those that were sent a request.
    asked: BTreeSet<RelayUrl>,
}

/// A query or a feed.
struct Request {
    number: u64,
    step: usize,
    /// Each with its limit.
    filters: Vec<(CompiledFilter, Option<usize>)>,
    /// The dates of the events that it was given.
    dates: Vec<u64>,
    holes: Vec<Hole>,
}

impl Requests {
    pub fn read(steps: &[&Step]) -> Self {
        let mut requests = Self::default();
        for step in steps {
            for item in step.items() {
                requests.note(step.number, item);
            }
        }
        requests
    }

    fn note(&mut self, step: usize, item: &Item) {
        let field = |name: &str| item.fields.get(name).unwrap_or(&Value::Null);
        let relay = field("relay").as_u64().or(field("source").as_u64());
        self.urls.extend(relay.zip(field("url").as_str().and_then(|url| url.parse().ok())));
        if item.kind == "send" && item.message.as_ref().is_some_and(|it| it == "req") {
            self.asked.extend(self.url_of(item).cloned());
        }
        if item.inner.is_some() {
            return;
        }
        let Some(number) = field("request").as_u64() else {
            return;
        };
        if let Some(filters) = field("query")["filters"].as_array() {
            let overall = field("query")["limit"].as_u64().map(|limit| limit as usize);
            let filters = filters.iter().filter_map(|it| parse_filter(&it.to_string()).ok());
            let filters = filters
                .map(|it| (CompiledFilter::new(&it), it.limit.into_iter().chain(overall).min()));
            let (dates, holes) = Default::default();
            self.requests.push(Request { number, step, filters: filters.collect(), dates, holes });
        } else if let Some(request) = self.requests.iter_mut().rfind(|it| it.number == number) {
            let found =
                field("report")["events"].as_array().into_iter().flatten().map(|it| &it["event"]);
            let delivered = (item.kind == "deliver").then(|| field("event"));
            request
                .dates
                .extend(found.chain(delivered).filter_map(|event| event["created_at"].as_u64()));
            request
                .holes
                .extend(Vec::<Hole>::deserialize(&field("report")["holes"]).unwrap_or_default());
        }
    }

    /// The address of the relay that an item concerns.
    pub fn url_of(&self, item: &Item) -> Option<&RelayUrl> {
        let (role, number) = item.party.as_ref()?.split_once(' ')?;
        if role == "relay" || role == "source" {
            self.urls.get(&number.parse().ok()?)
        } else {
            None
        }
    }

    /// The relays that were not asked for an event that has never come. `holders` are known to have it.
    pub fn unasked(
        &self,
        event: Option<&VerifiedEvent>,
        holders: &BTreeSet<&RelayUrl>,
    ) -> Vec<String> {
        let mut lines = BTreeSet::new();
        let mut explained = BTreeSet::new();
        for request in self.requests.iter().filter(|it| event.is_none_or(|event| it.wants(event))) {
            for hole in &request.holes {
                explained.extend(&hole.relay);
                let (Request { number, step, .. }, cause) = (request, hole.cause);
                let place = hole.relay.as_ref().map_or(String::new(), |url| format!(" at {url}"));
                lines.insert(format!("not asked{place}: {cause} (request {number}, step {step})"));
            }
        }
        let is_wanted = self.requests.iter().any(|it| event.is_some_and(|event| it.wants(event)));
        for url in holders
            .iter()
            .filter(|url| is_wanted && !self.asked.contains(**url) && !explained.contains(**url))
        {
            lines.insert(format!(
                "not asked at {url}, which has it: that is not among this node's relays for it"
            ));
        }
        lines.into_iter().collect()
    }

    /// A line for each request that wanted the event, and whose limit newer ones had met.
    pub fn cut(&self, event: &VerifiedEvent) -> Vec<String> {
        let line = |request: &Request| {
            let matching = request.filters.iter().filter(|(filter, _)| filter.matches(event));
            let limit = matching.map(|(_, limit)| limit.unwrap_or(usize::MAX)).max()?;
            let newer =
                request.dates.iter().filter(|date| **date >= event.created_at().as_secs()).count();
            let Request { number, step, .. } = request;
            (newer >= limit).then(|| {
                format!(
                    "cut by a limit: request {number} (step {step}) asked for the newest {limit}"
                )
            })
        };
        self.requests.iter().filter_map(line).collect()
    }
}

impl Request {
    fn wants(&self, event: &VerifiedEvent) -> bool {
        self.filters.iter().any(|(filter, _)| filter.matches(event))
    }
}

/// That an event was too far ahead of the node's clock when it came, by the default tolerance.
pub fn ahead(event: &VerifiedEvent, came: &Step) -> Option<String> {
    let seconds = event.created_at().as_secs().checked_sub(came.unix)?;
    (seconds > store::Config::default().future_tolerance.as_secs()).then(|| {
        format!(
            "not let in for its date, which was {seconds} s ahead of this node's clock (step {})",
            came.number
        )
    })
}

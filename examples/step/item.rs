//! Describes an input or an action of any machine from its JSON form: what it is, whom it concerns
//! and which events it names.

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use nostr_sansio::{VerifiedEvent, trace};
use serde::Serialize;
use serde_json::Value;

use crate::decode;
use crate::text::{self, Fields};

/// Fields that name the other party.
pub const PARTIES: [&str; 4] = ["peer", "relay", "source", "link"];
/// Variants that wrap an input or action of a machine inside the provider.
const INNER: [&str; 5] = ["mesh", "client", "server", "source", "outbox"];
/// Fields that stand for the party that they were first seen with.
const CHANNELS: [&str; 2] = ["link", "attempt"];
/// Actions on a link that its other end notices. The rest are news for the driver.
const SENT: [&str; 3] = ["send", "connect", "disconnect"];
const REFUSALS: [&str; 3] = ["misbehaved", "bad_message", "refused"];
/// A question about an event, the field that its answers repeat, and those answers.
const QUESTIONS: [(&str, &str, &[&str]); 6] = [
    ("admit", "request", &["verdict"]),
    ("publish", "request", &["published", "publish_progress", "publish_done", "verdict"]),
    ("publish", "attempt", &["published", "failed", "cancel"]),
    ("replay", "request", &["published"]),
    ("request", "request", &["claim", "reject"]),
    ("claim", "ticket", &["answer"]),
];

/// A link, by the machine that numbers it.
pub type Channel = (Option<&'static str>, u64);

#[derive(Default, Serialize)]
pub struct Item {
    /// The machine inside the provider that it belongs to.
    pub inner: Option<&'static str>,
    /// The variant's name, such as `send`.
    pub kind: String,
    /// The type of the wire message inside, such as `want`.
    pub message: Option<String>,
    /// Such as `peer 3`.
    pub party: Option<String>,
    /// The party's name, if its trace is shown too.
    pub far: Option<String>,
    /// Whether it passes between the machine and the party, rather than the driver.
    pub crosses: bool,
    pub events: BTreeSet<String>,
    /// The fields on one line.
    pub brief: String,
    /// The fields in full.
    pub detail: String,
    #[serde(skip)]
    pub fields: Fields,
    #[serde(skip)]
    pub channel: Option<Channel>,
    /// Of the bytes that it sends or receives.
    #[serde(skip)]
    pub fingerprint: Option<u64>,
}

impl Item {
    pub fn kinds(&self) -> impl Iterator<Item = &str> {
        [&self.kind].into_iter().chain(&self.message).map(String::as_str)
    }

    /// Such as `peer 3`, or `peer 3 = b` if that has a trace.
    pub fn who(&self) -> Option<String> {
        Some(text::join([self.party.as_ref()?].into_iter().chain(&self.far), " = "))
    }

    pub fn is_of_the_mesh(&self) -> bool {
        self.inner.is_none_or(|inner| inner == "mesh")
    }

    /// What a refusal says.
    pub fn reason(&self) -> Option<&Value> {
        ["reason", "outcome", "end"].iter().find_map(|name| self.fields.get(*name)).or(self.error())
    }

    /// What its `result` says, if that is an error.
    pub fn error(&self) -> Option<&Value> {
        self.fields.get("result")?.get("Err")
    }

    /// The event of this ID, if the item has all of it and it verifies.
    pub fn event(&self, id: &str) -> Option<VerifiedEvent> {
        let mut events = self.entries("event", "events");
        let event = events.find(|event| text::claimed_id(event) == Some(id))?;
        VerifiedEvent::from_json(event.to_string()).ok()
    }

    /// The hop budget with which it offers this event.
    pub fn hops_of(&self, id: &str) -> Option<u64> {
        let offer = self.entries("", "offers").find(|offer| offer["event_id"] == id);
        offer.map_or(self.fields.get("hops"), |offer| offer.get("hops"))?.as_u64()
    }

    fn entries(&self, one: &str, many: &str) -> impl Iterator<Item = &Value> {
        let many = self.fields.get(many).and_then(Value::as_array);
        self.fields.get(one).into_iter().chain(many.into_iter().flatten())
    }

    /// An input and its refusal are about the same event, though only one of them may name it.
    pub fn share_events(&mut self, actions: &mut [Item]) {
        for refusal in actions.iter_mut().filter(|action| REFUSALS.contains(&&*action.kind)) {
            if refusal.events.is_empty() {
                refusal.events.clone_from(&self.events);
            } else if self.events.is_empty() && self.message.as_deref() == Some("invalid") {
                self.events.clone_from(&refusal.events);
            }
        }
    }

    /// The whole item on one line.
    pub fn line(&self) -> String {
        format!("{} {}", self.heading(), self.brief).trim_end().into()
    }

    /// The line without the fields.
    pub fn heading(&self) -> String {
        let party = self.who().map(|party| format!("[{party}]"));
        text::join(self.inner.into_iter().chain(self.kinds()).chain(party.as_deref()), " ")
    }
}

/// Remembers what earlier steps said that later ones refer to by number.
#[derive(Clone, Default)]
pub struct Describer {
    /// Each inner machine numbers its own links and requests.
    numberings: HashMap<Option<&'static str>, Numbering>,
}

#[derive(Clone, Default)]
struct Numbering {
    parties: HashMap<(&'static str, u64), String>,
    /// The event of the latest question that each answer, field and number would reply to.
    subjects: HashMap<(&'static str, &'static str, u64), BTreeSet<String>>,
}

impl Describer {
    pub fn input(&mut self, input: Value) -> Item {
        self.describe(input, true)
    }

    pub fn action(&mut self, action: Value) -> Item {
        self.describe(action, false)
    }

    fn describe(&mut self, mut value: Value, is_input: bool) -> Item {
        let inner = INNER.into_iter().find(|inner| value.get(inner).is_some());
        let (kind, mut fields) = variant(inner.map(|inner| value[inner].take()).unwrap_or(value));
        // Which thread has checked a message's event is no part of the story.
        let kind = if kind == "verified" && fields.contains_key("message") {
            "received".into()
        } else {
            kind
        };
        let numbering = self.numberings.entry(inner).or_default();
        let channel = fields.get("link").and_then(Value::as_u64).map(|link| (inner, link));
        let bytes =
            if channel.is_some() { fields.get("record").or(fields.get("message")) } else { None };
        let fingerprint = bytes.map(fingerprint);
        let message = decode::open(&kind, &mut fields);
        let has = |name: &str| fields.contains_key(name);
        let is_store = has("ticket") || kind == "store_reset" || kind == "store_may_be_new";
        let party = if is_store { Some("store".into()) } else { numbering.party(&fields) };
        let on_link = has("link") && (is_input || SENT.contains(&&*kind));
        let crosses = party.is_some() && (is_store || on_link || has("attempt"));

        let mut events = BTreeSet::new();
        find_events(&fields, &mut events);
        numbering.relate(&kind, is_input, &fields, &mut events);

        // The party is shown apart, and stands for the link that a message is on.
        let role = party.as_ref().and_then(|party| party.split(' ').next());
        let is_shown = |name: &str| Some(name) != role && !(name == "link" && message.is_some());
        let brief = text::brief_fields(fields.iter().filter(|(name, _)| is_shown(name)));
        let (far, detail) = (None, text::detail(&fields));
        Item {
            inner,
            kind,
            message,
            party,
            far,
            crosses,
            events,
            brief,
            detail,
            fields,
            channel,
            fingerprint,
        }
    }
}

impl Numbering {
    fn party(&mut self, fields: &Fields) -> Option<String> {
        let numbered = |name: &&'static str| Some((*name, fields.get(*name)?.as_u64()?));
        let named = PARTIES.iter().find_map(numbered);
        let channel = CHANNELS.iter().find_map(numbered);
        let label = |(role, number)| format!("{role} {number}");
        match channel {
            Some(channel) if named.is_none_or(|named| named == channel) => {
                self.parties.get(&channel).cloned().or(named.map(label))
            }
            Some(channel) => {
                self.parties.extend(named.map(|named| (channel, label(named))));
                named.map(label)
            }
            None => named.map(label),
        }
    }

    /// Gives an answer the event of its question, and keeps a question's event for its answers.
    fn relate(
        &mut self,
        kind: &str,
        is_input: bool,
        fields: &Fields,
        events: &mut BTreeSet<String>,
    ) {
        for (question, field, answers) in QUESTIONS {
            let Some(number) = fields.get(field).and_then(Value::as_u64) else { continue };
            if let Some(answer) = answers.iter().find(|answer| **answer == kind) {
                let subject = self.subjects.get(&(*answer, field, number));
                events.extend(subject.into_iter().flatten().cloned());
            }
            if kind == question {
                // A verdict answers an action. The driver's own requests are numbered apart.
                for answer in answers.iter().filter(|answer| !(is_input && **answer == "verdict")) {
                    self.subjects.insert((answer, field, number), events.clone());
                }
            }
        }
    }
}

/// A message that was sent may be abridged in a recording, and has to match the one that arrived.
fn fingerprint(bytes: &Value) -> u64 {
    let hasher = BuildHasherDefault::<DefaultHasher>::new();
    match bytes.get("base64").unwrap_or(bytes) {
        Value::String(text) => hasher.hash_one(trace::abridged(text)),
        other => hasher.hash_one(other),
    }
}

/// Splits the JSON of an enum into the variant's name and its fields.
fn variant(value: Value) -> (String, Fields) {
    let (kind, body) = match value {
        Value::String(kind) => return (kind, Fields::new()),
        Value::Object(tagged) if tagged.len() == 1 => tagged.into_iter().next().unwrap_or_default(),
        other => ("value".into(), other),
    };

    match body {
        // A router wraps what passes between it and its sources.
        Value::Object(wrapped) if wrapped.len() == 1 && ["ask", "answer"].contains(&&*kind) => {
            variant(wrapped.into())
        }
        Value::Object(fields) => (kind, fields),
        other => (kind, Fields::from_iter([(String::new(), other)])),
    }
}

fn find_events(fields: &Fields, found: &mut BTreeSet<String>) {
    for (name, value) in fields {
        let ids = match (name.as_str(), value) {
            ("event_id", id) => std::slice::from_ref(id),
            ("event_ids", Value::Array(ids)) => ids,
            _ => &[],
        };
        found.extend(ids.iter().filter_map(text::hex_id).map(str::to_lowercase));
        find_events_in(value, found);
    }
}

fn find_events_in(value: &Value, found: &mut BTreeSet<String>) {
    match (text::claimed_id(value), value) {
        (Some(id), _) => drop(found.insert(id.to_lowercase())),
        (_, Value::Object(fields)) => find_events(fields, found),
        (_, Value::Array(items)) => {
            for item in items.iter() {
                find_events_in(item, found);
            }
        }
        _ => {}
    }
}

//! The calls of NIP-86, and their answers.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec;
use alloc::vec::Vec;
use core::fmt::Display;
use core::net::IpAddr;

use nostr::event::{EventId, Kind};
use nostr::key::PublicKey;
use nostr::types::Url;
use serde_json::{Value, json};

use super::change::Change;
use super::change::Decision::{Allow, Ban, Unallow, Unban};
use super::lists::Moderation;
use crate::error::Excerpt;
use crate::pasted::{self, EventName, Pointer};
use crate::scope::subscriber_of;

type Method = fn(&Params, &Moderation) -> Result<Reply, CallError>;

const METHODS: [(&str, Method); 23] = [
    ("banpubkey", |p, _| store(Change::Key(p.key()?, Ban(p.reason()?)))),
    ("allowpubkey", |p, _| store(Change::Key(p.key()?, Allow(p.reason()?)))),
    ("unbanpubkey", |p, _| store(Change::Key(p.key()?, Unban))),
    ("unallowpubkey", |p, _| store(Change::Key(p.key()?, Unallow))),
    ("listbannedpubkeys", |_, m| list("pubkey", &m.keys.banned, PublicKey::to_hex)),
    ("listallowedpubkeys", |_, m| list("pubkey", &m.keys.allowed, PublicKey::to_hex)),
    ("banevent", |p, _| store(Change::Event(p.id()?, Ban(p.reason()?)))),
    ("allowevent", |p, _| store(Change::Event(p.id()?, Allow(p.reason()?)))),
    ("unbanevent", |p, _| store(Change::Event(p.id()?, Unban))),
    ("unallowevent", |p, _| store(Change::Event(p.id()?, Unallow))),
    ("listbannedevents", |_, m| list("id", &m.events.banned, EventId::to_hex)),
    ("listallowedevents", |_, m| list("id", &m.events.allowed, EventId::to_hex)),
    ("allowkind", allow_kind),
    ("disallowkind", |p, _| store(Change::Kind(p.kind()?, Ban(String::new())))),
    // NIP-86 has no call that takes a kind off the allow list.
    ("unallowkind", |p, _| store(Change::Kind(p.kind()?, Unallow))),
    ("listallowedkinds", |_, m| answer(m.kinds.allowed.keys().copied().collect())),
    ("listdisallowedkinds", |_, m| answer(m.kinds.banned.keys().copied().collect())),
    ("blockip", |p, _| store(Change::Address(p.address()?, Ban(p.reason()?)))),
    ("unblockip", |p, _| store(Change::Address(p.address()?, Unban))),
    ("listblockedips", |_, m| list("ip", &m.addresses.banned, IpAddr::to_string)),
    ("changerelayname", |p, _| store(Change::Name(p.text("the name")?.into()))),
    ("changerelaydescription", |p, _| store(Change::Description(p.text("the text")?.into()))),
    ("changerelayicon", |p, _| store(Change::Icon(p.icon()?))),
];

/// The body of a management request. Only an administrator's may be [replied](Self::reply) to.
#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize)]
pub struct Call {
    method: String,
    #[serde(default)]
    params: Option<Vec<Value>>,
}

/// What a [`Call`] comes to.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::exhaustive_enums, reason = "a driver has to handle each")]
pub enum Reply {
    /// The body of the response, which has a result or an error.
    Now(String),
    /// Have the database store these, and then respond with [`DONE`](Self::DONE).
    AfterStoring(Vec<Change>),
}

/// What is wrong with a call.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CallError {
    /// It is not an object with a `method` and a list of `params`.
    #[error("not a NIP-86 call: {0}")]
    Syntax(Excerpt),
    /// The relay has no such method.
    #[error("the method `{0}` is not supported")]
    Unsupported(Excerpt),
    /// A parameter is missing, or is not this. It is not repeated, since it may be a secret key.
    #[error("expected {0} among the params")]
    Expected(&'static str),
}

impl Reply {
    /// The body of the response to a change that is stored.
    pub const DONE: &str = r#"{"result":true}"#;

    /// The body of the response to a call that has failed.
    pub fn error(why: impl Display) -> String {
        json!({ "result": null, "error": why.to_string() }).to_string()
    }
}

impl Call {
    /// Reads a request's body.
    ///
    /// # Errors
    ///
    /// If it is not a call.
    pub fn parse(body: &[u8]) -> Result<Self, CallError> {
        serde_json::from_slice(body).map_err(|error| CallError::Syntax(Excerpt::new(error)))
    }

    /// What the call comes to, given the decisions in force.
    pub fn reply(self, moderation: &Moderation) -> Reply {
        let params = Params(self.params.unwrap_or_default());
        let reply = match METHODS.iter().find(|(name, _)| *name == self.method) {
            Some((_, method)) => method(&params, moderation),
            None if self.method == "supportedmethods" => {
                answer(METHODS.iter().map(|(name, _)| *name).collect())
            }
            None => Err(CallError::Unsupported(Excerpt::new(self.method))),
        };
        reply.unwrap_or_else(|error| Reply::Now(Reply::error(error)))
    }
}

fn store(change: Change) -> Result<Reply, CallError> {
    Ok(Reply::AfterStoring(vec![change]))
}

fn answer(result: Value) -> Result<Reply, CallError> {
    Ok(Reply::Now(format!(r#"{{"result":{result}}}"#)))
}

fn list<T>(
    member: &str,
    entries: &BTreeMap<T, String>,
    spell: fn(&T) -> String,
) -> Result<Reply, CallError> {
    let entry = |(subject, reason)| json!({ member: spell(subject), "reason": reason });
    answer(entries.iter().map(entry).collect())
}

/// NIP-86 has no other way to undo `disallowkind`, and doing so must not shut out every other kind.
fn allow_kind(params: &Params, moderation: &Moderation) -> Result<Reply, CallError> {
    let (kind, kinds) = (params.kind()?, &moderation.kinds);
    let mut changes = vec![Change::Kind(kind, Unban)];
    if !kinds.allowed.is_empty() || !kinds.banned.contains_key(&kind.as_u16()) {
        changes.push(Change::Kind(kind, Allow(String::new())));
    }
    Ok(Reply::AfterStoring(changes))
}

struct Params(Vec<Value>);

impl Params {
    fn text(&self, what: &'static str) -> Result<&str, CallError> {
        self.0.first().and_then(Value::as_str).ok_or(CallError::Expected(what))
    }

    fn key(&self) -> Result<PublicKey, CallError> {
        let what = "a public key, in hex or as an npub,";
        let profile = pasted::profile(self.text(what)?).map_err(|_| CallError::Expected(what))?;
        Ok(profile.public_key)
    }

    fn id(&self) -> Result<EventId, CallError> {
        let what = "an event's ID, in hex or as a note or an nevent,";
        match self.text(what)?.parse() {
            Ok(Pointer { event: EventName::Id(id), .. }) => Ok(id),
            _ => Err(CallError::Expected(what)),
        }
    }

    fn address(&self) -> Result<IpAddr, CallError> {
        let what = "one IP address, or an IPv6 /64,";
        let text = self.text(what)?.trim();
        let address = text.strip_suffix("/64").unwrap_or(text).parse();
        address.map(subscriber_of).map_err(|_| CallError::Expected(what))
    }

    fn icon(&self) -> Result<String, CallError> {
        let what = "the icon's URL, or an empty text,";
        let text = self.text(what)?;
        if text.is_empty() || Url::parse(text).is_ok() {
            Ok(text.into())
        } else {
            Err(CallError::Expected(what))
        }
    }

    fn kind(&self) -> Result<Kind, CallError> {
        let number = self.0.first().and_then(Value::as_u64).and_then(|it| it.try_into().ok());
        number.map(Kind::from_u16).ok_or(CallError::Expected("a kind from 0 to 65535"))
    }

    fn reason(&self) -> Result<String, CallError> {
        match self.0.get(1) {
            None | Some(Value::Null) => Ok(String::new()),
            Some(Value::String(reason)) => Ok(reason.clone()),
            Some(_) => Err(CallError::Expected("text as the reason")),
        }
    }
}

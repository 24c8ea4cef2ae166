//! What a page and the node say to each other, as JSON. Its TypeScript types are generated from these.

use std::collections::BTreeSet;

use nostr_sansio::RelayUrl;
use nostr_sansio::nostr::event::UnsignedEvent;
use nostr_sansio::relay::client::Direction;
use nostr_sansio::router::Identity;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use tsify::Tsify;
use wasm_bindgen::prelude::*;

use crate::reports::{EventJson, PublishReport};

#[wasm_bindgen(typescript_custom_section)]
const IMPORTS: &str = "import type { EventTemplate, Filter, NostrEvent } from '../values.js';";

/// The settings of a node.
#[derive(Clone, Default, Deserialize, Tsify)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    /// The `ws://` or `wss://` relays to read and to publish to.
    pub relays: Vec<String>,
    /// Whether to follow people's relay lists (NIP-65) and inboxes (NIP-17).
    pub nip65: bool,
    /// Whether those may name loopback and private addresses.
    pub allow_private: bool,
    /// Mesh nodes to join through, each as `npub1…@wss://host` or `npub1…@host:port`.
    pub join: Vec<String>,
}

/// What any page has changed for all. Each worker keeps a copy, so that the next leader starts from it.
#[derive(Default, Deserialize, Serialize)]
pub struct Shared {
    pub relays: BTreeSet<RelayUrl>,
    pub policy: Policy,
}

/// How a request reads.
#[derive(Default, Deserialize, Tsify)]
#[serde(default, deny_unknown_fields)]
pub struct Reading {
    /// How many milliseconds to wait for the sources.
    #[tsify(optional)]
    pub timeout: Option<f64>,
    /// Further relays to ask, with `nip65`.
    pub hints: Vec<String>,
}

/// Who is muted, and whom the node authenticates as. What is left out stays as it is.
#[derive(Clone, Default, Deserialize, Serialize, Tsify)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    /// Authors whose events are dropped, as hex, npubs or nprofiles.
    pub muted: Option<Vec<String>>,
    /// The first rule that applies to a relay decides.
    pub auth: Option<Vec<AuthRule>>,
}

/// Whom to authenticate as (NIP-42), at one relay or at all.
#[derive(Clone, Deserialize, Serialize, Tsify)]
#[serde(deny_unknown_fields)]
pub struct AuthRule {
    #[tsify(optional)]
    pub relay: Option<String>,
    #[tsify(type = "'account' | 'throwaway' | 'nobody'")]
    pub identity: Identity,
}

#[derive(Deserialize, Tsify)]
#[serde(transparent)]
pub struct Filters(#[tsify(type = "readonly Filter[]")] pub Value);

/// An event that has yet to be checked.
#[derive(Deserialize, Tsify)]
#[serde(transparent)]
pub struct GivenEvent(#[tsify(type = "NostrEvent")] pub Value);

/// Each has a number of its page's choosing, and gets one reply or one error.
#[derive(Deserialize, Tsify)]
#[serde(tag = "method", rename_all = "snake_case")]
pub enum Call {
    /// A page's first call. Its relays are added, and its other settings must be the node's.
    Hello {
        settings: Settings,
    },
    /// The page has gone, and its requests and accounts go with it.
    Leave,
    /// Stops the node, and replies with what is lost with it.
    Stop,
    Cancel {
        call: u32,
    },
    Publish {
        event: GivenEvent,
        targets: Option<Vec<String>>,
    },
    Edit {
        event: GivenEvent,
        base: Option<GivenEvent>,
        insists: bool,
    },
    Query {
        filters: Filters,
        reading: Reading,
    },
    Count {
        filters: Filters,
        reading: Reading,
    },
    /// It has no reply. Its updates are the replies to `Pull`.
    Subscribe {
        filters: Filters,
        reading: Reading,
        /// The IDs that the page has had from an earlier leader. The feed reaches back over as many, and
        /// first removes those that the database has lost.
        shown: Vec<String>,
    },
    /// Likewise.
    Request {
        event: GivenEvent,
        filters: Filters,
        reading: Reading,
    },
    Pull {
        feed: u32,
    },
    LoadMore {
        feed: u32,
        events: usize,
    },
    SetFilters {
        feed: u32,
        filters: Filters,
    },
    FeedStatus {
        feed: u32,
    },
    Get {
        pointer: String,
    },
    Latest {
        kind: u16,
        author: String,
        identifier: String,
    },
    Sync {
        relay: String,
        filters: Filters,
        #[tsify(type = "'both' | 'down' | 'up'")]
        direction: Direction,
    },
    Unsent,
    Sent {
        id: String,
    },
    Withdraw {
        id: String,
    },
    AddRelay {
        url: String,
    },
    RemoveRelay {
        url: String,
    },
    AddAccount {
        account: String,
    },
    RemoveAccount {
        account: String,
    },
    /// Answers a `Sign`. Without an event it declines.
    Signed {
        token: u32,
        event: Option<GivenEvent>,
    },
    SetPolicy {
        policy: Policy,
    },
    NetworkUp,
    Status,
    /// The event that a NIP-98 header needs.
    HttpToken {
        verb: String,
        url: String,
        account: String,
        nonce: Vec<u8>,
        digest: Option<Vec<u8>>,
    },
    HttpHeader {
        event: GivenEvent,
    },
}

#[derive(Serialize, Tsify)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Message {
    Reply {
        call: u32,
        #[tsify(type = "unknown")]
        value: Box<RawValue>,
    },
    Error {
        call: u32,
        error: Failure,
    },
    Sign {
        token: u32,
        account: String,
        #[tsify(type = "EventTemplate")]
        template: UnsignedEvent,
    },
    Log {
        text: String,
    },
}

/// Why a call has failed.
#[derive(Serialize, Tsify)]
pub struct Failure {
    pub code: ErrorCode,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub report: Option<Box<PublishReport>>,
    /// For `outdated`, the version that an edit should have been made from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub newer: Option<EventJson>,
}

/// The sort of an error.
#[derive(Clone, Copy, Serialize, Tsify)]
#[serde(rename_all = "snake_case")]
pub enum ErrorCode {
    /// An argument is wrong.
    Invalid,
    /// The node has not started the request.
    Refused,
    /// No source took the event, or it was meant to leave this node and will not.
    NotPublished,
    NoReply,
    /// An edit may not rest on the newest version.
    Unproved,
    /// An edit does not.
    Outdated,
}

impl Failure {
    pub fn new(code: ErrorCode, message: impl ToString) -> Self {
        Self { code, message: message.to_string(), report: None, newer: None }
    }
}

//! From a page's arguments to the library's types. Errors name the argument.

use std::fmt::Display;
use std::time::Duration;

use nostr_sansio::filter::parse_filter;
use nostr_sansio::membership::{Carry, Contact, NamedContact};
use nostr_sansio::nostr::types::Url;
use nostr_sansio::router::{self, Query};
use nostr_sansio::{
    EventId, Excerpt, Filter, PublicKey, RelayUrl, VerifiedEvent, overlay, pasted, provider,
};

use crate::database::Database;
use crate::protocol::{ErrorCode, Failure, Filters, GivenEvent, Policy, Reading, Settings};

pub fn invalid(what: &str, why: impl Display) -> Failure {
    Failure::new(ErrorCode::Invalid, format!("{what}: {}", Excerpt::new(why)))
}

pub fn url(text: &str) -> Result<RelayUrl, Failure> {
    let url = RelayUrl::parse(text).map_err(|error| invalid("a relay's URL is wrong", error))?;
    let parts = <&Url>::from(&url);
    if !parts.username().is_empty() || parts.password().is_some() {
        return Err(invalid(
            "a relay's URL is wrong",
            "it is stored and shown, so it can have no login",
        ));
    }
    Ok(url)
}

pub fn urls(texts: &[String]) -> Result<Vec<RelayUrl>, Failure> {
    texts.iter().map(|text| url(text)).collect()
}

pub fn key(text: &str) -> Result<PublicKey, Failure> {
    Ok(pasted::profile(text).map_err(|error| invalid("a key is wrong", error))?.public_key)
}

pub fn event_id(text: &str) -> Result<EventId, Failure> {
    EventId::from_hex(text).map_err(|_| invalid("the ID is wrong", "it must be 64 hex digits"))
}

impl GivenEvent {
    pub fn verify(self) -> Result<VerifiedEvent, Failure> {
        VerifiedEvent::from_json(self.0.to_string())
            .map_err(|error| invalid("the event is invalid", error))
    }
}

impl Filters {
    pub fn parse(&self) -> Result<Vec<Filter>, Failure> {
        let parse = |(at, filter): (usize, &serde_json::Value)| {
            parse_filter(&filter.to_string())
                .map_err(|error| invalid(&format!("filters[{at}]"), error))
        };
        let filters = self.0.as_array().ok_or_else(|| invalid("filters", "it must be an array"))?;
        filters.iter().enumerate().map(parse).collect()
    }

    pub fn query(&self, reading: &Reading) -> Result<Query, Failure> {
        let mut query = Query::new(self.parse()?).with_hints(urls(&reading.hints)?);
        let timeout = reading.timeout.map(|ms| Duration::try_from_secs_f64(ms / 1e3)).transpose();
        query.timeout = timeout.map_err(|error| invalid("timeout", error))?;
        Ok(query)
    }
}

impl Policy {
    pub fn parse(&self) -> Result<router::Policy, Failure> {
        let muted: Vec<_> =
            self.muted.iter().flatten().map(|text| key(text)).collect::<Result<_, _>>()?;
        let mut policy = router::Policy::default();
        policy.set_muted(muted);
        for given in self.auth.iter().flatten() {
            let mut rule = router::AuthRule::new(given.identity);
            rule.relay = given.relay.as_deref().map(url).transpose()?;
            policy.auth.push(rule);
        }
        Ok(policy)
    }
}

impl Settings {
    pub fn provider(&self, has_database: bool) -> provider::Config {
        let mut config = provider::Config::default();
        if has_database {
            config = config.with_source(nostr_sansio::database::route(Database::SOURCE));
            if let Some(outbox) = &mut config.outbox {
                outbox.durable = true;
            }
        }
        if self.nip65 {
            config.nip65.get_or_insert_default().allow_private = self.allow_private;
        }
        if !self.join.is_empty() {
            config = config.with_mesh();
            // A leaf fetches only what it subscribes to.
            if let Some(mesh) = &mut config.mesh {
                mesh.filters.clear();
            }
        }
        config
    }

    pub fn overlay(&self) -> Result<Option<overlay::Config>, Failure> {
        let mut config = overlay::Config::default();
        config.membership.carry = Carry::None;
        for text in &self.join {
            match text.parse::<Contact>() {
                Ok(contact) => config.membership.join.push(contact),
                Err(_) => {
                    let named =
                        text.parse::<NamedContact>().map_err(|error| invalid("join", error))?;
                    config.membership.join_by_name.push(named);
                }
            }
        }
        Ok((!self.join.is_empty()).then_some(config))
    }

    /// Relays can be added to a node that runs, and nothing else.
    pub fn check_beside(&self, running: &Self) -> Result<(), Failure> {
        let differences = [
            ("nip65", self.nip65 != running.nip65),
            ("allowPrivate", self.allow_private != running.allow_private),
            ("join", self.join != running.join),
        ];
        match differences.into_iter().find(|(_, differs)| *differs) {
            Some((name, _)) => {
                Err(invalid(name, "another page has this database open with another value"))
            }
            None => Ok(()),
        }
    }
}

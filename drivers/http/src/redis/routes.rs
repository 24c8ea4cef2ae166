//! Where claims go, and how their replies are read.

use std::collections::HashMap;

use nostr_sansio::replay::{Claim, Mark};
use nostr_sansio::{Excerpt, Timestamp};
use redis::aio::MultiplexedConnection;
use redis::cluster_routing::Slot;
use redis::{RedisResult, Value};

use super::error::Fault;
use super::marker::{Marker, is_denial};
use super::survey::Survey;
use crate::clock::now;

/// A primary's marker key and its value, or nothing if an ACL denies the key.
pub(super) type Expected = Option<(String, Marker)>;

/// Connections to the primaries of one survey.
pub(super) struct Routes {
    connections: Vec<MultiplexedConnection>,
    /// In the order of the connections.
    pub(super) markers: Vec<Expected>,
    primary_of: HashMap<Slot, usize>,
    pub(super) remembers_since: Timestamp,
}

impl Routes {
    pub(super) fn new(survey: &Survey, markers: Vec<Expected>, remembers_since: Timestamp) -> Self {
        let (mut connections, mut primary_of) = (Vec::new(), HashMap::new());
        for (index, primary) in survey.primaries.iter().enumerate() {
            primary_of.extend(primary.slots.iter().map(|slot| (slot, index)));
            connections.push(primary.connection.clone());
        }
        Self { connections, markers, primary_of, remembers_since }
    }

    /// The marker is read behind the claim, in the same round trip. If it still stands then, no
    /// flush came before the claim.
    pub(super) async fn claim(&self, claim: &Claim) -> Result<Mark, Fault> {
        let &primary = self.primary_of.get(&Slot::for_key(claim.key())).ok_or(Fault::NoNode)?;
        let (mut connection, expected) =
            (self.connections[primary].clone(), &self.markers[primary]);
        let mut commands = redis::pipe();
        commands.cmd("SET").arg(claim.key()).arg(1).arg("NX").arg("EX").arg(claim.ttl_secs());
        if let Some((key, _)) = expected {
            commands.cmd("GET").arg(key);
        }
        let replies = connection.send_packed_commands(&commands, 0, commands.len()).await?;
        let mut replies = replies.into_iter().map(Value::extract_error);
        match replies.next().transpose()? {
            Some(Value::Okay) => {}
            Some(Value::Nil) => return Ok(Mark::Seen),
            other => return Err(Fault::UnknownReply(Excerpt::new(format_args!("{other:?}")))),
        }
        let remembers_since = match expected {
            Some((_, marker)) if is_lost(marker, replies.next())? => now().unix,
            _ => self.remembers_since,
        };
        Ok(Mark::Fresh { remembers_since })
    }
}

fn is_lost(marker: &Marker, reply: Option<RedisResult<Value>>) -> RedisResult<bool> {
    match reply {
        Some(Ok(Value::BulkString(value))) => Ok(value != marker.0),
        // The ACL has changed since the last survey. The next one warns of it.
        Some(Err(error)) if is_denial(&error) => Ok(false),
        Some(Err(error)) => Err(error),
        Some(Ok(_)) | None => Ok(true),
    }
}

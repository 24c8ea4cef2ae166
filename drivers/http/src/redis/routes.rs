//! Where claims go, and how their replies are read.

use std::collections::HashMap;

use nostr_sansio::replay::redis::{Marker, Standing};
use nostr_sansio::replay::{Claim, Mark};
use nostr_sansio::{Excerpt, Timestamp};
use redis::aio::MultiplexedConnection;
use redis::cluster_routing::Slot;
use redis::{ConnectionAddr, RedisResult, Value};

use super::error::{Fault, is_denial};
use super::layout::each_slot;
use super::monitor::Keys;
use super::survey::Survey;
use crate::clock::now;

/// Connections to the primaries of one survey.
pub(super) struct Routes {
    connections: Vec<MultiplexedConnection>,
    /// These three are in the order of the connections. A marker is absent if an ACL denies it.
    addresses: Vec<ConnectionAddr>,
    marker_keys: Vec<String>,
    markers: Vec<Option<Marker>>,
    primary_of: HashMap<Slot, usize>,
    pub(super) remembers_since: Timestamp,
    pub(super) may_be_new: bool,
}

impl Routes {
    pub(super) fn new(survey: &Survey, keys: &[Keys], standing: &Standing) -> Self {
        let (mut connections, mut primary_of) = (Vec::new(), HashMap::new());
        for (index, node) in survey.nodes.iter().enumerate() {
            primary_of.extend(each_slot(&node.primary.slots).map(|slot| (slot, index)));
            connections.push(node.connection.clone());
        }
        Self {
            connections,
            addresses: survey.nodes.iter().map(|node| node.address.clone()).collect(),
            marker_keys: keys.iter().map(|keys| keys.marker.clone()).collect(),
            markers: standing.markers.clone(),
            primary_of,
            remembers_since: standing.remembers_since,
            may_be_new: standing.may_be_new,
        }
    }

    /// Whether they still say what a later look found. A primary that has another address now is
    /// on another connection, and no survey would notice the end of the old one.
    pub(super) fn follow(&self, survey: &Survey, standing: &Standing) -> bool {
        self.addresses.iter().eq(survey.nodes.iter().map(|node| &node.address))
            && self.markers == standing.markers
            && self.remembers_since == standing.remembers_since
            && self.may_be_new == standing.may_be_new
    }

    /// The marker is read behind the claim, in the same round trip. If it still stands then, no
    /// flush came before the claim.
    pub(super) async fn claim(&self, claim: &Claim) -> Result<Mark, Fault> {
        let &primary = self.primary_of.get(&Slot::for_key(claim.key())).ok_or(Fault::NoNode)?;
        let (mut connection, expected) =
            (self.connections[primary].clone(), &self.markers[primary]);
        let mut commands = redis::pipe();
        commands.cmd("SET").arg(claim.key()).arg(1).arg("NX").arg("EX").arg(claim.ttl_secs());
        if expected.is_some() {
            commands.cmd("GET").arg(&self.marker_keys[primary]);
        }
        let replies = connection.send_packed_commands(&commands, 0, commands.len()).await?;
        let mut replies = replies.into_iter().map(Value::extract_error);
        match replies.next().transpose()? {
            Some(Value::Okay) => {}
            Some(Value::Nil) => return Ok(Mark::Seen),
            other => return Err(Fault::UnknownReply(Excerpt::new(format_args!("{other:?}")))),
        }
        let remembers_since = match expected {
            Some(marker) if is_lost(marker, replies.next())? => now().unix,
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

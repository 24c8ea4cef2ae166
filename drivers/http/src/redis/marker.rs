//! A key on each primary that never changes or expires, so that its loss shows a flush.
//!
//! Its value is `1 <lost_at> <nonce>`: the format's version, the Unix time of the loss that its
//! writer knew of (or 0), and random hex, so that a marker that is set again is never the same.

use std::collections::HashSet;

use nostr_sansio::Timestamp;
use redis::aio::MultiplexedConnection;
use redis::cluster_routing::Slot;
use redis::{ErrorKind, RedisResult, ServerErrorKind};

use super::error::Fault;
use super::layout::Slots;
use super::survey::info;

/// The first name of a fixed series that falls in these slots, so that all pods pick the same.
/// No claim has such a key, whose third part would be `nip98`.
pub(super) fn key(prefix: &str, slots: &Slots) -> String {
    let slots = HashSet::<Slot>::from_iter(slots.iter());
    let mut names = (0_u64..).map(|n| format!("{prefix}:nip98:marker:{n}"));
    names.find(|name| slots.contains(&Slot::for_key(name))).expect("the series is endless")
}

#[derive(Clone, PartialEq)]
pub(super) struct Marker(pub(super) Vec<u8>);

impl Marker {
    /// When its primary last lost keys, unless the value is in no format that we know.
    pub(super) fn lost_at(&self) -> Option<Timestamp> {
        let (secs, _) = str::from_utf8(&self.0).ok()?.strip_prefix("1 ")?.split_once(' ')?;
        secs.parse().ok().map(Timestamp::from_secs)
    }

    pub(super) async fn read(
        connection: &mut MultiplexedConnection,
        key: &str,
    ) -> RedisResult<Option<Self>> {
        let value: Option<Vec<u8>> = redis::cmd("GET").arg(key).query_async(connection).await?;
        Ok(value.map(Self))
    }

    /// Sets a marker unless another pod has just done so, and returns the one that stands.
    pub(super) async fn plant(
        connection: &mut MultiplexedConnection,
        key: &str,
        lost_at: Timestamp,
    ) -> Result<Self, Fault> {
        let nonce = getrandom::u64().expect("the operating system has a random number generator");
        let value = format!("1 {} {nonce:016x}", lost_at.as_secs());
        redis::cmd("SET").arg(key).arg(value).arg("NX").exec_async(connection).await?;
        Self::read(connection, key).await?.ok_or(Fault::MarkerLost)
    }
}

pub(super) fn is_denial(error: &redis::RedisError) -> bool {
    error.kind() == ErrorKind::Server(ServerErrorKind::NoPerm)
}

/// Tells a primary that never had a marker from one that may have lost it, by Redis's count of the
/// commands that it has run.
pub(super) async fn was_never_flushed(connection: &mut MultiplexedConnection) -> bool {
    info(connection, "commandstats").await.is_ok_and(|commands| {
        ["flushall", "flushdb", "swapdb"].iter().all(|command| {
            let counts = commands.get::<String>(&format!("cmdstat_{command}"));
            counts.is_none_or(|counts| counts.starts_with("calls=0,"))
        })
    })
}

//! The step that declares a Redis new.

use nostr_sansio::replay::Config;

use super::RedisSeenSet;
use super::error::{Fault, RedisError};
use super::monitor::Monitor;
use super::options::RedisOptions;
use super::survey::{Node, Surveyor, in_time};

impl RedisSeenSet {
    /// Declares that the store is new, so that pods serve at once, also those that are waiting on it
    /// already. `config` is the guard's. The user needs `SCAN`, beside what pods need.
    ///
    /// Run this once, as a step of its own, and never as a part of starting. A Redis that has
    /// restarted looks just like a new one, so a start that called this would admit used tokens again.
    ///
    /// # Errors
    ///
    /// If the store is [in use or shows a reset](RedisError::is_in_use), or
    /// [`connect`](Self::connect) would fail.
    pub async fn init(redis: impl Into<RedisOptions>, config: &Config) -> Result<(), RedisError> {
        let survey = Surveyor::new(redis.into()).survey().await?;
        for node in &survey.nodes {
            if has_claims(node, &config.key_prefix).await? {
                return Err(Fault::InUse.into());
            }
        }
        let mut monitor = Monitor::new(&config.key_prefix);
        let standing = in_time(monitor.look(&survey)).await?;
        if let Some(index) = standing.markers.iter().position(Option::is_none) {
            return Err(Fault::Denied(monitor.keys[index].marker.clone()).into());
        }
        if monitor.history.shows_reset() {
            let wait_secs = config.future_tolerance_secs.saturating_add(config.margin_secs);
            return Err(Fault::ShowsReset { wait_secs: wait_secs.saturating_add(1) }.into());
        }
        let records = monitor.history.init().ok_or(Fault::InUse)?;
        for (index, record) in records.iter().enumerate() {
            in_time(monitor.set_record(&survey, index, record)).await?;
        }
        Ok(())
    }
}

/// Writers that set no marker leave nothing else to go by.
async fn has_claims(node: &Node, prefix: &str) -> Result<bool, Fault> {
    // Each character is escaped, since a prefix may hold wildcards.
    let pattern = String::from_iter(prefix.chars().flat_map(|c| ['\\', c])) + ":*:nip98:*";
    let (mut connection, mut cursor) = (node.connection.clone(), 0_u64);
    loop {
        let mut scan = redis::cmd("SCAN");
        scan.arg(cursor).arg("MATCH").arg(&pattern).arg("COUNT").arg(1_000);
        let (next, keys): (u64, Vec<Vec<u8>>) = in_time(scan.query_async(&mut connection)).await?;
        if !keys.is_empty() || next == 0 {
            return Ok(!keys.is_empty());
        }
        cursor = next;
    }
}

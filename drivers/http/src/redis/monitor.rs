//! Takes the readings that a [`History`] judges, and writes what it asks for.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use nostr_sansio::replay::redis::{Found, History, Look, Marker, Reading, Record, Standing};
use redis::cluster_routing::Slot;
use redis::{RedisResult, cmd};

use super::error::{Fault, is_denial};
use super::layout::each_slot;
use super::survey::{Node, Survey, in_time, info};
use crate::clock::now;

pub(super) struct Monitor {
    pub(super) history: History,
    prefix: String,
    /// In the order of the last survey's primaries.
    pub(super) keys: Vec<Keys>,
}

/// The names of a primary's marker and record, and of a key that is never set.
pub(super) struct Keys {
    slots: Vec<RangeInclusive<u16>>,
    pub(super) marker: String,
    record: String,
    probe: String,
}

impl Keys {
    /// Each is the first name of a fixed series that falls in these slots, so that all pods pick the
    /// same. No claim has such a key, whose third part would be `nip98`.
    fn new(prefix: &str, slots: &[RangeInclusive<u16>]) -> Self {
        let own = HashSet::<Slot>::from_iter(each_slot(slots));
        let first = |series| {
            let mut names = (0_u64..).map(|n| format!("{prefix}:nip98:{series}:{n}"));
            names.find(|name| own.contains(&Slot::for_key(name))).expect("the series is endless")
        };
        Self {
            slots: slots.into(),
            marker: first("marker"),
            record: first("reset"),
            probe: first("probe"),
        }
    }
}

impl Monitor {
    pub(super) fn new(prefix: &str) -> Self {
        Self { history: History::default(), prefix: prefix.into(), keys: Vec::new() }
    }

    fn name_keys(&mut self, survey: &Survey) {
        let slots = || survey.nodes.iter().map(|node| &node.primary.slots);
        if !slots().eq(self.keys.iter().map(|keys| &keys.slots)) {
            self.keys = slots().map(|slots| Keys::new(&self.prefix, slots)).collect();
        }
    }

    /// Fails if a primary would refuse a claim, or hold it up. Reads can work while writes do not.
    pub(super) async fn probe(&mut self, survey: &Survey) -> Result<(), Fault> {
        self.name_keys(survey);
        for (node, keys) in survey.nodes.iter().zip(&self.keys) {
            let probed = in_time(probe(node, &keys.probe)).await;
            probed.map_err(|fault| Fault::NoWrites(Box::new(fault)).at(&node.address))?;
        }
        Ok(())
    }

    /// Reads each primary's marker and record, and plants the markers that are missing.
    pub(super) async fn look(&mut self, survey: &Survey) -> Result<Standing, Fault> {
        self.name_keys(survey);
        let mut readings = Vec::new();
        for (node, keys) in survey.nodes.iter().zip(&self.keys) {
            readings.push(read(node, keys).await.map_err(|fault| fault.at(&node.address))?);
        }
        loop {
            let nonce = getrandom::u64().expect("the operating system has random numbers");
            let missing = match self.history.look(now().unix, nonce, &readings) {
                Look::Serve(standing) => return Ok(standing),
                Look::Plant(missing) => missing,
            };
            for (index, marker) in missing {
                let node = &survey.nodes[index];
                let planted = plant(node, &self.keys[index].marker, marker).await;
                readings[index].marker = planted.map_err(|fault| fault.at(&node.address))?;
            }
        }
    }

    pub(super) async fn set_record(
        &self,
        survey: &Survey,
        index: usize,
        record: &Record,
    ) -> RedisResult<()> {
        let mut connection = survey.nodes[index].connection.clone();
        cmd("SET").arg(&self.keys[index].record).arg(&record.0).exec_async(&mut connection).await
    }
}

/// Redis screens this as it does a claim, and then writes nothing, because the key does not exist.
async fn probe(node: &Node, key: &str) -> RedisResult<()> {
    match cmd("SET").arg(key).arg(1).arg("XX").exec_async(&mut node.connection.clone()).await {
        // An ACL may deny this key and allow the claims. Only the text tells that from a denied `SET`.
        Err(error) if is_denial(&error) && !error.to_string().contains("to run the") => Ok(()),
        result => result,
    }
}

async fn read(node: &Node, keys: &Keys) -> Result<Reading, Fault> {
    let marker = get(node, &keys.marker, Marker).await?;
    let record = get(node, &keys.record, Record).await?;
    let was_never_flushed = marker == Found::Nothing && was_never_flushed(node).await;
    Ok(Reading { primary: node.primary.clone(), marker, record, was_never_flushed })
}

async fn get<T>(node: &Node, key: &str, wrap: fn(Vec<u8>) -> T) -> RedisResult<Found<T>> {
    match cmd("GET").arg(key).query_async(&mut node.connection.clone()).await {
        Ok(Some(value)) => Ok(Found::Value(wrap(value))),
        Ok(None) => Ok(Found::Nothing),
        Err(error) if is_denial(&error) => Ok(Found::Denied),
        Err(error) => Err(error),
    }
}

/// Sets a marker unless another pod has just done so, and returns the one that stands.
async fn plant(node: &Node, key: &str, marker: Marker) -> Result<Found<Marker>, Fault> {
    let mut connection = node.connection.clone();
    match cmd("SET").arg(key).arg(marker.0).arg("NX").exec_async(&mut connection).await {
        Err(error) if is_denial(&error) => return Ok(Found::Denied),
        result => result?,
    }
    match get(node, key, Marker).await? {
        Found::Nothing => Err(Fault::MarkerLost),
        found => Ok(found),
    }
}

/// Tells a primary that never had a marker from one that may have lost it, by Redis's count of the
/// commands that it has run.
async fn was_never_flushed(node: &Node) -> bool {
    info(&mut node.connection.clone(), "commandstats").await.is_ok_and(|commands| {
        ["flushall", "flushdb", "swapdb"].iter().all(|command| {
            let counts = commands.get::<String>(&format!("cmdstat_{command}"));
            counts.is_none_or(|counts| counts.starts_with("calls=0,"))
        })
    })
}

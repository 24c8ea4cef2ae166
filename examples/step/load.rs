//! From a file to its timeline.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use nostr_sansio::mesh::Mesh;
use nostr_sansio::nip65::Planner;
use nostr_sansio::outbox::{Entry, Outbox, State};
use nostr_sansio::provider::Provider;
use nostr_sansio::relay::{client::Client, server::Server};
use nostr_sansio::replay::ReplayGuard;
use nostr_sansio::router::Router;
use nostr_sansio::trace::{self, Traceable};
use nostr_sansio::{EventId, Timestamp};
use nostr_sansio_tokio::{TRACE_PART_FORMAT, earlier_trace_part};
use serde::Deserialize;

use step::recorded::{self, Recording};
use step::replay::{Probe, Waiting, replay, replay_with};
use step::timeline::Timeline;

const PART_VERSION: u64 = 1;

/// The header of a file that carries on a trace.
#[derive(Deserialize)]
struct PartHeader {
    format: String,
    version: u64,
    machine: String,
    steps_before: usize,
}

/// To replay a machine of your own, give it a line here.
pub fn timeline(file: &Path) -> Result<Timeline> {
    let trace = read(file)?;
    if let Some(header) = part_header(&trace)? {
        return newest_parts(file, &header, &trace);
    }
    Ok(match &*trace::machine_name(&trace)? {
        Mesh::NAME => replay::<Mesh>(&trace)?,
        Provider::NAME => replay_with::<Provider>(&trace, &Probe { is_stored, waiting })?,
        Router::NAME => replay::<Router>(&trace)?,
        ReplayGuard::NAME => replay::<ReplayGuard>(&trace)?,
        Client::NAME => replay::<Client>(&trace)?,
        Server::NAME => replay::<Server>(&trace)?,
        Outbox::NAME => replay::<Outbox>(&trace)?,
        Planner::NAME => replay::<Planner>(&trace)?,
        other => Timeline::unreplayable(other, Recording::read(&trace), "step lacks that machine"),
    })
}

fn read(file: &Path) -> Result<Vec<u8>> {
    let mut trace = Vec::new();
    // Windows tools put a byte-order mark before text, and may write it as UTF-16.
    let mut decoder = DecodeReaderBytesBuilder::new();
    decoder.utf8_passthru(true).strip_bom(true).build(File::open(file)?).read_to_end(&mut trace)?;
    Ok(trace)
}

/// The store in memory takes events in without an action to show for it.
fn is_stored(provider: &Provider, now: Timestamp, id: &EventId) -> bool {
    provider.store().is_some_and(|store| store.get(now, id).is_some())
}

fn waiting(provider: &Provider) -> Vec<Waiting> {
    let owed = |entry: &Entry| {
        let pending = entry.relays.iter().filter(|(_, delivery)| delivery.state == State::Pending);
        (entry.event.id(), pending.map(|(url, _)| url.to_string()).collect())
    };
    provider.outbox().map(owed).collect()
}

/// Whether the file starts as a trace or a part of one does.
pub fn is_trace(file: &Path) -> bool {
    let is_trace = |text: Vec<u8>| {
        trace::machine_name(&text).is_ok() || part_header(&text).is_ok_and(|it| it.is_some())
    };
    file.is_file() && read(file).is_ok_and(is_trace)
}

/// `None` if the file is not such a part.
fn part_header(trace: &[u8]) -> Result<Option<PartHeader>> {
    let header = recorded::lines(trace).next().and_then(|line| serde_json::from_slice(line).ok());
    let header = header.filter(|header: &PartHeader| header.format == TRACE_PART_FORMAT);
    let version = header.as_ref().map_or(PART_VERSION, |header| header.version);
    ensure!(version == PART_VERSION, "it has format version {version}, which step does not know");
    Ok(header)
}

/// The part before is shown too, if it is still beside the file and leads up to it.
fn newest_parts(file: &Path, header: &PartHeader, trace: &[u8]) -> Result<Timeline> {
    let mut recording = Recording::read(trace);
    let mut steps_before = header.steps_before;
    if let Ok(earlier) = read(&earlier_trace_part(file)) {
        let start = part_header(&earlier)?.map_or(0, |header| header.steps_before);
        let earlier = Recording::read(&earlier).steps;
        if start.checked_add(earlier.len()) == Some(steps_before) {
            recording.steps.splice(..0, earlier);
            steps_before = start;
        }
    }
    Ok(Timeline::part(&header.machine, steps_before, recording))
}

//! Prometheus metrics and a health check, at an address of their own.

use std::time::Duration;

use hyper::StatusCode;
use nostr_sansio::router::{FetchOutcome, Query};
use nostr_sansio::{EventId, Filter};
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;

use super::{Response, listen, respond, respond_in_words};
use crate::net::Spawner;
use crate::node::error::Error;
use crate::node::handle::{Node, WeakNode};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const HEALTH_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) fn start(listener: TcpListener, node: WeakNode, tasks: &Spawner) {
    listen::start(listener, tasks, move |_, request| {
        let node = node.clone();
        async move {
            let answered = answer(&node, request.uri().path()).await;
            answered
                .unwrap_or_else(|error| respond_in_words(StatusCode::SERVICE_UNAVAILABLE, error))
        }
    });
}

async fn answer(node: &WeakNode, path: &str) -> Result<Response, Error> {
    Ok(match path {
        "/metrics" => respond(StatusCode::OK, OPEN_METRICS, metrics(&node.upgrade()?).await?),
        "/health" => match ailment(&node.upgrade()?).await? {
            None => respond_in_words(StatusCode::OK, "ok"),
            Some(why) => respond_in_words(
                StatusCode::SERVICE_UNAVAILABLE,
                format_args!("the database: {why}"),
            ),
        },
        _ => respond_in_words(StatusCode::NOT_FOUND, "try /metrics or /health"),
    })
}

/// How a local index has failed to answer a query, if one has.
async fn ailment(node: &Node) -> Result<Option<FetchOutcome>, Error> {
    let query = Query::new([Filter::new().id(EventId::from_byte_array([0; 32]))]);
    let query = query.with_sources(node.local_indexes()).with_timeout(HEALTH_TIMEOUT);
    let report = node.query_with(query).await?;
    let mut outcomes = report.fetches().map(|fetch| fetch.outcome.clone());
    Ok(outcomes.find(|it| !matches!(it, FetchOutcome::Complete | FetchOutcome::Evicted(_))))
}

async fn metrics(node: &Node) -> Result<String, Error> {
    let is_up = ailment(node).await?.is_none();
    let status = node.status().await?;
    let (server, totals) = (status.retained.server.unwrap_or_default(), status.served);
    let outbox = status.retained.outbox.unwrap_or_default();
    let mut registry = Registry::with_prefix("nostr");
    for (name, help, value) in [
        ("connections", "Clients that were admitted", totals.connections),
        ("disconnections", "Clients that were turned away or closed", totals.disconnections),
        ("requests", "REQ messages", totals.requests),
        ("accepted_events", "Events that got OK true", totals.accepted_events),
        ("refused_events", "Events that got OK false", totals.refused_events),
        ("received_bytes", "Bytes of messages from clients", totals.received_bytes),
        ("sent_bytes", "Bytes of messages to clients", totals.sent_bytes),
        ("mesh_received_bytes", "Bytes from mesh peers", status.traffic.bytes_read),
        ("mesh_sent_bytes", "Bytes to mesh peers", status.traffic.bytes_written),
    ] {
        registry.register(name, help, ConstCounter::new(value));
    }
    for (name, help, value) in [
        ("database_up", "Whether the database answers a query", usize::from(is_up)),
        ("clients", "Clients that are connected", server.clients),
        ("client_addresses", "Their addresses, apart from loopback", server.addresses),
        ("subscriptions", "Their open subscriptions", server.subscriptions),
        ("waiting_requests", "Their requests that wait for a turn", server.waiting_requests),
        ("pending_events", "Their events that await an OK", server.pending_publishes),
        ("client_memory_bytes", "What they take of the memory budget", server.memory_bytes),
        ("outbox_events", "Events that wait for an upstream relay", outbox.events),
        ("upstream_relays", "Upstream relays that are connected", status.relays.len()),
        ("mesh_peers", "Mesh peers that are connected", status.peers.len()),
    ] {
        registry.register(name, help, ConstGauge::new(value as u64));
    }
    let mut text = String::new();
    encode(&mut text, &registry).expect("a string takes any text");
    Ok(text)
}

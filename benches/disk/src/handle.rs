//! One of our databases as a side. It is asked through a node's handle, whose time counts as its own.

use anyhow::{Result, ensure};
use futures_util::future::join_all;
use nostr_sansio::{EventId, Filter, VerifiedEvent};
use nostr_sansio_tokio::{Builder, Node};
use tokio::runtime::{self, Runtime};

use crate::side::Side;

pub struct Handle(Node, Runtime);

impl Handle {
    pub fn start(builder: Builder) -> Result<Self> {
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self(runtime.block_on(builder.local_only().start())?, runtime))
    }
}

/// Returns once all are stored, or have a newer version.
pub async fn store(node: &Node, lines: &[String]) -> Result<()> {
    let events = lines.iter().map(VerifiedEvent::from_json).collect::<Result<Vec<_>, _>>()?;
    for result in join_all(events.into_iter().map(|event| node.publish(event))).await {
        if let Err(error) = result {
            ensure!(error.to_string().contains("a newer version"), error);
        }
    }
    Ok(())
}

impl Side for Handle {
    type Filter = Filter;
    type Event = VerifiedEvent;

    fn prepare(filter: Filter) -> Result<Filter> {
        Ok(filter)
    }

    fn id(event: &VerifiedEvent) -> EventId {
        event.id()
    }

    fn store(&mut self, lines: Vec<String>) -> Result<()> {
        self.1.block_on(store(&self.0, &lines))
    }

    fn query(&mut self, filter: Filter) -> Result<Vec<VerifiedEvent>> {
        let report = self.1.block_on(self.0.query([filter]))?;
        ensure!(report.is_complete(), "an answer is not complete");
        Ok(report.events.into_iter().map(|found| found.event).collect())
    }
}

//! `nostr-ndb` as a side. Like the others, it is spared the check of signatures.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, bail};
use disk_bench::side::{Side, serve};
use nostr_database::NostrDatabase;
use nostr_ndb::NdbDatabase;
use nostr_ndb::nostrdb::{Config, Ndb};
use nostr_sansio::{Event, EventId, Filter};
use tokio::runtime::{Builder, Runtime};

struct Nostrdb(NdbDatabase, Runtime);

impl Side for Nostrdb {
    type Event = Event;

    fn parse(json: &str) -> Result<Event> {
        Ok(Event::from_json(json)?)
    }

    fn id(event: &Event) -> EventId {
        event.id
    }

    /// It acknowledges nothing. But with one ingester it keeps the order, so the last is awaited.
    fn store(&mut self, events: Vec<Event>) -> Result<()> {
        self.1.block_on(async {
            for event in &events {
                self.0.save_event(event).await?;
            }
            while let Some(last) = events.last()
                && self.0.event_by_id(&last.id).await?.is_none()
            {
                sleep(Duration::from_millis(5));
            }
            Ok(())
        })
    }

    fn query(&mut self, filter: Filter) -> Result<Vec<Event>> {
        Ok(self.1.block_on(NostrDatabase::query(&self.0, filter))?.into_iter().collect())
    }
}

fn main() -> Result<()> {
    let [_, directory, events] = &Vec::from_iter(std::env::args())[..] else {
        bail!("this is run by `compare`")
    };
    let config = Config::new().set_ingester_threads(1).skip_validation(true);
    let database = Ndb::new(directory, &config)?.into();
    serve(Nostrdb(database, Builder::new_current_thread().build()?), events.as_ref())
}

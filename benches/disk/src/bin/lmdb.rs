//! `nostr-lmdb` as a side, with its defaults.

use anyhow::{Result, bail};
use disk_bench::side::{Side, serve};
use futures_util::future::try_join_all;
use nostr_database::NostrDatabase;
use nostr_lmdb::NostrLmdb;
use nostr_sansio::{Event, EventId, Filter};
use tokio::runtime::{Builder, Runtime};

struct Lmdb(NostrLmdb, Runtime);

impl Side for Lmdb {
    type Filter = Filter;
    type Event = Event;

    fn prepare(filter: Filter) -> Result<Filter> {
        Ok(filter)
    }

    fn id(event: &Event) -> EventId {
        event.id
    }

    fn store(&mut self, lines: Vec<String>) -> Result<()> {
        let events = lines.iter().map(Event::from_json).collect::<Result<Vec<_>, _>>()?;
        events.iter().try_for_each(Event::verify)?;
        self.1.block_on(try_join_all(events.iter().map(|event| self.0.save_event(event))))?;
        Ok(())
    }

    fn query(&mut self, filter: Filter) -> Result<Vec<Event>> {
        Ok(self.1.block_on(self.0.query(filter))?.into_iter().collect())
    }
}

fn main() -> Result<()> {
    let [_, directory, events] = &Vec::from_iter(std::env::args())[..] else {
        bail!("this is run by `compare`")
    };
    let runtime = Builder::new_current_thread().build()?;
    serve(Lmdb(runtime.block_on(NostrLmdb::open(directory))?, runtime), events.as_ref())
}

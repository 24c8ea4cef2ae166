//! A disk with a clock that tests set.

use std::path::Path;

use nostr_sansio::router::{Answer, Ask};
use nostr_sansio_disk::{Config, Disk};

use crate::EPOCH;
pub use crate::database::REQUEST;
use crate::database::{self, Database};

pub type Rig = database::Rig<Disk>;

impl Database for Disk {
    fn start(&mut self, answer: impl Fn(Answer) + Send + Sync + 'static) {
        self.start(answer);
    }

    fn ask(&mut self, ask: Ask) {
        self.ask(ask);
    }
}

impl Rig {
    pub fn open(directory: impl AsRef<Path>) -> Self {
        Self::open_with(directory, Config::default(), EPOCH)
    }

    pub fn open_with(directory: impl AsRef<Path>, config: Config, now: u64) -> Self {
        Self::with_clock(now, |clock| Disk::open_with_clock(directory, config, clock).unwrap())
    }
}

pub fn file_bytes(directory: impl AsRef<Path>) -> u64 {
    directory.as_ref().join("events.mdb").metadata().map_or(0, |file| file.len())
}

//! PostgreSQL as a [`Database`].

use nostr_sansio::SourceId;
use nostr_sansio::router::{Answer, Ask};
use nostr_sansio_postgres::Postgres;

use crate::database::Database;

impl Database for Postgres {
    fn start(&mut self, answer: impl Fn(Answer) + Send + Sync + 'static) {
        self.start(SourceId(2), move |it| {
            if !matches!(it, Answer::Stored { .. }) {
                answer(it);
            }
        });
    }

    fn ask(&mut self, ask: Ask) {
        self.ask(ask);
    }
}

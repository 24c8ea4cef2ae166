//! The project's databases as sources.

use std::io;

use nostr_sansio::database::Write;
use nostr_sansio::outbox;
use nostr_sansio::router::Ask;

use super::sources::{Answers, Done, Source};

#[cfg(feature = "disk")]
impl Source for nostr_sansio_disk::Disk {
    fn start(&mut self, answers: &Answers) {
        let answers = answers.clone();
        self.start(move |answer| answers.send(answer));
    }

    fn ask(&mut self, ask: Ask, _: &Answers) {
        self.ask(ask);
    }

    fn is_behind(&self) -> bool {
        self.is_behind()
    }

    fn held(&self, id: &nostr_sansio::EventId) -> Option<nostr_sansio::VerifiedEvent> {
        self.get(id).ok().flatten()
    }

    fn open_outbox(&mut self, answers: &Answers) -> io::Result<Option<Vec<outbox::Record>>> {
        // The outbox is the writer's to send.
        if self.is_read_only() {
            return Ok(None);
        }
        let answers = answers.clone();
        let records = self.open_outbox(move |answer| answers.send_to_outbox(answer));
        records.map(Some).map_err(io::Error::other)
    }

    fn write_outbox(&mut self, action: outbox::Action, _: &Answers) {
        self.write_outbox(action);
    }

    fn open_moderation(&mut self, answers: &Answers) -> io::Result<bool> {
        if self.is_read_only() {
            return Ok(false);
        }
        let answers = answers.clone();
        let opened = self.open_moderation(move |update| answers.send_moderation(update));
        opened.map(|()| true).map_err(io::Error::other)
    }

    fn write_moderation(&mut self, write: Write, done: Done) {
        self.write_moderation(write, |written| done.send(written));
    }
}

#[cfg(feature = "postgres")]
impl Source for nostr_sansio_postgres::Postgres {
    fn start(&mut self, answers: &Answers) {
        let answers = answers.clone();
        self.start(answers.source(), move |answer| answers.send(answer));
    }

    fn ask(&mut self, ask: Ask, _: &Answers) {
        self.ask(ask);
    }

    fn is_behind(&self) -> bool {
        self.is_behind()
    }

    fn open_outbox(&mut self, answers: &Answers) -> io::Result<Option<Vec<outbox::Record>>> {
        let answers = answers.clone();
        let records = self.open_outbox(move |answer| answers.send_to_outbox(answer));
        records.map(Some).map_err(io::Error::other)
    }

    fn write_outbox(&mut self, action: outbox::Action, _: &Answers) {
        self.write_outbox(action);
    }

    fn open_moderation(&mut self, answers: &Answers) -> io::Result<bool> {
        let answers = answers.clone();
        let opened = self.open_moderation(move |update| answers.send_moderation(update));
        opened.map(|()| true).map_err(io::Error::other)
    }

    fn write_moderation(&mut self, write: Write, done: Done) {
        self.write_moderation(write, |written| done.send(written));
    }
}

//! `nostrdb` as a side, with its defaults. Each event of an answer is made into JSON, as ours is.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, bail};
use disk_bench::side::{Side, serve};
use nostr_sansio::{EventId, Filter, Kind, PublicKey};
use nostrdb::{Config, Ndb, Note, NoteKey, Transaction};

struct Rival(Ndb);

enum Lookup {
    /// It keeps every version of a profile, and has a call of its own for the newest.
    Profiles(Vec<PublicKey>),
    Id(EventId),
    Query(nostrdb::Filter, i32),
}

fn with_json(note: &Note<'_>, size: usize) -> Result<(EventId, String)> {
    Ok((EventId::from_byte_array(*note.id()), note.json_with_bufsize(size * 3 + 512)?))
}

impl Side for Rival {
    type Filter = Lookup;
    type Event = (EventId, String);

    fn prepare(filter: Filter) -> Result<Lookup> {
        Ok(if filter.kinds == Some([Kind::Metadata].into()) {
            Lookup::Profiles(filter.authors.into_iter().flatten().collect())
        } else if let [id] = Vec::from_iter(filter.ids.iter().flatten())[..] {
            Lookup::Id(*id)
        } else {
            let limit = filter.limit.unwrap_or(100).try_into()?;
            Lookup::Query(nostrdb::Filter::from_json(&filter.as_json())?, limit)
        })
    }

    fn id(event: &Self::Event) -> EventId {
        event.0
    }

    fn store(&mut self, lines: Vec<String>) -> Result<()> {
        for line in &lines {
            self.0.process_event(&format!(r#"["EVENT","s",{line}]"#))?;
        }
        for line in &lines {
            let id = EventId::from_hex(&line[r#"{"id":""#.len()..][..64])?;
            while self.0.get_notekey_by_id(&Transaction::new(&self.0)?, id.as_bytes()).is_err() {
                sleep(Duration::from_millis(1));
            }
        }
        Ok(())
    }

    fn query(&mut self, lookup: Lookup) -> Result<Vec<Self::Event>> {
        let (ndb, txn) = (&self.0, &Transaction::new(&self.0)?);
        let notes = match lookup {
            Lookup::Profiles(authors) => {
                let newest = |author: &PublicKey| {
                    let profile = ndb.get_profile_by_pubkey(txn, author.as_bytes())?;
                    ndb.get_note_by_key(txn, NoteKey::new(profile.record().note_key()))
                };
                authors.iter().map(newest).collect::<Result<_, _>>()?
            }
            Lookup::Id(id) => vec![ndb.get_note_by_id(txn, id.as_bytes())?],
            Lookup::Query(filter, limit) => {
                ndb.query(txn, &[filter], limit)?.into_iter().map(|found| found.note).collect()
            }
        };
        notes.iter().map(|note| with_json(note, note.size())).collect()
    }
}

fn main() -> Result<()> {
    let [_, directory, events] = &Vec::from_iter(std::env::args())[..] else {
        bail!("this is run by `compare`")
    };
    serve(Rival(Ndb::new(directory, &Config::new())?), events.as_ref())
}

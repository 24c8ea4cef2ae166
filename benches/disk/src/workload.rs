//! The events and the queries. Both are the same in every run with the same `SEED`, which is 1 unless set.
//!
//! 20,000 people each publish a profile, and then five events a second between them. The `n`th is
//! about `n` times less active than the first, and is mentioned as much less. So a larger database
//! is a longer history of the same people, and each query has about as many matches in both.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use nostr_sansio::nostr::event::{Signature, UnsignedEvent};
use nostr_sansio::{Event, EventId, Filter, Kind, PublicKey, Tag, Timestamp};
use oorandom::Rand64;
use secp256k1::{Keypair, Secp256k1, SignOnly};

const PEOPLE: usize = 20_000;
const WORDS: usize = 50_000;
const START: u64 = 1_700_000_000;
/// Replies and reactions name one of this many latest notes.
const RECENT_NOTES: usize = 500;

pub struct World {
    secp: Secp256k1<SignOnly>,
    people: Vec<(Keypair, PublicKey)>,
    random: Rand64,
    /// Each with its author.
    notes: Vec<(EventId, usize)>,
}

/// Makes a filter, given the IDs of the notes that are stored.
pub type Shape = fn(&mut World, &[EventId]) -> Filter;

pub const QUERIES: [(&str, Shape); 12] = [
    ("feed: 1,000 authors, 2 kinds, limit 100", |world, _| world.feed(0)),
    ("one author's notes, limit 20", |world, _| {
        Filter::new().authors(world.some_of(0..50, 1)).kind(Kind::TextNote).limit(20)
    }),
    ("50 profiles", |world, _| {
        Filter::new().authors(world.some_of(0..PEOPLE, 50)).kind(Kind::Metadata)
    }),
    ("a thread: #e, 2 kinds", |world, notes| {
        Filter::new().event(notes[world.below(notes.len())]).kinds([1, 7].map(Kind::from))
    }),
    ("notifications: #p, 3 kinds, limit 50", |world, _| {
        Filter::new().pubkeys(world.some_of(0..50, 1)).kinds([1, 6, 7].map(Kind::from)).limit(50)
    }),
    ("20 IDs", |world, notes| Filter::new().ids((0..20).map(|_| notes[world.below(notes.len())]))),
    ("a feed of the least active half", |world, _| world.feed(PEOPLE / 2)),
    ("one ID", |world, notes| Filter::new().id(notes[world.below(notes.len())])),
    ("one profile", |world, _| {
        Filter::new().authors(world.some_of(0..PEOPLE, 1)).kind(Kind::Metadata)
    }),
    ("the newest 500 notes", |_, _| Filter::new().kind(Kind::TextNote).limit(500)),
    ("search: a rare word, limit 2", |world, _| world.search(WORDS / 2..WORDS, 2)),
    ("search: a common word, limit 20", |world, _| world.search(16..256, 20)),
];

fn seed() -> u128 {
    std::env::var("SEED").map_or(1, |seed| seed.parse().expect("SEED is a number"))
}

impl Default for World {
    fn default() -> Self {
        let secp = Secp256k1::signing_only();
        let person = |n: usize| {
            let mut secret = [1; 32];
            secret[24..].copy_from_slice(&(n as u64).to_be_bytes());
            let keys = Keypair::from_seckey_slice(&secp, &secret).expect("it is in range");
            (keys, PublicKey::from_byte_array(keys.x_only_public_key().0.serialize()))
        };
        let people = (0..PEOPLE).map(person).collect();
        Self { secp, people, random: Rand64::new(seed()), notes: Vec::new() }
    }
}

impl World {
    fn below(&mut self, bound: usize) -> usize {
        self.random.rand_range(0..bound as u64) as usize
    }

    /// From `low` to `high`, as likely within one power of ten as within any other.
    fn skewed(&mut self, low: usize, high: usize) -> usize {
        (low as f64 * (high as f64 / low as f64).powf(self.random.rand_float())) as usize
    }

    fn person(&mut self) -> usize {
        self.skewed(1, PEOPLE) - 1
    }

    fn some_of(&mut self, people: std::ops::Range<usize>, count: usize) -> Vec<PublicKey> {
        let mut people: Vec<_> = people.collect();
        let mut draw = |_| {
            let at = self.below(people.len());
            self.people[people.swap_remove(at)].1
        };
        (0..count).map(&mut draw).collect()
    }

    fn feed(&mut self, from: usize) -> Filter {
        let authors = self.some_of(from..PEOPLE, 1_000);
        Filter::new().authors(authors).kinds([Kind::TextNote, Kind::Repost]).limit(100)
    }

    /// The `n`th word is about `n` times rarer than the first.
    fn search(&mut self, words: std::ops::Range<usize>, limit: usize) -> Filter {
        let word = words.start + self.below(words.len());
        Filter::new().kind(Kind::TextNote).search(format!("w{word:x}")).limit(limit)
    }

    fn profile(&mut self) -> String {
        let (name, about) = (self.text(1, 12), self.text(20, 500));
        let picture = format!("https://images.example/{:x}.jpg", self.random.rand_u64());
        serde_json::json!({ "name": name, "about": about, "picture": picture }).to_string()
    }

    fn text(&mut self, low: usize, high: usize) -> String {
        let (length, mut text) = (self.skewed(low, high), String::new());
        while text.len() < length {
            text += &format!("w{:x} ", self.skewed(1, WORDS));
        }
        text
    }

    fn mention(&mut self) -> Tag {
        let person = self.person();
        Tag::public_key(self.people[person].1)
    }

    fn reference(&mut self) -> Vec<Tag> {
        let back = self.below(self.notes.len().min(RECENT_NOTES));
        let (id, author) = self.notes[self.notes.len() - 1 - back];
        vec![Tag::event(id), Tag::public_key(self.people[author].1)]
    }

    fn event(&mut self, n: usize) -> Event {
        let author = if n < PEOPLE { n } else { self.person() };
        let (kind, tags, content) = match self.below(1_000) {
            share if n < PEOPLE || share < 20 => (0, vec![], self.profile()),
            share if self.notes.is_empty() || share < 220 => (1, vec![], self.text(20, 1_000)),
            220..280 => (1, vec![Tag::hashtag(self.text(1, 2).trim())], self.text(20, 1_000)),
            280..480 => (1, self.reference(), self.text(10, 400)),
            480..830 => (7, self.reference(), "+".into()),
            830..910 => (6, self.reference(), String::new()),
            910..988 => (4, vec![self.mention()], self.text(60, 1_000)),
            988..998 => (30_023, vec![Tag::identifier(n.to_string())], self.text(500, 20_000)),
            _ => (3, (0..self.skewed(10, 1_000)).map(|_| self.mention()).collect(), String::new()),
        };
        let (keys, key) = self.people[author];
        let (at, kind) = (Timestamp::from_secs(START + n as u64 / 5), Kind::from_u16(kind));
        let id = UnsignedEvent::new(key, at, kind, tags.clone(), &content).compute_id();
        let signature = self.secp.sign_schnorr_no_aux_rand(id.as_bytes(), &keys).to_byte_array();
        if kind == Kind::TextNote {
            self.notes.push((id, author));
        }
        Event::new(id, key, at, kind, tags, content, Signature::from_byte_array(signature))
    }
}

/// Writes the first `count` events into a file, one to a line, unless it is there.
pub fn generate(directory: &Path, count: usize) -> Result<PathBuf> {
    fs::create_dir_all(directory)?;
    let path = directory.join(format!("{count}-{}.jsonl", seed()));
    if !path.exists() {
        let draft = path.with_extension("new");
        let (mut world, mut file) = (World::default(), BufWriter::new(File::create(&draft)?));
        (0..count).try_for_each(|n| writeln!(file, "{}", world.event(n).as_json()))?;
        file.flush()?;
        fs::rename(draft, &path)?;
    }
    Ok(path)
}

/// The IDs of one in twenty of the first `count` events, as far as they are notes.
pub fn sample_notes(path: &Path, count: usize) -> Result<Vec<EventId>> {
    let mut notes = Vec::new();
    for line in BufReader::new(File::open(path)?).lines().take(count).step_by(20) {
        let event = Event::from_json(line?)?;
        notes.extend((event.kind == Kind::TextNote).then_some(event.id));
    }
    Ok(notes)
}

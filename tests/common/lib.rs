//! What the tests, fuzz targets and benchmarks share: signed events, a clock, plain models and rigs.

pub mod counting;
pub mod database;
pub mod databases;
#[cfg(feature = "disk")]
pub mod disk_rig;
#[cfg(feature = "gateway")]
pub mod gateway;
#[cfg(feature = "joining-targets")]
pub mod joining_targets;
pub mod mesh_rig;
pub mod mixed;
pub mod naive;
#[cfg(feature = "nodes")]
pub mod nodes;
#[cfg(feature = "nodes")]
pub mod operator;
pub mod outside;
#[cfg(feature = "pods")]
pub mod pods;
#[cfg(feature = "postgres")]
mod postgres_rig;
pub mod process;
#[cfg(feature = "sim")]
pub mod relay_world;
pub mod replay_fixtures;
pub mod runner;
#[cfg(feature = "sim")]
pub mod scripted;
pub mod small_disk;
pub mod stepper;
#[cfg(feature = "targets")]
pub mod targets;
pub mod tokens;

use std::sync::LazyLock;
use std::time::Duration;

use nostr_sansio::nostr::event::{Signature, Tag, UnsignedEvent};
use nostr_sansio::{Event, Filter, Kind, Now, PublicKey, Timestamp, VerifiedEvent};
use secp256k1::{All, Keypair, Secp256k1};

pub static SECP: LazyLock<Secp256k1<All>> = LazyLock::new(Secp256k1::new);

/// The Unix time at which test clocks start. The outside data's expired events expired before it.
pub const EPOCH: u64 = 1_790_000_000;

/// Both clocks, this many milliseconds into a test.
pub fn at_ms(ms: u64) -> Now {
    let elapsed = Duration::from_millis(ms);
    Now::new(elapsed, Duration::from_secs(EPOCH) + elapsed)
}

pub fn keypair(author: u64) -> Keypair {
    let mut secret = [1; 32];
    secret[24..].copy_from_slice(&author.to_be_bytes());
    Keypair::from_seckey_slice(&SECP, &secret).unwrap()
}

pub fn public_key(author: u64) -> PublicKey {
    PublicKey::from_byte_array(keypair(author).x_only_public_key().0.serialize())
}

/// Signs an event. The `nostr` crate computes the ID, so that our own hashing is put to the test.
pub fn sign(author: u64, kind: u16, created_at: u64, tags: &[&[&str]], content: &str) -> Event {
    let keys = keypair(author);
    let author = PublicKey::from_byte_array(keys.x_only_public_key().0.serialize());
    let (created_at, kind) = (Timestamp::from_secs(created_at), Kind::from_u16(kind));
    let tags: Vec<Tag> = tags.iter().map(|tag| Tag::parse(tag.iter().copied()).unwrap()).collect();
    let id = UnsignedEvent::new(author, created_at, kind, tags.clone(), content).compute_id();
    let signature = SECP.sign_schnorr_no_aux_rand(id.as_bytes(), &keys).to_byte_array();
    Event::new(id, author, created_at, kind, tags, content, Signature::from_byte_array(signature))
}

pub fn event(
    author: u64,
    kind: u16,
    created_at: u64,
    tags: &[&[&str]],
    content: &str,
) -> VerifiedEvent {
    sign(author, kind, created_at, tags, content).try_into().unwrap()
}

/// The `n`th of an endless series of distinct text notes.
pub fn note(n: u64) -> VerifiedEvent {
    event(0, 1, EPOCH, &[], &format!("note {n}"))
}

/// The `n`th of a series of text notes whose canonical JSON is exactly `size` bytes.
pub fn sized_note(n: u64, size: usize) -> VerifiedEvent {
    let label = n.to_string();
    let padding = ".".repeat(size - 342 - label.len());
    let note = event(0, 1, EPOCH, &[], &(label + &padding));
    assert_eq!(note.size(), size);
    note
}

pub fn filter(json: &str) -> Filter {
    nostr_sansio::filter::parse_filter(json).unwrap()
}

/// Property-test settings that repeat exactly and write no files.
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(0x6e6f737472),
        failure_persistence: None,
        ..Default::default()
    }
}

/// News of a mesh link, for a provider.
pub fn to_mesh(input: nostr_sansio::mesh::Input) -> nostr_sansio::provider::Input {
    input.try_into().unwrap()
}

//! `heed` beside `redb`, on keys and values of the shapes that the store has.
//!
//!     cargo run --release --bin engines SCRATCH_DIRECTORY

use std::hint::black_box;
use std::ops::Bound::{Included, Unbounded};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result};
use cpu_time::ProcessTime;
use heed::types::Bytes;
use oorandom::Rand64;

const BATCHES: u64 = 100;
const EVENTS_PER_BATCH: u64 = 1_000;
const SEEKS_PER_BATCH: usize = 2_000;
/// How many lists there are of each sort that an event is entered in.
const LISTS: [u64; 8] = [1, 1, 10, 20_000, 20_000, 60_000, 50_000, u64::MAX];
/// What is left of 128 MiB once a transaction has its share.
const REDB_CACHE_BYTES: usize = 96 << 20;
const REDB_TABLE: redb::TableDefinition<&[u8], &[u8]> = redb::TableDefinition::new("all");

fn list(random: &mut Rand64, sort: usize) -> [u8; 8] {
    let number = random.rand_range(0..LISTS[sort]).wrapping_mul(8).wrapping_add(sort as u64 + 1);
    number.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_be_bytes()
}

fn entries(random: &mut Rand64, batch: u64) -> Vec<(Vec<u8>, Vec<u8>)> {
    let mut entries = Vec::new();
    for n in batch * EVENTS_PER_BATCH..(batch + 1) * EVENTS_PER_BATCH {
        let id = [(); 4].map(|()| random.rand_u64().to_be_bytes()).concat();
        entries.push(([&[0xff; 8][..], &n.to_be_bytes(), &id].concat(), vec![1; 450]));
        for sort in 0..LISTS.len() {
            let key = [&list(random, sort)[..], &(!n).to_be_bytes(), &id].concat();
            entries.push((key, vec![1; 8]));
        }
    }
    entries
}

fn timed(total: &mut f64, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let started = ProcessTime::now();
    work().map(|()| *total += started.elapsed().as_secs_f64() * 1e6)
}

fn main() -> Result<()> {
    let scratch = PathBuf::from(env::args().nth(1).context("name a scratch directory")?);
    let directory = scratch.join("engines");
    fs::create_dir_all(&scratch).and_then(|()| fs::create_dir(&directory))?;
    // SAFETY: The directory is new, so nothing else has the file open.
    let lmdb = unsafe { heed::EnvOpenOptions::new().map_size(4 << 30).open(&directory)? };
    let mut txn = lmdb.write_txn()?;
    let table: heed::Database<Bytes, Bytes> = lmdb.create_database(&mut txn, None)?;
    txn.commit()?;
    let redb =
        redb::Builder::new().set_cache_size(REDB_CACHE_BYTES).create(directory.join("redb"))?;

    let (mut random, mut writes, mut seeks) = (Rand64::new(1), [0.0; 2], [0.0; 2]);
    for batch in 0..BATCHES {
        let entries = entries(&mut random, batch);
        timed(&mut writes[0], || {
            let mut txn = lmdb.write_txn()?;
            entries.iter().try_for_each(|(key, value)| table.put(&mut txn, key, value))?;
            Ok(txn.commit()?)
        })?;
        timed(&mut writes[1], || {
            let txn = redb.begin_write()?;
            let mut table = txn.open_table(REDB_TABLE)?;
            entries.iter().try_for_each(|(key, value)| table.insert(&**key, &**value).map(drop))?;
            drop(table);
            Ok(txn.commit()?)
        })?;
    }
    for _ in 0..BATCHES {
        let starts = [(); SEEKS_PER_BATCH].map(|()| list(&mut random, 3));
        timed(&mut seeks[0], || {
            let txn = lmdb.read_txn()?;
            for start in &starts {
                black_box(table.range(&txn, &(Included(&start[..]), Unbounded))?.nth(1));
            }
            Ok(())
        })?;
        timed(&mut seeks[1], || {
            let table = redb.begin_read()?.open_table(REDB_TABLE)?;
            for start in &starts {
                black_box(table.range(&start[..]..)?.nth(1));
            }
            Ok(())
        })?;
    }
    for (side, (name, file)) in [("heed", "data.mdb"), ("redb", "redb")].into_iter().enumerate() {
        let write = writes[side] / (BATCHES * EVENTS_PER_BATCH) as f64;
        let seek = seeks[side] / (BATCHES as usize * SEEKS_PER_BATCH) as f64;
        let mib = fs::metadata(directory.join(file))?.blocks() / 2_048;
        println!("{name}: {write:.1} µs CPU an event, {seek:.2} µs a seek, {mib} MiB");
    }
    Ok(fs::remove_dir_all(directory)?)
}

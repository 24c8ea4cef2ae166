//! The seen-set that is kept in a file, on a file that is only bytes.

use std::collections::BTreeMap;

use nostr_sansio::Timestamp;
use nostr_sansio::replay::{Claim, LogError, LogLoss, LogWrite, Mark, SeenLog};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use common::EPOCH;
use common::replay_fixtures::FRESH;

const HEADER_BYTES: usize = 56;

fn at(secs: u64) -> Timestamp {
    Timestamp::from_secs(EPOCH + secs)
}

fn claim(n: u64) -> Claim {
    Claim::new(n.to_string(), 150)
}

fn load(file: &[u8], secs: u64) -> SeenLog {
    SeenLog::load(file, 10_000, at(secs)).unwrap()
}

fn write(log: &mut SeenLog, file: &mut Vec<u8>) {
    match log.next_write() {
        Some(LogWrite::Replace(bytes)) => *file = bytes,
        Some(LogWrite::Append { offset, records, header }) => {
            assert_eq!(offset, file.len() as u64);
            file.extend(records);
            file[..header.len()].copy_from_slice(&header);
        }
        None => {}
    }
}

/// The file of a new store in which this many keys were set.
fn used_file(keys: u64) -> Vec<u8> {
    let (mut log, mut file) = (SeenLog::missing(10_000, at(0)), Vec::new());
    log.init().unwrap();
    write(&mut log, &mut file);
    for n in 0..keys {
        assert_eq!(log.try_mark(at(0), &claim(n)), Ok(FRESH));
        write(&mut log, &mut file);
    }
    file
}

#[test]
fn a_file_of_format_1_opens() {
    let file = const_hex::decode(concat!(
        "6e6f7374722d7365656e2d7365740d0a0000000000000001",
        "000000000000000000000000000000000000000000000001d8e306e55fe64f3a",
        "5feceb66ffc86f38d952786c6d696c79000000006ab13c17fc4ff0c3c4b50984",
    ));
    let mut log = load(&file.unwrap(), 150);
    assert_eq!(log.try_mark(at(150), &claim(0)), Ok(Mark::Seen));
    assert_eq!(log.try_mark(at(151), &claim(0)), Ok(FRESH));
}

#[test]
fn a_missing_file_is_a_reset_until_it_is_declared_new_which_works_once() {
    let (mut log, mut file) = (SeenLog::missing(10_000, at(5)), Vec::new());
    assert_eq!(log.loss(), Some(LogLoss::Missing));
    write(&mut log, &mut file);
    let mut log = load(&file, 20);
    assert_eq!((log.remembers_since(), log.loss(), log.may_be_new()), (at(5), None, true));

    let mut used = log.clone();
    assert_eq!(used.try_mark(at(20), &claim(0)), Ok(Mark::Fresh { remembers_since: at(5) }));
    write(&mut used, &mut file);
    assert_eq!(load(&file, 1_000).init(), Err(LogError::InUse));

    assert_eq!([log.init(), log.init()], [Ok(()), Err(LogError::InUse)]);
    assert_eq!(load(&used_file(0), 0).init(), Err(LogError::InUse));
}

#[test]
fn any_cut_or_damaged_byte_is_a_reset_and_the_whole_records_are_kept() {
    let file = used_file(3);
    for length in 0..file.len() {
        let mut log = load(&file[..length], 9);
        assert_eq!((log.remembers_since(), log.loss()), (at(9), Some(LogLoss::Damaged)));
        assert_eq!(log.init(), Err(LogError::Damaged));
        let mut rewritten = Vec::new();
        write(&mut log, &mut rewritten);
        assert_eq!(load(&rewritten, 9).init(), Err(LogError::InUse));
    }
    for byte in 0..file.len() {
        let mut damaged = file.clone();
        damaged[byte] ^= 4;
        let loaded = SeenLog::load(&damaged, 10, at(9));
        match byte {
            0..16 => assert_eq!(loaded.unwrap_err(), LogError::NotASeenSet),
            16..24 => assert!(matches!(loaded, Err(LogError::UnknownVersion(_)))),
            _ => {
                let mut log = loaded.unwrap();
                assert_eq!(log.remembers_since(), at(9));
                let kept = (0..3).filter(|&n| log.try_mark(at(9), &claim(n)) == Ok(Mark::Seen));
                assert_eq!(kept.count(), if byte < HEADER_BYTES { 3 } else { 2 });
            }
        }
    }
}

#[test]
fn a_merge_keeps_the_keys_of_both_and_causes_no_wait() {
    for (mut found, kept) in [(used_file(3), 4), (Vec::new(), 2)] {
        let mut log = load(&used_file(1), 0);
        assert_eq!(log.try_mark(at(0), &claim(3)), Ok(FRESH));
        write(&mut log, &mut Vec::new());
        assert_eq!(log.merge(b"my notes", at(5)), Err(LogError::NotASeenSet));
        log.merge(&found, at(5)).unwrap();
        write(&mut log, &mut found);
        let mut log = load(&found, 9);
        let marks = [0, 1, 2, 3, 4].map(|n| log.try_mark(at(9), &claim(n)).unwrap());
        assert_eq!(marks.iter().filter(|mark| **mark == Mark::Seen).count(), kept);
        assert_eq!(marks[4], FRESH);
    }
}

#[test]
fn a_full_set_refuses_and_the_file_does_not_keep_what_has_expired() {
    let mut file = used_file(0);
    let mut log = SeenLog::load(&file, 1_000, at(0)).unwrap();
    for round in 0..10 {
        for n in 0..1_000 {
            assert_eq!(log.try_mark(at(round * 151), &claim(n)), Ok(FRESH));
        }
        assert!(log.try_mark(at(round * 151), &claim(1_000)).is_err());
        write(&mut log, &mut file);
        assert!(file.len() < 8_000 * 32, "{}", file.len());
        assert_eq!(load(&file, round * 151 + 150).try_mark(at(0), &claim(7)), Ok(Mark::Seen));
    }
}

#[test]
fn no_crash_or_failed_write_loses_an_answered_claim_or_causes_a_wait() {
    for seed in 0..50 {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let (mut file, mut answered, mut secs) = (used_file(0), BTreeMap::new(), 0);
        let mut log = load(&file, secs);
        for _ in 0..200 {
            secs += rng.random_range(0..10);
            let keys = [(); 3].map(|()| rng.random_range(0..60));
            let marks = keys.map(|n| log.try_mark(at(secs), &claim(n)).unwrap());
            if rng.random_ratio(1, 5) {
                if let Some(LogWrite::Append { records, .. }) = log.next_write() {
                    file.extend(&records[..rng.random_range(0..=records.len())]);
                }
                if rng.random() {
                    log = load(&file, secs)
                } else {
                    log.write_failed()
                }
                continue;
            }
            write(&mut log, &mut file);
            for (n, mark) in keys.into_iter().zip(marks) {
                if mark != Mark::Seen {
                    assert_eq!(mark, FRESH, "seed {seed}");
                    let earlier = answered.insert(n, secs);
                    assert!(earlier.is_none_or(|then| secs > then + 150), "seed {seed}");
                }
            }
        }
        assert!(answered.len() > 50, "seed {seed}");
    }
}

//! Negentropy. The bytes are read as a message from the other side, and as a recipe for two sets.

use std::collections::BTreeSet;

use nostr_sansio::sync::Set;
use nostr_sansio::{EventId, Timestamp};

const MAX_BYTES: usize = Set::MIN_MESSAGE_BYTES;

type Pair = (Timestamp, EventId);

pub fn sync(data: &[u8]) {
    let (ours, theirs) = recipe(data);
    let sets: [Set; 2] = [&ours, &theirs].map(|pairs| pairs.iter().rev().copied().collect());
    let (ours, theirs) = (ids(&ours), ids(&theirs));

    if let Ok(answer) = sets[0].answer(data, MAX_BYTES) {
        assert!(answer.len() <= MAX_BYTES);
        sets[1].compare(&answer, MAX_BYTES).expect("we read what we write");
    }
    if let Ok(round) = sets[0].compare(data, MAX_BYTES) {
        assert!(round.only_ours.iter().all(|id| ours.contains(id)));
        assert!(round.next.is_none_or(|query| query.len() <= MAX_BYTES));
    }

    let (mut only_ours, mut only_theirs) = (BTreeSet::new(), BTreeSet::new());
    let (mut next, mut rounds) = (Some(sets[0].open()), 0);
    while let Some(query) = next {
        let answer = sets[1].answer(&query, MAX_BYTES).unwrap();
        assert!(query.len().max(answer.len()) <= MAX_BYTES && rounds < 200);
        let round = sets[0].compare(&answer, MAX_BYTES).unwrap();
        only_ours.extend(round.only_ours);
        only_theirs.extend(round.only_theirs);
        (next, rounds) = (round.next, rounds + 1);
    }
    assert_eq!((only_ours, only_theirs), (&ours - &theirs, &theirs - &ours));
}

/// Each byte adds a run of events in one second, to either side or to both.
fn recipe(data: &[u8]) -> (Vec<Pair>, Vec<Pair>) {
    let (mut ours, mut theirs, mut count) = (Vec::new(), Vec::new(), 0_u64);
    for (second, byte) in (0..64).zip(data) {
        for _ in 0..byte / 4 {
            count += 1;
            // Cubes, since Negentropy takes two ranges whose IDs have the same sum to be equal.
            let scrambled =
                count.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29).wrapping_pow(3);
            let id = [scrambled, count, 0, 0].map(u64::to_le_bytes).concat();
            let pair = (Timestamp::from_secs(second / 3), EventId::from_slice(&id).unwrap());
            ours.extend((byte % 4 != 0).then_some(pair));
            theirs.extend((byte % 4 != 1).then_some(pair));
        }
    }
    (ours, theirs)
}

fn ids(pairs: &[Pair]) -> BTreeSet<EventId> {
    pairs.iter().map(|(_, id)| *id).collect()
}

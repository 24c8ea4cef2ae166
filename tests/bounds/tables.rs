//! The bytes that the docs allow for one entry, against the shapes that cost the most.

use nostr_sansio::filter::{SubscriptionLimits, SubscriptionStore};
use nostr_sansio::store::{Config, EventStore, Insertion};
use nostr_sansio::wire::{RecordReader, array};
use nostr_sansio::{Bytes, Filter, Kind, PeerId, PublicKey, Seed, SubscriptionId};

use crate::flood::fake;
use crate::heap::Gauge;
use common::{EPOCH, at_ms, event, note};

#[test]
fn a_unit_of_filter_cost_takes_at_most_96_bytes() {
    let shapes: [fn(u64) -> Vec<Filter>; 5] = [
        |_| vec![Filter::new(); 16],
        |n| vec![Filter::new().authors((0..250).map(|k| PublicKey::from_byte_array(fake(n, k))))],
        |_| vec![Filter::new().kinds((0..250).map(Kind::from_u16))],
        |n| vec![Filter::new().hashtags((0..250).map(|k| format!("{n:15}{k:16}")))],
        |n| vec![Filter::new().hashtag(format!("{n:31}")).identifier(format!("{n:31}")); 16],
    ];
    for shape in shapes {
        let heap = Gauge::start();
        let mut index =
            SubscriptionStore::new(1_024, SubscriptionLimits::default(), Seed::insecure(1))
                .unwrap();
        for n in 0..64 {
            index.subscribe(PeerId(0), SubscriptionId::new(n.to_string()), &shape(n)).unwrap();
        }
        assert!(heap.held() <= 96 * index.stats().cost, "{} {:?}", heap.held(), index.stats());
    }
}

#[test]
fn a_stored_event_takes_at_most_16_times_its_size() {
    let digits: Vec<String> = (b'#'..=b'Z').map(|byte| char::from(byte).to_string()).collect();
    let letters: Vec<String> = ('a'..='z').chain('A'..='Z').map(String::from).collect();
    let tags: Vec<[&str; 2]> =
        letters.iter().flat_map(|name| digits.iter().map(move |value| [&**name, value])).collect();
    let tags: Vec<&[&str]> = tags.iter().map(|tag| &tag[..]).collect();
    let shapes: [(u64, &dyn Fn(u64) -> _); 3] = [
        (200, &note),
        (200, &|n| {
            event(0, 30_000, EPOCH, &[&["d", &n.to_string()], &["expiration", "9999999999"]], "")
        }),
        (4, &|n| event(0, 1, EPOCH + n, &tags, "")),
    ];
    for (count, shape) in shapes {
        let heap = Gauge::start();
        let mut store = EventStore::new(Config::default(), Seed::insecure(1)).unwrap();
        (0..count)
            .for_each(|n| assert_eq!(store.insert(at_ms(0).unix, shape(n)), Ok(Insertion::Stored)));
        let state = store.retained_state();
        assert!(heap.held() <= 16 * state.bytes, "{} {state:?}", heap.held());
    }
}

#[test]
fn reading_an_array_record_takes_at_most_16_mib() {
    let record = format!(r#"["REQ","s"{}]"#, ",{}".repeat(array::MAX_RECORD_BYTES / 3 - 4));
    let heap = Gauge::start();
    assert!(array::Codec::default().decode(record.as_bytes()).is_ok());
    assert!(heap.peak() <= 16 << 20, "{}", heap.peak());
}

#[test]
fn a_partial_record_takes_memory_only_for_the_bytes_that_came() {
    let (mut reader, heap) = (RecordReader::new(usize::MAX), Gauge::start());
    assert_eq!(reader.next_record(&mut Bytes::from_static(&[0xff; 104])), None);
    assert!(heap.peak() <= 200, "{}", heap.peak());
}

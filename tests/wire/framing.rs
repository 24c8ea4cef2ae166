//! Cutting a stream into records.

use nostr_sansio::Bytes;
use nostr_sansio::wire::{RecordReader, WireError, length_prefix};
use proptest::prelude::*;

proptest! {
    #![proptest_config(common::seeded(300))]

    #[test]
    fn any_cuts_give_the_same_records_and_an_oversized_one_loses_only_itself(
        records in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..12), 0..8),
        cuts in prop::collection::vec(1..20usize, 1..8),
    ) {
        let framed = records.iter().flat_map(|record| [&length_prefix(record)[..], record].concat());
        let mut stream: Bytes = framed.collect();
        let (mut reader, mut found) = (RecordReader::new(8), Vec::new());
        let mut cuts = cuts.into_iter().cycle();
        while !stream.is_empty() {
            let mut read = stream.split_to(cuts.next().unwrap().min(stream.len()));
            found.extend(std::iter::from_fn(|| reader.next_record(&mut read)));
            prop_assert!(read.is_empty());
        }
        let expected = records.into_iter().map(|record| match record.len() as u64 {
            bytes @ 9.. => Err(WireError::TooLarge { bytes, limit: 8 }),
            _ => Ok(Bytes::from(record)),
        });
        prop_assert_eq!(found, expected.collect::<Vec<_>>());
    }
}

#[test]
fn an_oversized_length_is_refused_before_any_of_its_bytes_come() {
    let refusal = RecordReader::new(8).next_record(&mut Bytes::from_static(&[0xff; 4]));
    assert_eq!(refusal, Some(Err(WireError::TooLarge { bytes: u32::MAX.into(), limit: 8 })));
}

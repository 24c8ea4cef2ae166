//! Record framing gives the same records however the stream is cut into reads.

use nostr_sansio::Bytes;
use nostr_sansio::wire::{RecordReader, WireError, length_prefix};

/// The first byte is the limit, the next four are the lengths of the reads, and the rest is the stream.
pub fn record(data: &[u8]) {
    let Some((&[limit, ref cuts @ ..], stream)) = data.split_first_chunk::<5>() else { return };
    let expected = split(stream, limit.into());
    for cuts in [&cuts[..], &[0], &[u8::MAX]] {
        let (mut reader, mut found) = (RecordReader::new(limit.into()), Vec::new());
        let (mut rest, mut cuts) = (Bytes::copy_from_slice(stream), cuts.iter().cycle());
        while !rest.is_empty() {
            let mut read = rest.split_to(rest.len().min(usize::from(*cuts.next().unwrap()) + 1));
            found.extend(std::iter::from_fn(|| reader.next_record(&mut read)));
            assert!(read.is_empty());
            assert_eq!(reader.next_record(&mut read), None);
        }
        assert_eq!(found, expected);
    }
}

fn split(mut stream: &[u8], limit: u64) -> Vec<Result<Bytes, WireError>> {
    let mut records = Vec::new();
    while let Some((prefix, rest)) = stream.split_first_chunk() {
        let bytes = u64::from(u32::from_be_bytes(*prefix));
        let parts = rest.split_at_checked(bytes as usize);
        if bytes > limit {
            records.push(Err(WireError::TooLarge { bytes, limit }));
        } else if let Some((record, _)) = parts {
            assert_eq!(length_prefix(record), *prefix);
            records.push(Ok(Bytes::copy_from_slice(record)));
        }
        stream = parts.unwrap_or_default().1;
    }
    records
}

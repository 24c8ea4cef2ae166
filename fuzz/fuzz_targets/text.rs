#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| nostr_sansio_fuzz::text(data));

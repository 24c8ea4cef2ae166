//! Input past a limit of size, nesting, count or rate gets a clear error, and costs next to nothing.

use nostr_sansio::event::{EventError, Field};
use nostr_sansio::relay::server;
use nostr_sansio::replay::{self, BodyHash, Request, Tenant};
use nostr_sansio::wire::{array, compact, envelope, nip01};
use nostr_sansio::{LinkId, Machine, Rate, Seed, VerifiedEvent, filter};

use crate::heap::Gauge;
use common::{at_ms, note};

/// Reads some bytes within a limit of 65,536, and returns the error.
pub type Reader = fn(&[u8]) -> String;

pub const READERS: [(&str, Reader); 5] = [
    ("array", |bytes| array::Codec::new(1 << 16).decode(bytes).unwrap_err().to_string()),
    ("envelope", |bytes| {
        envelope::Codec::default()
            .with_max_record_bytes(1 << 16)
            .decode(bytes)
            .unwrap_err()
            .to_string()
    }),
    ("compact", |bytes| {
        compact::Codec::for_events_up_to(1 << 16).decode(bytes).unwrap_err().to_string()
    }),
    ("to a relay", |bytes| {
        nip01::Codec::new(1 << 16).decode_to_relay(bytes).unwrap_err().to_string()
    }),
    ("to a client", |bytes| {
        nip01::Codec::new(1 << 16).decode_to_client(bytes).unwrap_err().to_string()
    }),
];

#[test]
fn an_oversized_message_is_refused_with_its_size_and_the_limit() {
    let bytes = vec![b'['; 65_537];
    for (name, read) in READERS {
        let (heap, error) = (Gauge::start(), read(&bytes));
        assert!(error.contains("65537") && error.contains("65536"), "{name}: {error}");
        assert!(heap.peak() < 256, "{name}");
    }
}

#[test]
fn an_oversized_header_is_refused_before_it_is_decoded() {
    let tenant = Tenant::new("a".parse().unwrap(), "https://acme.example".parse().unwrap());
    let request =
        Request::new(tenant, "GET", "/", format!("Nostr {}", "A".repeat(1 << 20)), BodyHash::EMPTY);
    let (config, heap) = (replay::Config::default(), Gauge::start());
    let refusal = replay::verify(&config, &request, at_ms(0).unix);
    assert_eq!((refusal, heap.peak()), (Err(replay::Refusal::HeaderTooLarge { limit: 16_384 }), 0));
}

/// A parser that recursed would overflow this test's stack.
#[test]
fn deep_nesting_is_refused_without_recursion() {
    let deep = "[".repeat(30_000) + &"]".repeat(30_000);
    let event = note(0).as_json().replace(r#""tags":[]"#, &format!(r#""tags":{deep}"#));
    let messages = [
        deep.clone(),
        format!(r#"["EVENT",{event}]"#),
        format!(r#"["EVENT","s",{event}]"#),
        format!(r#"["REQ","s",{{"ids":{deep}}}]"#),
        format!(r#"{{"protocol":"nostr.pubsub","version":1,"message":{deep}}}"#),
    ];
    let run = move || {
        assert_eq!(VerifiedEvent::from_json(&event), Err(EventError::Invalid(Field::Tags)));
        assert!(filter::parse_filter(&format!(r#"{{"kinds":{deep}}}"#)).is_err());
        for (message, (name, read)) in
            messages.iter().flat_map(|m| READERS.map(|reader| (m, reader)))
        {
            let (heap, error) = (Gauge::start(), read(message.as_bytes()));
            assert!(error.len() < 256 && heap.peak() < 3 * message.len(), "{name}: {error}");
        }
    };
    std::thread::Builder::new().stack_size(256 << 10).spawn(run).unwrap().join().unwrap();
}

#[test]
fn too_many_filters_or_entries_are_refused_before_any_is_kept() {
    let request = format!(r#"["REQ","s"{}]"#, ",{}".repeat(300_000));
    let want = [&[0x82][..], &[7; 32 * (compact::MAX_BATCH + 1)]].concat();
    let heap = Gauge::start();
    let error = nip01::Codec::new(1 << 20).decode_to_relay(request.as_bytes()).unwrap_err();
    assert_eq!(error.to_string(), "too many filters in one subscription");
    let error = compact::Codec::default().decode(&want).unwrap_err();
    assert_eq!(error.to_string(), "wrong number of elements");
    assert!(heap.peak() < 16 << 10);
}

#[test]
fn a_client_past_its_rate_is_told_so_before_its_signature_is_checked() {
    let mut config = server::Config::default();
    config.request_rate = Rate { burst: 1, per_second: 1 };
    let (mut server, link) = (server::Server::new(config, Seed::insecure(1)).unwrap(), LinkId(1));
    let forged = note(0).as_json().replace(&note(0).signature().to_hex(), &"0".repeat(128));
    let publish =
        server::Input::Received { link, message: format!(r#"["EVENT",{forged}]"#).into() };
    assert_eq!(server.handle_input(at_ms(0), server::Input::LinkUp { link }), []);
    for (ms, reason) in [(0, "invalid: the signature"), (999, "rate-limited:"), (1_000, "invalid:")]
    {
        let actions = server.handle_input(at_ms(ms), publish.clone());
        let says =
            |a: &_| matches!(a, server::Action::Send { message, .. } if message.contains(reason));
        assert!(actions.iter().any(says), "{actions:?}");
    }
}

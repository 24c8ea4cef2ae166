//! The stateless checks, and the client's side.

use base64::prelude::*;
use nostr_sansio::event::{EventError, Field};
use nostr_sansio::replay::{
    AuthTag, BodyHash, CommunityId, Config, Origin, Refusal, Request, Token, authorization_header,
    nip98_replay_key, verify,
};
use nostr_sansio::{Timestamp, VerifiedEvent};
use proptest::prelude::*;
use sha2::{Digest, Sha256};

use common::replay_fixtures::*;
use common::{self, EPOCH};

const NOW: Timestamp = Timestamp::from_secs(EPOCH);

fn check(request: &Request) -> Result<VerifiedEvent, Refusal> {
    verify(&Config::default(), request, NOW)
}

fn refusal(header: impl AsRef<[u8]>) -> Refusal {
    let refusal = check(&get(header)).unwrap_err();
    assert_eq!((refusal.http_status(), refusal.retry_after_secs()), (401, None));
    refusal
}

#[test]
fn every_spelling_of_a_header_has_the_same_key() {
    // The content makes the two alphabets differ, and the white space makes padding necessary.
    let event = common::event(1, 27235, EPOCH, &[&["u", URL], &["method", "get"]], "???>>>~~~");
    let json = format!("{}{}", event.as_json(), " ".repeat(4 - event.size() % 3));
    let engines =
        [BASE64_STANDARD, BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE, BASE64_URL_SAFE_NO_PAD];
    let tokens = std::collections::BTreeSet::from(engines.map(|engine| engine.encode(&json)));
    assert_eq!(tokens.len(), 4);
    let acme = "acme".parse().unwrap();
    for token in tokens {
        for scheme in ["Nostr ", "nostr ", "NOSTR ", " Nostr   "] {
            let id = check(&get(format!("{scheme}{token}"))).unwrap().id();
            assert_eq!(nip98_replay_key(&acme, &id), format!("buzz:acme:nip98:{}", event.id()));
        }
    }
    let plain = authorization_header(&event);
    let shouted = forge(plain, "id", event.id().to_hex().to_uppercase());
    assert_eq!(check(&get(shouted)).unwrap().id(), event.id());
}

#[test]
fn the_example_in_nip_98_is_refused() {
    let example = |url_tag: &str| {
        let event = serde_json::json!({
            "id": "fe964e758903360f28d8424d092da8494ed207cba823110be3a57dfe4b578734",
            "pubkey": "63fe6318dc58583cfe16810f86dd09e18bfd76aabc24a0081ce2856f330504ed",
            "content": "",
            "kind": 27235,
            "created_at": 1682327852,
            "tags": [[url_tag, "https://api.snort.social/api/v1/n5sp/list"], ["method", "GET"]],
            "sig": "5ed9d8ec958bc854f997bdc24ac337d005af372324747efe4a00e24f4c30437f\
                    f4dd8308684bed467d9d6be3e5a517bb43b1732cc7d33949a3aaf86705c22184",
        });
        event.to_string()
    };
    let check = |json: String| {
        let (tenant, header) = (tenant("snort", "https://api.snort.social"), encode(json));
        let request = Request::new(tenant, "GET", "/api/v1/n5sp/list", header, BodyHash::EMPTY);
        verify(&Config::default(), &request, Timestamp::from_secs(1682327852))
    };
    assert_eq!(check(example("u")), Err(Refusal::InvalidEvent(EventError::WrongId)));
    // This is the event that was signed.
    assert!(VerifiedEvent::from_json(example("url")).is_ok());
    assert_eq!(check(example("url")), Err(Refusal::MissingTag(AuthTag::Url)));
}

#[test]
fn a_malformed_header_is_refused_with_its_cause() {
    let good = header(&[&["u", URL], &["method", "GET"]]);
    let invalid = Refusal::InvalidEvent;
    let note = common::event(1, 1, EPOCH, &[&["u", URL], &["method", "GET"]], "");
    for (header, expected) in [
        (String::new(), Refusal::MissingHeader),
        ("Nostr".into(), Refusal::WrongScheme),
        (good.replace("Nostr ", "Bearer "), Refusal::WrongScheme),
        (good.replace("Nostr ", "Nostr"), Refusal::WrongScheme),
        ("Nostr é!".into(), Refusal::NotBase64),
        (encode([0xff, 0xfe]), Refusal::NotJson),
        (encode(r#""<script>""#), Refusal::NotJson),
        (encode("[".repeat(9_000)), Refusal::NotJson),
        (encode("{}"), invalid(EventError::Missing(Field::Id))),
        (forge(&good, "kind", 27235 + 65536), invalid(EventError::Invalid(Field::Kind))),
        (forge(&good, "content", "x"), invalid(EventError::WrongId)),
        (forge(&good, "sig", "11".repeat(64)), invalid(EventError::BadSignature)),
        (authorization_header(&note), Refusal::WrongKind),
    ] {
        assert_eq!(refusal(&header), expected, "{header}");
    }
}

#[test]
fn a_header_over_the_limit_is_refused_before_it_is_decoded() {
    assert_eq!(refusal(format!("Nostr {}", "!".repeat(16_378))), Refusal::NotBase64);
    let too_large = Refusal::HeaderTooLarge { limit: 16_384 };
    assert_eq!(refusal(format!("Nostr {}", "!".repeat(16_379))), too_large);
}

#[test]
fn the_window_is_inclusive_and_each_side_is_settable() {
    let lopsided = config(|c| (c.past_tolerance_secs, c.future_tolerance_secs) = (90, 0));
    for (config, past, future) in [(Config::default(), 60, 60), (lopsided, 90, 0)] {
        let at = |date| verify(&config, &signed_get(0, date), NOW).map(drop);
        assert_eq!([at(EPOCH - past), at(EPOCH + future)], [Ok(()), Ok(())]);
        for date in [EPOCH - past - 1, 0] {
            assert_eq!(at(date), Err(Refusal::Expired));
        }
        for date in [EPOCH + future + 1, u64::MAX] {
            assert_eq!(at(date), Err(Refusal::FromTheFuture));
        }
    }
}

#[test]
fn the_url_is_exact_apart_from_case_of_scheme_and_host_and_a_default_port() {
    let with_url = |url: &str| header(&[&["u", url], &["method", "GET"]]);
    for url in [URL, "HTTPS://ACME.Example/q?x=1", "https://acme.example:443/q?x=1"] {
        assert!(check(&get(with_url(url))).is_ok(), "{url}");
    }
    for url in [
        "https://acme.example/q",
        "https://acme.example/q/?x=1",
        "https://acme.example/Q?x=1",
        "https://acme.example/%71?x=1",
        "https://acme.example/./q?x=1",
        "https://acme.example/q?x=1#top",
        "https://acme.example/q?x=1&y=2",
        "https://acme.example:80/q?x=1",
        "https://acme.example:4430/q?x=1",
        "https://acme.example.evil.example/q?x=1",
        "https://user@acme.example/q?x=1",
        "http://acme.example/q?x=1",
        "http://127.0.0.1:3001/q?x=1",
        "/q?x=1",
        "",
    ] {
        assert_eq!(refusal(with_url(url)), Refusal::Mismatch(AuthTag::Url), "{url}");
    }
    let said = Refusal::Mismatch(AuthTag::Url).to_string();
    assert_eq!(said, "the token's `u` tag does not match the request");
}

#[test]
fn a_missing_or_repeated_tag_is_named() {
    let empty = const_hex::encode(Sha256::digest([]));
    let (u, method, payload) = (&["u", URL][..], &["method", "GET"][..], &["payload", &empty][..]);
    assert!(check(&get(header(&[u, method, payload]))).is_ok());
    for (tags, expected) in [
        (&[&["url", URL], method][..], "the token needs a `u` tag with a value"),
        (&[&["u"], method], "the token needs a `u` tag with a value"),
        (&[u], "the token needs a `method` tag with a value"),
        (&[u, method, &["payload"]], "the token needs a `payload` tag with a value"),
        (&[u, method, u], "the token has more than one `u` tag"),
        (&[u, method, method], "the token has more than one `method` tag"),
        (&[u, method, payload, payload], "the token has more than one `payload` tag"),
    ] {
        assert_eq!(refusal(header(tags)).to_string(), expected);
    }
}

#[test]
fn any_method_works_and_must_match() {
    for method in ["POST", "DELETE", "HEAD", "OPTIONS", "PROPFIND"] {
        let mut request = get(header(&[&["u", URL], &["method", &method.to_lowercase()]]));
        assert_eq!(check(&request), Err(Refusal::Mismatch(AuthTag::Method)));
        request.method = method.into();
        assert!(check(&request).is_ok());
    }
}

#[test]
fn the_payload_is_the_hash_of_the_bodys_own_bytes() {
    let body = r#"{ "a": 1 }"#;
    let digest: [u8; 32] = Sha256::digest(body).into();
    assert_eq!(BodyHash::of(body), BodyHash::from_sha256(digest));
    assert_eq!(BodyHash::of(""), BodyHash::EMPTY);

    let lenient = config(|config| config.require_payload = false);
    let check = |config: &Config, tag: &[&str], body: &str| {
        let mut request = get(header(&[&["u", URL], &["method", "GET"], tag]));
        request.body = BodyHash::of(body);
        verify(config, &request, NOW).map(drop)
    };
    let (hex, mismatch) = (const_hex::encode(digest), Err(Refusal::Mismatch(AuthTag::Payload)));
    for config in [&Config::default(), &lenient] {
        assert_eq!(check(config, &["payload", &hex], body), Ok(()));
        assert_eq!(check(config, &["payload", &hex.to_uppercase()], body), Ok(()));
        assert_eq!(check(config, &["payload", &hex], r#"{"a":1}"#), mismatch);
        assert_eq!(check(config, &["payload", &hex], ""), mismatch);
        assert_eq!(check(config, &["payload", "not hex"], body), mismatch);
    }
    assert_eq!(check(&Config::default(), &["t"], body), Err(Refusal::MissingTag(AuthTag::Payload)));
    assert_eq!(check(&lenient, &["t"], body), Ok(()));
}

#[test]
fn our_tokens_carry_a_nonce_and_an_outside_signer_can_sign_them() {
    let ids = [1, 2].map(|nonce| check(&signed_get(nonce, EPOCH)).unwrap().id());
    assert_ne!(ids[0], ids[1]);

    let token = Token::new("GET", URL, NOW, [0xab; 16]);
    let unsigned = token.into_unsigned(common::public_key(1));
    let id = unsigned.compute_id();
    let signature = common::SECP.sign_schnorr_no_aux_rand(id.as_bytes(), &common::keypair(1));
    let event = unsigned.add_signature(signature.to_string().parse().unwrap()).unwrap();
    let header = authorization_header(&event.try_into().unwrap());
    assert_eq!(header, token.sign(&common::keypair(1).secret_key().into()));
    let tags = serde_json::json!([["u", URL], ["method", "GET"], ["nonce", "ab".repeat(16)]]);
    assert_eq!(decode(header)["tags"], tags);
}

#[test]
fn communities_and_origins_are_validated() {
    for good in ["a", "acme.example", "0b9e3c1a-77aa-4c0e-9d3e-2f1d5b6a7c88", &"a".repeat(253)] {
        assert_eq!(good.parse::<CommunityId>().unwrap().as_str(), good);
    }
    for bad in ["", "Acme", "a:b", "a b", "{a}", "é", "a\n", &"a".repeat(254)] {
        assert!(bad.parse::<CommunityId>().is_err(), "{bad:?}");
    }
    for (text, kept) in [
        ("HTTPS://Acme.Example:443/", "https://acme.example"),
        ("http://acme.example:443", "http://acme.example:443"),
        ("http://[::1]:3000", "http://[::1]:3000"),
    ] {
        assert_eq!(text.parse::<Origin>().unwrap().as_str(), kept);
    }
    for bad in ["a.example", "wss://a.example", "https://a.example/x", "https://u@a.example", ""] {
        assert!(bad.parse::<Origin>().is_err(), "{bad:?}");
    }
}

proptest! {
    #![proptest_config(common::seeded(256))]

    #[test]
    fn damage_never_makes_another_token(at in 0..400_usize, byte: u8) {
        let real = signed_get(0, EPOCH);
        let mut json = decode(&real.authorization).to_string().into_bytes();
        json[at] = byte;
        match check(&get(encode(json))) {
            Ok(event) => prop_assert_eq!(Ok(event), check(&real)),
            Err(refusal) => prop_assert_eq!(refusal.http_status(), 401),
        }
    }
}

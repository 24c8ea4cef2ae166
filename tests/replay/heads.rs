//! Tokens that are judged before their bodies, tenants under a path, and a store that may be new.

use nostr_sansio::replay::{
    AuthTag, BodyCheck, BodyHash, Config, Input, Refusal, Request, Tenant, TenantError, UnreadBody,
    verify,
};
use nostr_sansio::{Machine, Timestamp};
use sha2::{Digest, Sha256};

use common::replay_fixtures::*;
use common::{EPOCH, at_ms};

const NOW: Timestamp = Timestamp::from_secs(EPOCH);

#[test]
fn a_head_is_refused_if_no_body_could_match_and_the_body_is_checked_afterwards() {
    let hex = const_hex::encode(Sha256::digest("a pen"));
    let (signed, malformed, absent) = (["payload", &hex], ["payload", "x"], ["t", "x"]);
    let (strict, lenient) = (Config::default(), config(|it| it.require_payload = false));
    let (mismatch, missing) = (Refusal::Mismatch, Refusal::MissingTag);
    let on_head = |refusal: fn(AuthTag) -> Refusal| Err(refusal(AuthTag::Payload));
    let on_body = |refusal: fn(AuthTag) -> Refusal| Ok(Err(refusal(AuthTag::Payload)));
    for (config, tag, unread, body, expected) in [
        (&strict, signed, UnreadBody::NotEmpty, "a pen", Ok(Ok(()))),
        (&strict, signed, UnreadBody::NotEmpty, "a yacht", on_body(mismatch)),
        (&lenient, signed, UnreadBody::MaybeEmpty, "", on_body(mismatch)),
        (&lenient, malformed, UnreadBody::MaybeEmpty, "", on_head(mismatch)),
        (&strict, absent, UnreadBody::NotEmpty, "a pen", on_head(missing)),
        (&strict, absent, UnreadBody::MaybeEmpty, "a pen", on_body(missing)),
        (&strict, absent, UnreadBody::MaybeEmpty, "", Ok(Ok(()))),
        (&lenient, absent, UnreadBody::NotEmpty, "a pen", Ok(Ok(()))),
    ] {
        let header = header(&[&["u", URL], &["method", "PUT"], &tag]);
        let head = Request::from_head(tenant("acme", ORIGIN), "PUT", "/q?x=1", header, unread);
        let verdict = verify(config, &head, NOW).map(|token| {
            let mut check = BodyCheck::new(config, &token)?;
            for chunk in body.as_bytes().chunks(2) {
                // An error that is dropped here must still fail the whole.
                _ = check.update(chunk);
            }
            check.finish()
        });
        assert_eq!(verdict, expected, "{tag:?} {unread:?} {body:?}");
    }
}

#[test]
fn a_tenant_under_a_path_admits_the_urls_that_a_proxy_turns_into_the_target() {
    for public_url in ["https://acme.example/api", "HTTPS://acme.example:443/api/"] {
        let tenant = Tenant::at("acme".parse().unwrap(), public_url).unwrap();
        for (signed, target, is_valid) in [
            ("/api/me?x=1", "/me?x=1", true),
            ("/api/api/me", "/api/me", true),
            ("/api/", "/", true),
            ("/api", "/", true),
            ("/api?x=1", "/?x=1", true),
            ("/me", "/me", false),
            ("/api/me", "/api/me", false),
            ("/API/me", "/me", false),
            ("/apiary", "/ary", false),
            ("/api*", "*", false),
            ("/other/me", "/me", false),
        ] {
            let header = header(&[&["u", &format!("{ORIGIN}{signed}")], &["method", "GET"]]);
            let request = Request::new(tenant.clone(), "GET", target, header, BodyHash::EMPTY);
            let expected = if is_valid { Ok(()) } else { Err(Refusal::Mismatch(AuthTag::Url)) };
            assert_eq!(verify(&Config::default(), &request, NOW).map(drop), expected, "{signed}");
        }
    }
    let at = |url| Tenant::at("acme".parse().unwrap(), url);
    assert_eq!(at("https://acme.example/"), Ok(tenant("acme", ORIGIN)));
    for url in ["acme.example/api", "ftp://a/b", "https://a/b?c", "https://a/#", "https://a@a/b"] {
        assert_eq!(at(url), Err(TenantError::PublicUrl), "{url}");
    }
}

#[test]
fn the_wait_for_a_store_that_may_be_new_can_be_ended_and_that_after_a_reset_cannot() {
    let mut guard = guard(Config::default());
    let mut readiness_after = |input| {
        assert_eq!(guard.handle_input(at_ms(0), input), []);
        [0, 90].map(|secs| guard.readiness(NOW + secs))
    };
    let [doubt, no_doubt] = [Some(NOW), None].map(|since| Input::StoreMayBeNew { since });
    let unproven = Refusal::StoreMayBeNew { retry_after_secs: 90 };
    assert_eq!((unproven.http_status(), unproven.to_string().contains("`init`")), (503, true));
    assert_eq!(readiness_after(doubt), [Err(unproven), Ok(())]);
    assert_eq!(readiness_after(no_doubt.clone()), [Ok(()), Ok(())]);

    let reset = [Err(Refusal::StoreReset { retry_after_secs: 90 }), Ok(())];
    assert_eq!(readiness_after(Input::StoreReset { at: NOW }), reset);
    assert_eq!(readiness_after(no_doubt), reset);
}

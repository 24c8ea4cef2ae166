//! NIP-42, protected events and private kinds.

use nostr_sansio::filter::Audience;
use serde_json::{Value, json};

use super::*;
use common::public_key;

const URL: &str = "wss://relay.example.com/dm";

fn private(config: &mut Config) {
    config.auth_url = Some(URL.parse().unwrap());
}

impl Desk {
    /// Connects anew, and returns the challenge.
    fn reconnect(&mut self, link: LinkId) -> String {
        self.input(Input::LinkDown { link });
        assert_eq!(self.input(Input::LinkUp { link }), []);
        let replies = sent(self.say(link, r#"["REQ","s",{"kinds":[4]}]"#));
        let (name, challenge): (String, String) = serde_json::from_str(&replies[0]).unwrap();
        assert_eq!(name, "AUTH");
        challenge
    }

    /// The reason of the `OK`, which is empty just if it is `true`.
    fn prove(&mut self, link: LinkId, proof: &VerifiedEvent) -> String {
        let replies = sent(self.say(link, &format!(r#"["AUTH",{}]"#, proof.as_json())));
        let ok: Value = serde_json::from_str(&replies[0]).unwrap();
        assert_eq!((&ok[1], &ok[2]), (&json!(proof.id()), &json!(ok[3] == "")));
        ok[3].as_str().unwrap().into()
    }

    fn log_in(&mut self, link: LinkId, author: u64) {
        let challenge = self.reconnect(link);
        assert_eq!(self.prove(link, &proof(author, URL, &challenge)), "");
    }

    fn refusal(&mut self, event: &VerifiedEvent) -> Option<String> {
        match &self.say(A, &publish(event))[..] {
            [Action::Publish { .. }] => None,
            [.., Action::Send { message, .. }] => {
                Some(serde_json::from_str::<Value>(message).unwrap()[3].as_str()?.into())
            }
            other => panic!("{other:?}"),
        }
    }
}

fn proof(author: u64, url: &str, challenge: &str) -> VerifiedEvent {
    event(author, 22242, EPOCH, &[&["relay", url], &["challenge", challenge]], "")
}

fn message(from: u64, to: u64) -> VerifiedEvent {
    event(from, 4, EPOCH, &[&["p", &public_key(9).to_hex()], &["p", &public_key(to).to_hex()]], "")
}

#[test]
fn auth_is_off_by_default_and_private_kinds_need_it() {
    let mut desk = Desk::new(|_| {});
    assert!(desk.input(Input::LinkUp { link: LinkId(3) }).is_empty());
    assert_eq!(desk.prove(A, &proof(1, URL, "")), "invalid: this relay has sent no challenge");
    assert!(sent(desk.say(A, r#"["REQ","s",{"kinds":[4]}]"#))[0].contains("restricted: "));
    let request = desk.req(A, "{}");
    assert_eq!(desk.stored(request, vec![message(1, 2)]), [FINISH]);

    let mut config = Config::default();
    config.private_kinds.insert(Kind::GiftWrap);
    assert_eq!(Server::new(config, Seed::insecure(1)).unwrap_err().field(), "private_kinds");
}

#[test]
fn a_proof_must_be_for_this_connection_this_relay_and_now() {
    let mut desk = Desk::new(private);
    let (earlier, other, own) = (desk.reconnect(A), desk.reconnect(B), desk.reconnect(A));
    let tags: &[&[&str]] = &[&["relay", URL], &["challenge", &own]];
    for (bad, why) in [
        (proof(1, URL, &earlier), "challenge"),
        (proof(1, URL, &other), "challenge"),
        (event(1, 22242, EPOCH, &tags[..1], ""), "challenge"),
        (event(1, 22242, EPOCH, &tags[1..], ""), "`relay` tag"),
        (proof(1, "wss://relay.example.com.example.org/dm", &own), "--url"),
        (proof(1, "wss://relay.example.com:444/dm", &own), "--url"),
        (proof(1, "wss://relay.example.com", &own), "--url"),
        (event(1, 1, EPOCH, tags, ""), "kind"),
        (event(1, 22242, EPOCH - 601, tags, ""), "dated"),
        (event(1, 22242, EPOCH + 601, tags, ""), "dated"),
    ] {
        let reason = desk.prove(A, &bad);
        assert!(reason.starts_with("invalid: ") && reason.contains(why), "{reason}");
    }
    let forged =
        proof(1, URL, &own).as_json().replace(&public_key(1).to_hex(), &public_key(2).to_hex());
    assert!(sent(desk.say(A, &format!(r#"["AUTH",{forged}]"#)))[0].contains("false"));
    assert!(sent(desk.say(A, r#"["REQ","s",{"kinds":[4]}]"#))[0].contains("auth-required: "));

    for key in 0..16 {
        assert_eq!(desk.prove(A, &proof(key, "wss://Relay.Example.com:443/dm/", &own)), "");
    }
    assert!(desk.prove(A, &proof(16, URL, &own)).starts_with("restricted: "));
}

#[test]
fn any_name_for_loopback_will_do() {
    let mut desk = Desk::new(|config| config.auth_url = "ws://127.0.0.1:7777".parse().ok());
    let challenge = desk.reconnect(A);
    assert_ne!(desk.prove(A, &proof(1, "ws://localhost:7778", &challenge)), "");
    assert_eq!(desk.prove(A, &proof(1, "ws://localhost:7777/", &challenge)), "");
}

#[test]
fn only_its_author_publishes_a_protected_event_and_anyone_reads_it() {
    let mut desk = Desk::new(private);
    let protected = event(1, 1, EPOCH, &[&["-"]], "");
    assert!(desk.refusal(&protected).unwrap().starts_with("auth-required: "));
    desk.log_in(A, 2);
    assert!(desk.refusal(&protected).unwrap().starts_with("restricted: "));
    desk.log_in(A, 1);
    assert_eq!(desk.refusal(&protected), None);
    assert!(desk.refusal(&proof(1, URL, "")).unwrap().starts_with("blocked: "));
    let request = desk.req(B, r#"{"kinds":[1]}"#);
    assert_eq!(
        desk.stored(request, vec![protected.clone()]),
        [delivery(&protected), FINISH.into()]
    );
}

#[test]
fn a_repost_that_embeds_a_protected_event_is_refused() {
    let mut desk = Desk::new(|_| {});
    let protected = event(1, 1, EPOCH, &[&["t", "x"], &["-"]], "");
    let respelt = protected.as_json().replace(r#"["-"]"#, r#"[ "\u002d" ]"#);
    let lookalike = event(1, 1, EPOCH, &[&["t", "-"]], r#"["-"]"#);
    for (kind, content, is_refused) in [
        (6, protected.as_json(), true),
        (16, protected.as_json(), true),
        (6, &respelt, true),
        (6, r#"{"tags":[7,["-"]],"tags":[]}"#, true),
        (6, lookalike.as_json(), false),
        (6, "", false),
        (1, protected.as_json(), false),
    ] {
        let expected =
            is_refused.then(|| "blocked: a repost must not embed a protected event".into());
        assert_eq!(desk.refusal(&event(2, kind, EPOCH, &[], content)), expected, "{content}");
    }
}

#[test]
fn the_cap_on_tags_holds_for_new_events_only() {
    let mut desk = Desk::new(|_| {});
    let [at_cap, over] =
        [10_000, 10_001].map(|n| event(1, 3, EPOCH, &vec![&["t", "x"][..]; n], ""));
    assert_eq!(desk.refusal(&at_cap), None);
    assert_eq!(desk.refusal(&over).unwrap(), "invalid: an event has at most 10000 tags");
    let request = desk.req(A, "{}");
    assert!(desk.stored(request, vec![over.clone()])[0] == delivery(&over));
}

#[test]
fn private_kinds_go_to_their_author_and_recipients_stored_or_live() {
    let mut desk = Desk::new(private);
    desk.log_in(A, 1);
    let actions = desk.say(A, r#"["REQ","s",{"kinds":[4]}]"#);
    let [_, Action::Query { request, audience, .. }] = &actions[..] else { panic!() };
    assert_eq!(*audience, Audience::client([], [public_key(1)]));
    assert!(desk.live(message(4, 5)).is_empty());
    let answer = desk.stored(*request, vec![message(1, 2), message(2, 3)]);
    assert_eq!(answer, [delivery(&message(1, 2)), FINISH.into()]);

    desk.req(B, r#"{"limit":0}"#);
    assert_eq!(desk.live(message(2, 1)), [delivery(&message(2, 1))]);
    assert!(desk.live(message(3, 2)).is_empty());
}

#[test]
fn an_anonymous_client_is_told_to_authenticate_whether_or_not_anything_is_hidden() {
    let mut desk = Desk::new(private);
    let closed = sent(desk.say(A, r#"["REQ","s",{"kinds":[4]},{"kinds":[1059]}]"#));
    assert!(closed[0].starts_with(r#"["AUTH","#));
    assert!(closed[1].starts_with(r#"["CLOSED","s","auth-required: "#));
    for stored in [vec![note(1)], vec![note(1), message(1, 2), message(2, 1)]] {
        let request = desk.req(A, r#"{"kinds":[1,4],"limit":1}"#);
        let auth = r#"["EOSE","s",["auth"]]"#.into();
        assert_eq!(desk.stored(request, stored), [delivery(&note(1)), auth]);
    }
}

#[test]
fn only_a_filter_that_looks_for_private_events_is_challenged_and_only_once() {
    let mention = format!(r##""#p":["{}"]"##, public_key(2));
    for (filter, is_challenged) in [
        ("{}".into(), false),
        (format!(r#"{{"authors":["{}"]}}"#, public_key(2)), false),
        (format!(r#"{{"kinds":[1],{mention}}}"#), false),
        (format!("{{{mention}}}"), true),
        (r#"{"kinds":[1,30024]}"#.into(), true),
    ] {
        let mut desk = Desk::new(private);
        let req = format!(r#"["REQ","s",{filter}]"#);
        let challenges = [(); 2].map(|()| sent(desk.say(A, &req)).len());
        assert_eq!(challenges, [usize::from(is_challenged), 0], "{filter}");
        let request = desk.req(A, &filter);
        assert_eq!(desk.stored(request, vec![message(1, 2)]) == [FINISH], !is_challenged);
    }
}

#[test]
fn a_proof_may_name_an_alias_and_another_name_is_reported() {
    let mut desk = Desk::new(|config| {
        private(config);
        config.aliases = vec!["ws://old.example.com".parse().unwrap()];
    });
    let challenge = desk.reconnect(A);
    assert_eq!(desk.prove(A, &proof(1, "ws://old.example.com", &challenge)), "");
    let unknown = proof(1, "ws://new.example.com", &challenge);
    let actions = desk.say(A, &format!(r#"["AUTH",{}]"#, unknown.as_json()));
    let [Action::UnknownName { reason, .. }, _] = &actions[..] else { panic!("{actions:?}") };
    assert!(reason.as_str().ends_with("ws://new.example.com"));
}

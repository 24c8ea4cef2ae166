//! NIP-42 at the client.

use nostr_sansio::relay::client::{Action, Input};
use nostr_sansio::wire::nip01::ToRelay;
use nostr_sansio::{RequestId, VerifiedEvent};

use crate::rig::{RELAY, Rig};
use common::{EPOCH, event, note, public_key};

const DEMAND: &str = r#"["CLOSED",$,"auth-required: who?"]"#;
const REFUSED: &str = "1 Failed(Refused(auth-required: who?))";

fn rig() -> Rig {
    let mut rig = Rig::scripted(|config| config.relays[0].authenticate = true);
    rig.fetch(1, &["{}"]);
    rig
}

fn proof(challenge: &str) -> VerifiedEvent {
    event(0, 22242, EPOCH, &[&["relay", "wss://relay.example"], &["challenge", challenge]], "")
}

/// Takes the demand for a signature, and checks that it asks for `proof("c")`.
fn asked(rig: &mut Rig) -> RequestId {
    let Some(Action::Sign { request, challenge, .. }) = rig.told.pop() else { panic!("no Sign") };
    assert_eq!(challenge.to_unsigned(public_key(0)).compute_id(), proof("c").id());
    request
}

fn sign(rig: &mut Rig, event: Option<VerifiedEvent>) {
    let request = asked(rig);
    rig.input(Input::Signed { relay: RELAY, request, event });
}

fn verdict(rig: &mut Rig, tail: &str) {
    rig.say(&format!(r#"["OK","{}",{tail}]"#, proof("c").id()));
}

#[test]
fn refused_requests_share_one_auth_and_are_sent_again_after_its_ok() {
    let mut rig = rig();
    rig.publish(2, note(1));
    rig.say(DEMAND);
    rig.say(&format!(r#"["OK","{}",false,"auth-required: who?"]"#, note(1).id()));
    rig.say(r#"["AUTH","c"]"#);
    sign(&mut rig, Some(proof("c")));
    assert_eq!(rig.sent[2..], [ToRelay::Auth(proof("c"))]);
    verdict(&mut rig, r#"true,"""#);
    assert!(matches!(rig.sent[3..], [ToRelay::Event(_), ToRelay::Req { .. }]));
    rig.say(r#"["EOSE",$]"#);
    assert_eq!(rig.news(), ["1 Complete"]);
}

#[test]
fn retries_are_bounded() {
    let mut rig = rig();
    rig.say(r#"["AUTH","c"]"#);
    assert!(rig.told.is_empty(), "a challenge alone asks for no signature");
    for _ in 0..2 {
        rig.say(DEMAND);
        sign(&mut rig, Some(proof("c")));
        verdict(&mut rig, r#"true,"""#);
    }
    rig.say(DEMAND);
    assert_eq!((rig.reqs(), rig.news()), (3, vec![REFUSED.into()]));
}

#[test]
fn only_an_answer_to_the_challenge_is_sent() {
    for answer in [None, Some(proof("another")), Some(note(1))] {
        let mut rig = rig();
        rig.say(r#"["AUTH","c"]"#);
        rig.say(DEMAND);
        sign(&mut rig, answer);
        assert_eq!((rig.sent.len(), rig.news()), (1, vec![REFUSED.into()]));
    }
}

#[test]
fn a_refused_auth_gives_the_relays_reason() {
    let mut rig = rig();
    rig.say(r#"["AUTH","c"]"#);
    rig.say(DEMAND);
    sign(&mut rig, Some(proof("c")));
    verdict(&mut rig, r#"false,"restricted: not you""#);
    assert_eq!(rig.news(), ["1 Failed(Refused(restricted: not you))"]);
}

#[test]
fn a_signature_for_an_earlier_connection_is_ignored() {
    let mut rig = rig();
    rig.say(r#"["AUTH","c"]"#);
    rig.say(DEMAND);
    let request = asked(&mut rig);
    rig.drop_link();
    rig.wait(500);
    rig.say(r#"["AUTH","c"]"#);
    rig.say(DEMAND);
    rig.input(Input::Signed { relay: RELAY, request, event: Some(proof("c")) });
    assert_eq!(rig.sent.len(), rig.reqs());
}

#[test]
fn nothing_is_signed_unless_the_config_says_so() {
    let mut rig = Rig::scripted(|_| {});
    rig.fetch(1, &["{}"]);
    rig.say(r#"["AUTH","c"]"#);
    rig.say(DEMAND);
    assert_eq!(rig.news(), [REFUSED]);
}

#[test]
fn an_answer_that_a_newer_challenge_has_voided_is_signed_again() {
    let mut rig = rig();
    rig.say(r#"["AUTH","c"]"#);
    rig.say(DEMAND);
    sign(&mut rig, Some(proof("c")));
    rig.say(r#"["AUTH","d"]"#);
    verdict(&mut rig, r#"false,"invalid: old challenge""#);
    let [Action::Sign { challenge, .. }] = &rig.told[..] else { panic!("{:?}", rig.told) };
    assert_eq!(challenge.to_unsigned(public_key(0)).compute_id(), proof("d").id());
}

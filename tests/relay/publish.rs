//! Publishing.

use nostr_sansio::relay::client::Input;
use nostr_sansio::wire::nip01::ToRelay;
use nostr_sansio::{RequestId, SourceId};

use crate::rig::Rig;
use common::{EPOCH, event, note, sized_note};

#[test]
fn a_publish_is_accepted_refused_or_unknown() {
    let mut rig = Rig::scripted(|_| {});
    [1, 2, 3].into_iter().for_each(|n| rig.publish(n, note(n)));
    rig.publish(4, note(1));
    rig.say(&format!(r#"["OK","{}",true]"#, note(1).id()));
    rig.say(&format!(r#"["OK","{}",false,"pow: 20"]"#, note(2).id()));
    rig.wait(10_000);
    assert_eq!(
        rig.news(),
        ["1 Accepted()", "4 Accepted()", "2 Failed(Refused(pow: 20))", "3 Unknown"]
    );
}

#[test]
fn unsent_publishes_wait_in_order_in_a_bounded_queue() {
    let mut rig = Rig::new(|config| {
        (config.max_message_bytes, config.max_publish_bytes) = (1_024, 1_024);
    });
    rig.is_down = true;
    [9, 2, 5].into_iter().for_each(|n| rig.publish(n, sized_note(n, 512)));
    rig.is_down = false;
    rig.wait(1_000);
    assert_eq!(rig.news(), ["5 Failed(Busy)", "9 Accepted()", "ready", "2 Accepted()"]);
}

#[test]
fn a_publish_that_was_never_sent_is_not_unknown() {
    let mut rig = Rig::scripted(|_| {});
    rig.publish(1, note(1));
    rig.is_down = true;
    rig.drop_link();
    rig.publish(2, note(2));
    rig.wait(10_000);
    assert_eq!(rig.news(), ["1 Unknown", "2 Failed(Unreachable)"]);
}

#[test]
fn what_must_not_be_forwarded_never_leaves() {
    let mut rig = Rig::new(|_| {});
    rig.publish(1, event(0, 22242, EPOCH, &[], ""));
    rig.publish(1, event(0, 1, EPOCH, &[&["-"]], ""));
    rig.publish(1, event(0, 1, 0, &[&["expiration", "100"]], ""));
    assert_eq!(rig.news(), ["1 Failed(NotForwardable)"; 3]);
    rig.input(Input::Publish { relay: SourceId(9), request: RequestId(2), event: note(1) });
    assert_eq!(rig.news(), ["2 Failed(UnknownRelay)"]);
    assert!(rig.connects.is_empty());
}

#[test]
fn the_size_limit_counts_the_framing() {
    let mut rig = Rig::new(|config| config.max_message_bytes = 1_024);
    rig.publish(1, sized_note(1, 1_014));
    rig.publish(2, sized_note(2, 1_015));
    rig.fetch(3, &[&format!(r#"{{"search":"{}"}}"#, "x".repeat(1_000))]);
    assert_eq!(rig.news(), ["1 Accepted()", "2 Failed(TooLarge)", "3 Failed(TooLarge)"]);
    assert_eq!(rig.sent, [ToRelay::Event(sized_note(1, 1_014))]);
}

//! The serving end.

mod addresses;
mod auth;
mod memory;
mod sync;
mod turns;

use nostr_sansio::relay::server::*;
use nostr_sansio::wire::nip01::{Hint, Prefix, Reason};
use nostr_sansio::*;

use crate::rig::dated;
use common::{EPOCH, at_ms, event, filter, note, sized_note};

const A: LinkId = LinkId(1);
const B: LinkId = LinkId(2);

struct Desk {
    server: Server,
    ms: u64,
    pings: usize,
}

impl Desk {
    fn new(adjust: impl FnOnce(&mut Config)) -> Self {
        let mut config = Config::default();
        adjust(&mut config);
        let mut desk =
            Self { server: Server::new(config, Seed::insecure(1)).unwrap(), ms: 0, pings: 0 };
        desk.input(Input::LinkUp { link: A });
        desk.input(Input::LinkUp { link: B });
        desk
    }

    fn input(&mut self, input: Input) -> Vec<Action> {
        let actions = self.server.handle_input(at_ms(self.ms), input);
        self.server.check_invariants();
        actions
    }

    fn say(&mut self, link: LinkId, text: &str) -> Vec<Action> {
        self.input(Input::Received { link, message: text.to_owned().into() })
    }

    fn req(&mut self, link: LinkId, filters: &str) -> RequestId {
        let opened =
            self.say(link, &format!(r#"["REQ","s",{filters}]"#)).into_iter().find_map(|action| {
                match action {
                    Action::Subscribed { request, .. } => Some(request),
                    _ => None,
                }
            });
        opened.unwrap()
    }

    fn stored(&mut self, request: RequestId, events: Vec<VerifiedEvent>) -> Vec<String> {
        sent(self.input(Input::Stored { request, events, hint: Some(Hint::Finish) }))
    }

    fn live(&mut self, event: VerifiedEvent) -> Vec<String> {
        sent(self.input(Input::Live { event, found_for: None }))
    }

    fn wait(&mut self, ms: u64) -> Vec<Action> {
        self.ms += ms;
        let mut actions = self.input(Input::Tick);
        self.pings += actions.extract_if(.., |it| matches!(it, Action::Ping { .. })).count();
        actions
    }

    /// All but the one for each client's ping.
    fn timers(&self) -> usize {
        self.server.retained_state().timers
    }
}

fn sent(actions: Vec<Action>) -> Vec<String> {
    let text = |action| match action {
        Action::Send { message, .. } => Some(message),
        Action::Disconnect { link, reason, .. } => Some(format!("close {link}: {reason}")),
        _ => None,
    };
    actions.into_iter().filter_map(text).collect()
}

fn delivery(event: &VerifiedEvent) -> String {
    format!(r#"["EVENT","s",{}]"#, event.as_json())
}

fn publish(event: &VerifiedEvent) -> String {
    format!(r#"["EVENT",{}]"#, event.as_json())
}

const FINISH: &str = r#"["EOSE","s",["finish"]]"#;

fn small(config: &mut Config) {
    (config.max_message_bytes, config.max_answer_bytes) = (2_000, 2_000);
    config.max_backlog_bytes = 4_000;
}

#[test]
fn stored_then_eose_then_live_with_no_gap_and_no_repeat() {
    let mut desk = Desk::new(|_| {});
    let [both, early, late_copy, late] = [1, 2, 3, 4].map(|n| dated(n, 0));
    let request = desk.req(A, "{}");
    assert!(desk.live(both.clone()).is_empty() && desk.live(early.clone()).is_empty());
    let answer = desk.stored(request, vec![both.clone(), late_copy.clone(), both.clone()]);
    assert_eq!(answer, [delivery(&late_copy), delivery(&both), FINISH.into(), delivery(&early)]);
    assert!(desk.live(late_copy).is_empty());
    assert_eq!(desk.live(late.clone()), [delivery(&late)]);
    assert!(desk.live(late).is_empty());
    desk.wait(30_000);
    assert_eq!((desk.server.retained_state().overlap_ids, desk.timers()), (0, 0));
}

#[test]
fn limit_zero_asks_for_nothing_and_stays_live() {
    let mut desk = Desk::new(|_| {});
    let actions = desk.say(A, r#"["REQ","s",{"limit":0}]"#);
    assert!(matches!(actions[..], [Action::Subscribed { .. }, Action::Send { .. }]));
    assert_eq!(sent(actions), [r#"["EOSE","s"]"#]);
    assert_eq!(desk.live(note(1)), [delivery(&note(1))]);
}

#[test]
fn limits_are_filled_in_lowered_and_enforced() {
    let mut desk = Desk::new(|config| (config.default_limit, config.max_limit) = (1, 2));
    let actions = desk.say(A, r#"["REQ","s",{"kinds":[7]},{"ids":[]},{"kinds":[1],"limit":9}]"#);
    let [_, Action::Query { request, filters, .. }] = &actions[..] else { panic!("{actions:?}") };
    assert_eq!(*filters, [r#"{"kinds":[7],"limit":1}"#, r#"{"kinds":[1],"limit":2}"#].map(filter));
    let events = vec![dated(1, 0), dated(3, 0), dated(2, 0), event(0, 5, EPOCH, &[], "")];
    let more = r#"["EOSE","s",["more"]]"#.into();
    assert_eq!(
        desk.stored(*request, events),
        [delivery(&dated(3, 0)), delivery(&dated(2, 0)), more]
    );
}

#[test]
fn bad_input_is_answered_and_the_connection_stays() {
    let mut desk = Desk::new(small);
    let forged = publish(&note(1)).replace("note 1", "note 2");
    let refusal = format!(r#"["OK","{}",false,"invalid: "#, note(1).id());
    for (message, reply) in [
        ("", r#"["NOTICE","invalid: not a JSON array"#),
        ("{}", r#"["NOTICE","invalid: not a JSON array"#),
        (&"[".repeat(1_999), r#"["NOTICE","invalid: not a JSON array"#),
        (&" ".repeat(2_001), r#"["NOTICE","invalid: the message is 2001 bytes"#),
        (r#"["REQ"]"#, r#"["NOTICE","invalid: element 1"#),
        (r#"["HI\n"]"#, r#"["NOTICE","unsupported: unknown message type `HI\\n`"]"#),
        (r#"["EVENT",{}]"#, r#"["NOTICE","invalid: `id` is missing"]"#),
        (&forged, &refusal),
        (&forged.replace(r#""kind":1"#, r#""kind":65537"#), &refusal),
        (r##"["REQ","s",{"#word":["x"]}]"##, r#"["CLOSED","s","unsupported: "#),
        (r#"["COUNT","s",{}]"#, r#"["CLOSED","s","unsupported: "#),
        (r#"["REQ","s"]"#, r#"["CLOSED","s","invalid: "#),
        (r#"["REQ","",{}]"#, r#"["CLOSED","","invalid: "#),
        (&format!(r#"["REQ","s"{}]"#, ",{}".repeat(17)), r#"["CLOSED","s","invalid: "#),
        (r#"["REQ","s",{"authors":[]}]"#, FINISH),
    ] {
        let replies = sent(desk.say(A, message));
        assert!(replies.len() == 1 && replies[0].starts_with(reply), "{message}: {replies:?}");
    }
    let state = desk.server.retained_state();
    assert_eq!((state.clients, state.subscriptions, state.pending_publishes), (2, 0, 0));
}

#[test]
fn ok_waits_for_the_verdict_or_its_deadline() {
    let mut desk = Desk::new(|config| config.max_pending_publishes = 2);
    let [Action::Publish { request, .. }] = desk.say(A, &publish(&note(1)))[..] else { panic!() };
    desk.say(A, &publish(&note(2)));
    assert!(sent(desk.say(A, &publish(&note(3))))[0].contains(r#"false,"rate-limited: "#));
    let verdict = Input::Verdict { request, accepted: true, reason: Reason::none() };
    assert_eq!(
        sent(desk.input(verdict.clone())),
        [format!(r#"["OK","{}",true,""]"#, note(1).id())]
    );
    assert!(desk.input(verdict).is_empty());
    let late = format!(r#"["OK","{}",false,"error: "#, note(2).id());
    assert!(sent(desk.wait(30_000))[0].starts_with(&late));
}

#[test]
fn auth_protected_and_expired_events_are_neither_taken_nor_served() {
    let mut desk = Desk::new(|_| {});
    for event in [
        event(0, 22242, EPOCH, &[], ""),
        event(0, 1, EPOCH, &[&["-"]], ""),
        event(0, 1, 0, &[&["expiration", "100"]], ""),
    ] {
        let actions = desk.say(A, &publish(&event));
        assert!(
            matches!(&actions[..], [Action::Send { message, .. }] if message.contains("false"))
        );
        let request = desk.req(A, "{}");
        assert_eq!(desk.stored(request, vec![event.clone()]), [FINISH]);
        assert!(desk.live(event).is_empty());
    }
}

#[test]
fn one_clients_limits_do_not_touch_another() {
    let mut desk = Desk::new(|config| {
        (config.max_clients, config.max_subscriptions) = (2, 1);
        config.request_rate = Rate { burst: 2, per_second: 1 };
    });
    desk.req(A, "{}");
    let second = sent(desk.say(A, r#"["REQ","t",{}]"#));
    assert_eq!(second, [r#"["CLOSED","t","rate-limited: too many subscriptions"]"#]);
    assert!(sent(desk.say(A, &publish(&note(1))))[0].contains("rate-limited: slow down"));
    desk.req(B, "{}");
    let third = sent(desk.input(Input::LinkUp { link: LinkId(3) }));
    assert_eq!(third, ["close 3: too many clients"]);
}

#[test]
fn the_owner_hears_once_of_every_end() {
    let reason = || Reason::new(Prefix::Blocked, "no");
    type End<'a> = &'a dyn Fn(&mut Desk, RequestId) -> Vec<Action>;
    let ends: [End; 6] = [
        &|desk, _| desk.say(A, r#"["CLOSE","s"]"#),
        &|desk, _| desk.say(A, r#"["REQ","s",{}]"#),
        &|desk, _| desk.say(A, r#"["REQ","s",7]"#),
        &|desk, _| desk.input(Input::LinkDown { link: A }),
        &|desk, _| desk.wait(30_000),
        &|desk, request| desk.input(Input::End { request, reason: reason() }),
    ];
    for end in ends {
        let mut desk = Desk::new(|_| {});
        let opened = desk.req(A, "{}");
        let actions = end(&mut desk, opened);
        assert!(matches!(actions[0], Action::Unsubscribed { request, .. } if request == opened));
        assert!(desk.stored(opened, vec![note(1)]).is_empty());
        assert!(desk.input(Input::End { request: opened, reason: reason() }).is_empty());
    }
}

#[test]
fn a_client_that_never_reads_is_closed_and_the_others_go_on() {
    let mut desk = Desk::new(small);
    desk.req(A, r#"{"limit":0}"#);
    desk.req(B, r#"{"limit":0}"#);
    desk.input(Input::Congested { link: A });
    for n in 0..5 {
        let event = sized_note(n, 1_000);
        let mut expected = vec![delivery(&event)];
        expected.extend((n == 3).then(|| "close 1: the client does not read fast enough".into()));
        assert_eq!(desk.live(event), expected);
    }
    desk.input(Input::Congested { link: B });
    assert_eq!(sent(desk.wait(30_000)), ["close 2: the client does not read fast enough"]);
    assert_eq!(desk.timers(), 0);
}

#[test]
fn a_large_answer_goes_out_in_bursts_that_congestion_can_stop() {
    let mut desk = Desk::new(|config| config.burst_bytes = 1);
    let request = desk.req(A, "{}");
    let events = [3, 2, 1].map(|n| dated(n, 0));
    assert_eq!(desk.stored(request, events.to_vec()), [delivery(&events[0])]);
    assert_eq!(sent(desk.wait(1)), [delivery(&events[1])]);
    desk.input(Input::Congested { link: A });
    assert!(desk.wait(1_000).is_empty());
    assert_eq!(sent(desk.input(Input::Drained { link: A })), [delivery(&events[2])]);
    assert_eq!(sent(desk.wait(1)), [FINISH]);
}

#[test]
fn a_replaced_subscription_leaves_nothing_in_the_backlog() {
    let mut desk = Desk::new(|_| {});
    desk.input(Input::Congested { link: A });
    for n in 0..3 {
        let request = desk.req(A, "{}");
        desk.stored(request, vec![note(n)]);
    }
    assert_eq!(sent(desk.input(Input::Drained { link: A })), [delivery(&note(2)), FINISH.into()]);
}

#[test]
fn a_flood_during_a_query_ends_the_subscription_instead_of_leaving_a_gap() {
    let mut desk = Desk::new(small);
    desk.req(A, "{}");
    let replies: Vec<String> = (0..3).flat_map(|n| desk.live(sized_note(n, 1_000))).collect();
    assert_eq!(replies, [r#"["CLOSED","s","error: too many events came during the query"]"#]);
}

#[test]
fn an_event_reaches_just_its_own_among_ten_thousand_subscribers() {
    let mut server = Server::new(Config::default(), Seed::insecure(1)).unwrap();
    let mut handle = |input| server.handle_input(at_ms(0), input);
    for link in (0..10_000).map(LinkId) {
        handle(Input::LinkUp { link });
        let message = format!(r##"["REQ","s",{{"#t":["{}"],"limit":0}}]"##, link.0 % 2).into();
        handle(Input::Received { link, message });
    }
    let actions =
        handle(Input::Live { event: event(0, 1, EPOCH, &[&["t", "1"]], ""), found_for: None });
    assert_eq!(actions.len(), 5_000);
    assert!(actions.iter().all(|a| matches!(a, Action::Send { link, .. } if link.0 % 2 == 1)));
    server.check_invariants();
}

#[test]
fn the_limits_are_ready_for_a_nip_11_document() {
    let mut config = Config::default();
    config.max_subscriptions = 7;
    let json = serde_json::to_value(config.limitation()).unwrap();
    assert_eq!((&json["max_subscriptions"], &json["max_subid_length"]), (&7.into(), &64.into()));
    assert_eq!(config.information().supported_nips, [1, 11, 40, 67, 70, 77]);
    (config.auth_url, config.eose_hints) = ("ws://localhost".parse().ok(), false);
    config.max_syncs = 0;
    assert_eq!(config.information().supported_nips, [1, 11, 40, 42, 70]);
}

#[test]
fn hints_can_be_turned_off() {
    let mut desk = Desk::new(|config| config.eose_hints = false);
    let bare = r#"["EOSE","s"]"#;
    assert_eq!(sent(desk.say(A, r#"["REQ","s",{"ids":[]}]"#)), [bare]);
    for events in [vec![note(1)], vec![note(1), note(2)]] {
        let request = desk.req(A, r#"{"limit":1}"#);
        assert_eq!(desk.stored(request, events)[1], bare);
    }
}

#[test]
fn an_owners_own_search_is_trusted() {
    let (stored, live, plain) = (note(1), note(2), event(0, 1, EPOCH, &[], "memos"));
    let search = r#"{"kinds":[1],"search":"memo"}"#;
    let mut desk = Desk::new(|_| {});
    let (request, other_kind) = (desk.req(A, search), event(0, 7, EPOCH, &[], ""));
    let answer = desk.stored(request, vec![stored.clone(), other_kind.clone()]);
    assert_eq!(answer, [delivery(&stored), FINISH.into()]);
    let mut heard = Vec::new();
    for event in [&live, &live, &stored, &other_kind, &plain] {
        heard.extend(desk.live(event.clone()));
        heard.extend(sent(
            desk.input(Input::Live { event: event.clone(), found_for: Some(request) }),
        ));
    }
    assert_eq!(heard, [delivery(&live), delivery(&plain)]);
}

#[test]
fn a_silent_client_is_pinged_and_one_whose_message_stalls_is_closed() {
    let mut desk = Desk::new(|_| {});
    desk.wait(49_000);
    desk.input(Input::Arriving { link: A, read: 10, held: 10 });
    assert_eq!((desk.wait(1_000), desk.pings), (vec![], 1));
    assert_eq!(desk.wait(28_000), []);
    assert_eq!(sent(desk.wait(2_000)), [format!("close {A}: a message has not arrived in time")]);
    desk.wait(20_000);
    assert_eq!(desk.pings, 2);
    desk.input(Input::LinkDown { link: B });
    assert_eq!(desk.server.next_deadline(), None);
}

#[test]
fn an_event_verified_ahead_vouches_for_no_other_bytes() {
    let (mut desk, event) = (Desk::new(|_| {}), note(1));
    let signature = nostr_sansio::Event::from(&event).sig.to_string();
    for forged in [
        publish(&event).replace(r#""content":""#, r#""content":"x"#),
        publish(&event).replace(&signature, &nostr_sansio::Event::from(&note(2)).sig.to_string()),
    ] {
        desk.input(Input::Verified { event: event.clone() });
        assert!(sent(desk.say(A, &forged)).concat().contains("invalid:"));
    }
    let actions = desk.say(A, &publish(&event));
    assert!(matches!(&actions[..], [Action::Publish { event: taken, .. }] if *taken == event));
}

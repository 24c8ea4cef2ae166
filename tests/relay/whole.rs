//! Any habits, and any requests: each is whole or says that it is not, and harms no other.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use nostr_sansio::relay::client::{Direction, Input, RetainedState};
use nostr_sansio::{RequestId, VerifiedEvent};
use proptest::prelude::*;
use proptest::sample::select;

use common::relay_world::{RELAY, World, many_authors};
use common::scripted::{BANNED, Eose, Guard, Habits, SECRET, Sync, WRAP, scan};
use common::{EPOCH, event, filter, public_key, seeded, sized_note};

const KINDS: [u16; 5] = [1, 1, 7, SECRET, WRAP];
const STORED: usize = 40;

/// The relay starts with the first, up to three to a second. The rest are dated up to 50 minutes back,
/// or two days for a gift wrap.
static EVENTS: LazyLock<Vec<VerifiedEvent>> = LazyLock::new(|| {
    let make = |n: u64| {
        let kind = KINDS[(n * 7 % 5) as usize];
        let age = match kind {
            _ if n < STORED as u64 => 1 + n / 3 * 2,
            WRAP => n * 4_999 % 170_000,
            _ => 100 + n * 131 % 2_000,
        };
        event(n % 2, kind, EPOCH - age, &[&["t", &(n % 3).to_string()]], &n.to_string())
    };
    (0..100).map(make).collect()
});

static HUGE: LazyLock<VerifiedEvent> = LazyLock::new(|| sized_note(1, 140_000));

#[derive(Clone, Debug)]
enum Op {
    Fetch(Vec<u8>, Option<usize>),
    Subscribe(Vec<u8>),
    Publish,
    Sync(u8),
    /// A request that the relay refuses, or hangs up on.
    Bad(u8),
    Gain,
    DropLink,
    Wait(u64),
}

fn json(choice: u8, limit: Option<usize>) -> String {
    let mut filter = filter(&match choice {
        0 => "{}".into(),
        1..=4 => format!(r#"{{"kinds":[{}]}}"#, KINDS[choice as usize]),
        5..=7 => format!(r##"{{"#t":["{}"]}}"##, choice - 5),
        8 => format!(r#"{{"authors":["{}"],"kinds":[1,7]}}"#, public_key(1)),
        9 => format!(r#"{{"since":{},"until":{}}}"#, EPOCH - 15, EPOCH - 5),
        10 => format!(
            r#"{{"ids":{:?}}}"#,
            Vec::from_iter(EVENTS.iter().step_by(7).map(|e| e.id().to_hex()))
        ),
        _ => many_authors(300),
    });
    filter.limit = limit;
    serde_json::to_string(&filter).unwrap()
}

fn ops() -> impl Strategy<Value = Vec<Op>> {
    let choices = || prop::collection::vec(0..12u8, 1..4);
    let op = prop_oneof![
        4 => (choices(), prop::option::of(1..25usize)).prop_map(|(f, limit)| Op::Fetch(f, limit)),
        4 => choices().prop_map(Op::Subscribe),
        2 => Just(Op::Publish),
        1 => (0..12u8).prop_map(Op::Sync),
        2 => (0..4u8).prop_map(Op::Bad),
        4 => Just(Op::Gain),
        1 => Just(Op::DropLink),
        4 => select(&[10, 50, 500, 4_000][..]).prop_map(Op::Wait),
    ];
    prop::collection::vec(op, 1..25)
}

fn habits() -> impl Strategy<Value = Habits> {
    let some = |values: &'static [usize]| prop::option::weighted(0.35, select(values));
    let limits = (
        some(&[16 << 10, 128 << 10]),
        some(&[4, 10]),
        some(&[1, 3]),
        some(&[30, 300]),
        some(&[2, 7, 20]),
        some(&[240]),
    );
    let eose =
        select(&[Eose::Always, Eose::Always, Eose::Always, Eose::NotForLimitZero, Eose::Never][..]);
    let guard =
        select(&[Guard::None, Guard::None, Guard::Refuses, Guard::Hints, Guard::Silent][..]);
    let sync = select(&[Sync::Speaks, Sync::Notice, Sync::Refuses, Sync::Silent][..]);
    let flags = prop::array::uniform9(prop::bool::weighted(0.3));
    (limits, eose, guard, sync, flags).prop_map(|(limits, eose, guard, sync, flags)| {
        let (max_message, max_subscriptions, max_filters, max_limit, cap, per_minute) = limits;
        let [
            uses_notices,
            is_terse,
            states_limits,
            gives_hints,
            shares_limit,
            excludes_until,
            sends_oldest_first,
            hides_wraps,
            sends_junk,
        ] = flags;
        // What fills a whole page at the largest limit can hide what lies behind it.
        let hides_wraps = hides_wraps && cap.is_none();
        common::scripted::habits(|h| {
            (h.max_message, h.max_subscriptions, h.max_filters) =
                (max_message, max_subscriptions, max_filters);
            (h.max_limit, h.cap, h.per_minute) = (max_limit, cap, per_minute);
            (h.uses_notices, h.is_terse, h.states_limits) = (uses_notices, is_terse, states_limits);
            (h.gives_hints, h.shares_limit, h.excludes_until) =
                (gives_hints, shares_limit, excludes_until);
            (h.sends_oldest_first, h.hides_wraps, h.sends_junk) =
                (sends_oldest_first, hides_wraps, sends_junk);
            (h.eose, h.guard, h.sync) = (eose, guard, sync);
        })
    })
}

/// A request that was made, with what the relay held at the time.
struct Made {
    op: Op,
    before: Vec<VerifiedEvent>,
    /// For a subscription: how many events the relay held when it first said that it had caught up.
    promised_from: Option<usize>,
}

fn run(habits: &Habits, may_authenticate: bool, ops: &[Op]) -> (World, Vec<Made>) {
    let mut world = World::with(habits.clone(), |config| {
        let relay = &mut config.relays[0];
        (relay.authenticate, relay.authenticate_on_challenge) =
            (may_authenticate, may_authenticate);
    });
    world.relay.stored = EVENTS[..STORED].to_vec();
    world.local = EVENTS[10..STORED].iter().chain(&EVENTS[95..]).cloned().collect();
    let mut made: Vec<Made> = vec![];
    for (n, op) in ops.iter().enumerate() {
        for (id, made) in (0..).zip(&mut made) {
            let is_promised = world.news(id).contains(&"caught up".into());
            made.promised_from =
                made.promised_from.or(is_promised.then_some(world.relay.stored.len()));
        }
        made.push(Made { op: op.clone(), before: world.relay.stored.clone(), promised_from: None });
        let (id, fresh) = (n as u64, EVENTS[STORED + n].clone());
        let texts = |choices: &[u8], limit| Vec::from_iter(choices.iter().map(|c| json(*c, limit)));
        let banned = format!(r#"{{"kinds":[{BANNED}]}}"#);
        match op {
            Op::Fetch(f, limit) => {
                world.fetch(id, &Vec::from_iter(texts(f, *limit).iter().map(|s| &**s)))
            }
            Op::Subscribe(f) => {
                world.subscribe(id, &Vec::from_iter(texts(f, None).iter().map(|s| &**s)))
            }
            Op::Publish => world.publish(id, fresh),
            Op::Sync(choice) => world.sync(id, &json(*choice, None), Direction::Both),
            Op::Bad(0) => world.fetch(id, &[&banned]),
            Op::Bad(1) => world.subscribe(id, &[&banned]),
            Op::Bad(2) if habits.max_message.is_some() => world.publish(id, HUGE.clone()),
            Op::Bad(_) => world.publish(id, event(1, BANNED, EPOCH, &[], "")),
            Op::Gain => world.gain(fresh),
            Op::DropLink => world.drop_link(),
            Op::Wait(ms) => world.wait(*ms),
        }
    }
    world.wait(400_000);
    (world, made)
}

/// Checks what a request was told against the relay, and returns whether it was told that all is well.
fn check(world: &World, id: u64, made: &Made) -> bool {
    let (events, news) = (world.events(id), world.news(id));
    let about = format!("request {id} {:?} {news:?}", made.op);
    assert_eq!(
        BTreeSet::from_iter(events.iter().map(|e| e.id())).len(),
        events.len(),
        "{about} repeats"
    );
    let truth = |choice: u8| world.relay.truth(&filter(&json(choice, None)));
    let is_whole = match &made.op {
        Op::Fetch(..) | Op::Sync(_) => news == ["Complete"],
        Op::Subscribe(_) => {
            news.last().is_some_and(|n| n == "caught up") && !news.contains(&"gap".into())
        }
        Op::Publish => news == ["Accepted()"],
        _ => return true,
    };
    match &made.op {
        Op::Subscribe(_) => assert!(!news.is_empty(), "{about}"),
        _ => assert_eq!(news.len(), 1, "{about}"),
    }
    match &made.op {
        Op::Publish if news != ["Unknown"] => {
            assert_eq!(
                world.relay.stored.contains(&EVENTS[STORED + id as usize]),
                is_whole,
                "{about}"
            );
        }
        Op::Fetch(choices, limit) if is_whole => {
            for all in choices.iter().map(|choice| truth(*choice)) {
                for missing in all.iter().filter(|e| made.before.contains(e) && !events.contains(e))
                {
                    let newer = events
                        .iter()
                        .filter(|e| all.contains(e) && e.created_at() >= missing.created_at());
                    assert!(
                        limit.is_some_and(|limit| newer.count() >= limit),
                        "{about} lacks {missing:?}"
                    );
                }
            }
        }
        Op::Subscribe(choices) if is_whole => {
            let gained =
                &world.relay.stored[made.promised_from.unwrap_or(world.relay.stored.len())..];
            for event in
                choices.iter().flat_map(|choice| truth(*choice)).filter(|e| gained.contains(e))
            {
                assert!(events.contains(&event), "{about} lacks {event:?}");
            }
        }
        Op::Sync(choice) if is_whole => {
            for event in truth(*choice).iter().filter(|event| made.before.contains(event)) {
                assert_ne!(
                    events.contains(event),
                    world.local.contains(event),
                    "{about} {event:?}"
                );
            }
            let held = scan(&world.local, &filter(&json(*choice, None)));
            assert!(held.iter().all(|event| world.relay.stored.contains(event)), "{about}");
        }
        _ => {}
    }
    is_whole
}

/// Whether a client can get all that this relay has, and know it.
fn can_be_whole(habits: &Habits, may_authenticate: bool) -> bool {
    let has_room = habits.max_subscriptions.is_none()
        || habits.max_filters.is_none() && habits.max_message != Some(16 << 10);
    let names_its_limit = !(habits.is_terse && habits.max_limit == Some(30));
    habits.eose != Eose::Never
        && habits.cap != Some(2)
        && (habits.guard == Guard::None || may_authenticate)
        && has_room
        && names_its_limit
}

fn cases(usual: u32) -> u32 {
    std::env::var("HABIT_CASES").map_or(usual, |cases| cases.parse().unwrap())
}

proptest! {
    #![proptest_config(seeded(cases(96)))]

    #[test]
    fn every_request_is_whole_or_says_that_it_is_not(habits in habits(), may_authenticate: bool, ops in ops()) {
        let (mut world, made) = run(&habits, may_authenticate, &ops);
        (0..).zip(&made).for_each(|(id, made)| _ = check(&world, id, made));
        (0..ops.len() as u64).for_each(|id| world.input(Input::Cancel { relay: RELAY, request: RequestId(id) }));
        world.wait(200_000);
        prop_assert_eq!(world.client.retained_state(), RetainedState::default());
    }

    /// This holds for a relay that keeps NIP-01, too: it is one of the combinations.
    #[test]
    fn a_bad_request_harms_no_other(
        habits in prop_oneof![1 => Just(Habits::default()), 7 => habits().prop_filter("", |h| can_be_whole(h, true))],
        mut ops in ops(),
    ) {
        ops.retain(|op| !matches!(op, Op::DropLink));
        ops.insert(0, Op::Bad(ops.len() as u8 % 4));
        let (world, made) = run(&habits, true, &ops);
        for (id, made) in (0..).zip(&made) {
            prop_assert!(check(&world, id, made), "request {id} {:?}: {:?}", made.op, world.news(id));
        }
    }
}

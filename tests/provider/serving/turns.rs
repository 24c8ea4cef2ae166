//! One greedy client beside a modest one, at each sort of source.

use nostr_sansio::Rate;
use nostr_sansio::router::FetchOutcome;

use super::*;

fn eoses(replies: &[Value]) -> usize {
    replies.iter().filter(|reply| reply[0] == "EOSE").count()
}

/// The index tells words apart by their first ten letters, so each reads every note in vain.
fn search(n: usize) -> Value {
    json!(["REQ", (n % 5).to_string(), { "search": format!("interchangeably{n}") }])
}

#[test]
fn a_flood_of_searches_costs_the_store_a_few_and_delays_nobody_else() {
    let mut config = relay_config();
    config.server.as_mut().unwrap().work_rate = Rate { burst: 1_000, per_second: 1_000 };
    let mut net = Net::new([config]);
    (0..400).for_each(|n| net.publish(0, &event(n, 1, EPOCH, &[], "interchangeable")));
    let (greedy, modest) = (net.connect(0), net.connect(0));
    let answered: usize = (0..300).map(|n| eoses(&net.say(greedy, search(n)))).sum();
    assert!((1..=3).contains(&answered), "{answered} searches were run");
    assert_eq!(eoses(&net.say(modest, json!(["REQ", "s", { "limit": 1 }]))), 1);

    // Each subscription that still stands has its turn in the end.
    net.wait(60_000);
    assert_eq!(eoses(&net.heard(greedy)), 5);
}

#[test]
fn a_database_has_one_query_of_each_client_and_none_of_one_that_has_left() {
    let mut net = Net::new([with_database(relay_config())]);
    let (greedy, modest) = (net.connect(0), net.connect(0));
    (0..5).for_each(|n| _ = net.say(greedy, search(n)));
    net.say(modest, json!(["REQ", "s", {}]));
    net.wait(10);
    let fetches = |net: &mut Net| -> Vec<_> {
        let attempt = |action| match action {
            Action::Source(router::Ask::Fetch { attempt, .. }) => attempt,
            other => panic!("{other:?}"),
        };
        net.take(0).into_iter().map(attempt).collect()
    };
    let asked = fetches(&mut net);
    assert_eq!(asked.len(), 2);
    for attempt in asked {
        net.send(
            0,
            Input::Source(router::Answer::Fetched { attempt, outcome: FetchOutcome::Complete }),
        );
    }
    assert_eq!((eoses(&net.heard(greedy)), eoses(&net.heard(modest))), (1, 1));

    let [next] = fetches(&mut net)[..] else { panic!() };
    net.hang_up(greedy);
    net.wait(60_000);
    let news = net.take(0);
    assert!(
        matches!(news[..], [Action::Source(router::Ask::Cancel { attempt, .. })] if attempt == next)
    );
}

#[test]
fn an_upstream_is_asked_for_a_bounded_share_of_a_flood() {
    let mut config = relay_config();
    config.mode = nostr_sansio::provider::Mode::Router;
    config.router.routes.push(router::Route::new(relay_source(1), router::SourceKind::Relay));
    let mut net = Net::new([config]);
    let (greedy, modest) = (net.connect(0), net.connect(0));
    let fetches = |net: &mut Net| {
        let is_fetch =
            |action: &Action| matches!(action, Action::Source(router::Ask::Fetch { .. }));
        net.take(0).into_iter().filter(is_fetch).count()
    };
    (0..300).for_each(|n| _ = net.say(greedy, search(n)));
    assert!((1..=51).contains(&fetches(&mut net)));

    (0..60).for_each(|n| _ = net.say(modest, json!(["REQ", n.to_string(), {}])));
    assert_eq!(fetches(&mut net), 16, "a slow upstream holds at most this many of one client's");
}

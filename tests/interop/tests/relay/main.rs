//! The client against `nostr-relay-builder`, on loopback.

mod driver;
mod gateway;
mod python;

use std::net::Ipv4Addr;
use std::sync::Arc;

use nostr_relay_builder::prelude as theirs;
use nostr_relay_builder::prelude::NostrDatabase;
use nostr_sansio::relay::client::{
    Action, Direction, Failure, FetchOutcome, Input, PublishOutcome, SyncReport,
};
use nostr_sansio::wire::nip01::Prefix;
use nostr_sansio::{EventId, Filter, RequestId, VerifiedEvent};
use tokio::net::TcpSocket;
use tokio::runtime::Runtime;

use self::driver::{Driver, RELAY, ours};

/// The most events that the relay sends for one filter.
const CAP: usize = 10;

/// A relay on a runtime of its own, so that killing it drops its sockets without a goodbye.
struct Relay {
    /// Bound and never listening: it keeps the port ours while the relay is down.
    reservation: TcpSocket,
    database: Arc<theirs::MemoryDatabase>,
    requires_auth: bool,
    runtime: Option<Runtime>,
}

fn reserve_port() -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    socket
}

impl Relay {
    fn new(requires_auth: bool) -> Self {
        let options = theirs::MemoryDatabaseOptions { events: true, max_events: None };
        let database = Arc::new(theirs::MemoryDatabase::with_opts(options));
        let mut relay =
            Self { reservation: reserve_port(), database, requires_auth, runtime: None };
        relay.start();
        relay
    }

    fn port(&self) -> u16 {
        self.reservation.local_addr().unwrap().port()
    }

    fn start(&mut self) {
        let mut builder = theirs::RelayBuilder::default()
            .port(self.port())
            .database(self.database.clone() as Arc<dyn NostrDatabase>)
            .max_filter_limit(CAP)
            .rate_limit(theirs::RateLimit { max_reqs: 20, notes_per_minute: 100_000 });
        if self.requires_auth {
            let mode = theirs::RelayBuilderNip42Mode::Both;
            builder = builder.nip42(theirs::RelayBuilderNip42 { mode });
        }
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(1).enable_all().build().unwrap();
        let (started, has_started) = std::sync::mpsc::channel();
        runtime.spawn(async move {
            let relay = theirs::LocalRelay::new(builder);
            started.send(relay.run().await).unwrap();
            std::future::pending::<()>().await
        });
        has_started.recv().unwrap().unwrap();
        self.runtime = Some(runtime);
    }

    fn kill(&mut self) {
        let runtime = self.runtime.take();
        // Dropping a runtime blocks, which an async test may not do on its own thread.
        std::thread::spawn(|| drop(runtime)).join().unwrap();
    }

    async fn store(&self, events: &[VerifiedEvent]) {
        for event in events {
            let event = serde_json::from_str(event.as_json()).unwrap();
            assert!(self.database.save_event(&event).await.unwrap().is_success());
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Notes by a new author, newest first, dated this many seconds ago.
fn notes(ages: impl IntoIterator<Item = u64>) -> Vec<VerifiedEvent> {
    let (keys, now) = (nostr44::Keys::generate(), nostr44::Timestamp::now());
    let note = |(n, age): (usize, u64)| {
        let note = nostr44::EventBuilder::text_note(n.to_string()).custom_created_at(now - age);
        ours(&note.sign_with_keys(&keys).unwrap())
    };
    ages.into_iter().enumerate().map(note).collect()
}

fn ids(events: &[VerifiedEvent]) -> Vec<EventId> {
    let mut ids: Vec<_> = events.iter().map(VerifiedEvent::id).collect();
    ids.sort();
    ids
}

async fn publish(driver: &mut Driver, events: &[VerifiedEvent]) {
    for (n, event) in (0..).zip(events) {
        driver.input(Input::Publish { relay: RELAY, request: RequestId(n), event: event.clone() });
    }
    for _ in events {
        let action = driver.next().await;
        let Action::Published { outcome: PublishOutcome::Accepted(_), .. } = action else {
            panic!("{action:?}")
        };
    }
}

/// The events that come before the next thing that the client says.
async fn collect(driver: &mut Driver) -> (Vec<EventId>, Action) {
    let mut events = vec![];
    loop {
        match driver.next().await {
            Action::Deliver { event, .. } => events.push(event),
            other => return (ids(&events), other),
        }
    }
}

async fn fetch(driver: &mut Driver, filter: Filter) -> (Vec<EventId>, FetchOutcome) {
    driver.input(Input::Fetch { relay: RELAY, request: RequestId(0), filters: vec![filter] });
    match collect(driver).await {
        (events, Action::Fetched { outcome, .. }) => (events, outcome),
        other => panic!("{other:?}"),
    }
}

/// Syncs all notes, and returns what came down.
async fn sync(
    driver: &mut Driver,
    local: &[VerifiedEvent],
    direction: Direction,
) -> (Vec<EventId>, SyncReport) {
    let items = local.iter().map(|event| (event.created_at(), event.id())).collect();
    let (relay, request) = (RELAY, RequestId(0));
    driver.input(Input::Sync {
        relay,
        request,
        filter: Filter::new().kind(1.into()),
        direction,
        items,
    });
    let mut received = vec![];
    loop {
        match driver.next().await {
            Action::Deliver { event, .. } => received.push(event),
            Action::Supply { ids, .. } => {
                let events =
                    local.iter().filter(|event| ids.contains(&event.id())).cloned().collect();
                driver.input(Input::Supplied { relay, request, events });
            }
            Action::Synced { report, .. } => return (ids(&received), report),
            other => panic!("{other:?}"),
        }
    }
}

async fn catch_up(driver: &mut Driver) -> Vec<EventId> {
    match collect(driver).await {
        (events, Action::CaughtUp { has_gap: false, .. }) => events,
        other => panic!("{other:?}"),
    }
}

/// The relay keeps order, so this also shows that no repeat came first.
async fn expect_live(reader: &mut Driver, writer: &mut Driver, age: u64) {
    let note = notes([age]);
    publish(writer, &note).await;
    let action = reader.next().await;
    assert!(matches!(&action, Action::Deliver { event, .. } if *event == note[0]), "{action:?}");
}

#[tokio::test]
async fn publishing_querying_and_paging_work_with_and_without_auth() {
    for auth in [false, true] {
        let relay = Relay::new(auth);
        let (mut writer, mut reader) =
            (Driver::new(relay.port(), auth), Driver::new(relay.port(), auth));
        // Three to a second, so that every page ends inside one.
        let events = notes((0..45).map(|n| n / 3));
        publish(&mut writer, &events).await;
        for (filter, expected) in [
            (Filter::new(), &events[..]),
            (Filter::new().limit(24), &events[..24]),
            (Filter::new().id(events[7].id()), &events[7..8]),
            (Filter::new().kind(7.into()), &[]),
        ] {
            assert_eq!(fetch(&mut reader, filter).await, (ids(expected), FetchOutcome::Complete));
        }
        // Each of the writer's refused events brings a new challenge, which can void its first answer.
        assert!((usize::from(auth)..=2 * usize::from(auth)).contains(&writer.signatures));
        assert_eq!(reader.signatures, usize::from(auth));
    }
}

#[tokio::test]
async fn a_second_with_more_events_than_the_cap_is_reported() {
    let relay = Relay::new(false);
    relay.store(&notes([5; CAP + 3].into_iter().chain([9]))).await;
    let (events, outcome) = fetch(&mut Driver::new(relay.port(), false), Filter::new()).await;
    assert_eq!((events.len(), outcome), (CAP + 1, FetchOutcome::CutShort));
}

#[tokio::test]
async fn without_a_signer_the_demand_for_auth_is_the_outcome() {
    let relay = Relay::new(true);
    let (_, outcome) = fetch(&mut Driver::new(relay.port(), false), Filter::new()).await;
    let FetchOutcome::Failed(Failure::Refused(reason)) = outcome else { panic!("{outcome:?}") };
    assert_eq!(reason.prefix(), Some(Prefix::AuthRequired));
}

#[tokio::test]
async fn a_subscription_survives_restarts_with_no_loss_and_no_repeat() {
    for auth in [false, true] {
        let mut relay = Relay::new(auth);
        relay.store(&notes(20..45)).await;
        let mut reader = Driver::new(relay.port(), auth);
        let filters = vec![Filter::new().kind(1.into())];
        reader.input(Input::Subscribe {
            relay: RELAY,
            request: RequestId(0),
            filters,
            reads_history: false,
        });
        assert_eq!(catch_up(&mut reader).await, []);
        for _ in 0..2 {
            let mut writer = Driver::new(relay.port(), auth);
            expect_live(&mut reader, &mut writer, 0).await;
            expect_live(&mut reader, &mut writer, 100).await;
            relay.kill();
            assert!(matches!(reader.next().await, Action::Interrupted { .. }));
            let missed = notes((0..35).map(|n| n * 14));
            relay.store(&missed).await;
            relay.start();
            assert_eq!(catch_up(&mut reader).await, ids(&missed));
        }
        expect_live(&mut reader, &mut Driver::new(relay.port(), auth), 0).await;
    }
}

#[tokio::test]
async fn sync_goes_both_ways_by_nip_77() {
    let relay = Relay::new(false);
    let (shared, only_theirs, only_ours) =
        (notes(0..600), notes((0..150).map(|n| n * 4)), notes(0..130));
    relay.store(&[&shared[..], &only_theirs].concat()).await;
    let (mut driver, local) = (Driver::new(relay.port(), false), [shared, only_ours].concat());
    let (received, report) = sync(&mut driver, &local, Direction::Both).await;
    assert_eq!((received, &report.outcome), (ids(&only_theirs), &FetchOutcome::Complete));
    assert_eq!((report.is_reconciled, report.sent, report.unsent), (true, 130, 0));

    let all = [local, only_theirs].concat();
    assert_eq!(fetch(&mut driver, Filter::new()).await, (ids(&all), FetchOutcome::Complete));
    let (_, again) = sync(&mut driver, &all, Direction::Both).await;
    assert_eq!((again.is_reconciled, again.received, again.sent), (true, 0, 0));
}

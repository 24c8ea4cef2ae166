//! A disk beside another source, in a provider.

use std::sync::mpsc::channel;

use nostr_sansio::provider::{Action, Config, Input, Provider};
use nostr_sansio::router::{self, FetchOutcome, Query, Route, SourceKind};
use nostr_sansio::{Filter, Machine, RequestId, Seed, SourceId};
use nostr_sansio_disk::Disk;

use common::disk_rig::Rig;
use common::process::PATIENCE;
use common::{at_ms, event};

const DISK: SourceId = SourceId(2);
const OTHER: SourceId = SourceId(3);

#[test]
fn what_the_disk_knows_to_be_obsolete_is_hidden_in_another_sources_answer() {
    let (deleted, kept) = (event(1, 1, 10, &[], "deleted"), event(1, 1, 9, &[], "kept"));
    let replaced = event(1, 0, 8, &[], "");
    let directory = tempfile::tempdir().unwrap();
    // The query below matches neither.
    let deletion = event(1, 5, 20, &[&["e", &deleted.id().to_hex()]], "");
    Rig::open(&directory).store([&deletion, &event(1, 0, 20, &[], "")]);

    let (mut disk, (sender, answers)) =
        (Disk::open(&directory, Default::default()).unwrap(), channel());
    let others_sender = sender.clone();
    disk.start(move |answer| _ = sender.send(answer));
    let config = Config::default()
        .with_source(Disk::route(DISK))
        .with_source(Route::new(OTHER, SourceKind::Peer));
    let mut provider = Provider::new(config, Seed::insecure(1)).unwrap();

    let query = Query::new([Filter::new().until(15.into())]);
    let mut input = Input::Query { request: RequestId(1), query };
    let report = 'query: loop {
        for action in provider.handle_input(at_ms(0), input) {
            match action {
                Action::Source(router::Ask::Fetch { attempt, source: OTHER, .. }) => {
                    let events = vec![deleted.clone(), kept.clone(), replaced.clone()];
                    others_sender.send(router::Answer::Events { attempt, events }).unwrap();
                    let outcome = FetchOutcome::Complete;
                    others_sender.send(router::Answer::Fetched { attempt, outcome }).unwrap();
                }
                Action::Source(request) => disk.ask(request),
                Action::QueryDone { report, .. } => break 'query report,
                other => panic!("{other:?}"),
            }
        }
        input = Input::Source(answers.recv_timeout(PATIENCE).unwrap());
    };
    assert!(report.is_complete());
    assert!(report.events.iter().map(|found| &found.event).eq([&kept]));
}

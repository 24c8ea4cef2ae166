//! A mesh under a `MeshDriver`.

use std::time::Duration;

use nostr_sansio::mesh::{Action, Config, Mesh};
use nostr_sansio::{RequestId, Seed};
use nostr_sansio_tokio::MeshDriver;

use common::note;

#[tokio::test]
async fn more_events_than_the_mesh_lets_wait_are_all_published_in_order() {
    let mut config = Config::default();
    config.max_cached_events = 16;
    let [mut sender, mut receiver] =
        [0, 1].map(|n| MeshDriver::new(Mesh::new(config.clone(), Seed::insecure(n)).unwrap()));
    receiver.peers().dial(sender.peers().listen("127.0.0.1:0").await.unwrap().to_string());

    let (mut outcomes, mut delivered) = (Vec::new(), 0);
    let run = async {
        while delivered < 100 || outcomes.len() < 100 {
            tokio::select! {
                action = sender.next() => match action {
                    Action::PeerSubscribed { .. } => {
                        (0..100).for_each(|n| sender.publish(RequestId(n), note(n)));
                        assert!(sender.mesh().retained_state().waiting_publishes > 16);
                    }
                    Action::Published { request, result, .. } => outcomes.push((request.0, result)),
                    _ => {}
                },
                action = receiver.next() => {
                    delivered += usize::from(matches!(action, Action::Deliver { .. }));
                }
            }
        }
    };
    tokio::time::timeout(Duration::from_secs(60), run).await.unwrap();
    assert_eq!(outcomes, Vec::from_iter((0..100).map(|n| (n, Ok(())))));
}

//! How many new events a second cross a secure link, beside a plain one, on loopback TCP.
//!
//! Both meshes and both ends of the link run on this one thread, and the time is the thread's CPU
//! time. So all the sealing and opening counts, against one signature check for each event.

use cpu_time::ThreadTime;
use nostr_sansio::mesh::{Action, Config, Mesh};
use nostr_sansio::{Kind, RequestId, SecretKey, Timestamp, VerifiedEvent};
use nostr_sansio_tokio::{Joining, MeshDriver, random_seed};

const EVENTS: usize = 4_000;
const ROUNDS: usize = 9;

/// Notes of 500 bytes, from a hundred authors.
fn events() -> Vec<VerifiedEvent> {
    let note = |n: usize| {
        let key = SecretKey::from_slice(&[n as u8 % 100 + 1; 32]).unwrap();
        let content = format!("{n:>158}");
        VerifiedEvent::sign(&key, Timestamp::from_secs(1_790_000_000), Kind::TextNote, [], content)
    };
    (0..EVENTS).map(|n| note(n).unwrap()).collect()
}

async fn events_per_second(events: &[VerifiedEvent], is_secure: bool) -> f64 {
    let config = Config::default();
    let [mut sender, mut receiver] =
        [(); 2].map(|()| MeshDriver::new(Mesh::new(config.clone(), random_seed()).unwrap()));
    if is_secure {
        let first = Joining::default().start(sender.peers(), Some("127.0.0.1:0")).await.unwrap();
        let joining = Joining::default().through(first.contact().unwrap());
        joining.start(receiver.peers(), None).await.unwrap();
    } else {
        receiver.peers().dial(sender.peers().listen("127.0.0.1:0").await.unwrap().to_string());
    }

    let (mut started, mut delivered) = (None, 0);
    while delivered < events.len() {
        tokio::select! {
                    action = sender.next() => if let Action::Upgraded { .. } = action {
                        started = Some(ThreadTime::now());
                        for event in events.iter() {
        sender.publish(RequestId(0), event.clone());
        }
                    },
                    action = receiver.next() => delivered += usize::from(matches!(action, Action::Deliver { .. })),
                }
    }
    events.len() as f64 / started.unwrap().elapsed().as_secs_f64()
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let (events, mut rounds) = (events(), Vec::new());
    for _ in 0..ROUNDS {
        rounds.push((
            events_per_second(&events, false).await,
            events_per_second(&events, true).await,
        ));
    }
    let median = |figure: fn(&(f64, f64)) -> f64| {
        let mut values = Vec::from_iter(rounds.iter().map(figure));
        values.sort_by(f64::total_cmp);
        values[ROUNDS / 2]
    };
    println!("plain link  {:>7.0} events a second", median(|(plain, _)| *plain));
    println!("secure link {:>7.0} events a second", median(|(_, secure)| *secure));
    println!("secure keeps {:.2} of plain (goal: 0.85)", median(|(plain, secure)| secure / plain));
}

//! What is read back from disk: traces, and the snapshots of a mesh and of a store.

use nostr_sansio::Seed;
use nostr_sansio::mesh::{Mesh, Snapshot};
use nostr_sansio::store::{Config, EventStore};
use nostr_sansio::trace::{Trace, Traceable};

use super::json::assert_fit_to_log;
use super::rig::{self, Model};
use super::{client, guard, mesh, provider, router, server};
use crate::at_ms;

/// Bytes that start like JSON are read as a trace. Any others are a script for one of the machines,
/// whose recording has to replay to the same actions, wherever it is cut off.
pub fn trace(data: &[u8]) {
    type Check = fn(&[u8]);
    let machines: [(Check, Check); 6] = [
        (read::<provider::Providing>, record::<provider::Providing>),
        (read::<mesh::Account>, record::<mesh::Account>),
        (read::<router::Routing>, record::<router::Routing>),
        (read::<guard::Guard>, record::<guard::Guard>),
        (read::<client::Asking>, record::<client::Asking>),
        (read::<server::Serving>, record::<server::Serving>),
    ];
    match data {
        [] => {}
        [b'{', ..] => machines.iter().for_each(|(read, _)| read(data)),
        [which, script @ ..] => machines[usize::from(*which) % machines.len()].1(script),
    }
}

fn read<M: Model>(data: &[u8]) {
    if let Err(error) = Trace::<M::Machine>::open(data).and_then(|trace| trace.replay()) {
        assert!(error.to_string().len() < 2_000, "{error}");
    }
}

fn record<M: Model>(script: &[u8]) {
    let rig = rig::run::<M>(script, true).unwrap();
    let (text, state) = (rig.trace.unwrap(), |machine: &M::Machine| {
        serde_json::to_string(&machine.state()).unwrap()
    });
    let replay = |bytes| Trace::<M::Machine>::open(bytes).unwrap().replay().unwrap();
    assert_eq!(state(&replay(text.as_bytes())), state(&rig.machine));
    let header = text.find('\n').unwrap() + 1;
    let anywhere = script.iter().map(|&byte| usize::from(byte)).sum::<usize>();
    replay(&text.as_bytes()[..header + anywhere % (text.len() - header + 1)]);
}

/// The bytes are read as both kinds of snapshot. Whatever survives is written and read back whole.
pub fn snapshot(data: &[u8]) {
    if let Ok((snapshot, damaged)) = Snapshot::decode(data).map_err(assert_fit_to_log) {
        damaged.into_iter().for_each(assert_fit_to_log);
        assert_eq!(Snapshot::decode(snapshot.encode().as_bytes()), Ok((snapshot.clone(), vec![])));
        let mut mesh = Mesh::new(Default::default(), Seed::insecure(1)).unwrap();
        let seed = nostr_sansio::mesh::Input::Restore(snapshot);
        assert_eq!(nostr_sansio::Machine::handle_input(&mut mesh, at_ms(0), seed), []);
        mesh.check_invariants();
    }
    let empty = || EventStore::new(Config::default(), Seed::insecure(1)).unwrap();
    let (mut store, mut copy, now) = (empty(), empty(), at_ms(0).unix);
    if store.restore(now, data).map_err(assert_fit_to_log).is_err() {
        return assert_eq!(store.retained_state(), Default::default());
    }
    store.check_invariants();
    let restored = copy.restore(now, store.export()).unwrap();
    assert_eq!((restored.stored, restored.invalid), (store.retained_state().events, 0));
    assert_eq!(copy.export(), store.export());
}

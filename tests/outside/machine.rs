//! The README's loop, on a mesh whose link has just come up.

use std::time::Duration;

use nostr_sansio::mesh::{Action, Config, Dialect, Input, LinkPolicy, Mesh};
use nostr_sansio::{Bytes, Instant, LinkId, Machine, Now, PeerId, Seed};

/// Sends a mesh's records, and returns when it next needs `Input::Tick`.
fn step(mesh: &mut Mesh, now: Now, input: Input, wire: &mut Vec<Bytes>) -> Option<Instant> {
    for action in mesh.handle_input(now, input) {
        match action {
            Action::Send { record, .. } => wire.push(record),
            Action::Deliver { event, .. } => println!("{}", event.as_json()),
            _ => {}
        }
    }
    mesh.next_deadline()
}

fn main() {
    let mut mesh = Mesh::new(Config::default(), Seed::insecure(1)).unwrap();
    let (link, peer, policy) = (LinkId(1), PeerId(1), LinkPolicy::default());
    let link_up = Input::LinkUp { link, peer, dialect: Dialect::Array, policy };
    let mut wire = Vec::new();
    step(&mut mesh, Now::new(Duration::ZERO, Duration::ZERO), link_up, &mut wire);
    assert!(wire.iter().any(|record| record.starts_with(br#"["REQ""#)), "{wire:?}");
}

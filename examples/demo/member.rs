//! A mesh node that keeps a tally, and perhaps cheats.

use std::collections::{BTreeMap, HashSet};

use nostr_sansio::mesh::{Action, Input, Mesh};
use nostr_sansio::net::HasMesh;
use nostr_sansio::wire::{array, compact};
use nostr_sansio::{Bytes, EventId, Instant, Machine, Now, PeerId};

#[derive(Clone, Copy, PartialEq)]
pub enum Conduct {
    Honest,
    NeverServes,
    WrongSize,
}

pub struct Member {
    pub name: &'static str,
    pub conduct: Conduct,
    pub mesh: Mesh,
    pub delivered: HashSet<EventId>,
    pub repeats: u64,
    pub timeouts: BTreeMap<PeerId, u64>,
}

impl Member {
    pub fn new(name: &'static str, conduct: Conduct, mesh: Mesh) -> Self {
        let (delivered, timeouts) = Default::default();
        Self { name, conduct, mesh, delivered, repeats: 0, timeouts }
    }

    /// Returns whether the record is to be sent at all.
    fn tamper(&self, record: &mut Bytes) -> bool {
        match self.conduct {
            Conduct::Honest => true,
            Conduct::NeverServes => !carries_event(record),
            Conduct::WrongSize => {
                if let Some(lie) = with_wrong_sizes(record) {
                    *record = lie;
                }
                true
            }
        }
    }
}

impl Machine for Member {
    type Input = Input;
    type Action = Action;

    fn handle_input_into(&mut self, now: Now, input: Input, out: &mut Vec<Action>) {
        for mut action in self.mesh.handle_input(now, input) {
            let is_kept = match &mut action {
                Action::Send { record, .. } => self.tamper(record),
                Action::Deliver { event, .. } => {
                    self.repeats += u64::from(!self.delivered.insert(event.id()));
                    false
                }
                Action::TimedOut { peer, .. } => {
                    *self.timeouts.entry(*peer).or_default() += 1;
                    false
                }
                _ => true,
            };
            out.extend(is_kept.then_some(action));
        }
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.mesh.next_deadline()
    }
}

impl HasMesh for Member {
    fn mesh(&self) -> Option<&Mesh> {
        Some(&self.mesh)
    }

    fn mesh_input(input: Input) -> Input {
        input
    }

    fn mesh_action(action: &Action) -> Option<&Action> {
        Some(action)
    }
}

fn carries_event(record: &[u8]) -> bool {
    use compact::Message::{Event, Push};
    record.starts_with(br#"["EVENT""#)
        || matches!(compact::Codec::default().decode(record), Ok(Event(_) | Push { .. }))
}

/// `None` unless the record is an offer.
fn with_wrong_sizes(record: &[u8]) -> Option<Bytes> {
    let (json, binary) = (array::Codec::default(), compact::Codec::default());
    if let Ok(compact::Message::Offer(mut offers)) = binary.decode(record) {
        for offer in offers.iter_mut() {
            offer.inventory.payload_bytes -= 1;
        }
        binary.encode(&compact::Message::Offer(offers)).ok()
    } else if let Ok(array::Message::Inv { subscriptions, mut inventory }) = json.decode(record) {
        inventory.payload_bytes -= 1;
        json.encode(&array::Message::Inv { subscriptions, inventory }).ok()
    } else {
        None
    }
}

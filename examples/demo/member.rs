//! A mesh node that keeps a tally, and perhaps cheats.

use std::collections::{BTreeMap, HashSet};

use nostr_sansio::mesh::{Action, Input, Mesh};
use nostr_sansio::wire::array::{Codec, Message};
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
        let codec = Codec::default();
        match self.conduct {
            Conduct::NeverServes => return !record.starts_with(br#"["EVENT""#),
            Conduct::WrongSize if record.starts_with(br#"["INV""#) => {
                if let Ok(Message::Inv { subscriptions, mut inventory }) = codec.decode(record) {
                    inventory.payload_bytes -= 1;
                    *record = codec
                        .encode(&Message::Inv { subscriptions, inventory })
                        .expect("no longer");
                }
            }
            Conduct::WrongSize | Conduct::Honest => {}
        }
        true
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

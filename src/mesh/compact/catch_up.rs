//! The end of a replay: sending it, and telling the embedder once every link has.

use alloc::string::String;
use alloc::vec::Vec;

use crate::id::{LinkId, PeerId, RequestId};
use crate::mesh::send::Outbox;
use crate::mesh::{Action, Mesh, Step};
use crate::wire::compact;

/// The peer's subscriptions whose replay we have yet to close. At most one entry for each.
#[derive(Clone, Debug, Default)]
pub(in crate::mesh) struct Ends {
    /// Each with whether the embedder is holding it open.
    open: Vec<(String, bool)>,
}

impl Ends {
    pub(in crate::mesh) fn open(&mut self, subscription: &str, is_held: bool) {
        self.cancel(subscription);
        self.open.push((subscription.into(), is_held));
    }

    pub(in crate::mesh) fn cancel(&mut self, subscription: &str) {
        self.open.retain(|(name, _)| name != subscription);
    }

    pub(in crate::mesh) fn release(&mut self, subscription: &str) {
        self.open.iter_mut().filter(|(name, _)| name == subscription).for_each(|end| end.1 = false);
    }

    pub(super) fn send_due(&mut self, step: &mut Step<'_>, link: LinkId, outbox: &Outbox) {
        let is_due = |(name, is_held): &mut (String, bool)| !*is_held && outbox.has_replayed(name);
        for (name, _) in self.open.extract_if(.., is_due) {
            step.send(link, compact::end_of_replay(&name, false));
        }
    }
}

/// Our REQs on one link that someone is waiting on.
#[derive(Clone, Debug, Default)]
pub(in crate::mesh) struct AwaitedEnds {
    /// Each with its name while it is replaying, and with none once that has ended.
    reqs: Vec<(RequestId, Option<String>)>,
}

impl AwaitedEnds {
    pub(in crate::mesh) fn add(&mut self, request: RequestId, name: &str) {
        self.reqs.push((request, Some(name.into())));
    }

    pub(in crate::mesh) fn forget(&mut self, request: RequestId) {
        self.reqs.retain(|(owner, _)| *owner != request);
    }

    /// A refused subscription never catches up.
    pub(super) fn on_end(&mut self, name: &str, refused: bool) {
        self.reqs.retain_mut(|(_, replaying)| {
            replaying.take_if(|other| other == name).is_none() || !refused
        });
    }
}

impl Mesh {
    /// Counts a link's ended replays as done once nothing that it offered is outstanding.
    pub(in crate::mesh) fn report_caught_up(&mut self, step: &mut Step<'_>, id: PeerId) {
        let Some(peer) = self.peers.touch(id) else { return };
        let Some(link) = peer.link.as_mut() else {
            return;
        };
        if link.intake.unasked() == 0 && peer.ledger.is_clear() {
            for (request, _) in link.awaited_ends.reqs.extract_if(.., |(_, name)| name.is_none()) {
                if self.interests.note_replayed(request) {
                    step.emit(Action::CaughtUp { request });
                }
            }
        }
    }
}

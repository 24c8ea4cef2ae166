//! Which links have yet to finish replaying for which of our subscriptions.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;

use crate::id::RequestId;
use crate::mesh::slot::{Peer, PerPeer};

#[derive(Clone, Debug, Default)]
pub(super) struct CatchUp {
    links: PerPeer<Replays>,
    /// The replays that each request has yet to see the end of. One that is refused, or whose link
    /// goes down, is never counted off.
    left: BTreeMap<RequestId, usize>,
}

#[derive(Clone, Debug, Default)]
struct Replays {
    /// Each with its subscription's name while it runs, and with none once it has ended.
    awaited: Vec<(RequestId, Option<String>)>,
    /// Whether the subscription with no name, which opened with the link, has been replayed.
    has_replayed_unnamed: bool,
}

impl CatchUp {
    pub(super) fn expect(&mut self, request: RequestId, peer: Peer, name: &str) {
        let link = self.links.get_or_insert_with(peer, Replays::default);
        let has_ended = name.is_empty() && link.has_replayed_unnamed;
        link.awaited.push((request, (!has_ended).then(|| name.into())));
        *self.left.entry(request).or_default() += 1;
    }

    pub(super) fn is_awaited(&self, request: RequestId) -> bool {
        self.left.contains_key(&request)
    }

    pub(super) fn cancel(&mut self, request: RequestId, peers: impl Iterator<Item = Peer>) {
        self.left.remove(&request);
        for peer in peers {
            if let Some(link) = self.links.get_mut(peer) {
                link.awaited.retain(|(owner, _)| *owner != request);
            }
        }
    }

    pub(super) fn disconnect(&mut self, peer: Peer) {
        self.links.remove(peer);
    }

    pub(super) fn on_end(&mut self, peer: Peer, name: &str, refused: bool) {
        let link = self.links.get_or_insert_with(peer, Replays::default);
        if name.is_empty() {
            link.has_replayed_unnamed = !refused;
        }
        if refused {
            link.awaited.retain(|(_, running)| running.as_deref() != Some(name));
        }
        for (_, running) in &mut link.awaited {
            running.take_if(|running| running == name);
        }
    }

    /// Counts off a link's ended replays, and returns the requests for which they were the last.
    pub(super) fn finish(&mut self, peer: Peer) -> Vec<RequestId> {
        let mut done = Vec::new();
        let Some(link) = self.links.get_mut(peer) else { return done };
        for (request, _) in link.awaited.extract_if(.., |(_, running)| running.is_none()) {
            let left = self.left.get_mut(&request).expect("a cancelled request is not awaited");
            *left -= 1;
            if *left == 0 {
                self.left.remove(&request);
                done.push(request);
            }
        }
        done
    }
}

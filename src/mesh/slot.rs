//! How the parts name a peer to each other, and keep their own state about it.

use alloc::vec::Vec;
use core::ops::{Index, IndexMut};

/// A peer that the mesh remembers. Its number is reused once it is forgotten, so only a
/// [`PeerId`](crate::PeerId) may be kept past that, and the numbers' order must reach no action.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Peer(pub(crate) u32);

/// One part's state for each peer. Indexing by a peer that it does not hold is a bug.
#[derive(Clone, Debug)]
pub(crate) struct PerPeer<T>(Vec<Option<T>>);

impl<T> Default for PerPeer<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> PerPeer<T> {
    pub(crate) fn get(&self, peer: Peer) -> Option<&T> {
        self.0.get(peer.0 as usize)?.as_ref()
    }

    pub(crate) fn get_mut(&mut self, peer: Peer) -> Option<&mut T> {
        self.0.get_mut(peer.0 as usize)?.as_mut()
    }

    pub(crate) fn get_or_insert_with(&mut self, peer: Peer, make: impl FnOnce() -> T) -> &mut T {
        let at = peer.0 as usize;
        if at >= self.0.len() {
            self.0.resize_with(at + 1, || None);
        }
        self.0[at].get_or_insert_with(make)
    }

    pub(crate) fn remove(&mut self, peer: Peer) -> Option<T> {
        self.0.get_mut(peer.0 as usize)?.take()
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &T> {
        self.0.iter().flatten()
    }
}

impl<T> Index<Peer> for PerPeer<T> {
    type Output = T;

    fn index(&self, peer: Peer) -> &T {
        self.get(peer).expect("the peer is remembered")
    }
}

impl<T> IndexMut<Peer> for PerPeer<T> {
    fn index_mut(&mut self, peer: Peer) -> &mut T {
        self.get_mut(peer).expect("the peer is remembered")
    }
}

/// The sizes of one peer's tables, or their sums over all peers, which spare a walk over them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Tally<const N: usize>([u32; N]);

impl<const N: usize> Tally<N> {
    pub(crate) const ZERO: Self = Self([0; N]);

    pub(crate) fn sizes(&self) -> [usize; N] {
        self.0.map(|size| size as usize)
    }

    /// Sets one peer's `term` of this sum.
    pub(crate) fn update(&mut self, term: &mut Self, sizes: [usize; N]) {
        for ((sum, term), size) in self.0.iter_mut().zip(&mut term.0).zip(sizes) {
            *sum = *sum - *term + size as u32;
            *term = size as u32;
        }
    }

    pub(crate) fn sum(terms: impl Iterator<Item = [usize; N]>) -> Self {
        let mut sum = Self::ZERO;
        for sizes in terms {
            sum.update(&mut { Self::ZERO }, sizes);
        }
        sum
    }
}

//! Events that wait for a link: lighter classes first, and each class in its order.

use alloc::boxed::Box;
use alloc::collections::VecDeque;

use super::cache::Seq;
use crate::mesh::shares::{ByClass, Class};

/// Most links never have one, and then it takes no room.
#[derive(Clone, Debug, Default)]
pub(super) struct Backlog(Option<Box<ByClass<VecDeque<Seq>>>>);

impl Backlog {
    pub(super) fn len(&self) -> usize {
        self.0.as_ref().map_or(0, |queues| queues.0.iter().map(VecDeque::len).sum())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub(super) fn first(&self) -> Option<(Class, Seq)> {
        let queues = self.0.as_ref()?;
        Class::ALL.into_iter().find_map(|class| Some((class, *queues[class].front()?)))
    }

    pub(super) fn pop(&mut self) -> Option<Seq> {
        self.pop_first_of(Class::ALL.into_iter())
    }

    /// Past `limit`, the oldest of the heaviest class is shed and returned. It may be the new one.
    pub(super) fn push(&mut self, class: Class, seq: Seq, limit: usize) -> Option<Seq> {
        self.0.get_or_insert_default()[class].push_back(seq);
        (self.len() > limit).then(|| self.pop_first_of(Class::ALL.into_iter().rev()))?
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Seq> {
        self.0.iter().flat_map(|queues| &queues.0).flatten()
    }

    fn pop_first_of(&mut self, mut classes: impl Iterator<Item = Class>) -> Option<Seq> {
        let queues = self.0.as_mut()?;
        let seq = classes.find_map(|class| queues[class].pop_front());
        self.0.take_if(|queues| queues.0.iter().all(VecDeque::is_empty));
        seq
    }
}

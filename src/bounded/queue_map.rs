//! A hash map that remembers the order of insertion.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::fmt;
use core::hash::{BuildHasher, Hash};

use hashbrown::HashTable;

use crate::seed::Salt;

/// A map whose entries also form a queue, oldest first. Lookup, removal from anywhere and taking
/// the oldest are all O(1), and memory shrinks with the contents. The owner enforces the cap,
/// because the owner knows what overflow means.
#[derive(Clone)]
pub(crate) struct QueueMap<K, V, S = Salt> {
    /// Made on first use. Every peer has several maps, and most are never used.
    table: Option<Box<Table<K, V>>>,
    salt: S,
}

#[derive(Clone)]
struct Table<K, V> {
    /// Dense: a removal moves the last node into the hole.
    nodes: Vec<Node<K, V>>,
    index: HashTable<u32>,
    oldest: u32,
    newest: u32,
}

#[derive(Clone)]
struct Node<K, V> {
    key: K,
    value: V,
    /// Kept so that moving or removing a node never hashes its key again.
    hash: u32,
    older: u32,
    newer: u32,
}

const NONE: u32 = u32::MAX;
/// Tables up to this size keep their memory, so that steady traffic does not allocate.
const KEPT_CAPACITY: usize = 8;

/// `HashTable` reads both the top and the bottom bits.
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl<K: Hash + Eq, V, S: BuildHasher> QueueMap<K, V, S> {
    pub(crate) fn new(salt: S) -> Self {
        Self { table: None, salt }
    }

    pub(crate) fn contains(&self, key: &K) -> bool {
        self.position(key).is_some()
    }

    pub(crate) fn get(&self, key: &K) -> Option<&V> {
        Some(&self.nodes()[self.position(key)? as usize].value)
    }

    pub(crate) fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        let at = self.position(key)?;
        Some(&mut self.table.as_mut()?.nodes[at as usize].value)
    }

    /// Makes `key` the newest entry, and returns the value that it had.
    pub(crate) fn push(&mut self, key: K, value: V) -> Option<V> {
        self.push_within(usize::MAX, key, value)
    }

    /// The same, but with `capacity` entries or more a new key takes the place of the oldest.
    pub(crate) fn push_within(&mut self, capacity: usize, key: K, value: V) -> Option<V> {
        let (hash, table) = (self.hash(&key), self.table_mut());
        if let Some(at) = table.find(hash, &key) {
            table.unlink(at);
            table.link_as_newest(at);
            return Some(core::mem::replace(&mut table.nodes[at as usize].value, value));
        }
        if table.nodes.len() >= capacity.max(1) {
            table.replace_oldest(hash, key, value);
        } else {
            table.append(hash, key, value);
        }
        None
    }

    /// The value of `key`, which is added as the newest entry if it is absent.
    pub(crate) fn get_or_push(&mut self, key: K, make: impl FnOnce() -> V) -> &mut V {
        let (hash, table) = (self.hash(&key), self.table_mut());
        let at = table.find(hash, &key).unwrap_or_else(|| table.append(hash, key, make()));
        &mut table.nodes[at as usize].value
    }

    pub(crate) fn remove(&mut self, key: &K) -> Option<V> {
        let at = self.position(key)?;
        Some(self.table.as_mut()?.remove_at(at).1)
    }

    pub(crate) fn pop_oldest(&mut self) -> Option<(K, V)> {
        let table = self.table.as_mut().filter(|table| table.oldest != NONE)?;
        Some(table.remove_at(table.oldest))
    }

    fn hash(&self, key: &K) -> u32 {
        self.salt.hash_one(key) as u32
    }

    fn position(&self, key: &K) -> Option<u32> {
        self.table.as_ref().filter(|table| !table.nodes.is_empty())?.find(self.hash(key), key)
    }

    fn table_mut(&mut self) -> &mut Table<K, V> {
        self.table.get_or_insert_with(|| {
            Box::new(Table {
                nodes: Vec::new(),
                index: HashTable::new(),
                oldest: NONE,
                newest: NONE,
            })
        })
    }
}

impl<K: Eq, V> Table<K, V> {
    fn find(&self, hash: u32, key: &K) -> Option<u32> {
        self.index.find(widen(hash), |&at| self.nodes[at as usize].key == *key).copied()
    }

    fn append(&mut self, hash: u32, key: K, value: V) -> u32 {
        let at = u32::try_from(self.nodes.len()).expect("tables are capped far below 2^32");
        self.nodes.push(Node { key, value, hash, older: NONE, newer: NONE });
        self.enter(at, hash);
        at
    }

    fn replace_oldest(&mut self, hash: u32, key: K, value: V) {
        let at = self.oldest;
        self.withdraw(at);
        self.nodes[at as usize] = Node { key, value, hash, older: NONE, newer: NONE };
        self.enter(at, hash);
    }

    /// Puts a node into the queue and the index.
    fn enter(&mut self, at: u32, hash: u32) {
        self.link_as_newest(at);
        let nodes = &self.nodes;
        self.index.insert_unique(widen(hash), at, |&at| widen(nodes[at as usize].hash));
    }

    /// Takes it out of both.
    fn withdraw(&mut self, at: u32) {
        self.unlink(at);
        let hash = widen(self.nodes[at as usize].hash);
        if let Ok(entry) = self.index.find_entry(hash, |&other| other == at) {
            entry.remove();
        }
    }

    fn remove_at(&mut self, at: u32) -> (K, V) {
        self.withdraw(at);
        let node = self.nodes.swap_remove(at as usize);
        if let Some(&Node { hash, older, newer, .. }) = self.nodes.get(at as usize) {
            let moved_from = self.nodes.len() as u32;
            if let Some(slot) = self.index.find_mut(widen(hash), |&other| other == moved_from) {
                *slot = at;
            }
            self.join(older, at);
            self.join(at, newer);
        }
        self.shrink_if_sparse();
        (node.key, node.value)
    }

    fn shrink_if_sparse(&mut self) {
        let wanted = (self.nodes.len() * 2).max(KEPT_CAPACITY);
        if self.nodes.capacity() > wanted * 2 {
            self.nodes.shrink_to(wanted);
            let nodes = &self.nodes;
            self.index.shrink_to(wanted, |&at| widen(nodes[at as usize].hash));
        }
    }

    fn unlink(&mut self, at: u32) {
        let Node { older, newer, .. } = self.nodes[at as usize];
        self.join(older, newer);
    }

    fn link_as_newest(&mut self, at: u32) {
        self.join(self.newest, at);
        self.join(at, NONE);
    }

    /// Makes two positions neighbours. `NONE` stands for either end of the queue.
    fn join(&mut self, older: u32, newer: u32) {
        match older {
            NONE => self.oldest = newer,
            _ => self.nodes[older as usize].newer = newer,
        }
        match newer {
            NONE => self.newest = older,
            _ => self.nodes[newer as usize].older = older,
        }
    }
}

impl<K, V, S> QueueMap<K, V, S> {
    pub(crate) fn len(&self) -> usize {
        self.nodes().len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.nodes().is_empty()
    }

    pub(crate) fn oldest(&self) -> Option<(&K, &V)> {
        self.oldest_node().map(|node| (&node.key, &node.value))
    }

    /// Oldest first.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        core::iter::successors(self.oldest_node(), |node| self.nodes().get(node.newer as usize))
            .map(|node| (&node.key, &node.value))
    }

    fn nodes(&self) -> &[Node<K, V>] {
        self.table.as_ref().map_or(&[], |table| &table.nodes)
    }

    fn oldest_node(&self) -> Option<&Node<K, V>> {
        self.table.as_ref().and_then(|table| table.nodes.get(table.oldest as usize))
    }
}

impl<K: fmt::Debug, V: fmt::Debug, S> fmt::Debug for QueueMap<K, V, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Seed;

    #[test]
    fn behaves_like_a_list_of_pairs() {
        let dice = Seed::insecure(1).salt("dice");
        let mut map = QueueMap::new(dice);
        let mut model: Vec<(u64, u64)> = Vec::new();
        for step in 0..20_000 {
            let key = dice.mix(step, b"key") % 200;
            let known = model.iter().position(|pair| pair.0 == key);
            // Phases of growth and of draining exercise the shrinking.
            let pushes = if step / 2_000 % 2 == 0 { 8 } else { 2 };
            match dice.mix(step, b"op") % 10 {
                op if op < pushes => {
                    let old = map.push_within(120, key, step);
                    assert_eq!(old, known.map(|at| model.remove(at).1));
                    if model.len() == 120 {
                        model.remove(0);
                    }
                    model.push((key, step));
                }
                op if op % 2 == 0 => {
                    assert_eq!(map.remove(&key), known.map(|at| model.remove(at).1))
                }
                _ => assert_eq!(map.pop_oldest(), (!model.is_empty()).then(|| model.remove(0))),
            }
            assert!(map.iter().map(|(k, v)| (*k, *v)).eq(model.iter().copied()));
            assert!(map.table_mut().nodes.capacity() <= (4 * map.len()).max(2 * KEPT_CAPACITY));
        }
    }
}

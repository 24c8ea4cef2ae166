//! Checks signatures on several threads, and gives the results back in order.

use std::collections::VecDeque;
use std::mem;
use std::num::NonZeroUsize;
use std::panic::resume_unwind;

use bytes::Bytes;
use nostr_sansio::event::{EventError, VerificationCache};
use nostr_sansio::{Seed, VerifiedEvent};
use tokio::task::{JoinHandle, spawn_blocking};

/// Items travel in batches, because waking a thread costs a fair part of a signature check.
const SOCKET_BATCH: usize = 64;
/// A deployed peer sends 64 events and then waits for their verdicts. As one batch they would keep
/// only one thread busy.
const MESH_BATCH: usize = 16;
const BATCH_BYTES: usize = 256 << 10;
/// Fewer checks than this are done in place, so a lone event waits for no thread.
const FEWEST_CHECKS: usize = 4;

/// `None` for an item that came without an event.
pub(crate) type Checked = Option<Result<VerifiedEvent, EventError>>;
type Results = (Vec<Checked>, VerificationCache);

pub(crate) struct Verifiers<T> {
    threads: NonZeroUsize,
    batch_size: usize,
    /// Every item that has yet to be given back, oldest first.
    items: VecDeque<T>,
    /// The results of the first items, the batches of the next, and the one that is being filled.
    done: VecDeque<Checked>,
    running: VecDeque<JoinHandle<Results>>,
    waiting: VecDeque<Vec<Option<Bytes>>>,
    batch: Vec<Option<Bytes>>,
    batch_bytes: usize,
    /// They keep the parsed keys of recent authors.
    idle_caches: Vec<VerificationCache>,
}

impl<T> Verifiers<T> {
    pub(crate) fn for_sockets(threads: NonZeroUsize) -> Self {
        Self::new(threads, SOCKET_BATCH)
    }

    pub(crate) fn for_mesh(threads: NonZeroUsize) -> Self {
        Self::new(threads, MESH_BATCH)
    }

    fn new(threads: NonZeroUsize, batch_size: usize) -> Self {
        let (items, done, running, waiting, batch, idle_caches) = Default::default();
        Self {
            threads,
            batch_size,
            items,
            done,
            running,
            waiting,
            batch,
            batch_bytes: 0,
            idle_caches,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.items.len()
    }

    /// Whether more would only have to wait.
    pub(crate) fn is_full(&self) -> bool {
        !self.waiting.is_empty() || self.done.len() > 2 * self.batch_size
    }

    /// Queues an item that holds this many bytes, with the JSON of an event to verify for it.
    pub(crate) fn submit(&mut self, item: T, bytes: usize, json: Option<Bytes>) {
        self.items.push_back(item);
        self.batch.push(json);
        self.batch_bytes += bytes;
        if self.batch.len() == self.batch_size || self.batch_bytes >= BATCH_BYTES {
            self.queue_batch();
        }
    }

    /// The oldest item, if its result is in.
    pub(crate) fn try_next(&mut self) -> Option<(T, Checked)> {
        let checked = self.done.pop_front()?;
        Some((self.items.pop_front().expect("each result has its item"), checked))
    }

    /// The oldest item, with its result. It is safe to cancel.
    pub(crate) async fn next(&mut self) -> (T, Checked) {
        loop {
            if let Some(next) = self.try_next() {
                return next;
            }
            let (checked, cache) = if let Some(oldest) = self.running.front_mut() {
                let results = oldest.await;
                self.running.pop_front();
                match results {
                    Ok(results) => results,
                    Err(error) if error.is_panic() => resume_unwind(error.into_panic()),
                    // The runtime is shutting down, and no later result may take this one's place.
                    Err(_) => {
                        *self = Self::new(self.threads, self.batch_size);
                        continue;
                    }
                }
            } else if self.batch.is_empty() {
                return std::future::pending().await;
            } else if self.batch.iter().flatten().count() < FEWEST_CHECKS {
                check(self.take_batch(), self.take_cache())
            } else {
                self.queue_batch();
                continue;
            };
            self.done.extend(checked);
            self.idle_caches.push(cache);
            self.start_waiting();
        }
    }

    fn queue_batch(&mut self) {
        let batch = self.take_batch();
        self.waiting.push_back(batch);
        self.start_waiting();
    }

    /// Twice as many as there are cores, so that none idles while its results are taken.
    fn start_waiting(&mut self) {
        while self.running.len() < 2 * self.threads.get()
            && let Some(batch) = self.waiting.pop_front()
        {
            let cache = self.take_cache();
            self.running.push_back(spawn_blocking(move || check(batch, cache)));
        }
    }

    fn take_batch(&mut self) -> Vec<Option<Bytes>> {
        self.batch_bytes = 0;
        mem::take(&mut self.batch)
    }

    fn take_cache(&mut self) -> VerificationCache {
        // It keeps no signature, so it has no table for a seed to protect.
        self.idle_caches.pop().unwrap_or_else(|| VerificationCache::new(0, Seed::insecure(0)))
    }
}

fn check(batch: Vec<Option<Bytes>>, mut cache: VerificationCache) -> Results {
    let checked = batch.into_iter().map(|json| Some(cache.verify_json(json?))).collect();
    (checked, cache)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn what_one_deployed_peer_has_in_flight_is_shared_among_the_threads() {
        let mut verifiers = Verifiers::for_mesh(NonZeroUsize::new(4).unwrap());
        let in_flight = nostr_sansio::mesh::Config::default().max_wants_in_flight;
        for item in 0..in_flight {
            verifiers.submit(item, 2, Some(Bytes::from_static(b"{}")));
        }
        assert_eq!(verifiers.running.len(), 4);
        for item in 0..in_flight {
            assert!(matches!(verifiers.next().await, (next, Some(Err(_))) if next == item));
        }
    }
}

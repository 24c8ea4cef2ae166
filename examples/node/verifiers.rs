//! Worker threads that answer the mesh's `Admit` actions.

use std::sync::mpsc;

use nostr_sansio::mesh::Input;
use nostr_sansio::{Bytes, RequestId, VerifiedEvent};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

/// Jobs travel in batches, because waking a thread costs a fair part of a signature check.
const BATCH: usize = 16;

/// The channels need no bound: the mesh limits how many frames wait for a verdict.
pub struct Verifiers {
    workers: Vec<mpsc::Sender<Vec<(RequestId, Bytes)>>>,
    batch: Vec<(RequestId, Bytes)>,
    verdicts: UnboundedReceiver<Vec<Input>>,
}

impl Verifiers {
    pub fn start(threads: u8) -> Self {
        let (sender, verdicts) = unbounded_channel();
        let workers = (0..threads).map(|_| {
            let ((worker, batches), sender) = (mpsc::channel::<Vec<_>>(), sender.clone());
            std::thread::spawn(move || {
                let judge = |(request, json): (_, Bytes)| Input::Verdict {
                    request,
                    verdict: VerifiedEvent::from_json(json).into(),
                };
                batches
                    .iter()
                    .try_for_each(|jobs| sender.send(jobs.into_iter().map(judge).collect()).ok())
            });
            worker
        });
        Self { workers: workers.collect(), batch: Vec::new(), verdicts }
    }

    pub fn submit(&mut self, request: RequestId, json: Bytes) {
        self.batch.push((request, json));
        if self.batch.len() == BATCH {
            self.dispatch();
        }
    }

    /// The next verdicts. It is safe to cancel.
    pub async fn next(&mut self) -> impl Iterator<Item = Input> + use<> {
        self.dispatch();
        match self.verdicts.recv().await {
            Some(verdicts) => verdicts.into_iter(),
            None => std::future::pending().await,
        }
    }

    fn dispatch(&mut self) {
        if !self.batch.is_empty() {
            self.workers[0]
                .send(std::mem::take(&mut self.batch))
                .expect("workers outlive the pool");
            self.workers.rotate_left(1);
        }
    }
}

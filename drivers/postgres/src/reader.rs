//! The threads that read, and the line in which jobs wait for them.

use std::collections::{HashSet, VecDeque};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use nostr_sansio::Excerpt;
use nostr_sansio::database::Job;
use nostr_sansio::router::{Answer, AttemptId};

use crate::error::Result;
use crate::shared::Shared;
use crate::tables::View;

/// The work between two looks at whether a job has been cancelled.
const TURN: usize = 2_000;

pub(crate) struct Read {
    pub(crate) job: Job,
    /// Whether it can be run again, and so have all its lookups made at once.
    pub(crate) is_vet: bool,
    /// How many publishes it must see.
    pub(crate) after: u64,
}

#[derive(Default)]
pub(crate) struct Readers {
    line: Mutex<Line>,
    has_work: Condvar,
}

#[derive(Default)]
struct Line {
    waiting: VecDeque<Read>,
    /// Those that have yet to be answered or cancelled.
    open: HashSet<AttemptId>,
    /// How many publishes the writer has dealt with.
    written: u64,
    is_stopped: bool,
}

impl Readers {
    pub(crate) fn add(&self, read: Read) {
        let mut line = self.line();
        line.open.insert(read.job.attempt());
        line.waiting.push_back(read);
        self.has_work.notify_one();
    }

    pub(crate) fn cancel(&self, attempt: AttemptId) {
        let mut line = self.line();
        if line.open.remove(&attempt) {
            line.waiting.retain(|read| read.job.attempt() != attempt);
        }
    }

    pub(crate) fn on_written(&self, publishes: u64) {
        let mut line = self.line();
        line.written += publishes;
        if !line.waiting.is_empty() {
            self.has_work.notify_all();
        }
    }

    pub(crate) fn stop(&self) {
        *self.line() = Line { is_stopped: true, ..Line::default() };
        self.has_work.notify_all();
    }

    /// The life of one thread.
    pub(crate) fn run(&self, shared: &Shared) {
        let mut session = shared.session();
        while let Some(mut read) = self.next() {
            let attempt = read.job.attempt();
            let end = |answer| {
                if self.line().open.remove(&attempt) {
                    shared.answer(answer);
                }
            };
            let done = shared.store.read(&mut session, |view| {
                if let Some(ending) = self.carry_out(shared, view, &mut read)? {
                    end(ending);
                }
                Ok(())
            });
            if let Err(error) = done {
                tracing::debug!("cannot read events: {error}");
                end(Answer::Failed { attempt, reason: Excerpt::new(error) });
            }
        }
    }

    /// Returns the answer that ends it, unless it is cancelled.
    fn carry_out(
        &self,
        shared: &Shared,
        view: &mut View<'_>,
        Read { job, is_vet, .. }: &mut Read,
    ) -> Result<Option<Answer>> {
        let attempt = job.attempt();
        let mut turn = |view: &mut View<'_>| {
            job.take_turn((&shared.store.rules, view), TURN, |events| shared.answer(events))
        };
        if *is_vet {
            return view.rehearse(turn);
        }
        while self.line().open.contains(&attempt) {
            if let Some(ending) = turn(view)? {
                return Ok(Some(ending));
            }
        }
        Ok(None)
    }

    fn next(&self) -> Option<Read> {
        let is_idle = |line: &mut Line| {
            !line.is_stopped && line.waiting.front().is_none_or(|read| read.after > line.written)
        };
        let line = self.has_work.wait_while(self.line(), is_idle);
        line.unwrap_or_else(PoisonError::into_inner).waiting.pop_front()
    }

    fn line(&self) -> MutexGuard<'_, Line> {
        self.line.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

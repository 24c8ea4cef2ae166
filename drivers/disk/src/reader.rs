//! The thread that reads.
//!
//! The job that has had the fewest turns goes next, so a cheap query never waits for a costly one
//! to end. Each turn has a transaction of its own, so no query keeps the writer from using freed
//! pages again.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::sync::mpsc::Receiver;

use nostr_sansio::VerifiedEvent;
use nostr_sansio::database::Job;
use nostr_sansio::filter::Mark;
use nostr_sansio::router::{Answer, AttemptId};

use crate::shared::Shared;

/// The work of one turn: about a millisecond.
const TURN: usize = 2_000;

#[derive(Debug)]
pub(crate) enum Message {
    /// A job, which must see this many publishes.
    Start {
        job: Box<Job>,
        after: u64,
    },
    /// A job that has had a turn, since when nothing has been published.
    Resume(Box<Job>),
    Cancel(AttemptId),
    /// The writer is about to commit these, which may replace others.
    Replacing(Vec<(VerifiedEvent, Mark)>),
    /// The writer has dealt with this many publishes in all.
    Written(u64),
    Stop,
}

struct Open {
    job: Box<Job>,
    turns: u32,
}

pub(crate) struct Reader {
    shared: Arc<Shared>,
    jobs: HashMap<AttemptId, Open>,
    /// Jobs that wait for the writer, each with the count that it waits for.
    waiting: VecDeque<(u64, AttemptId)>,
    /// By turns taken, and then oldest first. Here as in `waiting`, a job may be cancelled.
    ready: BTreeSet<(u32, AttemptId)>,
    written: u64,
    /// From the last [`Message::Replacing`], until they are written.
    replacing: Vec<(VerifiedEvent, Mark)>,
    is_stopped: bool,
}

impl Reader {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            jobs: HashMap::new(),
            waiting: VecDeque::new(),
            ready: BTreeSet::new(),
            written: 0,
            replacing: Vec::new(),
            is_stopped: false,
        }
    }

    pub(crate) fn run(mut self, inbox: &Receiver<Message>) {
        while !self.is_stopped {
            let Some((_, attempt)) = self.ready.pop_first() else {
                self.receive(inbox.recv().unwrap_or(Message::Stop));
                for message in inbox.try_iter() {
                    self.receive(message);
                }
                continue;
            };
            let ending = self.take_turn(attempt);
            // Before the job ends, so that it has been offered all that its last turn could miss.
            for message in inbox.try_iter() {
                self.receive(message);
            }
            if let Some(ending) = ending
                && self.jobs.remove(&attempt).is_some()
            {
                self.shared.answer(ending);
            }
        }
    }

    fn take_turn(&mut self, attempt: AttemptId) -> Option<Answer> {
        let (shared, open) = (&*self.shared, self.jobs.get_mut(&attempt)?);
        let ending = shared.take_turn(&mut open.job, TURN);
        if ending.is_none() {
            if open.turns == 0
                && let Some(events) = open.job.offer(&self.replacing)
            {
                shared.answer(events);
            }
            open.turns += 1;
            self.ready.insert((open.turns, attempt));
        }
        ending
    }

    fn receive(&mut self, message: Message) {
        match message {
            Message::Start { job, after } => {
                let attempt = job.attempt();
                self.jobs.insert(attempt, Open { job, turns: 0 });
                self.waiting.push_back((after, attempt));
            }
            Message::Resume(job) => {
                self.ready.insert((1, job.attempt()));
                self.jobs.insert(job.attempt(), Open { job, turns: 1 });
            }
            Message::Cancel(attempt) => drop(self.jobs.remove(&attempt)),
            Message::Replacing(versions) => {
                for open in self.jobs.values().filter(|open| open.turns > 0) {
                    if let Some(events) = open.job.offer(&versions) {
                        self.shared.answer(events);
                    }
                }
                self.replacing = versions;
            }
            Message::Written(count) => {
                self.written = count;
                self.replacing.clear();
            }
            Message::Stop => self.is_stopped = true,
        }
        while let Some(&(after, attempt)) = self.waiting.front()
            && after <= self.written
        {
            self.waiting.pop_front();
            self.ready.insert((0, attempt));
        }
    }
}

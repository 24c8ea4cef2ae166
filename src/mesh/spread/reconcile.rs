//! The replaying side of a reconciliation: it finds which cached events a subscriber lacks, at a
//! cost in bytes that follows the difference and not the cache.
//!
//! It only ever saves offers. If the peer declines, is silent or takes too many rounds, every match
//! is offered, as on a link that cannot reconcile.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use nostr::event::EventId;
use nostr::types::Timestamp;

use super::cache::{Cache, Seq};
use crate::error::Excerpt;
use crate::event::VerifiedEvent;
use crate::mesh::action::Offence;
use crate::sync::{Set, SyncError};
use crate::time::Instant;
use crate::wire::WireError;

/// Negentropy messages are cut to this size, which fits any link's records.
pub(super) const NEGENTROPY_FRAME_BYTES: usize = 60_000;
/// Up to this many matches, offering them all takes no more bytes than reconciling.
const WORTHWHILE: usize = 32;
const MAX_ROUNDS: u8 = 64;

#[derive(Clone, Debug, Default)]
pub(super) struct Reconciler {
    /// The matches are collected in the first, and then moved to the second.
    collected: Vec<(Timestamp, EventId)>,
    items: Set,
    matches: Vec<Seq>,
    missing: BTreeSet<Seq>,
    rounds: u8,
    state: State,
}

#[derive(Clone, Debug, Default)]
enum State {
    #[default]
    Collecting,
    ToSend(Vec<u8>),
    Waiting {
        until: Instant,
    },
    Offering,
}

pub(super) enum Next {
    /// A Negentropy message, and how many matches it is about.
    Send(Vec<u8>, u64),
    Wait(Instant),
    Offer(Seq),
    Done,
}

impl Reconciler {
    pub(super) fn holds_snapshot(&self) -> bool {
        !matches!(self.state, State::Offering)
    }

    pub(super) fn add(&mut self, seq: Seq, event: &VerifiedEvent) {
        self.collected.push((event.created_at(), event.id()));
        self.matches.push(seq);
    }

    /// What to do now that the scan is through. A reply is waited for up to `until`.
    pub(super) fn next(&mut self, now: Instant, until: Instant) -> Next {
        loop {
            match &mut self.state {
                State::Collecting if self.matches.len() <= WORTHWHILE => self.give_up(),
                State::Collecting => {
                    self.items = core::mem::take(&mut self.collected).into_iter().collect();
                    self.state = State::ToSend(self.items.open());
                }
                State::ToSend(message) => {
                    let message = core::mem::take(message);
                    self.state = State::Waiting { until };
                    self.rounds += 1;
                    return Next::Send(message, self.matches.len() as u64);
                }
                State::Waiting { until } if now < *until => return Next::Wait(*until),
                State::Waiting { .. } => self.give_up(),
                State::Offering => return self.missing.pop_first().map_or(Next::Done, Next::Offer),
            }
        }
    }

    pub(super) fn on_reply(&mut self, cache: &Cache, reply: &[u8]) -> Result<(), Offence> {
        match self.state {
            State::Waiting { .. } => {}
            // It came after we stopped waiting.
            State::Offering => return Ok(()),
            State::Collecting | State::ToSend(_) => return Err(Offence::OutOfTurn),
        }
        if reply.is_empty() || self.rounds == MAX_ROUNDS {
            self.give_up();
            return Ok(());
        }
        let round = self.items.compare(reply, NEGENTROPY_FRAME_BYTES).map_err(bad_negentropy);
        let round = round.inspect_err(|_| self.give_up())?;
        // What only the peer has is its to offer, in the reconciliation that runs the other way.
        self.missing.extend(round.only_ours.iter().filter_map(|id| cache.find(id)));
        match round.next {
            Some(message) => self.state = State::ToSend(message),
            None => self.start_offering(),
        }
        Ok(())
    }

    fn give_up(&mut self) {
        self.missing = self.matches.iter().copied().collect();
        self.start_offering();
    }

    fn start_offering(&mut self) {
        let missing = core::mem::take(&mut self.missing);
        *self = Self { missing, state: State::Offering, ..Self::default() };
    }
}

pub(super) fn bad_negentropy(error: SyncError) -> Offence {
    WireError::Syntax(Excerpt::new(format_args!("negentropy: {error}"))).into()
}

//! The replaying side of a reconciliation: it finds which cached events a subscriber lacks, at a
//! cost in bytes that follows the difference and not the cache.
//!
//! It only ever saves offers. If the peer declines, is silent or takes too many rounds, every match
//! is offered, as on a link that cannot reconcile.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use negentropy::{Id, Negentropy, NegentropyStorageVector};
use nostr::event::EventId;

use super::cache::{Cache, Seq};
use crate::error::Excerpt;
use crate::event::VerifiedEvent;
use crate::mesh::action::Offence;
use crate::time::Instant;
use crate::wire::WireError;

/// Negentropy messages are cut to this size, which fits any link's records.
pub(super) const NEGENTROPY_FRAME_BYTES: u64 = 60_000;
/// Up to this many matches, offering them all takes no more bytes than reconciling.
const WORTHWHILE: usize = 32;
const MAX_ROUNDS: u8 = 64;

#[derive(Clone, Debug, Default)]
pub(super) struct Reconciler {
    items: NegentropyStorageVector,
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
        let id = Id::from_byte_array(event.id().to_bytes());
        self.items.insert(event.created_at().as_secs(), id).expect("sealed only after the scan");
        self.matches.push(seq);
    }

    /// What to do now that the scan is through. A reply is waited for up to `until`.
    pub(super) fn next(&mut self, now: Instant, until: Instant) -> Next {
        loop {
            match &mut self.state {
                State::Collecting => match self.first_message() {
                    Some(message) => self.state = State::ToSend(message),
                    None => self.give_up(),
                },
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
        match self.compare(cache, reply) {
            Ok(Some(message)) => self.state = State::ToSend(message),
            Ok(None) => self.start_offering(),
            Err(error) => {
                self.give_up();
                return Err(bad_negentropy(error));
            }
        }
        Ok(())
    }

    fn first_message(&mut self) -> Option<Vec<u8>> {
        if self.matches.len() <= WORTHWHILE {
            return None;
        }
        self.items.seal().ok()?;
        Negentropy::borrowed(&self.items, NEGENTROPY_FRAME_BYTES).ok()?.initiate().ok()
    }

    fn compare(
        &mut self,
        cache: &Cache,
        reply: &[u8],
    ) -> Result<Option<Vec<u8>>, negentropy::Error> {
        let mut negentropy = Negentropy::borrowed(&self.items, NEGENTROPY_FRAME_BYTES)?;
        negentropy.set_initiator();
        // What only the peer has is its to offer, in the reconciliation that runs the other way.
        let (mut only_ours, mut only_theirs) = (Vec::new(), Vec::new());
        let next = negentropy.reconcile_with_ids(reply, &mut only_ours, &mut only_theirs)?;
        let ids = only_ours.into_iter().map(|id| EventId::from_byte_array(id.to_bytes()));
        self.missing.extend(ids.filter_map(|id| cache.find(&id)));
        Ok(next)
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

pub(super) fn bad_negentropy(error: negentropy::Error) -> Offence {
    WireError::Syntax(Excerpt::new(format_args!("negentropy: {error}"))).into()
}

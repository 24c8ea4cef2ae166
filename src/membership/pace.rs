//! When to probe the book: often while that teaches us much, and seldom once it does not.

use alloc::collections::VecDeque;
use core::time::Duration;

use super::address::Contact;
use super::random::Random;
use crate::bounded::backoff;
use crate::time::Instant;

const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// A node that lacks links asks at least this often.
const LONGEST_PAUSE_WHILE_SHORT: Duration = Duration::from_secs(120);
/// Answers are most of a quiet node's traffic, so at the slowest pace only some probes ask.
const PROBES_FOR_AN_ASK: u32 = 3;
const LEADS_FROM_AN_ANSWER: usize = 16;
const MAX_LEADS: usize = 64;

#[derive(Clone, Debug, Default)]
pub(super) struct Pace {
    /// Probes since the last answer that held news.
    dull_probes: u32,
    due: Option<Instant>,
    /// Nodes in groups that were new when they were named, oldest first.
    leads: VecDeque<Contact>,
}

/// What is to be done at one probe.
pub(super) struct Beat {
    pub(super) asks: bool,
    /// Whether the pace has come down to its slowest.
    pub(super) is_settled: bool,
}

impl Pace {
    pub(super) fn due(&self) -> Option<Instant> {
        self.due
    }

    /// There is more to learn.
    pub(super) fn quicken(&mut self, now: Instant, news: &[Contact], random: &mut Random) {
        let room = LEADS_FROM_AN_ANSWER.min(MAX_LEADS - self.leads.len());
        self.leads.extend(news.iter().take(room));
        self.dull_probes = 0;
        self.bring_forward(now, LONGEST_PAUSE, random);
    }

    pub(super) fn has_leads(&self) -> bool {
        !self.leads.is_empty()
    }

    /// Whom to ask after a dull answer. Sybils that name only each other would otherwise make a
    /// newcomer believe that it knows everyone.
    pub(super) fn next_lead(&mut self, is_fit: impl Fn(&Contact) -> bool) -> Option<Contact> {
        core::iter::from_fn(|| self.leads.pop_front()).find(is_fit)
    }

    /// Says whether a probe is due, and plans the next.
    pub(super) fn beat(
        &mut self,
        now: Instant,
        is_short: bool,
        random: &mut Random,
    ) -> Option<Beat> {
        let longest =
            if is_short { LONGEST_PAUSE.min(LONGEST_PAUSE_WHILE_SHORT) } else { LONGEST_PAUSE };
        let beat = self.due.take_if(|due| *due <= now).map(|_| {
            let pause = FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(self.dull_probes));
            let is_settled = pause >= LONGEST_PAUSE;
            self.dull_probes = self.dull_probes.saturating_add(1);
            let asks =
                is_short || !is_settled || self.dull_probes.is_multiple_of(PROBES_FOR_AN_ASK);
            Beat { asks, is_settled }
        });
        if self.due.is_none_or(|due| due > now + longest) {
            self.bring_forward(now, longest, random);
        }
        beat
    }

    fn bring_forward(&mut self, now: Instant, longest: Duration, random: &mut Random) {
        let due = now + backoff(FIRST_PAUSE, longest, self.dull_probes, random.roll());
        self.due = Some(self.due.map_or(due, |planned| planned.min(due)));
    }
}

//! What is left to do in one comparison with one peer. It does no asking itself.
//!
//! A round is a stack of filters, each for a span of dates. One that has too many matches on either
//! side is halved, and the newer half goes first.

use alloc::vec::Vec;

use nostr::filter::Filter;

use crate::wire::catch_up::Dates;

/// A round with more flaws is given up, since an index that is broken fails at every date.
const MAX_FLAWS: u8 = 8;
/// How many of the peer's newest events before the span show whether we lack older ones too.
const PROBED: usize = 16;

#[derive(Clone, Debug, Default)]
pub(super) struct Round {
    /// The last is in hand.
    slices: Vec<Slice>,
    flaws: u8,
    /// Whether the peer has shown an event that we lacked.
    pub(super) has_differed: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Slice {
    pub(super) filter: Filter,
    /// It lies before the span, so what we lack of it is reported and not fetched.
    pub(super) is_probe: bool,
}

impl Round {
    /// Covers `wants` for `dates`, and with `probes` looks at what comes just before.
    pub(super) fn new(wants: &[Filter], dates: Dates, probes: bool) -> Self {
        let earlier = Dates { until: dates.since - 1, ..Dates::ALL };
        let probed = if probes { wants } else { &[] };
        let before = probed.iter().filter_map(|want| earlier.narrow(want));
        let spans = wants.iter().filter_map(|want| dates.narrow(want));
        let slices = before
            .map(|filter| Slice { filter: filter.limit(PROBED), is_probe: true })
            .chain(spans.map(|filter| Slice { filter, is_probe: false }));
        Self { slices: slices.collect(), ..Self::default() }
    }

    pub(super) fn slice(&self) -> Option<&Slice> {
        if self.flaws <= MAX_FLAWS { self.slices.last() } else { None }
    }

    /// Whether nothing has gone wrong so far.
    pub(super) fn is_whole(&self) -> bool {
        self.flaws == 0
    }

    pub(super) fn note_flaw(&mut self) {
        self.flaws = self.flaws.saturating_add(1);
    }

    pub(super) fn finish_slice(&mut self) {
        self.slices.pop();
    }

    /// The slice in hand could not be listed whole.
    pub(super) fn halve_slice(&mut self) {
        let Some(Slice { filter, is_probe }) = self.slices.pop() else { return };
        let [since, until] = [filter.since, filter.until].map(|date| date.unwrap_or_default());
        if is_probe || since == until {
            return self.note_flaw();
        }
        let middle = since + (until.as_secs() - since.as_secs()) / 2;
        let halves = [filter.clone().until(middle), filter.since(middle + 1)];
        self.slices.extend(halves.map(|filter| Slice { filter, is_probe }));
    }
}

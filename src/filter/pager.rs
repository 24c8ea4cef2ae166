//! Where the next page of a filter's history starts, and how large it must be.
//!
//! NIP-01 can only page by whole seconds, and a source may cap a page without saying so. Hence:
//!
//! - Each page starts at the oldest second of the one before, and grows while one second fills it.
//! - A short page is not the end. The next is asked at the wide size, since a source may apply the
//!   limit first and then hide some of what it found.
//! - A page that gets no further is the end only if the source has sent a larger one. Otherwise the
//!   pager steps over that second, and older events show that the source had capped it.

#[derive(Clone, Debug)]
pub(crate) struct Pager {
    since: u64,
    until: u64,
    /// The next page must ask for at least this many.
    least_size: usize,
    /// The last page, if it had room to spare.
    short_page: Option<ShortPage>,
    /// The size at which the source was last seen to cap a page.
    source_cap: Option<usize>,
}

/// A page that had room to spare. If older events turn up, the source had capped it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ShortPage {
    pub(crate) oldest: u64,
    pub(crate) events: usize,
}

/// What a source sent for one page.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Page {
    /// The limit that it was given.
    pub(crate) asked: usize,
    pub(crate) events: usize,
    pub(crate) oldest: Option<u64>,
    /// Whether there is a sign, other than the count, that it left events out.
    pub(crate) has_more: bool,
}

/// The page sizes that matter for one source.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sizes {
    /// A short page is believed once it was asked at this size.
    pub(crate) wide: usize,
    /// No page can be larger.
    pub(crate) largest: usize,
    /// The most that the source has sent in one page, so that its cap is at least this.
    pub(crate) shown: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Turn {
    Next,
    End,
    /// Not all events of this second can be had. [`Pager::skip_second`] goes on before it.
    Crowded(u64),
}

impl Pager {
    pub(crate) fn new(since: u64, until: u64) -> Self {
        Self { since, until, least_size: 0, short_page: None, source_cap: None }
    }

    /// The newest second of the next page.
    pub(crate) fn until(&self) -> u64 {
        self.until
    }

    /// The limit of the next page, for a reader who would like `usual` events.
    pub(crate) fn size(&self, usual: usize, sizes: Sizes) -> usize {
        usual.max(self.least_size).min(sizes.largest)
    }

    pub(crate) fn turn(&mut self, page: Page, sizes: Sizes) -> Turn {
        let Page { asked, events, has_more, .. } = page;
        let is_full = events >= asked;
        if let Some(second) = self.look_for_cap(page) {
            return self.crowded(second);
        }
        if let Some(oldest) = page.oldest.filter(|oldest| *oldest < self.until) {
            self.until = oldest;
            self.least_size = if is_full { 0 } else { sizes.wide };
        } else if is_full && asked < sizes.largest {
            self.least_size = asked.saturating_mul(2);
        } else if asked < sizes.wide {
            self.least_size = sizes.wide;
        } else if is_full || has_more || self.source_cap.is_some_and(|cap| events >= cap) {
            return self.crowded(self.until);
        } else if page.oldest.is_none() {
            return Turn::End;
        } else if events < sizes.shown {
            self.short_page = None;
            return Turn::End;
        } else {
            return self.step_back(sizes.wide);
        }
        Turn::Next
    }

    /// After [`Turn::Crowded`], gives up the rest of that second.
    pub(crate) fn skip_second(&mut self) -> Turn {
        self.short_page = None;
        self.step_back(0)
    }

    /// After [`Turn::End`]: the oldest second, if it filled a page as large as any that the source has
    /// sent. With nothing older to leave out, a cap there looks just like the end.
    pub(crate) fn unproven(&self) -> Option<ShortPage> {
        self.short_page.filter(|page| page.oldest > self.until || page.oldest <= self.since)
    }

    /// Returns a second that was stepped over in the belief that it was whole, and was not.
    fn look_for_cap(&mut self, page: Page) -> Option<u64> {
        let oldest = page.oldest?;
        let short_page =
            (page.events < page.asked).then_some(ShortPage { oldest, events: page.events });
        let before = core::mem::replace(&mut self.short_page, short_page);
        let capped = before.filter(|before| oldest < before.oldest);
        let cap = capped.map(|capped| capped.events).or(self.source_cap);
        self.source_cap = cap.filter(|cap| page.events <= *cap);
        capped.map(|capped| capped.oldest).filter(|second| self.until < *second)
    }

    fn crowded(&mut self, second: u64) -> Turn {
        self.until = second;
        Turn::Crowded(second)
    }

    fn step_back(&mut self, least_size: usize) -> Turn {
        if self.until <= self.since {
            return Turn::End;
        }
        (self.until, self.least_size) = (self.until - 1, least_size);
        Turn::Next
    }
}

//! For each author, kind and tag, its events in standard order.

use alloc::collections::{BTreeMap, BinaryHeap, binary_heap::PeekMut, btree_map};
use alloc::vec::Vec;
use core::cmp::Reverse;

use crate::event::VerifiedEvent;
use crate::filter::{CompiledFilter, Position, Probe};
use crate::seed::Salt;

/// The salted hash of an author, a kind or a tag. A collision costs one needless comparison,
/// because every candidate is matched in full afterwards.
type Term = u64;
type Postings = BTreeMap<(Term, Position), VerifiedEvent>;

// A tag's class is its ASCII letter.
const ANY: u8 = 0;
const AUTHOR: u8 = 1;
const KIND: u8 = 2;

#[derive(Clone, Debug)]
pub(super) struct Index {
    postings: Postings,
    salt: Salt,
}

impl Index {
    pub(super) fn new(salt: Salt) -> Self {
        Self { postings: Postings::new(), salt }
    }

    pub(super) fn len(&self) -> usize {
        self.postings.len()
    }

    pub(super) fn add(&mut self, event: &VerifiedEvent) {
        for term in self.terms(event) {
            self.postings.insert((term, Position::of(event)), event.clone());
        }
    }

    pub(super) fn remove(&mut self, event: &VerifiedEvent) {
        for term in self.terms(event) {
            self.postings.remove(&(term, Position::of(event)));
        }
    }

    /// The events that may match a filter's authors, kinds, tags and dates, which must leave a
    /// span of time.
    pub(super) fn candidates(&self, filter: &CompiledFilter) -> Intersection<'_> {
        let span = (Position::first_at(filter.until), Position::last_at(filter.since));
        let mut conditions = Vec::new();
        let mut require = |terms: &mut dyn Iterator<Item = Term>| {
            conditions.push(Union::new(&self.postings, terms, span));
        };
        if let Some(authors) = &filter.authors {
            require(&mut authors.iter().map(|author| self.term(AUTHOR, author)));
        }
        for tag in &filter.tags {
            require(&mut tag.values.iter().map(|value| self.term(tag.letter, value.as_bytes())));
        }
        if let Some(kinds) = &filter.kinds {
            require(&mut kinds.iter().map(|kind| self.term(KIND, &kind.to_le_bytes())));
        }
        if conditions.is_empty() {
            conditions.push(Union::new(&self.postings, [self.term(ANY, &[])], span));
        }
        Intersection { conditions }
    }

    pub(super) fn check_invariants(&self, events: &[&VerifiedEvent]) {
        let mut rebuilt = Self::new(self.salt);
        events.iter().for_each(|event| rebuilt.add(event));
        assert!(rebuilt.postings == self.postings);
    }

    fn term(&self, class: u8, value: &[u8]) -> Term {
        self.salt.mix(class.into(), value)
    }

    fn terms(&self, event: &VerifiedEvent) -> Vec<Term> {
        let fields = [
            self.term(ANY, &[]),
            self.term(AUTHOR, event.author().as_bytes()),
            self.term(KIND, &event.kind().as_u16().to_le_bytes()),
        ];
        let probe = Probe::new(event);
        let tags = probe.tags().iter().map(|(letter, value)| self.term(*letter, value.as_bytes()));
        tags.chain(fields).collect()
    }
}

/// The events that meet every condition, in standard order.
///
/// Each condition leaps to where the others stand, so the walk is as short as the rarest one makes
/// it, with no statistics to keep or to be misled by.
pub(super) struct Intersection<'a> {
    conditions: Vec<Union<'a>>,
}

impl<'a> Iterator for Intersection<'a> {
    /// `None` is a step that found nothing, which the caller can count.
    type Item = Option<&'a VerifiedEvent>;

    fn next(&mut self) -> Option<Self::Item> {
        let (first, others) = self.conditions.split_first_mut()?;
        let (position, event) = first.head()?;
        let mut furthest = position;
        for other in others {
            other.seek(furthest);
            (furthest, _) = other.head()?;
        }
        if furthest != position {
            first.seek(furthest);
            return Some(None);
        }
        first.step_past(position);
        Some(Some(event))
    }
}

/// The events under any of one condition's terms, in standard order.
struct Union<'a> {
    postings: &'a Postings,
    last: Position,
    lists: Vec<List<'a>>,
    /// The first position of each list that has one, with its place in `lists`.
    heads: BinaryHeap<Reverse<(&'a Position, usize)>>,
}

struct List<'a> {
    term: Term,
    head: &'a VerifiedEvent,
    rest: btree_map::Range<'a, (Term, Position), VerifiedEvent>,
}

impl<'a> Union<'a> {
    fn new(
        postings: &'a Postings,
        terms: impl IntoIterator<Item = Term>,
        (first, last): (Position, Position),
    ) -> Self {
        let (mut lists, mut heads) = (Vec::new(), BinaryHeap::new());
        for term in terms {
            let mut rest = postings.range((term, first)..=(term, last));
            if let Some(((_, position), head)) = rest.next() {
                heads.push(Reverse((position, lists.len())));
                lists.push(List { term, head, rest });
            }
        }
        Self { postings, last, lists, heads }
    }

    fn head(&self) -> Option<(&'a Position, &'a VerifiedEvent)> {
        self.heads.peek().map(|&Reverse((position, list))| (position, self.lists[list].head))
    }

    /// Leaves nothing before `target`.
    fn seek(&mut self, target: &Position) {
        self.advance(target, |head| head < target);
    }

    /// Leaves nothing at `position`, which is the head.
    fn step_past(&mut self, position: &Position) {
        self.advance(position, |head| head == position);
    }

    fn advance(&mut self, target: &Position, is_behind: impl Fn(&Position) -> bool) {
        while let Some(mut top) = self.heads.peek_mut().filter(|top| is_behind(top.0.0)) {
            let list = &mut self.lists[top.0.1];
            // The next entry is often far enough, and costs no descent of the tree.
            let mut next = list.rest.next();
            if next.is_some_and(|((_, position), _)| position < target) {
                list.rest = self.postings.range((list.term, *target)..=(list.term, self.last));
                next = list.rest.next();
            }
            match next {
                Some(((_, position), event)) => (top.0.0, list.head) = (position, event),
                None => drop(PeekMut::pop(top)),
            }
        }
    }
}

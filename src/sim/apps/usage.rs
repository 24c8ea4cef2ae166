//! What people do.

use alloc::vec;
use alloc::vec::Vec;

use nostr::event::{Kind, Tag};
use nostr::filter::Filter;
use nostr::nips::nip01::Coordinate;

use super::cast::{APPS, CONFIGURED, Cast, PEOPLE, RELAYS, source, tag, url};
use crate::event::VerifiedEvent;
use crate::id::RequestId;
use crate::provider::Input;
use crate::router::Query;
use crate::sim::clients::{NodeId, World};

const MAX_FEEDS: usize = 3;
const DRAFT: u16 = 31_234;

impl Cast {
    pub(super) fn act(&mut self) {
        let app = self.below(APPS);
        match self.below(13) {
            0..=2 => self.write_elsewhere(),
            _ if self.apps[app].is_asleep => {}
            3..=5 => self.write(app),
            6..=9 => self.read(app),
            10 => self.look_up(app),
            _ => self.change_feed(app),
        }
    }

    fn look_up(&mut self, app: usize) {
        let (person, request) = (self.below(PEOPLE), RequestId(self.next_number()));
        let pointer = Coordinate::new(Kind::ContactList, self.people[person].key).into();
        self.world.input(NodeId(app), Input::Lookup { request, pointer });
    }

    /// Scrolls back, or follows other people.
    fn change_feed(&mut self, app: usize) {
        let feeds = self.apps[app].feeds.clone();
        if feeds.is_empty() {
            return;
        }
        let request = self.pick(&feeds);
        let input = if self.one_in(2) {
            Input::LoadMore { request, events: self.pick(&[1, 5, 20]) }
        } else {
            Input::SetFilters {
                request,
                filters: vec![self.follows().kind(Kind::TextNote).limit(5)],
            }
        };
        self.world.input(NodeId(app), input);
    }

    fn follows(&mut self) -> Filter {
        let someone = self.below(PEOPLE);
        let follows =
            Vec::from_iter((0..PEOPLE).filter(|person| *person == someone || self.one_in(2)));
        Filter::new().authors(follows.into_iter().map(|person| self.people[person].key))
    }

    /// Makes a query, or opens a feed.
    pub(super) fn read(&mut self, app: usize) {
        let filters = Vec::from_iter((0..=usize::from(self.one_in(4))).map(|_| self.filter(app)));
        let (request, mut query) = (RequestId(self.next_number()), Query::new(filters));
        if self.one_in(2) {
            query.filters.retain(|filter| filter.limit != Some(0));
            return self.world.input(NodeId(app), Input::Query { request, query });
        }
        if self.apps[app].feeds.len() == MAX_FEEDS {
            let closed = self.below(MAX_FEEDS);
            self.world
                .input(NodeId(app), Input::Cancel { request: self.apps[app].feeds.remove(closed) });
        }
        self.apps[app].feeds.push(request);
        self.world.input(NodeId(app), Input::Subscribe { request, query });
    }

    fn filter(&mut self, app: usize) -> Filter {
        let (own, someone) = (self.people[app].key, self.below(PEOPLE));
        let theirs = self.follows();
        match self.below(9) {
            0 | 1 => theirs.kind(Kind::TextNote),
            2 => theirs.kinds([1, 6, 7].map(Kind::from)),
            3 => theirs.kind(Kind::TextNote).limit(self.pick(&[1, 5, 20])),
            4 => theirs.limit(0),
            5 => Filter::new().kind(Kind::TextNote).pubkey(own),
            6 => Filter::new().kind(Kind::GiftWrap).pubkey(own),
            7 => Filter::new().kind(Kind::ContactList).author(self.people[someone].key),
            _ => Filter::new().kind(Kind::TextNote).limit(10),
        }
    }

    fn write(&mut self, app: usize) {
        let date = self
            .world
            .now()
            .unix
            .as_secs()
            .saturating_add_signed(self.apps[app].clock_offset)
            .into();
        let (other, mut targets) = (self.someone(), None);
        let event = match self.below(9) {
            0 => self.sign(app, date, Kind::TextNote, vec![other]),
            1 => self.sign(app, date - 90_000, Kind::GiftWrap, vec![other]),
            2 => self.sign(app, date, Kind::ContactList, vec![other]),
            3 => self.sign(app, date, DRAFT.into(), vec![other, tag(["d", "draft"])]),
            4 => self.deletion(app, date),
            5 => {
                let relay = match self.one_in(2) {
                    true => source(self.below(CONFIGURED)).into(),
                    false => url(self.below(RELAYS)).into(),
                };
                targets = Some(vec![World::DISK.into(), relay]);
                self.sign(app, date, Kind::TextNote, Vec::new())
            }
            6 => self.sign(app, date, Kind::Reporting, Vec::new()),
            _ => self.sign(app, date, Kind::TextNote, Vec::new()),
        };
        self.people[app].notes.push(event.clone());
        let request = RequestId(self.next_number());
        self.world.input(NodeId(app), Input::Publish { request, event, targets });
    }

    /// With software that is not simulated.
    fn write_elsewhere(&mut self) {
        let (person, now) = (self.below(PEOPLE), self.world.now().unix);
        let event = match self.below(9) {
            0 => {
                let list = self.draw_list(person, now);
                return self.announce(&list);
            }
            1 => {
                let (other, mentioned) = (self.below(PEOPLE), self.below(PEOPLE));
                let tags = vec![tag(["p", &self.people[mentioned].key.to_hex()])];
                let (reply, relay) = (
                    self.sign(other, now, Kind::TextNote, tags),
                    self.pick(&self.people[mentioned].read.clone()),
                );
                return self.world.post(&url(relay), reply);
            }
            2 => self.deletion(person, now),
            3 => {
                let other = self.someone();
                self.sign(person, now, Kind::ContactList, vec![other])
            }
            4 | 5 => self.sign(person, now - 7_200, Kind::TextNote, Vec::new()),
            6 => self.sign(person, now + 1_200, Kind::TextNote, Vec::new()),
            _ => self.sign(person, now, Kind::TextNote, Vec::new()),
        };
        self.post_at_own_relays(person, event);
    }

    fn someone(&mut self) -> Tag {
        let person = self.below(PEOPLE);
        tag(["p", &self.people[person].key.to_hex()])
    }

    fn deletion(&mut self, person: usize, date: nostr::types::Timestamp) -> VerifiedEvent {
        let notes = self.people[person].notes.clone();
        let named = (!notes.is_empty()).then(|| tag(["e", &self.pick(&notes).id().to_hex()]));
        self.sign(person, date, Kind::EventDeletion, named.into_iter().collect())
    }
}

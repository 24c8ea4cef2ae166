//! The tracker against a naive model: one flat table of who has offered what, searched in full.
//!
//! The universe is tiny, so that operations collide. Windows are wide and every timeout is the
//! longest, so that each deadline is plain. The model follows the tracker only in breaking ties.

use alloc::collections::BTreeMap;

use super::*;
use crate::mesh::clue::Basis;
use crate::mesh::testing::salt;

const PEERS: usize = 4;
const TIMEOUT: Duration = Duration::from_millis(100);
const TTL: Duration = Duration::from_micros(2_051_300);
/// For the 500 bytes that every event has.
const TRANSFER: Duration = Duration::from_millis(4);
const QUOTA: usize = 2;

#[derive(Default)]
struct Log {
    now: Instant,
    news: Vec<(Peer, News)>,
}

impl Host for Log {
    fn now(&self) -> Instant {
        self.now
    }

    fn book_turn(&mut self, _: Peer) {}

    fn tell(&mut self, peer: Peer, news: News) {
        self.news.push((peer, news));
    }

    fn class_of(&self, _: Peer, _: &Terms) -> Class {
        Class::Light
    }

    fn still_wants(&self, _: EventId, _: &Terms) -> bool {
        true
    }

    fn has_cancelled(&self, _: Peer, _: EventId, _: &Terms) -> bool {
        false
    }
}

#[derive(Clone, Copy)]
struct Offered {
    asks: u32,
    is_in_flight: bool,
    /// When it came, or may be asked again.
    since: Instant,
}

#[derive(Clone, Copy)]
struct Asked {
    at: Instant,
    unanswered: u32,
    is_timed: bool,
    is_owed: bool,
    is_paid: bool,
}

#[derive(Default)]
struct Model {
    offers: BTreeMap<(Peer, EventId), Offered>,
    asked: BTreeMap<(Peer, EventId), Asked>,
    is_gone: [bool; PEERS],
    reliability: [i32; PEERS],
    has_cheated: [bool; PEERS],
    has_served: bool,
    /// Charges and drops that the tracker has yet to report.
    due: Vec<(Peer, News)>,
}

impl Model {
    fn rank(&self, Peer(peer): Peer) -> Rank {
        match self.reliability[peer as usize] {
            _ if self.has_cheated[peer as usize] => Rank::Cheated,
            1.. => Rank::Proven,
            0 => Rank::Unknown,
            _ => Rank::Failed,
        }
    }

    fn rate(&mut self, Peer(peer): Peer, points: i32) {
        self.reliability[peer as usize] = (self.reliability[peer as usize] + points).clamp(-2, 3);
    }

    /// The offers of an event that may be asked at `now`, each with its rank and its asks so far.
    fn askable(&self, id: EventId, now: Instant) -> Vec<(Rank, u32, Peer)> {
        let offers = || {
            self.offers
                .iter()
                .filter(|(key, _)| key.1 == id)
                .map(|(key, o)| (self.rank(key.0), key.0, o))
        };
        let awaited =
            offers().filter(|(.., offer)| offer.is_in_flight).map(|(rank, ..)| rank).min();
        let is_wary = self.has_served && self.has_cheated.contains(&true);
        let may_ask = |&(rank, _, offer): &(Rank, Peer, &Offered)| {
            let waits =
                offer.asks == 0 && (rank == Rank::Cheated || is_wary && rank != Rank::Proven);
            let is_ready = offer.since + if waits { TIMEOUT } else { Duration::ZERO } <= now;
            let beats_awaited =
                awaited.is_none_or(|awaited| awaited >= Rank::Failed && rank < Rank::Failed);
            is_ready && beats_awaited && offer.asks < 3 && !offer.is_in_flight
        };
        offers().filter(may_ask).map(|(rank, peer, offer)| (rank, offer.asks, peer)).collect()
    }

    fn offer(&mut self, now: Instant, key: (Peer, EventId)) {
        if self.offers.get(&key).is_some_and(|known| known.asks < 3 || known.is_in_flight) {
            return;
        }
        let waiting =
            self.offers.iter().filter(|(other, offer)| other.0 == key.0 && offer.asks == 0);
        if waiting.clone().count() == QUOTA {
            let oldest = *waiting.min_by_key(|(_, offer)| offer.since).unwrap().0;
            self.offers.remove(&oldest);
            self.due.push((key.0, News::Dropped(1, GapCause::OfferOverflow)));
        }
        self.offers.insert(key, Offered { asks: 0, is_in_flight: false, since: now });
    }

    /// Returns the request as it stood, if this is its first answer.
    fn answer(&mut self, key: (Peer, EventId)) -> Option<Asked> {
        let before = self.asked.remove(&key)?;
        if before.unanswered > 1 {
            let unanswered = before.unanswered - 1;
            self.asked.insert(
                key,
                Asked { unanswered, is_timed: false, is_owed: false, is_paid: true, ..before },
            );
        }
        (!before.is_paid).then_some(before)
    }

    fn close(&mut self, key: (Peer, EventId), request: Asked) {
        self.due.extend(request.is_owed.then_some((key.0, News::Unserved(key.1))));
        self.offers.retain(|other, offer| *other != key || offer.asks == 0);
    }

    fn expire(&mut self, now: Instant) {
        for (key, request) in
            self.asked.clone().into_iter().filter(|(_, asked)| asked.at + TTL <= now)
        {
            self.asked.remove(&key);
            self.close(key, request);
        }
        for (key, _) in
            self.offers.clone().iter().filter(|(_, o)| o.asks == 0 && o.since + TTL <= now)
        {
            self.offers.remove(key);
            self.due.push((key.0, News::Dropped(1, GapCause::OfferExpired)));
        }
    }

    fn hear(&mut self, now: Instant, peer: Peer, news: News) {
        match news {
            News::Ask(id) => {
                let askable = self.askable(id, now);
                let (rank, asks, _) = *askable.iter().min().expect("nobody may be asked");
                assert!(
                    askable.contains(&(rank, asks, peer)),
                    "{peer:?} is not the best of {askable:?}"
                );
                self.offers
                    .insert((peer, id), Offered { asks: asks + 1, is_in_flight: true, since: now });
                let unanswered =
                    1 + self.asked.get(&(peer, id)).map_or(0, |asked| asked.unanswered);
                self.asked.insert(
                    (peer, id),
                    Asked { at: now, unanswered, is_timed: true, is_owed: true, is_paid: false },
                );
            }
            News::TimedOut(id) => {
                let asked = self.asked.get_mut(&(peer, id)).unwrap();
                assert!(core::mem::take(&mut asked.is_timed) && asked.at + TIMEOUT == now);
                if let Some(offer) =
                    self.offers.get_mut(&(peer, id)).filter(|offer| offer.is_in_flight)
                {
                    (offer.is_in_flight, offer.since) =
                        (false, now + TIMEOUT * 2 * offer.asks.pow(2));
                }
                self.rate(peer, -2);
            }
            _ => {
                _ = self
                    .due
                    .remove(self.due.iter().position(|due| *due == (peer, news)).expect("not due"))
            }
        }
    }
}

struct Rig {
    tracker: Tracker,
    log: Log,
    model: Model,
    /// How often each kind of news came.
    heard: [usize; 4],
}

impl Rig {
    fn new() -> Self {
        let (request_timeout, max_request_timeout) = (TIMEOUT, TIMEOUT);
        let config = Config {
            request_timeout,
            max_request_timeout,
            route_ttl: TTL,
            max_offers_per_peer: QUOTA,
            ..Config::default()
        };
        let mut tracker = Tracker::new(&config, salt(), salt());
        for peer in peers() {
            tracker.connect(peer, PeerId(peer.0.into()));
        }
        Self { tracker, log: Log::default(), model: Model::default(), heard: [0; 4] }
    }

    fn apply(&mut self, operation: u64, peer: Peer, id: EventId) {
        let Self { tracker, log, model, .. } = self;
        let (key, now, claim) = ((peer, id), log.now, Claim { kind: 1, bytes: 500 });
        let is_gone = &mut model.is_gone[peer.0 as usize];
        match operation {
            _ if *is_gone => {
                *is_gone = false;
                tracker.connect(peer, PeerId(peer.0.into()));
            }
            0 => {
                *is_gone = true;
                tracker.disconnect(log, peer);
                model.offers.retain(|key, offer| key.0 != peer || offer.asks > 0);
                for (_, offer) in model.offers.iter_mut().filter(|(key, _)| key.0 == peer) {
                    (offer.asks, offer.is_in_flight) = (3, false);
                }
                for (_, a) in model.asked.iter_mut().filter(|(key, _)| key.0 == peer) {
                    a.is_timed = false;
                }
            }
            1 => {
                tracker.cancel(log, id);
                for key in
                    peers().map(|peer| (peer, id)).filter(|key| model.offers.remove(key).is_some())
                {
                    model.asked.entry(key).and_modify(|asked| asked.is_owed = false);
                }
            }
            2 | 3 => {
                tracker.dont_have(log, peer, id);
                if let Some(request) = model.answer(key) {
                    model.rate(peer, -2);
                    model.close(key, request);
                }
            }
            4..=14 => {
                let is_answer = matches!(tracker.reply(now, peer, &id), Reply::Answer(_));
                let request = model.answer(key);
                assert_eq!(is_answer, request.is_some());
                if request.is_some_and(|request| now > request.at + TIMEOUT * 2 + TRANSFER) {
                    model.rate(peer, -5);
                }
                if is_answer && operation == 4 {
                    tracker.reject(log, peer, id, true);
                    model.offers.remove(&key);
                    model.has_cheated[peer.0 as usize] = true;
                } else if is_answer {
                    tracker.note_good_answer(now, peer);
                    tracker.settle(log, id, claim);
                    model.offers.retain(|key, _| key.1 != id);
                    model.has_served = true;
                    model.rate(peer, 1);
                }
            }
            _ => {
                tracker.offer(
                    log,
                    peer,
                    id,
                    Terms {
                        claim,
                        hops: 2,
                        basis: Basis::Unknown,
                        tree: None,
                        number: 0,
                        made_at: now,
                    },
                    None,
                );
                model.offer(now, key);
            }
        }
    }

    /// Ends an input, compares the two, and returns the tracker's next deadline.
    fn compare(&mut self) -> Option<Instant> {
        let Self { tracker, log, model, heard } = self;
        let now = log.now;
        for (peer, news) in log.news.drain(..) {
            heard[match news {
                News::Ask(_) => 0,
                News::TimedOut(_) => 1,
                News::Unserved(_) => 2,
                News::Dropped(..) => 3,
            }] += 1;
            model.hear(now, peer, news);
        }
        assert_eq!(model.due, []);
        assert!(model.asked.values().all(|asked| !asked.is_timed || now < asked.at + TIMEOUT));
        // A change of rank wakes no fetch, so an offer may sit out a wait that it no longer needs.
        let a_while_ago = Instant::from_micros(now.as_micros().saturating_sub(100_000));
        for &(_, id) in model.offers.keys() {
            let is_awaited =
                model.offers.iter().any(|(key, offer)| key.1 == id && offer.is_in_flight);
            assert!(
                is_awaited || model.askable(id, a_while_ago).is_empty(),
                "an offer was left unasked"
            );
        }
        let deadline = peers().filter_map(|peer| tracker.end_turn(now, peer)).min();
        let mut state = RetainedState::default();
        tracker.count(&mut state);
        tracker.check_invariants(|_| false);
        assert_eq!(
            state.waiting_offers,
            model.offers.values().filter(|offer| offer.asks == 0).count()
        );
        assert_eq!(state.open_requests, model.asked.len());
        earliest([deadline, tracker.next_deadline()])
    }

    fn wait(&mut self, time: Duration) {
        let end = self.log.now + time;
        while let Some(due) = self.compare().filter(|due| *due <= end) {
            self.log.now = due;
            self.model.expire(due);
            for peer in peers() {
                self.tracker.expire(&mut self.log, peer);
            }
            self.tracker.tick(&mut self.log);
        }
        self.log.now = end;
    }
}

fn peers() -> impl Iterator<Item = Peer> {
    (0..PEERS as u32).map(Peer)
}

#[test]
fn the_tracker_agrees_with_a_naive_model() {
    let mut heard = [0; 4];
    for run in 0..60 {
        let mut rig = Rig::new();
        for step in 0..150 {
            let roll = |what: &[u8], sides: u64| salt().mix(run << 32 | step, what) % sides;
            let id = EventId::from_byte_array([roll(b"id", 4) as u8; 32]);
            rig.apply(roll(b"operation", 32), Peer(roll(b"peer", PEERS as u64) as u32), id);
            // The odd microsecond keeps the deadlines of different operations apart.
            rig.wait(Duration::from_micros(1 + 1_000 * roll(b"wait", 20 + 60 * (run % 4))));
        }
        rig.wait(TTL * 8);
        assert!(
            rig.model.offers.is_empty() && rig.model.asked.is_empty() && rig.compare().is_none()
        );
        for (sum, count) in heard.iter_mut().zip(rig.heard) {
            *sum += count;
        }
    }
    assert!(heard.iter().all(|&count| count > 20), "{heard:?}");
}

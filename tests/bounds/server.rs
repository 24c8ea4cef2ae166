//! The relay server under a flood, with an owner that never answers attackers and one honest client.

use std::time::Duration;

use nostr_sansio::relay::server::{Action, Config, Input, RetainedState, Server};
use nostr_sansio::{Bytes, EventId, LinkId, Machine, Seed, VerifiedEvent};

use crate::flood::{Victim, assert_level, fake, flood};
use common::{at_ms, note};

/// What the bound in `docs/limits.md` is made of.
fn bound(c: &Config) -> usize {
    let per_client = 4_096
        + 96 * c.max_filter_cost
        + (2_048 + c.max_answer_bytes / 16) * c.max_subscriptions
        + 384 * c.max_pending_publishes
        + 2 * (c.max_backlog_bytes + c.max_answer_bytes);
    128 * c.max_remembered_events + 16 * c.max_message_bytes + per_client * c.max_clients
}

#[test]
fn once_the_tables_are_full_more_messages_add_nothing() {
    let mut c = Config::default();
    (c.max_clients, c.max_remembered_events) = (crate::flood::size().0 as usize + 1, 16);
    (c.max_subscriptions, c.max_filters, c.max_filter_cost) = (4, 2, 64);
    (c.default_limit, c.max_limit, c.max_pending_publishes) = (8, 8, 2);
    (c.max_message_bytes, c.max_answer_bytes, c.max_backlog_bytes) = (2_048, 2_048, 8_192);
    c.answer_timeout = Duration::from_secs(20);
    assert_level(flood("relay server, small limits", bound(&c), |clients| Relay::new(c, clients)));
}

const HONEST: LinkId = LinkId(0);

struct Relay {
    server: Server,
    ms: u64,
    attackers: Vec<LinkId>,
    next_link: u64,
    /// Live events that the honest client has yet to get.
    owed: i64,
    latest: VerifiedEvent,
}

impl Relay {
    fn new(config: Config, attackers: u64) -> Self {
        let server = Server::new(config, Seed::insecure(1)).unwrap();
        let mut relay =
            Self { server, ms: 0, attackers: Vec::new(), next_link: 0, owed: 0, latest: note(0) };
        assert_eq!(relay.connect(), HONEST);
        relay.input(Input::Received { link: HONEST, message: r#"["REQ","s",{"limit":0}]"#.into() });
        relay.attackers = (0..attackers).map(|_| relay.connect()).collect();
        relay
    }

    fn connect(&mut self) -> LinkId {
        let link = LinkId(self.next_link);
        self.next_link += 1;
        self.input(Input::LinkUp { link });
        link
    }

    fn input(&mut self, input: Input) {
        for action in self.server.handle_input(at_ms(self.ms), input) {
            match action {
                Action::Send { link: HONEST, message, .. } => {
                    self.owed -= i64::from(message.starts_with(r#"["EVENT""#));
                }
                Action::Disconnect { link, .. } => assert_ne!(link, HONEST),
                _ => {}
            }
        }
    }

    fn hostile_message(&self, round: u64, n: u64) -> Bytes {
        let (id, event) = (EventId::from_byte_array(fake(n, 0)).to_hex(), &self.latest);
        match round % 20 {
            0..=3 => {
                format!(r#"["REQ","{}",{{"ids":["{id}"]}},{{"authors":["{id}"]}}]"#, round % 7)
            }
            4 => r#"["REQ","all",{}]"#.into(),
            5 => r#"["REQ","live",{"limit":0}]"#.into(),
            6 => format!(r#"["REQ","x"{}]"#, ",{}".repeat(40)),
            7 => format!(r##"["REQ","{id}{id}",{{"#word":[]}}]"##),
            8 | 9 => format!(r#"["CLOSE","{}"]"#, round % 7),
            10 => format!(r#"["EVENT",{}]"#, event.as_json()),
            11 | 12 => {
                format!(r#"["EVENT",{}]"#, event.as_json().replace(&event.id().to_hex(), &id))
            }
            13 => format!(r#"["AUTH",{}]"#, event.as_json()),
            14 => format!(r#"["COUNT","{id}",{{}}]"#),
            15 | 16 => format!(r#"["{id}"]"#),
            17 | 18 => "[".repeat(300),
            _ => return Bytes::from_static(&[b' '; 4_096]),
        }
        .into()
    }
}

impl Victim for Relay {
    /// Each round, every attacker sends one message, and a tenth of a second passes.
    fn attack(&mut self, n: u64) {
        let attackers = self.attackers.len() as u64;
        let (round, place) = (n / attackers, n % attackers);
        if place == 0 {
            self.ms += 100;
            self.input(Input::Tick);
            if round.is_multiple_of(10) {
                (self.latest, self.owed) = (note(round), self.owed + 1);
                self.input(Input::Live { event: self.latest.clone(), found_for: None });
            }
        }
        let link = self.attackers[place as usize];
        match (round + place) % 200 {
            0 => {
                self.input(Input::LinkDown { link });
                self.attackers[place as usize] = self.connect();
            }
            100 | 160 => self.input(Input::Congested { link }),
            115 => self.input(Input::Drained { link }),
            _ => {}
        }
        let (link, message) =
            (self.attackers[place as usize], self.hostile_message(round + place, n));
        self.input(Input::Received { link, message });
    }

    fn recover(&mut self) {
        self.server.check_invariants();
        assert_eq!(self.owed, 0);
        for link in self.attackers.clone().into_iter().chain([HONEST]) {
            self.input(Input::LinkDown { link });
        }
        let mut empty = RetainedState::default();
        empty.remembered_events = self.server.config().max_remembered_events;
        assert_eq!(self.server.retained_state(), empty);
    }
}

//! An overlay, with a bare link machine at the other end.

use nostr_sansio::link::{self, Channel};
use nostr_sansio::membership::Reason;
use nostr_sansio::mesh::{self, Dialect, LinkPolicy, Mesh};
use nostr_sansio::overlay::{self, Action, Config, Input, Overlay};
use nostr_sansio::{Machine, PeerId, Seed};

use crate::link::{End, LINK};
use crate::node::{JOIN, contact, message};
use crate::secret;
use common::{at_ms, public_key};

struct Pair {
    overlay: Overlay,
    peer: End,
    news: Vec<Action>,
}

impl Pair {
    fn new() -> Self {
        let overlay = Overlay::new(Config::default(), &secret(0), Seed::insecure(0)).unwrap();
        let mut pair = Self { overlay, peer: End::new(1), news: Vec::new() };
        pair.peer.tell(link::Input::Connected { link: LINK, key: public_key(0) });
        pair.tell(Input::Accepted { link: LINK, from: contact(1).address });
        pair
    }

    fn tell(&mut self, input: Input) {
        for action in self.overlay.handle_input(at_ms(0), input) {
            match action {
                Action::Write { bytes, .. } => self.peer.read(bytes),
                Action::Lanes { .. } => {}
                news => self.news.push(news),
            }
        }
        if !self.peer.written.is_empty() {
            let bytes = self.peer.take().into();
            self.tell(Input::Read { link: LINK, bytes });
        }
    }

    /// Joins, with the mesh's first bytes in the same read.
    fn join(&mut self) -> PeerId {
        let (channel, bytes) = (Channel::Membership, message(JOIN, &[]));
        self.peer.tell(link::Input::Send { link: LINK, channel, bytes });
        self.peer.send("early");
        self.tell(Input::Tick);
        match &std::mem::take(&mut self.news)[..] {
            [Action::Up { peer, .. }, Action::Received { bytes, .. }] if bytes == "early" => *peer,
            other => panic!("{other:?}"),
        }
    }

    fn is_closed_for(&self, expected: Reason) -> bool {
        let expected = overlay::Reason::Membership(expected);
        matches!(&self.news[..], [Action::Close { reason, .. }] if *reason == expected)
    }
}

#[test]
fn the_mesh_hears_nothing_from_a_link_that_has_not_joined() {
    let mut pair = Pair::new();
    pair.peer.send("one");
    pair.peer.send("two");
    pair.tell(Input::Tick);
    assert!(pair.is_closed_for(Reason::Violation), "{:?}", pair.news);
}

#[test]
fn a_peer_is_dropped_once_the_mesh_has_found_it_hostile() {
    let mut pair = Pair::new();
    let (peer, now) = (pair.join(), at_ms(0));
    let mut mesh = Mesh::new(mesh::Config::default(), Seed::insecure(1)).unwrap();
    let (dialect, policy) = (Dialect::Array, LinkPolicy::default());
    let _ = mesh.handle_input(now, mesh::Input::LinkUp { link: LINK, peer, dialect, policy });
    for _ in 0..3 {
        assert_eq!(pair.news, []);
        let _ = mesh.handle_input(now, mesh::Input::Record { link: LINK, record: "[junk".into() });
        pair.tell(Input::Misbehaved { peer, observation: mesh.observation(peer).unwrap() });
    }
    assert!(pair.is_closed_for(Reason::Hostile), "{:?}", pair.news);
}

#[test]
fn a_key_that_is_not_allowed_is_not_even_dialled() {
    let mut config = Config::default();
    config.link.allowed_keys = Some([public_key(2)].into());
    config.membership.join = vec![contact(1), contact(2)];
    let mut overlay = Overlay::new(config, &secret(0), Seed::insecure(0)).unwrap();
    let mut actions = overlay.handle_input(at_ms(0), Input::Tick);
    actions.retain(|action| !matches!(action, Action::Lanes { .. }));
    let [Action::Dial { address, .. }, Action::Close { reason, .. }] = &actions[..] else {
        panic!("{actions:?}");
    };
    assert_eq!(*address, contact(2).address.to_string());
    assert_eq!(*reason, link::Reason::NotAllowed(public_key(1)).into());
}

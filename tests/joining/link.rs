//! The link machine, with another of its kind at the other end.

use std::time::Duration;

use nostr_sansio::link::{Action, Channel, Config, Input, Links, MAX_CHUNK_BYTES, Reason};
use nostr_sansio::{Bytes, LinkId, Machine, PeerId, Seed};

use crate::secret;
use common::{at_ms, public_key};

pub const LINK: LinkId = LinkId(1);

/// One end, and all that it has said.
pub struct End {
    pub links: Links,
    pub ms: u64,
    pub written: Vec<Bytes>,
    pub received: Vec<(Channel, Bytes)>,
    pub peers: Vec<PeerId>,
    pub closed: Vec<(LinkId, Reason)>,
}

impl End {
    pub fn new(key: u64) -> Self {
        Self::with(key, |_| {})
    }

    fn with(key: u64, change: impl FnOnce(&mut Config)) -> Self {
        let mut config = Config::default();
        change(&mut config);
        let links = Links::new(config, &secret(key), Seed::insecure(key)).unwrap();
        Self { links, ms: 0, written: vec![], received: vec![], peers: vec![], closed: vec![] }
    }

    pub fn tell(&mut self, input: Input) {
        for action in self.links.handle_input(at_ms(self.ms), input) {
            match action {
                Action::Write { bytes, .. } => self.written.push(bytes),
                Action::Received { channel, bytes, .. } => self.received.push((channel, bytes)),
                Action::Up { peer, .. } => self.peers.push(peer),
                Action::Close { link, reason, .. } => self.closed.push((link, reason)),
                other => panic!("{other:?}"),
            }
        }
    }

    pub fn read(&mut self, bytes: impl Into<Bytes>) {
        self.tell(Input::Read { link: LINK, bytes: bytes.into() });
    }

    pub fn send(&mut self, bytes: impl Into<Bytes>) {
        self.tell(Input::Send { link: LINK, channel: Channel::Mesh, bytes: bytes.into() });
    }

    pub fn take(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.written).concat()
    }

    fn tick(&mut self, ms: u64) {
        self.ms = ms;
        self.tell(Input::Tick);
    }

    pub fn reason(&self) -> Option<Reason> {
        assert!(self.closed.len() <= 1, "{:?}", self.closed);
        self.closed.first().map(|(_, reason)| *reason)
    }
}

/// Has `a` dial `b` as `key`, and returns all that `a` wrote.
fn connect(a: &mut End, b: &mut End, key: u64) -> Vec<u8> {
    a.tell(Input::Connected { link: LINK, key: public_key(key) });
    b.tell(Input::Accepted { link: LINK, origin: 0 });
    let mut from_a = Vec::new();
    while !a.written.is_empty() || !b.written.is_empty() {
        from_a.extend(a.written.concat());
        b.read(a.take());
        a.read(b.take());
    }
    from_a
}

fn pair() -> (End, End) {
    let (mut a, mut b) = (End::new(1), End::new(2));
    connect(&mut a, &mut b, 2);
    assert_eq!((a.peers.len(), b.peers.len()), (1, 1));
    (a, b)
}

#[test]
fn a_stream_arrives_whole_however_it_is_cut_and_is_not_readable_on_the_way() {
    let text = b"a secret, ".repeat(20_000);
    for cut in [1, 7, 65_537, usize::MAX] {
        let (mut a, mut b) = pair();
        a.send(text.clone());
        a.tell(Input::Send { link: LINK, channel: Channel::Membership, bytes: "other".into() });
        let sealed = a.take();
        assert!(!sealed.windows(8).any(|window| window == b"a secret"));
        assert_eq!(sealed.len(), text.len() + 5 + 19 * (text.len().div_ceil(MAX_CHUNK_BYTES) + 1));
        sealed.chunks(cut).for_each(|read| b.read(read.to_vec()));
        assert_eq!(b.received.pop(), Some((Channel::Membership, "other".into())));
        assert_eq!(b.received.into_iter().flat_map(|(_, bytes)| bytes).collect::<Vec<_>>(), text);
    }
}

#[test]
fn one_key_is_one_peer_and_each_link_has_keys_of_its_own() {
    let (mut a, mut transcripts) = (End::new(1), Vec::new());
    for key in [2, 3, 2] {
        transcripts.push(connect(&mut a, &mut End::new(key), key));
        a.tell(Input::Closed { link: LINK });
    }
    assert!(a.peers[0] == a.peers[2] && a.peers[0] != a.peers[1]);
    assert!(a.peers.iter().all(|peer| (1 << 52..1 << 53).contains(&peer.0)));
    assert_ne!(transcripts[0][15..47], transcripts[2][15..47], "the ephemeral key");
    assert_eq!((a.links.retained_state(), a.links.next_deadline()), Default::default());
}

#[test]
fn a_node_with_the_wrong_key_never_learns_who_dialled() {
    let (mut a, mut b) = (End::new(1), End::new(2));
    let written = connect(&mut a, &mut b, 3);
    assert_eq!(a.reason(), Some(Reason::WrongKey(public_key(2))));
    assert_eq!(written.len(), 13 + 2 + 32, "the greeting and the first message");
    assert!(a.peers.is_empty() && b.peers.is_empty());
}

#[test]
fn both_ends_can_tell_that_their_networks_differ() {
    let (mut a, mut b) = (End::new(1), End::with(2, |config| config.network = "other".into()));
    connect(&mut a, &mut b, 2);
    assert_eq!([a.reason(), b.reason()], [Some(Reason::WrongNetwork); 2]);
}

#[test]
fn a_plain_peer_or_another_version_is_named_at_once() {
    let cases: [(&[u8], _); 4] = [
        (b"\0", Reason::NotSecure),
        (b"\0\0\0\x0e[\"REQ\",\"a\",{}]", Reason::NotSecure),
        (b"GET / HTTP/1.1\r\n", Reason::NotSecure),
        (b"NSIO\x02", Reason::WrongVersion(2)),
    ];
    let key = public_key(2);
    for (bytes, reason) in cases {
        for start in
            [Input::Accepted { link: LINK, origin: 0 }, Input::Connected { link: LINK, key }]
        {
            let mut end = End::new(1);
            end.tell(start);
            end.read(bytes);
            assert_eq!(end.reason(), Some(reason));
        }
    }
}

#[test]
fn an_allow_list_holds_in_both_directions() {
    let private = || End::with(1, |config| config.allowed_keys = Some([public_key(2)].into()));
    let (mut member, mut host) = (End::new(2), private());
    connect(&mut member, &mut host, 1);
    assert_eq!((host.peers.len(), host.reason()), (1, None));

    let (mut stranger, mut host) = (End::new(3), private());
    connect(&mut stranger, &mut host, 1);
    assert_eq!(host.reason(), Some(Reason::NotAllowed(public_key(3))));
    assert_eq!((host.peers.len(), stranger.reason()), (0, Some(Reason::Refused)));

    let mut host = private();
    assert_eq!(connect(&mut host, &mut End::new(3), 3), b"");
    assert_eq!(host.reason(), Some(Reason::NotAllowed(public_key(3))));
}

#[test]
fn a_node_does_not_link_with_itself() {
    let mut a = End::new(1);
    connect(&mut a, &mut End::new(1), 1);
    assert_eq!(a.reason(), Some(Reason::OwnKey));
}

#[test]
fn a_change_to_any_byte_of_the_handshake_stops_it() {
    for target in 0..2 * 13 + 3 * 2 + 384 {
        let (mut a, mut b, mut offset) = (End::new(1), End::new(2), 0);
        let mut spoil = |mut bytes: Vec<u8>| {
            if let Some(byte) = usize::checked_sub(target, offset).and_then(|at| bytes.get_mut(at))
            {
                *byte ^= 1;
            }
            offset += bytes.len();
            bytes
        };
        a.tell(Input::Connected { link: LINK, key: public_key(2) });
        b.tell(Input::Accepted { link: LINK, origin: 0 });
        for _ in 0..2 {
            b.read(spoil(a.take()));
            a.read(spoil(b.take()));
        }
        assert!(b.peers.is_empty() && a.reason().or(b.reason()).is_some(), "byte {target}");
    }
}

#[test]
fn a_recorded_handshake_cannot_be_played_again() {
    let mut b = End::new(2);
    let recording = connect(&mut End::new(1), &mut b, 2);
    b.tell(Input::Closed { link: LINK });
    b.tell(Input::Accepted { link: LINK, origin: 0 });
    b.read(recording);
    assert_eq!(b.closed, [(LINK, Reason::Closed), (LINK, Reason::Tampered)]);
}

#[test]
fn a_changed_repeated_reordered_or_missing_message_ends_the_link() {
    let attacks: [fn(&mut Vec<Vec<u8>>); 5] = [
        |messages| messages[1][5] ^= 1,
        |messages| messages[1][1] -= 1,
        |messages| messages.insert(1, messages[0].clone()),
        |messages| messages.swap(1, 2),
        |messages| drop(messages.remove(1)),
    ];
    for attack in attacks {
        let (mut a, mut b) = pair();
        ["one", "two", "three"].into_iter().for_each(|text| a.send(text));
        let mut messages = a.written.iter().map(|bytes| bytes.to_vec()).collect();
        attack(&mut messages);
        b.read(messages.concat());
        assert_eq!(b.received, [(Channel::Mesh, "one".into())]);
        assert_eq!(b.reason(), Some(Reason::Tampered));
    }
}

#[test]
fn keepalives_hold_a_quiet_link_and_silence_ends_it() {
    let (mut a, mut b) = pair();
    for ms in (30_000..=300_000).step_by(30_000) {
        assert_eq!(a.links.next_deadline(), Some(at_ms(ms).monotonic));
        a.tick(ms);
        b.tick(ms);
        assert_eq!(a.written.concat().len(), 19);
        b.read(a.take());
        a.read(b.take());
    }
    // Bytes that never make a message are no sign of life.
    a.ms = 370_000;
    a.read(&b"\xff\xff..."[..]);
    a.tick(374_999);
    assert_eq!((a.reason(), a.received.len()), (None, 0));
    a.tick(375_000);
    assert_eq!(a.reason(), Some(Reason::Silent));
}

#[test]
fn unfinished_handshakes_are_capped_and_time_out() {
    let mut end = End::with(1, |config| {
        (config.max_handshakes, config.max_handshakes_per_origin) = (3, 2);
    });
    for (link, origin) in [(10, 7), (11, 7), (12, 7), (13, 8), (14, 9)] {
        end.tell(Input::Accepted { link: LinkId(link), origin });
    }
    assert_eq!(end.closed, [(LinkId(12), Reason::Busy), (LinkId(10), Reason::Busy)]);
    end.written.clear();
    connect(&mut End::new(2), &mut end, 1);
    assert_eq!(end.peers.len(), 1, "an honest newcomer gets through a full table");
    end.closed.clear();
    end.tick(5_000);
    assert_eq!(end.closed, [13, 14].map(|link| (LinkId(link), Reason::HandshakeTimeout)));
    let state = end.links.retained_state();
    assert_eq!(state.handshakes + state.links, 1);
}

#[test]
fn a_timeout_that_keepalives_cannot_meet_is_refused_and_no_secret_is_printed() {
    let mut config = Config::default();
    config.idle_timeout = Duration::from_secs(30);
    let error = Links::new(config, &secret(1), Seed::insecure(1)).unwrap_err();
    assert_eq!(error.field(), "idle_timeout");
    let printed = format!("{:?}", pair().0.links);
    assert!(!printed.contains("secret") && !printed.contains(&secret(1).to_secret_hex()));
}

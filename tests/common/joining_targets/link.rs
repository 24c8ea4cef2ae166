//! Secure links: a stranger's bytes, and two real ends with someone in between.

use std::collections::BTreeSet;

use arbitrary::{Result, Unstructured};
use nostr_sansio::link::{Action, Channel, Config, Input, Links};
use nostr_sansio::{LinkId, Machine, SecretKey, Seed};

use crate::{at_ms, keypair, public_key};

/// The secret of `public_key(n)`.
pub fn secret(n: u64) -> SecretKey {
    SecretKey::from_slice(&keypair(n).secret_bytes()).unwrap()
}

/// No bytes that were made without our ephemeral key finish a handshake, and how they are cut into
/// reads changes nothing. The first byte is the length of a read.
pub fn handshake(data: &[u8]) {
    let Some((&cut, stream)) = data.split_first() else { return };
    let (link, key) = (LinkId(1), public_key(1));
    for start in [Input::Accepted { link, origin: 0 }, Input::Connected { link, key }] {
        let [whole, in_pieces] = [usize::MAX, usize::from(cut) + 1].map(|cut| {
            let mut links = Links::new(Config::default(), &secret(0), Seed::insecure(99)).unwrap();
            let reads =
                stream.chunks(cut).map(|read| Input::Read { link, bytes: read.to_vec().into() });
            let inputs = [start.clone()].into_iter().chain(reads);
            let mut actions: Vec<_> =
                inputs.flat_map(|input| links.handle_input(at_ms(0), input)).collect();
            actions.extend(links.handle_input(at_ms(5_000), Input::Tick));
            actions.retain(|action| !matches!(action, Action::Write { .. }));
            assert_eq!((links.retained_state(), links.next_deadline()), Default::default());
            actions
        });
        assert!(matches!(whole[..], [Action::Close { .. }]), "{whole:?}");
        assert_eq!(whole, in_pieces);
    }
}

/// One direction of a connection.
#[derive(Default)]
struct Pipe {
    in_flight: Vec<u8>,
    is_up: bool,
    sent: Vec<u8>,
    received: Vec<u8>,
}

struct Ends {
    ms: u64,
    links: [Links; 2],
    /// By link, and by the end that writes.
    pipes: Vec<[Pipe; 2]>,
    closed: BTreeSet<(LinkId, usize)>,
}

impl Ends {
    fn tell(&mut self, end: usize, input: Input) {
        for action in self.links[end].handle_input(at_ms(self.ms), input) {
            match action {
                Action::Write { link, bytes, .. } => {
                    assert!(!self.closed.contains(&(link, end)));
                    self.pipes[link.0 as usize][end].in_flight.extend(bytes);
                }
                Action::Up { link, key, .. } => {
                    assert_eq!(key, public_key(1 - end as u64));
                    assert!(!std::mem::replace(&mut self.pipes[link.0 as usize][end].is_up, true));
                }
                Action::Received { link, bytes, .. } => {
                    let pipe = &mut self.pipes[link.0 as usize][1 - end];
                    pipe.received.extend(bytes);
                    assert!(pipe.sent.starts_with(&pipe.received));
                }
                Action::Close { link, .. } => assert!(self.closed.insert((link, end))),
                other => panic!("{other:?}"),
            }
        }
        let state = self.links[end].retained_state();
        assert!(state.handshakes + state.links <= 4);
    }

    fn connect(&mut self, dialler: usize, origin: u64) -> LinkId {
        let link = LinkId(self.pipes.len() as u64);
        self.pipes.push(Default::default());
        self.tell(dialler, Input::Connected { link, key: public_key(1 - dialler as u64) });
        self.tell(1 - dialler, Input::Accepted { link, origin });
        link
    }

    fn deliver(&mut self, link: LinkId, from: usize, most: usize) {
        let in_flight = &mut self.pipes[link.0 as usize][from].in_flight;
        let bytes = in_flight.drain(..most.min(in_flight.len())).collect();
        self.tell(1 - from, Input::Read { link, bytes });
    }

    fn exchange(&mut self, link: LinkId) {
        (0..4).for_each(|turn| self.deliver(link, turn % 2, usize::MAX));
    }

    fn send(&mut self, link: LinkId, from: usize, bytes: Vec<u8>) {
        let pipe = &mut self.pipes[link.0 as usize][from];
        if pipe.is_up {
            pipe.sent.extend(&bytes);
        }
        self.tell(from, Input::Send { link, channel: Channel::Mesh, bytes: bytes.into() });
    }

    fn tick(&mut self, after_ms: u64) {
        self.ms += after_ms;
        for end in 0..2 {
            self.tell(end, Input::Tick);
            assert!(!at_ms(self.ms).until(self.links[end].next_deadline()).is_zero());
        }
    }
}

/// Whatever is done to the bytes in between, an end receives only a prefix of what the other sent.
pub fn link(script: &mut Unstructured<'_>) -> Result<()> {
    let mut config = Config::default();
    (config.max_links, config.max_handshakes, config.max_handshakes_per_origin) = (4, 2, 1);
    let links = [0, 1].map(|n| Links::new(config.clone(), &secret(n), Seed::insecure(n)).unwrap());
    let mut ends = Ends { ms: 0, links, pipes: Vec::new(), closed: BTreeSet::new() };
    ends.connect(0, 0);
    while !script.is_empty() {
        let back = script.choose_index(ends.pipes.len().min(3))?;
        let (link, end) = (LinkId((ends.pipes.len() - 1 - back) as u64), script.choose_index(2)?);
        let (step, amount) = (script.int_in_range(0..=15)?, usize::from(script.arbitrary::<u8>()?));
        let in_flight = &mut ends.pipes[link.0 as usize][end].in_flight;
        let at = amount % in_flight.len().max(1);
        match step {
            0 => drop(ends.connect(end, amount as u64 % 3)),
            1..=4 => ends.exchange(link),
            5..=6 => ends.deliver(link, end, amount),
            7..=10 => ends.send(link, end, (0..amount).map(|n| (n ^ amount) as u8).collect()),
            11 => ends.tick((amount * amount / 4) as u64),
            12 => in_flight.get_mut(at).into_iter().for_each(|byte| *byte ^= 1),
            13 => in_flight.extend_from_within(..in_flight.len().min(4_096)),
            14 => in_flight.rotate_left(at),
            _ => ends.tell(end, Input::Closed { link }),
        }
    }
    ends.tick(75_000);
    assert_eq!(ends.closed.len(), 2 * ends.pipes.len());

    let link = ends.connect(0, 0);
    ends.exchange(link);
    ends.send(link, 0, b"after all that".into());
    ends.exchange(link);
    assert_eq!(ends.pipes[link.0 as usize][0].received, b"after all that");
    Ok(())
}

//! Adverts, the book's file, and a membership machine among peers that say anything.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv6Addr, SocketAddr};
use std::sync::LazyLock;

use arbitrary::{Result, Unstructured};
use nostr_sansio::filter::{Lanes, Shards};
use nostr_sansio::membership::{
    Action, Advert, Carry, Config, Contact, Input, Membership, Snapshot,
};
use nostr_sansio::{LinkId, Machine, Now, Seed, Timestamp, VerifiedEvent};
use serde_json::Value;

use super::link::secret;
use crate::{EPOCH, at_ms, event, public_key};

/// An advert is accepted exactly if a plain reading says so, and a book reads back as it was read.
pub fn advert(data: &[u8]) {
    if let Some(book) = str::from_utf8(data).ok().and_then(|text| Snapshot::decode(text).ok()) {
        assert_eq!(Snapshot::decode(book.encode()), Ok(book));
    }
    assert!(Advert::from_json(data).is_err() || VerifiedEvent::from_json(data).is_ok());

    // Signed again, to get past the signature.
    let Ok(value) = serde_json::from_slice::<Value>(data) else { return };
    let Ok(tags) = serde_json::from_value::<Vec<Vec<String>>>(value["tags"].clone()) else {
        return;
    };
    let tags: Vec<Vec<&str>> = tags.iter().map(|tag| tag.iter().map(|s| &**s).collect()).collect();
    let tags: Vec<&[&str]> = tags.iter().map(|tag| &**tag).filter(|tag| !tag.is_empty()).collect();
    let kind = value["kind"].as_u64().unwrap_or(0) as u16;
    let event = event(0, kind, EPOCH, &tags, "");
    let values =
        |name| tags.iter().filter(move |tag| tag[0] == name).map(|tag| *tag.get(1).unwrap_or(&""));
    let is_advert = kind == 30_078
        && event.size() <= 2_000
        && values("d").next() == Some("nostr-sansio/advert/1")
        && values("expiration").next().is_some_and(|expiry| expiry.parse::<u64>().is_ok())
        && values("addr").count() <= 4;
    let addresses: Vec<SocketAddr> = values("addr").filter_map(|text| text.parse().ok()).collect();
    let read = Advert::from_json(event.as_json().as_bytes());
    assert_eq!(read.ok().map(|advert| advert.addresses().to_vec()), is_advert.then_some(addresses));
}

/// Node 0 is the machine. Two share a group, and the last two must never be dialled.
const ADDRESSES: [&str; 8] = [
    "11.0.0.1:1",
    "11.1.0.1:1",
    "11.2.0.1:1",
    "11.3.0.1:1",
    "11.3.0.2:1",
    "[2a00::1]:1",
    "127.0.0.1:1",
    "10.0.0.1:1",
];

/// The node that may be given by name.
const NAMED: usize = 3;

fn contact(n: usize) -> Contact {
    Contact { key: public_key(n as u64), address: ADDRESSES[n].parse().unwrap() }
}

/// Each node's advert behind its length, and last a forgery, for an address that nobody has.
static ADVERTS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let sign = |n| Advert::sign(&secret(n as u64), &[contact(n).address], EPOCH.into());
    let mut adverts: Vec<String> = (0..8).map(|n| sign(n).event().as_json().into()).collect();
    adverts.push(adverts[1].replace("11.1.", "11.9."));
    let framed = |json: &String| [&(json.len() as u16).to_be_bytes(), json.as_bytes()].concat();
    adverts.iter().map(framed).collect()
});

struct Rig {
    machine: Membership,
    now: Now,
    /// Each live link's node, and whether it has joined.
    live: BTreeMap<LinkId, (usize, bool)>,
    may_carry: bool,
}

impl Rig {
    fn tell(&mut self, input: Input) {
        for action in self.machine.handle_input(self.now, input) {
            match action {
                Action::Dial { link, contact: dialled, name: Some(_), .. } => {
                    assert_eq!(dialled.key, contact(NAMED).key);
                    assert_eq!(self.live.insert(link, (NAMED, false)), None);
                }
                Action::Dial { link, contact: dialled, .. } => {
                    let n =
                        (1..6).find(|n| contact(*n) == dialled).expect("a genuine, public advert");
                    assert_eq!(self.live.insert(link, (n, false)), None);
                }
                Action::Send { link, .. } => assert!(self.live.contains_key(&link)),
                Action::Joined { link, .. } => {
                    assert!(!std::mem::replace(&mut self.live.get_mut(&link).unwrap().1, true));
                }
                Action::Close { link, .. } => assert!(self.live.remove(&link).is_some()),
                Action::Lanes { plan, .. } => {
                    assert_eq!(plan.carried != Shards::NONE, self.may_carry)
                }
                _ => {}
            }
        }
        self.machine.check_invariants();
        assert!(!self.now.until(self.machine.next_deadline()).is_zero());
        let joined = self.live.iter().filter(|(_, (_, has_joined))| *has_joined);
        assert!(
            joined.clone().map(|(link, _)| *link).eq(self.machine.neighbours().map(|n| n.link))
        );
        assert_eq!(
            joined.clone().map(|(_, (n, _))| n).collect::<BTreeSet<_>>().len(),
            joined.count()
        );
    }

    fn hear(&mut self, link: LinkId, kind: u8, adverts: impl IntoIterator<Item = usize>) {
        let adverts = adverts.into_iter().flat_map(|n| ADVERTS[n].iter().copied());
        self.tell(Input::Received { link, bytes: [kind].into_iter().chain(adverts).collect() });
    }
}

pub fn membership(script: &mut Unstructured<'_>) -> Result<()> {
    let mut config = Config::default();
    (config.outbound, config.max_inbound) =
        (script.int_in_range(1..=3)?, script.int_in_range(0..=2)?);
    (config.join, config.listen) = (vec![contact(1)], Some(contact(0).address));
    if script.arbitrary()? {
        config.listen = "0.0.0.0:1".parse().ok();
    }
    if script.arbitrary()? {
        let named = contact(NAMED).to_string().replace(ADDRESSES[NAMED], "seed.test:1");
        config.join_by_name = vec![named.parse().unwrap()];
    }
    config.ban_time = config.dial_timeout;
    config.carry = *script.choose(&[Carry::All, Carry::Shard, Carry::None])?;
    config.shard_bits = *script.choose(&[2, 0, 3])?;
    let may_carry = config.carry != Carry::None;
    let machine = Membership::new(config, &secret(0), Seed::insecure(0)).unwrap();
    let mut rig = Rig { machine, now: at_ms(0), live: BTreeMap::new(), may_carry };
    let mut accepted = (0..).map(LinkId);
    while !script.is_empty() {
        let live: Vec<_> = rig.live.iter().map(|(link, (n, _))| (*link, *n)).collect();
        let (link, n) = script.choose(&live).copied().unwrap_or((LinkId(u64::MAX), 1));
        let (step, byte) = (script.int_in_range(0..=23)?, script.arbitrary::<u8>()?);
        let (other, some) = (usize::from(byte) % 7 + 1, (0..8).filter(|n| byte >> n & 1 == 1));
        match step {
            0..=3 => {
                rig.tell(Input::Connected { link });
                rig.hear(link, 0, [n]);
                if step > 0 {
                    rig.hear(link, 2, some);
                    rig.hear(link, if step == 1 { 5 } else { 4 }, []);
                }
            }
            4..=6 => {
                let (link, Contact { key, address: from }) =
                    (accepted.next().unwrap(), contact(other));
                rig.live.insert(link, (other, false));
                rig.tell(Input::Accepted { link, key, from });
                rig.hear(link, if step == 4 { 1 } else { 3 }, [other]);
            }
            7 => rig.tell(Input::Connected { link }),
            8 => rig.hear(link, byte % 7, [*script.choose(&[n, other, 8])?]),
            9 => rig.tell(Input::Received {
                link,
                bytes: script.bytes(script.len().min(4))?.to_vec().into(),
            }),
            10 => {
                rig.live.remove(&link);
                rig.tell(Input::Closed { link });
            }
            11 => rig.tell(Input::Hostile { key: public_key(other as u64) }),
            12 => rig.tell(Input::Restore(rig.machine.export())),
            13 => {
                rig.now.unix =
                    Timestamp::from_secs(*script.choose(&[EPOCH, EPOCH, EPOCH, 0, u64::MAX])?)
            }
            14 => {
                let words = (0..2 + byte % 3)
                    .map(|n| u64::MAX.unbounded_shl(u32::from(byte >> n) % 5 * 16));
                let bytes = [6 + byte % 2].into_iter().chain(words.flat_map(u64::to_be_bytes));
                rig.tell(Input::Received { link, bytes: bytes.collect() });
            }
            15 | 16 => {
                let lanes =
                    Lanes::of(&event(other as u64, 1, EPOCH, &[&["t", &byte.to_string()]], ""));
                rig.tell(if step == 15 { Input::Wanted(lanes) } else { Input::Published(lanes) });
            }
            17 => {
                let heard = some.map(|n| public_key(n as u64)).collect();
                rig.tell(Input::Audit { events: vec![Lanes::ALL; 4], heard });
            }
            18 => {
                let kind = 8 + byte % 2;
                let bytes = [kind].into_iter().chain(Ipv6Addr::from_bits(0x2a << 120).octets());
                rig.tell(Input::Received { link, bytes: bytes.collect() });
            }
            19 => {
                let public = some.filter(|n| *n < 6);
                rig.tell(Input::Interfaces(public.map(|n| contact(n).address.ip()).collect()));
            }
            20 => rig.tell(Input::Resolved { link, address: contact(n).address }),
            // A private address that is announced is rightly dialled.
            21 => rig.tell(Input::Nearby(contact(other % 7))),
            _ => {
                rig.now.monotonic =
                    rig.now.monotonic + std::time::Duration::from_millis(u64::from(byte).pow(2));
                rig.tell(Input::Tick);
            }
        }
    }
    Ok(())
}

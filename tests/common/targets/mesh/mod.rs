//! The mesh, against an account of who was asked, what was delivered and who may be blamed.

mod account;
mod blame;
pub mod records;
pub mod replies;

use std::time::Duration;

use arbitrary::{Result, Unstructured};
use nostr_sansio::mesh::{
    Action, Admission, Config, Dialect, Input, LinkPolicy, Mesh, RetainedState, Verdict,
};
use nostr_sansio::wire::{Inventory, envelope};
use nostr_sansio::{Filter, Kind, LinkId, Now, PeerId, Rate, RequestId};

pub use self::account::Account;
use super::rig::{Model, Rig, Step};
use super::universe::OUTSIDER;

impl Model for Account {
    type Machine = Mesh;
    const TICK: Input = Input::Tick;

    fn config(u: &mut Unstructured<'_>) -> Result<Config> {
        let (mut c, variant) = (Config::default(), u.arbitrary::<u16>()?);
        let is_set = |bit: u8| variant >> bit & 1 == 1;
        let pick = |bit, roomy: usize, tight: usize| if is_set(bit) { tight } else { roomy };
        let waits = if is_set(6) { Admission::Reviewed } else { Admission::Delegated };
        c.admission = if is_set(0) { waits } else { Admission::Inline };
        c.publish_patience = Duration::from_secs(pick(9, 0, 5) as u64);
        c.max_routes_per_event = is_set(1).then_some(1);
        c.allowed_kinds = is_set(2).then(|| [Kind::TextNote, Kind::Metadata].into());
        c.filters = vec![if is_set(3) { Filter::new().hashtag("a") } else { Filter::new() }];
        (c.max_event_bytes, c.max_cached_bytes) =
            (pick(4, 100_000, 1_000), pick(4, 100_000, 2_000));
        (c.max_cached_events, c.max_backlog) = (pick(5, 48, 3), pick(6, 8, 2));
        (c.max_delivered_ids, c.max_wants_in_flight) = (pick(7, 1_000, 48), pick(8, 2, 1));
        (c.max_peers, c.max_departed_peers) = (pick(9, 4, 3), 1);
        (c.fanout, c.max_offers_per_peer, c.offer_pool) = (1, 3, 6);
        c.cache_ttl = Duration::from_secs(pick(10, 60, 1) as u64);
        c.route_ttl = Duration::from_secs(pick(11, 120, 8) as u64);
        c.envelope = c.envelope.with_max_record_bytes(pick(12, 100_000, 1_000));
        (c.upgrade, c.max_leases) = (!(is_set(13) && is_set(14)), pick(15, 3, 1));
        c.push_budget = Rate { burst: 800, per_second: 100 };
        c.repeat_budget = c.push_budget;
        c.subscriptions.max_subscriptions_per_peer = 2;
        Ok(c)
    }

    /// An array link, a compact link and an envelope link, all subscribed to everything.
    fn opening() -> Vec<Input> {
        let say =
            |link, text: &'static str| Input::Record { link: LinkId(link), record: text.into() };
        vec![
            up(0, Dialect::Array),
            say(0, r#"["REQ","0",{}]"#),
            up(1, Dialect::Array),
            say(1, r#"["CLOSE","nostr-sansio compact=1,2 max=1048576"]"#),
            say(1, r#"["REQ","0",{}]"#),
            up(3, Dialect::Envelope),
        ]
    }

    fn aim(&mut self, u: &mut Unstructured<'_>, _: Now, input: Input) -> Result<Input> {
        let mut input = self.replies.aim(u, input)?;
        // Outcomes are told apart by their tokens.
        if let Input::Publish { request, .. } | Input::Replay { request, .. } = &mut input {
            while self.waiting.contains_key(request) {
                request.0 = request.0.wrapping_add(1);
            }
        }
        Ok(input)
    }

    fn check(&mut self, mesh: &Mesh, step: &Step<'_, Self>) {
        mesh.check_invariants();
        self.book(mesh.config(), step);
        assert_eq!(mesh.retained_state().links, self.links.len());
        assert_eq!(mesh.retained_state().waiting_publishes, self.waiting.len());
    }

    fn finish(rig: &mut Rig<Self>) {
        if rig.is_tame && rig.is_steady() {
            an_honest_newcomer_gets_through(rig);
        }
        for link in Vec::from_iter(rig.model.links.keys().copied()) {
            rig.send(Input::LinkDown { link });
        }
        if rig.settle() {
            let (state, mut empty) = (rig.machine.retained_state(), RetainedState::default());
            empty.delivered_window = state.delivered_window;
            empty.departed_peers = state.departed_peers;
            empty.own_subscriptions = state.own_subscriptions;
            assert_eq!(state, empty);
        }
    }
}

fn up(number: u64, dialect: Dialect) -> Input {
    let (link, peer) = (LinkId(number), PeerId(number));
    Input::LinkUp { link, peer, dialect, policy: LinkPolicy::default() }
}

/// Whatever the other peers have done, and though they now fall silent.
fn an_honest_newcomer_gets_through(rig: &mut Rig<Account>) {
    let (link, codec) = (LinkId(9), envelope::Codec::default());
    let say = |message| Input::Record { link, record: codec.encode(&message).unwrap() };
    if let Some(&oldest) = rig.model.links.keys().next() {
        rig.send(Input::LinkDown { link: oldest });
    }
    rig.send(Input::ResumeFetching);
    rig.send(Input::Subscribe { request: RequestId(9), filters: vec![Filter::new()] });
    rig.send(up(9, Dialect::Envelope));
    rig.send(say(envelope::Message::Inventory(Inventory::of(&OUTSIDER, 1))));
    while rig.model.replies.wants.iter().all(|want| want.0 != link) {
        rig.tick().expect("the offer was never taken up");
    }
    let mut actions = rig.send(say(envelope::Message::Frame(OUTSIDER.clone())));
    if let Some(&Action::Admit { request, .. }) = actions.first() {
        actions =
            rig.send(Input::Verdict { request, verdict: Verdict::Verified(OUTSIDER.clone()) });
    }
    assert!(actions.iter().any(|action| matches!(action, Action::Deliver { .. })));
}

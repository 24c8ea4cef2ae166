//! The mesh and its codecs against `nostr-pubsub`.

use std::collections::VecDeque;

use nostr_pubsub::{
    FipsPubsubWireCodec, InvWantAction, InvWantCodec, InvWantMesh, InvWantMeshOptions, MeshPeer,
};
use nostr_sansio::mesh::{Action, Config, Dialect, Input, LinkPolicy, Mesh};
use nostr_sansio::wire::{Inventory, array, envelope};
use nostr_sansio::{
    Bytes, LinkId, Machine, PeerId, RequestId, Seed, SubscriptionId, VerifiedEvent,
};
use nostr44::JsonUtil;

use common::{at_ms, filter, mixed};

const LINK: LinkId = LinkId(1);
const US: &str = "us";

/// One of our nodes and one of theirs, on a link of the envelope dialect.
struct Pair {
    ours: Mesh,
    theirs: InvWantMesh,
    codec: InvWantCodec,
    to_us: VecDeque<Input>,
    we_got: Vec<String>,
    they_got: Vec<String>,
}

impl Pair {
    fn new() -> Self {
        let (dialect, policy) = (Dialect::Envelope, LinkPolicy::default());
        Self {
            ours: Mesh::new(Config::default(), Seed::insecure(1)).unwrap(),
            theirs: InvWantMesh::new(InvWantMeshOptions::default()),
            codec: InvWantCodec::new("nostr.pubsub", 1, envelope::MAX_RECORD_BYTES),
            to_us: [Input::LinkUp { link: LINK, peer: PeerId(1), dialect, policy }].into(),
            we_got: Vec::new(),
            they_got: Vec::new(),
        }
    }

    fn carry_out(&mut self, actions: Vec<InvWantAction>) {
        for action in actions {
            match action {
                InvWantAction::Deliver { event, .. } => self.they_got.push(event.id.to_hex()),
                InvWantAction::Send { message, .. } => {
                    let record = self.codec.encode(&message).unwrap().into();
                    self.to_us.push_back(Input::Record { link: LINK, record });
                }
            }
        }
    }

    fn settle(&mut self) {
        while let Some(input) = self.to_us.pop_front() {
            for action in self.ours.handle_input(at_ms(0), input) {
                match action {
                    Action::Send { record, .. } => self.hand_over(&record),
                    Action::Deliver { event, .. } => self.we_got.push(event.id().to_hex()),
                    Action::Published { result: Ok(()), .. } => {}
                    Action::PeerSubscribed { result: Ok(()), .. } => {}
                    other => panic!("{other:?}"),
                }
            }
        }
    }

    fn hand_over(&mut self, record: &[u8]) {
        let message = self.codec.decode(record).unwrap();
        // To them our marker is a want for the all-zero ID, with a key that they skip.
        let marker = r#","upgrade":"nostr-sansio compact=1,2 max=1048576""#;
        assert_eq!(
            self.codec.encode(&message).unwrap(),
            str::from_utf8(record).unwrap().replace(marker, "").as_bytes()
        );
        let actions = self.theirs.receive(US, message, &[MeshPeer::new(US)], 0).unwrap();
        self.carry_out(actions);
    }
}

const LIVE: usize = mixed::COUNT - mixed::EXPIRED;

fn live_events() -> Vec<VerifiedEvent> {
    mixed::events().into_iter().filter(|event| !event.is_expired(at_ms(0).unix)).collect()
}

fn ids(events: &[VerifiedEvent]) -> Vec<String> {
    events.iter().map(|event| event.id().to_hex()).collect()
}

#[test]
fn mixed_events_reach_their_mesh_and_it_holds_nothing_against_us() {
    let events = live_events();
    let mut pair = Pair::new();
    let publish = |event| Input::Publish { request: RequestId(0), event };
    pair.to_us.extend(events.iter().cloned().map(publish));
    pair.settle();
    assert_eq!((pair.they_got.len(), &pair.they_got), (LIVE, &ids(&events)));
    pair.theirs.maintain(1_000_000);
    let record = pair.theirs.peer_behavior_observation(US).unwrap();
    assert_eq!((record.invalid_messages, record.unserved_inventories), (0, 0));
}

#[test]
fn mixed_events_reach_us_from_their_mesh() {
    let events = live_events();
    let mut pair = Pair::new();
    // Their cache holds 1,024 events and has no back-pressure.
    for burst in events.chunks(500) {
        for event in burst {
            let event = nostr44::Event::from_json(event.as_json()).unwrap();
            let actions = pair.theirs.publish(event, &[MeshPeer::new(US)], 0).unwrap();
            pair.carry_out(actions);
        }
        pair.settle();
    }
    assert_eq!((pair.we_got.len(), &pair.we_got), (LIVE, &ids(&events)));
    pair.theirs.maintain(1_000_000);
    assert_eq!(pair.theirs.peer_behavior_observation(US), None);
}

fn assert_they_write_the_same(record: &Bytes) {
    let codec = FipsPubsubWireCodec::new(array::MAX_RECORD_BYTES).unwrap();
    let theirs = codec.encode_frame(&codec.decode_frame(record).unwrap()).unwrap();
    assert_eq!(str::from_utf8(&theirs), str::from_utf8(record));
}

#[test]
fn mixed_events_are_written_in_the_array_dialect_as_they_write_them() {
    let mut too_large = 0;
    for event in mixed::events() {
        let subscriptions = vec![SubscriptionId::new("a"), SubscriptionId::new("b")];
        for message in [
            array::Message::Want(event.id()),
            array::Message::Inv { subscriptions, inventory: Inventory::of(&event, 4) },
            array::Message::Event { subscription: None, event: event.clone() },
            array::Message::Event { subscription: Some(SubscriptionId::new("a")), event },
        ] {
            match array::Codec::default().encode(&message) {
                Ok(record) => assert_they_write_the_same(&record),
                Err(_) => too_large += 1,
            }
        }
    }
    assert_eq!(too_large, 2, "one event, in its two forms");
}

#[test]
fn subscriptions_and_receipts_are_written_as_they_write_them() {
    let (low, high) = (common::public_key(1), common::public_key(2));
    let everything = format!(
        r##"{{"until":9,"since":0,"search":"\u0001é\"","limit":3,"kinds":[30023,7,1,10002,4242],
        "ids":["{high}","{low}"],"authors":["{high}","{low}"],"#t":["b","\n","a"],"#T":["x"],"#e":["y"]}}"##
    );
    let subscription = SubscriptionId::new("a \"name\"\n/é");
    for message in [
        array::Message::Close(subscription.clone()),
        array::Message::Req { subscription, filters: vec![filter("{}"), filter(&everything)] },
        array::Message::Ok {
            event_id: common::note(1).id(),
            accepted: false,
            message: "no".into(),
        },
    ] {
        assert_they_write_the_same(&array::Codec::default().encode(&message).unwrap());
    }
}

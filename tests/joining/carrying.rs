//! What a mesh does under a plan: what it carries, delivers, asks of its membership and reports.

use std::collections::VecDeque;

use nostr_sansio::filter::{LaneNews, LanePlan, Lanes, Shards, Topic};
use nostr_sansio::mesh::{Action, Config, Dialect, Input, LinkPolicy, Mesh};
use nostr_sansio::nostr::filter::SingleLetterTag;
use nostr_sansio::{Filter, LinkId, Machine, PeerId, RequestId, Seed, VerifiedEvent};

use common::{EPOCH, at_ms, event, filter, public_key};

/// Meshes in a line. A link and a peer have the number of the node at the other end.
struct Line {
    nodes: Vec<(Mesh, Vec<Action>)>,
    ms: u64,
    /// Whether the sender's shards are cut from a `REQ`'s meaning, as for a peer that knows of none.
    is_unaware: bool,
}

impl Line {
    fn new(nodes: impl IntoIterator<Item = (Vec<Filter>, Option<LanePlan>)>) -> Self {
        let mut line = Self { nodes: Vec::new(), ms: 0, is_unaware: false };
        for (n, (filters, plan)) in nodes.into_iter().enumerate() {
            let mut config = Config::default();
            config.filters = filters;
            line.nodes.push((Mesh::new(config, Seed::insecure(n as u64)).unwrap(), Vec::new()));
            plan.into_iter().for_each(|plan| line.tell(n, Input::Lanes(plan)));
        }
        line
    }

    fn connect(mut self) -> Self {
        let up = |n: usize| Input::LinkUp {
            link: LinkId(n as u64),
            peer: PeerId(n as u64),
            dialect: Dialect::Array,
            policy: LinkPolicy::default(),
        };
        for n in 1..self.nodes.len() {
            self.run([(n - 1, up(n)), (n, up(n - 1))].into());
        }
        self
    }

    fn tell(&mut self, node: usize, input: Input) {
        self.run([(node, input)].into());
    }

    fn run(&mut self, mut inputs: VecDeque<(usize, Input)>) {
        while let Some((from, input)) = inputs.pop_front() {
            let (mesh, news) = &mut self.nodes[from];
            for action in mesh.handle_input(at_ms(self.ms), input) {
                let Action::Send { link, mut record, .. } = action else {
                    news.push(action);
                    continue;
                };
                if self.is_unaware && record.starts_with(br#"["REQ""#) {
                    record = str::from_utf8(&record).unwrap().replace("/shards=", "/").into();
                }
                inputs.push_back((
                    link.0 as usize,
                    Input::Record { link: LinkId(from as u64), record },
                ));
            }
            mesh.check_invariants();
        }
    }

    fn publish(&mut self, node: usize, event: &VerifiedEvent) {
        self.tell(node, Input::Publish { request: RequestId(0), event: event.clone() });
    }

    fn subscribe(&mut self, node: usize, request: u64, json: &str) {
        self.tell(
            node,
            Input::Subscribe { request: RequestId(request), filters: vec![filter(json)] },
        );
    }

    /// Takes the node's news of one kind, and leaves the rest.
    fn take<T>(&mut self, node: usize, pick: impl Fn(&Action) -> Option<T>) -> Vec<T> {
        let taken = self.nodes[node].1.extract_if(.., |action| pick(action).is_some());
        Vec::from_iter(taken).iter().filter_map(&pick).collect()
    }

    fn delivered(&mut self, node: usize) -> Vec<VerifiedEvent> {
        self.take(node, |action| match action {
            Action::Deliver { event, .. } => Some(event.clone()),
            _ => None,
        })
    }

    fn lane_news(&mut self, node: usize) -> Vec<LaneNews> {
        self.take(node, |action| match action {
            Action::Lanes { news, .. } => Some(news.clone()),
            _ => None,
        })
    }

    fn coverage(&mut self, node: usize) -> Vec<(Option<u64>, bool)> {
        self.take(node, |action| match action {
            Action::Coverage { request, is_covered, .. } => {
                Some((request.map(|r| r.0), *is_covered))
            }
            _ => None,
        })
    }

    fn cached(&self, node: usize) -> Vec<VerifiedEvent> {
        self.nodes[node].0.cached_events().cloned().collect()
    }
}

fn plan(carried: Shards, covered: Lanes) -> LanePlan {
    let mut plan = LanePlan::default();
    (plan.carried, plan.covered) = (carried, covered);
    plan
}

fn shard(author: u64) -> Shards {
    Shards::of(&public_key(author))
}

pub fn topic(value: &str) -> Topic {
    Topic::new(SingleLetterTag::from_byte(b't').unwrap(), value)
}

fn everything() -> (Vec<Filter>, Option<LanePlan>) {
    (vec![Filter::new()], None)
}

fn carrier(author: u64) -> (Vec<Filter>, Option<LanePlan>) {
    (vec![], Some(plan(shard(author), Lanes::default())))
}

fn by(author: u64) -> VerifiedEvent {
    event(author, 1, EPOCH, &[], "")
}

#[test]
fn the_formats_are_as_documented() {
    let first = Shards::of(&nostr_sansio::PublicKey::from_byte_array([3; 32]));
    assert_eq!(first.to_string(), "8000000000000000");
    // printf 'tnostr' | sha256sum
    assert_eq!(topic("nostr").to_string(), "12fe99b0130d1b24");
    assert_eq!(Lanes::of(&event(1, 1, EPOCH, &[&["t", "a\"b"]], "")).topics, [topic("a\"b")]);
}

#[test]
fn a_carrier_passes_on_its_shard_alone_and_delivers_none_of_it() {
    assert_ne!(shard(1), shard(2));
    for is_unaware in [false, true] {
        let line = Line { is_unaware, ..Line::new([everything(), carrier(1), everything()]) };
        let mut line = line.connect();
        [by(1), by(2)].iter().for_each(|event| line.publish(0, event));
        assert_eq!((line.cached(1), line.delivered(1)), (vec![by(1)], vec![]));
        assert_eq!(line.delivered(2), [by(1)]);
        assert_eq!(line.nodes[1].0.observation(PeerId(0)).unwrap().invalid_messages, 0);
        assert_eq!(line.nodes[1].0.retained_state().dismissed_ids, usize::from(is_unaware));
    }
}

#[test]
fn a_later_subscription_gets_what_was_carried_once_whether_offered_or_reconciled() {
    for count in [2, 50] {
        let mut line = Line::new([everything(), carrier(1)]).connect();
        (0..count).for_each(|n| line.publish(0, &event(1, 1, EPOCH + n, &[], "")));
        line.subscribe(1, 1, r#"{"kinds":[1]}"#);
        line.subscribe(1, 2, "{}");
        assert_eq!(line.delivered(1).len() as u64, count);
    }
}

#[test]
fn a_member_carries_its_topic_whole_and_delivers_only_what_it_asked_for() {
    let member = (vec![filter(r##"{"#t":["a\"b"],"kinds":[1]}"##)], Some(LanePlan::default()));
    let mut line = Line::new([everything(), member, everything()]).connect();
    let [note, reaction] = [1, 7].map(|kind| event(1, kind, EPOCH, &[&["t", "a\"b"]], ""));
    [&note, &reaction, &by(1)].into_iter().for_each(|event| line.publish(0, event));
    assert_eq!(line.delivered(1), std::slice::from_ref(&note));
    assert_eq!(line.delivered(2), [note, reaction]);
}

#[test]
fn filters_make_a_node_a_member_of_up_to_eight_topics_and_of_no_p_lane_unasked() {
    let mut line = Line::new([(vec![], Some(LanePlan::default()))]);
    let mut wanted_after = |input| {
        line.tell(0, input);
        match line.lane_news(0).pop() {
            Some(LaneNews::Wanted(lanes)) => Some((lanes.shards, lanes.topics.len())),
            _ => None,
        }
    };
    let open =
        |n, json: &str| Input::Subscribe { request: RequestId(n), filters: vec![filter(json)] };
    let cancel = |n| Input::Cancel { request: RequestId(n) };
    let (none, all) = (Shards::NONE, Shards::ALL);
    assert_eq!(wanted_after(open(1, r##"{"#t":["1","2","3","4","5","6","7"]}"##)), Some((none, 7)));
    assert_eq!(wanted_after(open(2, r##"{"#t":["7","8","9"]}"##)), Some((all, 7)));
    assert_eq!(wanted_after(cancel(1)), Some((none, 3)));
    let authored = format!(r##"{{"#t":["x"],"authors":["{}"]}}"##, public_key(1));
    assert_eq!(wanted_after(open(2, &authored)), Some((shard(1), 0)));
    assert_eq!(
        wanted_after(Input::Query { request: RequestId(3), filters: vec![Filter::new()] }),
        None
    );
    assert_eq!(
        wanted_after(open(2, &format!(r##"{{"#p":["{}"]}}"##, public_key(1)))),
        Some((all, 0))
    );
    let mut opted_in = LanePlan::default();
    opted_in.p_lanes = true;
    assert_eq!(wanted_after(Input::Lanes(opted_in)), Some((none, 1)));
}

#[test]
fn coverage_follows_the_plan_and_a_plain_peer_that_subscribes_to_everything() {
    let leaf = (vec![filter(r##"{"#t":["a"]}"##)], Some(LanePlan::default()));
    let mut line = Line::new([leaf, everything()]);
    line.subscribe(0, 1, &format!(r#"{{"authors":["{}"]}}"#, public_key(1)));
    assert_eq!(line.coverage(0), [(None, false), (Some(1), false)]);
    line.tell(0, Input::Lanes(plan(Shards::NONE, Lanes::new(shard(2), vec![topic("a")]))));
    assert_eq!(line.coverage(0), [(None, true)]);
    line.tell(0, Input::Lanes(plan(Shards::NONE, Lanes::new(shard(1), vec![]))));
    assert_eq!(line.coverage(0), [(None, false), (Some(1), true)]);

    let mut line = line.connect();
    line.tell(0, Input::LinkDown { link: LinkId(1) });
    assert_eq!(line.coverage(0), [(None, true), (None, false)]);
    assert_eq!((line.coverage(1), line.lane_news(1)), (vec![], vec![]), "it has no plan");
}

#[test]
fn an_audit_names_the_lanes_that_came_and_who_brought_them() {
    let mut line = Line::new([everything(), carrier(1), everything()]).connect();
    line.publish(0, &by(1));
    line.ms = 30_000;
    line.publish(0, &event(1, 1, EPOCH + 1, &[], ""));
    let audit = LaneNews::Audit { events: vec![Lanes::of(&by(1))], heard: vec![PeerId(0)] };
    assert_eq!(line.lane_news(1).pop(), Some(audit));

    [by(2), event(2, 7, EPOCH, &[], "")].iter().for_each(|event| line.publish(1, event));
    assert_eq!(line.lane_news(1), [LaneNews::Published(Lanes::of(&by(2)))]);
}

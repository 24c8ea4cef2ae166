//! What the connections of one address share.

use super::*;

const HERE: &str = "203.0.113.7";
const THERE: &str = "203.0.113.8";

impl Desk {
    fn accept(&mut self, link: u64, address: &str) -> LinkId {
        let (link, address) = (LinkId(link), address.parse().unwrap());
        assert!(self.input(Input::Accepted { link, address }).is_empty());
        link
    }

    fn starts_at_once(&mut self, link: LinkId) -> bool {
        self.say(link, r#"["REQ","t",{}]"#).iter().any(|it| matches!(it, Action::Query { .. }))
    }
}

#[test]
fn an_address_pays_for_the_work_of_all_its_connections_also_after_it_has_left() {
    for (address, is_shared) in
        [(HERE, true), ("2001:db8::1", true), ("127.0.0.1", false), ("::1", false)]
    {
        let mut desk = Desk::new(|_| {});
        let [first, second, other] =
            [(3, address), (4, address), (5, THERE)].map(|(n, at)| desk.accept(n, at));
        let request = desk.req(first, "{}");
        desk.input(Input::Charge { request, work: 200_000 });
        assert_eq!([desk.starts_at_once(second), desk.starts_at_once(other)], [!is_shared, true]);
        for link in [first, second] {
            desk.input(Input::LinkDown { link });
        }
        let again = desk.accept(6, address);
        assert_eq!(desk.starts_at_once(again), !is_shared);
    }
}

#[test]
fn an_address_has_one_rate_of_messages() {
    let mut desk = Desk::new(|config| config.request_rate = Rate { burst: 1, per_second: 1 });
    let links = [(3, HERE), (4, HERE), (5, THERE)].map(|(n, at)| desk.accept(n, at));
    let is_refused = links.map(|link| !sent(desk.say(link, &publish(&note(1)))).is_empty());
    assert_eq!(is_refused, [false, true, false]);
}

#[test]
fn the_heaviest_address_gives_way_though_each_of_its_connections_is_light() {
    let mut desk = Desk::new(|config| config.max_memory_bytes = 100_000);
    let honest = desk.accept(3, THERE);
    desk.say(honest, &publish(&sized_note(0, 20_000)));
    let mut closed = Vec::new();
    for n in 4..30 {
        let link = desk.accept(n, HERE);
        closed.extend(sent(desk.say(link, &publish(&sized_note(n, 5_000)))));
    }
    assert!(
        !closed.is_empty() && !closed.iter().any(|it| it.starts_with(&format!("close {honest}:")))
    );
}

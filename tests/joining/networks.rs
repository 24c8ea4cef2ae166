//! `node`, `gateway` and the builder on the networks that people have.

use std::collections::BTreeSet;
use std::io::Write;
use std::process::ChildStdin;
use std::time::{Duration, Instant};

use nostr_sansio::membership::{Contact, Snapshot};
use nostr_sansio::{Filter, Timestamp};
use nostr_sansio_tokio::{Node, Update};

use crate::hosts::{Host, switch};
use common::event;
use common::process::{PATIENCE, Process};

/// A `node` that publishes what it is given.
struct Member {
    process: Process,
    input: ChildStdin,
    contact: Contact,
}

impl Member {
    fn start(host: &Host, flags: &[&str]) -> Self {
        let mut process = host.example("node", &[&["--publish", "-"], flags].concat());
        let contact = process.wait_for("join with ").parse().unwrap();
        Self { input: process.stdin(), process, contact }
    }

    fn on_wildcard(host: &Host, join: Option<Contact>) -> Self {
        let join = join.map_or("--carry=all".into(), |contact| format!("--join={contact}"));
        Self::start(host, &["--listen", "0.0.0.0:7368", &join])
    }

    fn publish(&mut self, author: u64) -> String {
        let json = event(author, 1, Timestamp::now().as_secs(), &[], "").as_json().to_owned();
        writeln!(self.input, "{json}").unwrap();
        json
    }

    /// Waits until it has linked with this many different nodes.
    fn wait_for_links(&self, count: usize) {
        let mut keys = BTreeSet::new();
        while keys.len() < count {
            keys.insert(
                self.process.wait_for("linked with ").split(' ').next().unwrap().to_owned(),
            );
        }
    }
}

/// Each publishes an event, and gets all the others'.
fn exchange(members: &mut [Member]) {
    let events = Vec::from_iter(members.iter_mut().zip(1..).map(|(member, n)| member.publish(n)));
    for (member, own) in members.iter().zip(&events) {
        let mut missing = BTreeSet::from_iter(events.iter().filter(|event| *event != own));
        while !missing.is_empty() {
            missing.remove(&member.process.line());
        }
    }
}

fn wait_for_book(path: &str, contact: Contact) {
    let deadline = Instant::now() + PATIENCE;
    while !Snapshot::decode(std::fs::read(path).unwrap()).unwrap().contacts().any(|c| *c == contact)
    {
        assert!(Instant::now() < deadline);
        std::thread::sleep(Duration::from_millis(100));
    }
}

#[test]
#[ignore = "needs unshare, nsenter and ip"]
fn a_name_that_does_not_resolve_stops_no_start_and_is_looked_up_again() {
    let Some(switch) = switch() else { return };
    let hosts = ["10.0.0.1", "10.0.0.2", "10.0.0.3"].map(|address| switch.host(address));
    let directory = tempfile::tempdir().unwrap();
    let book = directory.path().join("book").to_str().unwrap().to_owned();
    let [mut old, mut seed] = [0, 1].map(|n| Member::on_wildcard(&hosts[n], None));
    let before = Member::start(&hosts[2], &["--peers", &book, "--join", &old.contact.to_string()]);
    wait_for_book(&book, old.contact);
    drop(before);

    let name = seed.contact.to_string().replace("10.0.0.2", "seed.test");
    let node = Member::start(&hosts[2], &["--peers", &book, "--join", &name]);
    assert_eq!(old.publish(1), node.process.line());
    switch.set_names("10.0.0.2 seed.test\n");
    assert!(node.process.wait_for(" at seed.test:7368").is_empty());
    assert_eq!(seed.publish(2), node.process.line());
    wait_for_book(&book, seed.contact);
}

#[test]
#[ignore = "needs unshare, nsenter and ip"]
fn containers_on_a_wildcard_print_contacts_that_work_and_outlive_the_first() {
    let Some(switch) = switch() else { return };
    let hosts = Vec::from_iter((1..=5).map(|n| switch.host(&format!("172.18.0.{n}"))));
    let first = Member::on_wildcard(&hosts[0], None);
    assert_eq!(first.contact.address.to_string(), "172.18.0.1:7368");
    let mut members =
        Vec::from_iter(hosts[1..4].iter().map(|it| Member::on_wildcard(it, Some(first.contact))));
    members.iter().for_each(|member| member.wait_for_links(3));
    drop(first);
    members.push(Member::on_wildcard(&hosts[4], Some(members[2].contact)));
    exchange(&mut members);
}

#[test]
#[ignore = "needs unshare, nsenter and ip"]
fn a_node_whose_address_changes_prints_the_new_one_and_is_passed_on_with_it() {
    let Some(switch) = switch() else { return };
    let hosts = Vec::from_iter((1..=4).map(|n| switch.host(&format!("10.0.0.{n}"))));
    let first = Member::on_wildcard(&hosts[0], None);
    let mover = Member::on_wildcard(&hosts[1], Some(first.contact));
    mover.wait_for_links(1);
    hosts[1].move_to("10.0.0.99");
    let moved: Contact = mover.process.wait_for("join with ").parse().unwrap();
    assert_eq!(moved, Contact { address: "10.0.0.99:7368".parse().unwrap(), ..mover.contact });

    // It dials the first node again, once the old link has been found dead.
    first.process.wait_for(" at 10.0.0.99:");
    let newcomer = Member::on_wildcard(&hosts[2], Some(first.contact));
    newcomer.process.wait_for(" at 10.0.0.99:");
    drop(first);
    exchange(&mut [mover, newcomer, Member::on_wildcard(&hosts[3], Some(moved))]);
}

#[test]
#[ignore = "needs unshare, nsenter and ip"]
fn nodes_behind_nat_learn_a_contact_from_their_peers_and_outlive_the_first() {
    let Some(switch) = switch() else { return };
    let public = switch.host("11.0.0.1");
    let hosts = Vec::from_iter((1..=6).map(|n| switch.host_seen_at(&format!("11.{n}.0.1"))));
    let first = Member::on_wildcard(&public, None);
    let mut members = Vec::new();
    for (host, links) in hosts[..5].iter().zip(1..) {
        members.push(Member::on_wildcard(host, Some(first.contact)));
        members[links - 1].wait_for_links(links);
    }
    let learned: Contact = members[4].process.wait_for("join with ").parse().unwrap();
    assert_eq!(learned.address.to_string(), "11.5.0.1:7368");
    drop(first);
    members.push(Member::on_wildcard(&hosts[5], Some(learned)));
    exchange(&mut members);
}

#[test]
#[ignore = "needs unshare, nsenter and ip"]
fn nodes_in_one_public_16_get_eight_links_and_outlive_the_first() {
    let Some(switch) = switch() else { return };
    let hosts = Vec::from_iter((1..=10).map(|n| switch.host(&format!("11.1.{n}.1"))));
    let first = Member::on_wildcard(&hosts[0], None);
    let mut members =
        Vec::from_iter(hosts[1..9].iter().map(|it| Member::on_wildcard(it, Some(first.contact))));
    members.iter().for_each(|member| member.wait_for_links(8));
    // It listens on loopback, so all of its links are those that it has dialled.
    members.push(Member::start(&hosts[9], &["--join", &first.contact.to_string()]));
    members[8].wait_for_links(8);
    drop(first);
    exchange(&mut members);
}

#[test]
#[ignore = "needs unshare, nsenter and ip"]
fn three_hosts_on_a_lan_exchange_events_within_ten_seconds_of_starting() {
    let Some(switch) = switch() else { return };
    let hosts = [1, 2, 3].map(|n| switch.host(&format!("192.168.1.{n}")));
    hosts.iter().for_each(|host| host.run("ip route delete default"));
    let start = Instant::now();
    exchange(&mut hosts.each_ref().map(|host| Member::start(host, &["--lan"])));
    let elapsed = start.elapsed();
    println!("all had each other's events after {elapsed:.1?}");
    assert!(elapsed < Duration::from_secs(10));
}

#[tokio::test]
#[ignore = "needs unshare, nsenter and ip"]
async fn the_builder_and_a_gateway_find_the_lan_and_a_node_that_has_not_asked_stays_apart() {
    let Some(switch) = switch() else { return };
    let hosts = [1, 2, 3].map(|n| switch.host(&format!("169.254.1.{n}")));
    switch.plug_in("169.254.1.4");
    let apart = Member::on_wildcard(&hosts[0], None);
    let gateway = hosts[1].example("gateway", &["--listen", "0", "--lan"]);
    let mut member = Member::start(&hosts[2], &["--lan"]);
    let gateway_key = gateway.wait_for("join with ").parse::<Contact>().unwrap().key;

    let node = Node::builder().lan().start().await.unwrap();
    let (joined, mut notes) = (node.joined().unwrap(), node.subscribe([Filter::new()]));
    tokio::time::timeout(PATIENCE, joined.wait_for_links(2)).await.unwrap();
    let note = member.publish(1);
    let is_note = |update| matches!(update, Update::Event { event, .. } if event.as_json() == note);
    while !is_note(tokio::time::timeout(PATIENCE, notes.next()).await.unwrap().unwrap()) {}
    let neighbours = BTreeSet::from_iter(joined.neighbours().into_values());
    assert_eq!(neighbours, [gateway_key, member.contact.key].into());
    assert!(apart.process.stderr.try_iter().all(|line| !line.contains("link")));
}

//! Whose address a client has, and what that limits.

use std::process::Command;

use serde_json::json;

use common::gateway::Gateway;

const FULL: &str = "too many connections from this address";
const BEHIND_A_PROXY: [&str; 4] =
    ["--real-ip-header", "x-forwarded-for", "--max-clients-per-address", "2"];

#[test]
fn only_the_headers_last_value_counts_and_ipv6_counts_by_its_64() {
    let gateway = Gateway::start(&BEHIND_A_PROXY);
    let spellings: [[&[&str]; 3]; 2] = [
        [&["1.1.1.1, 203.0.113.7"], &["2.2.2.2", "203.0.113.7:4711"], &["junk,::ffff:203.0.113.7"]],
        [&["2001:db8::1"], &["[2001:db8::2]:443"], &["2001:db8::ffff:1:2:3"]],
    ];
    let mut open = Vec::new();
    for [first, second, third] in spellings {
        for lines in [first, second] {
            open.push(gateway.forwarded(lines).unwrap());
            assert!(open.last_mut().unwrap().is_served());
        }
        assert_eq!(gateway.forwarded(third).unwrap().closing(), (1_013, FULL.into()));
    }
    let others: [&[&str]; 5] = [&["203.0.113.7, 203.0.113.8"], &["2001:db8:0:1::1"], &[], &[], &[]];
    for lines in others {
        open.push(gateway.forwarded(lines).unwrap());
        assert!(open.last_mut().unwrap().is_served());
    }
    assert_eq!(gateway.forwarded(&["203.0.113.9, unknown"]).err(), Some(400));
}

#[test]
fn the_header_counts_for_nothing_unless_it_is_asked_for() {
    let gateway = Gateway::start(&BEHIND_A_PROXY[2..]);
    let mut clients = [(); 3].map(|()| gateway.forwarded(&["203.0.113.7"]).unwrap());
    assert!(clients.iter_mut().all(|client| client.is_served()));
}

#[test]
fn a_blocked_address_is_closed_and_refused_also_after_a_restart() {
    let directory = tempfile::tempdir().unwrap();
    let start = || Gateway::managed(directory.path().to_str().unwrap(), &BEHIND_A_PROXY);
    let (mut gateway, blocked) = (start(), (1_008, "this address is blocked".to_owned()));
    let [mut near, mut far] =
        ["2001:db8::1", "2001:db9::1"].map(|ip| gateway.forwarded(&[ip]).unwrap());
    assert!(near.is_served());
    gateway.change("blockip", json!(["2001:db8::2", "floods"]));
    assert_eq!((near.closing(), far.is_served()), (blocked.clone(), true));
    drop(gateway);
    gateway = start();
    assert_eq!(gateway.forwarded(&["2001:db8::3"]).unwrap().closing(), blocked);
    let listed = json!([{ "ip": "2001:db8::", "reason": "floods" }]);
    assert_eq!(gateway.result("listblockedips", json!([])), listed);
    gateway.change("unblockip", json!(["2001:db8::4"]));
    assert!(gateway.forwarded(&["2001:db8::3"]).unwrap().is_served());
}

/// It runs itself again in a network namespace, whose loopback interface has one more address.
#[test]
#[ignore = "needs unshare and ip"]
fn the_header_is_believed_only_from_a_trusted_proxy() {
    const NAME: &str = "addresses::the_header_is_believed_only_from_a_trusted_proxy";
    if std::env::var_os("IS_IN_NAMESPACE").is_none() {
        let script = r#"ip link set lo up && ip address add 192.0.2.1/32 dev lo && exec "$@""#;
        let mut command = Command::new("unshare");
        command.args(["-rn", "sh", "-c", script, "sh"]).arg(std::env::current_exe().unwrap());
        let output =
            command.args(["--ignored", "--exact", NAME]).env("IS_IN_NAMESPACE", "1").output();
        let said = String::from_utf8_lossy(&output.as_ref().unwrap().stdout);
        return assert!(said.contains("1 passed"), "{output:?}");
    }
    for (proxies, is_believed) in [("192.0.2.2", false), ("192.0.2.0/24", true)] {
        let mut command = common::process::example("gateway");
        command.args(["--listen", "192.0.2.1:0", "--trusted-proxy", proxies]).args(BEHIND_A_PROXY);
        let process = common::process::Process::spawn(&mut command);
        let gateway = Gateway { address: process.wait_for("listening on ws://"), process };
        let mut open = ["203.0.113.1", "203.0.113.2"].map(|ip| gateway.forwarded(&[ip]).unwrap());
        assert!(open.iter_mut().all(|client| client.is_served()));
        let mut third = gateway.forwarded(&["203.0.113.3"]).unwrap();
        if is_believed {
            assert!(third.is_served());
        } else {
            assert_eq!(third.closing().1, FULL);
        }
    }
}

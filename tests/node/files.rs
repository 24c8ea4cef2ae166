//! Files of events, as people save them.

use std::io::Write;

use serde_json::Value;

use crate::{expect_exactly, lines, node};
use common::note;

/// Checks that exactly these notes arrive, and returns the complaints.
fn publish(input: &str, expected: &[u64]) -> Vec<String> {
    let (receiver, address) = node(&[]);
    let (mut sender, _) = node(&["--connect", &address, "--publish", "-"]);
    sender.stdin().write_all(input.as_bytes()).unwrap();
    let log = sender.stderr.iter().take_while(|line| !line.starts_with("published "));
    let complaints = log.filter(|line| line.starts_with("line ")).collect();
    expect_exactly(receiver, &lines(&Vec::from_iter(expected.iter().copied().map(note))));
    complaints
}

fn value(n: u64) -> Value {
    serde_json::from_str(note(n).as_json()).unwrap()
}

#[test]
fn arrays_and_pretty_printed_events_are_read_like_lines() {
    let message = |n| Value::from(vec!["EVENT".into(), "s".into(), value(n)]);
    let list = |values: Vec<Value>| Value::from(values);
    let input = [
        format!("{}", list(vec![value(0), value(1)])),
        format!("{:#}", list(vec![value(2), message(3)])).replace('\n', "\r\n"),
        format!("{:#}\n{:#}", value(4), message(5)),
        format!("[]\u{feff}{}{}", value(6), value(7)),
        // Longer than any one value may be.
        format!("[{},{}{}]", value(8), " ".repeat(9 << 20), value(9)),
    ];
    assert_eq!(publish(&input.join("\n"), &Vec::from_iter(0..10)), [""; 0]);
}

#[test]
fn a_bad_value_is_named_once_and_loses_only_itself() {
    let broken = format!("{:#}", Value::from_iter([1, 2, 3].map(value)));
    let broken = broken.replace(r#""note 2""#, r#""note "2""#);
    let fault = 1 + broken.lines().position(|line| line.contains(r#""2""#)).unwrap();
    let complaints = publish(&broken, &[1, 3]);
    assert!(matches!(&complaints[..], [one] if one.ends_with(&format!("at line {fault}"))));

    let input =
        format!("[null,{},7,{}]\n{{\"id\":\n{}\n[{}", value(1), value(2), value(3), value(4));
    let complaints = publish(&input, &[1, 2, 3, 4]);
    let numbers = Vec::from_iter(complaints.iter().map(|line| &line[..6]));
    assert_eq!(numbers, ["line 1", "line 1", "line 2", "line 4"]);
    assert!(complaints[3].ends_with("the input ends inside an array"));
}

//! HTTP and WebSockets at the gateway, as other software speaks them.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use serde_json::{Value, json};
use tungstenite::Message;
use tungstenite::protocol::frame::Frame;
use tungstenite::protocol::frame::coding::{Data, OpCode};

use common::gateway::{Client, Gateway};
use common::{note, sized_note};

pub fn close_code(client: &mut Client) -> u16 {
    loop {
        if let Message::Close(frame) = client.0.read().unwrap() {
            return frame.unwrap().code.into();
        }
    }
}

#[test]
fn the_information_document_is_served_to_any_plain_get() {
    let gateway = Gateway::start(&[]);
    for head in [
        "GET / HTTP/1.0\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: x\r\nAccept: application/nostr+json\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: x\r\nConnection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\n\r\n",
    ] {
        let (mut stream, mut reply) = (gateway.stream(), String::new());
        stream.write_all(head.as_bytes()).unwrap();
        stream.read_to_string(&mut reply).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        assert!(head.contains(" 200 OK") && head.contains("Allow-Origin: *"), "{head}");
        assert_eq!(serde_json::from_str::<Value>(body).unwrap()["name"], "nostr-sansio gateway");
    }
}

#[test]
fn a_message_that_ends_the_connection_gets_a_close_frame_with_its_code() {
    let gateway = Gateway::start(&[]);
    let frame = |data, bytes: &[u8]| {
        Message::Frame(Frame::message(bytes.to_vec(), OpCode::Data(data), true))
    };
    for (message, code) in [
        (Message::text(" ".repeat((4 << 20) + 1)), 1009),
        (frame(Data::Text, b"[\"\xff\"]"), 1007),
        (frame(Data::Continue, b"[]"), 1002),
    ] {
        let mut client = gateway.client();
        client.0.send(message).unwrap();
        assert_eq!(close_code(&mut client), code);
    }
}

#[test]
fn large_and_small_messages_can_follow_each_other_in_any_cut() {
    let gateway = Gateway::start(&[]);
    let (mut reader, mut writer) = (gateway.client(), gateway.client());
    reader.subscribe(json!({}));
    let events = Vec::from_iter((0..12).map(|n| match n % 3 {
        0 => sized_note(n, 100_000 + n as usize),
        _ => note(n),
    }));
    events[..6].iter().for_each(|event| writer.send_event(event));
    (0..6).for_each(|_| assert_eq!(writer.next()[2], true));
    events[6..].iter().for_each(|event| writer.publish(event).unwrap());
    events.iter().for_each(|event| assert_eq!(reader.next_event(), *event));
}

#[test]
fn a_relay_is_told_who_calls() {
    let relay = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("ws://{}/inbox?token=1", relay.local_addr().unwrap());
    let gateway = Gateway::start(&["--relay", &url]);
    gateway.client().publish(&note(1)).unwrap();
    let (mut stream, _) = relay.accept().unwrap();
    let lines = BufReader::new(&stream).lines().map(Result::unwrap);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    assert_eq!(head[0], "GET /inbox?token=1 HTTP/1.1");
    assert!(head.iter().any(|line| line.starts_with("User-Agent: nostr-sansio/")), "{head:?}");
    stream.write_all(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n").unwrap();
    assert_eq!(gateway.process.wait_for("cannot connect: "), "HTTP error: 403 Forbidden");
}

//! An operator's tools: HTTP, management calls, and the gateway's commands.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Stdio;
use std::sync::atomic::{AtomicU64, Ordering};

use nostr_sansio::replay::{BodyHash, Token};
use nostr_sansio::{SecretKey, VerifiedEvent};
use serde_json::{Value, json};
use tungstenite::Message;
use tungstenite::client::IntoClientRequest;

use crate::gateway::{Client, Gateway, now};
use crate::process::{PATIENCE, example};
use crate::{keypair, public_key};

pub const ADMIN: u64 = 99;

pub struct Response {
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Response {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).expect(&self.body)
    }
}

/// `start` is the method and the path.
pub fn http(address: &str, start: &str, headers: &str, body: &str) -> Response {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let length = body.len();
    let request =
        format!("{start} HTTP/1.1\r\nHost: x\r\n{headers}Content-Length: {length}\r\n\r\n{body}");
    stream.write_all(request.as_bytes()).unwrap();
    let mut text = String::new();
    stream.read_to_string(&mut text).unwrap();
    let (head, body) = text.split_once("\r\n\r\n").unwrap();
    Response { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
}

/// The headers of a management call.
pub fn signed(key: u64, url: &str, body: &str) -> String {
    static NONCE: AtomicU64 = AtomicU64::new(0);
    let nonce = u128::from(NONCE.fetch_add(1, Ordering::Relaxed)).to_be_bytes();
    let token = Token::new("POST", url, now().into(), nonce).with_body(BodyHash::of(body));
    let header = token.sign(&SecretKey::from_slice(&keypair(key).secret_bytes()).unwrap());
    format!("Content-Type: application/nostr+json+rpc\r\nAuthorization: {header}\r\n")
}

pub fn hex(key: u64) -> String {
    public_key(key).to_hex()
}

impl Gateway {
    pub fn managed(db: &str, more: &[&str]) -> Self {
        Self::start(&[&["--db", db, "--admin", &hex(ADMIN)], more].concat())
    }

    pub fn call(&self, method: &str, params: Value) -> Response {
        let body = json!({ "method": method, "params": params }).to_string();
        http(&self.address, "POST /", &signed(ADMIN, &self.url(), &body), &body)
    }

    pub fn result(&self, method: &str, params: Value) -> Value {
        let answer = self.call(method, params).json();
        assert_eq!(answer.get("error"), None, "{method}");
        answer["result"].clone()
    }

    pub fn change(&self, method: &str, params: Value) {
        assert_eq!(self.result(method, params), true);
    }

    pub fn information(&self) -> Value {
        http(&self.address, "GET /", "Accept: application/nostr+json\r\n", "").json()
    }

    /// A client behind a proxy that has sent these lines of `X-Forwarded-For`. The error is the HTTP status.
    pub fn forwarded(&self, lines: &[&str]) -> Result<Client, u16> {
        connect(&self.address, "/", lines)
    }

    /// All that anybody may read, by pages.
    pub fn everything(&self) -> Vec<VerifiedEvent> {
        let (mut client, mut all) = (self.client(), Vec::<VerifiedEvent>::new());
        loop {
            let until = all.last().map_or(u64::from(u32::MAX), |last| last.created_at().as_secs());
            let (page, end) = client.ask(json!({ "limit": 5_000, "until": until }));
            assert_eq!(end[0], "EOSE");
            all.retain(|event| event.created_at().as_secs() > until);
            all.extend(page);
            if end[2] == json!(["finish"]) {
                return all;
            }
        }
    }
}

pub fn connect(address: &str, path: &str, forwarded_for: &[&str]) -> Result<Client, u16> {
    let mut request = format!("ws://{address}{path}").into_client_request().unwrap();
    for line in forwarded_for {
        request.headers_mut().append("X-Forwarded-For", line.parse().unwrap());
    }
    let stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    match tungstenite::client(request, stream) {
        Ok((socket, _)) => Ok(Client(socket)),
        Err(tungstenite::HandshakeError::Failure(tungstenite::Error::Http(response))) => {
            Err(response.status().as_u16())
        }
        Err(error) => panic!("{error}"),
    }
}

impl Client {
    /// The code and the reason with which it is closed next.
    pub fn closing(&mut self) -> (u16, String) {
        loop {
            if let Message::Close(Some(frame)) = self.0.read().unwrap() {
                return (frame.code.into(), frame.reason.to_string());
            }
        }
    }

    pub fn is_served(&mut self) -> bool {
        self.ask(json!({ "limit": 1 })).1[0] == "EOSE"
    }

    /// Sends them without waiting for each `OK`, and returns those that were taken.
    pub fn publish_all(&mut self, events: &[VerifiedEvent]) -> Vec<VerifiedEvent> {
        let mut taken = Vec::new();
        for some in events.chunks(200) {
            for event in some {
                self.send_event(event);
            }
            for _ in some {
                let ok = self.next();
                let event = some.iter().find(|event| ok[1] == event.id().to_hex()).unwrap();
                taken.extend((ok[2] == true).then(|| event.clone()));
            }
        }
        taken
    }
}

pub struct Ran {
    pub is_ok: bool,
    pub stdout: String,
    pub stderr: String,
}

/// Runs one of the gateway's commands to its end.
pub fn run(args: &[&str], stdin: &str) -> Ran {
    let mut command = example("gateway");
    command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    // A command that fails does not read it.
    _ = child.stdin.take().unwrap().write_all(stdin.as_bytes());
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { is_ok: output.status.success(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

#[track_caller]
pub fn run_well(args: &[&str], stdin: &str) -> Ran {
    let ran = run(args, stdin);
    assert!(ran.is_ok, "{}", ran.stderr);
    ran
}

pub fn lines_of<'a>(events: impl IntoIterator<Item = &'a VerifiedEvent>) -> String {
    events.into_iter().flat_map(|event| [event.as_json(), "\n"]).collect()
}

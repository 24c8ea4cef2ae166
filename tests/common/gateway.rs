//! A gateway process, and a blocking WebSocket client for it.

use std::net::TcpStream;

use nostr_sansio::VerifiedEvent;
use serde_json::{Value, json};
use tungstenite::{Message, WebSocket};

use crate::process::{PATIENCE, Process, example};

pub struct Gateway {
    pub process: Process,
    pub address: String,
}

impl Gateway {
    pub fn start(args: &[&str]) -> Self {
        let process = Process::spawn(example("gateway").args(["--listen", "0"]).args(args));
        Self { address: process.wait_for("listening on ws://"), process }
    }

    pub fn url(&self) -> String {
        format!("ws://{}", self.address)
    }

    /// Call it once, on a gateway with `--mesh-listen`.
    pub fn mesh_address(&self) -> String {
        self.process.wait_for("mesh on ")
    }

    pub fn stream(&self) -> TcpStream {
        stream(&self.address)
    }

    pub fn client(&self) -> Client {
        Client::connect(&self.address)
    }
}

fn stream(address: &str) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.set_nodelay(true).unwrap();
    stream
}

pub struct Client(pub WebSocket<TcpStream>);

impl Client {
    /// To a server at `host:port`.
    pub fn connect(address: impl ToString) -> Self {
        let address = address.to_string();
        Self(tungstenite::client(format!("ws://{address}"), stream(&address)).unwrap().0)
    }

    pub fn send(&mut self, message: impl ToString) {
        self.0.send(Message::text(message.to_string())).unwrap();
    }

    /// `None` once the connection has ended.
    pub fn try_next(&mut self) -> Option<Value> {
        loop {
            if let Message::Text(text) = self.0.read().ok()? {
                return Some(serde_json::from_str(&text).unwrap());
            }
        }
    }

    #[expect(clippy::should_implement_trait, reason = "it waits for a message, and never ends")]
    pub fn next(&mut self) -> Value {
        self.try_next().expect("the gateway has hung up or fallen silent")
    }

    pub fn next_event(&mut self) -> VerifiedEvent {
        event_in(&self.next())
    }

    pub fn send_event(&mut self, event: &VerifiedEvent) {
        self.send(format!(r#"["EVENT",{}]"#, event.as_json()));
    }

    /// The reason is the error of an `OK false`.
    pub fn publish(&mut self, event: &VerifiedEvent) -> Result<(), String> {
        self.send_event(event);
        let ok = self.next();
        assert_eq!((&ok[0], &ok[1]), (&json!("OK"), &json!(event.id())), "{ok}");
        if ok[2] == true { Ok(()) } else { Err(ok[3].as_str().unwrap().into()) }
    }

    /// Returns the stored events, and stays subscribed.
    pub fn subscribe(&mut self, filter: Value) -> Vec<VerifiedEvent> {
        self.send(json!(["REQ", "s", filter]));
        let messages = std::iter::repeat_with(|| self.next());
        messages.take_while(|message| message[0] != "EOSE").map(|m| event_in(&m)).collect()
    }
}

pub fn event_in(message: &Value) -> VerifiedEvent {
    assert_eq!(message[0], "EVENT", "{message}");
    VerifiedEvent::from_json(message[2].to_string()).unwrap()
}

/// The real time, which is what a gateway judges events by.
pub fn now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

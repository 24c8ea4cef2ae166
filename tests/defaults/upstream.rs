//! A relay that keeps all that it is told, and by whom.

use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use nostr_sansio::filter::{CompiledFilter, parse_filter};
use nostr_sansio::{Event, VerifiedEvent};
use serde_json::{Value, json};
use tungstenite::Message;

use common::nodes::ANY_PORT;

#[derive(Default)]
pub struct State {
    pub events: Vec<VerifiedEvent>,
    /// What it says to every event, in place of taking it.
    pub refusal: Option<&'static str>,
    pub refusals: usize,
    /// Every message that has come on a connection after its `AUTH`.
    pub heard_as_user: Vec<String>,
}

/// It serves kind 4 only after `AUTH`, and everything else to anyone.
#[derive(Clone)]
pub struct Upstream {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl Upstream {
    pub fn start() -> Self {
        let listener = TcpListener::bind(ANY_PORT).unwrap();
        let url = format!("ws://{}", listener.local_addr().unwrap());
        let relay = Self { url, state: Arc::default() };
        let serving = relay.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let serving = serving.clone();
                thread::spawn(move || serving.serve(stream));
            }
        });
        relay
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn has(&self, event: &VerifiedEvent) -> bool {
        self.state().events.contains(event)
    }

    fn serve(&self, stream: TcpStream) -> Option<()> {
        let (mut socket, mut is_user) = (tungstenite::accept(stream).ok()?, false);
        loop {
            let Message::Text(text) = socket.read().ok()? else { continue };
            let message: Value = serde_json::from_str(&text).unwrap();
            if is_user {
                self.state().heard_as_user.push(text.to_string());
            }
            is_user |= message[0] == "AUTH";
            for reply in self.answer(&message, is_user) {
                socket.send(Message::text(reply.to_string())).ok()?;
            }
        }
    }

    fn answer(&self, message: &Value, is_user: bool) -> Vec<Value> {
        let state = &mut *self.state();
        match (message[0].as_str().unwrap(), state.refusal) {
            ("AUTH", _) => vec![json!(["OK", message[1]["id"], true, ""])],
            ("EVENT", Some(reason)) => {
                state.refusals += 1;
                vec![json!(["OK", message[1]["id"], false, reason])]
            }
            ("EVENT", None) => {
                state.events.push(VerifiedEvent::from_json(message[1].to_string()).unwrap());
                vec![json!(["OK", message[1]["id"], true, ""])]
            }
            ("REQ", _) if !is_user && message[2]["kinds"] == json!([4]) => {
                vec![json!(["AUTH", "c"]), json!(["CLOSED", message[1], "auth-required: who?"])]
            }
            ("REQ", _) => {
                let mut replies = Vec::new();
                for filter in &message.as_array().unwrap()[2..] {
                    let filter = CompiledFilter::new(&parse_filter(&filter.to_string()).unwrap());
                    for event in &state.events {
                        if filter.matches(event) && (is_user || event.kind().as_u16() != 4) {
                            replies.push(json!(["EVENT", message[1], Event::from(event)]));
                        }
                    }
                }
                replies.push(json!(["EOSE", message[1], ["finish"]]));
                replies
            }
            ("NEG-OPEN", _) => vec![json!(["NEG-ERR", message[1], "blocked: no syncs"])],
            _ => Vec::new(),
        }
    }
}

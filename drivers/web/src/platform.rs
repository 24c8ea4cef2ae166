//! What `js/platform.ts` does for the node. None of it calls back before it has returned.

use std::time::Duration;

use nostr_sansio::Now;
use wasm_bindgen::prelude::*;

#[wasm_bindgen]
extern "C" {
    #[derive(Clone)]
    pub type Platform;

    /// Opens a WebSocket for text messages.
    #[wasm_bindgen(method, js_name = connectRelay)]
    pub fn connect_relay(this: &Platform, link: u64, url: &str, public_only: bool);
    #[wasm_bindgen(method, js_name = sendToRelay)]
    pub fn send_to_relay(this: &Platform, link: u64, message: &str);
    #[wasm_bindgen(method, js_name = closeRelay)]
    pub fn close_relay(this: &Platform, link: u64);
    #[wasm_bindgen(method, js_name = fetchInformation)]
    pub fn fetch_information(
        this: &Platform,
        relay: u64,
        url: &str,
        public_only: bool,
        milliseconds: f64,
    );

    /// Opens a WebSocket for a secure link's bytes.
    #[wasm_bindgen(method, js_name = connectPeer)]
    pub fn connect_peer(this: &Platform, link: u64, url: &str);
    #[wasm_bindgen(method, js_name = writeToPeer)]
    pub fn write_to_peer(this: &Platform, link: u64, bytes: Vec<u8>);
    #[wasm_bindgen(method, js_name = closePeer)]
    pub fn close_peer(this: &Platform, link: u64);

    /// Gives a page a [`Message`](crate::protocol::Message).
    #[wasm_bindgen(method)]
    pub fn post(this: &Platform, page: u32, json: &str);
    /// Gives every page's worker the [`Shared`](crate::protocol::Shared) settings.
    #[wasm_bindgen(method)]
    pub fn share(this: &Platform, json: &str);
    /// Sets the one timer.
    #[wasm_bindgen(method, js_name = wakeIn)]
    pub fn wake_in(this: &Platform, milliseconds: f64);
    #[wasm_bindgen(method)]
    pub fn stopped(this: &Platform);

    #[wasm_bindgen(js_namespace = performance, js_name = now)]
    fn monotonic_milliseconds() -> f64;
    #[wasm_bindgen(js_namespace = Date, js_name = now)]
    fn unix_milliseconds() -> f64;
}

pub fn now() -> Now {
    let duration = |milliseconds: f64| Duration::from_micros((milliseconds * 1e3) as u64);
    Now::new(duration(monotonic_milliseconds()), duration(unix_milliseconds()))
}

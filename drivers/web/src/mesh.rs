//! The mesh behind a boundary of JSON text. `js/mesh.ts` puts the typed API on top.
//!
//! Every call reads all its arguments before it touches the mesh, so an error changes nothing.

use nostr_sansio::filter::parse_filter;
use nostr_sansio::mesh::{self, Input, Snapshot};
use nostr_sansio::{Bytes, Excerpt, Instant, Machine, PeerId, Seed, wire};
use serde_json::{from_str, to_string};
use wasm_bindgen::prelude::*;

#[wasm_bindgen]
pub struct Mesh(mesh::Mesh);

#[wasm_bindgen]
impl Mesh {
    #[wasm_bindgen(constructor)]
    pub fn new(config: &str, seed: &[u8]) -> Result<Self, JsError> {
        let seed = seed.try_into().map_err(|_| JsError::new("the seed must be 32 bytes"))?;
        Ok(Self(mesh::Mesh::new(from_str(config).map_err(refusal)?, Seed::new(seed))?))
    }

    pub fn handle_input(&mut self, now: &str, input: &str) -> Result<String, JsError> {
        let (now, input) = (from_str(now).map_err(refusal)?, from_str(input).map_err(refusal)?);
        Ok(to_string(&self.0.handle_input(now, input))?)
    }

    /// Returns the actions, and what was wrong with each line that it skipped.
    pub fn restore(&mut self, now: &str, stored: &str) -> Result<String, JsError> {
        let now = from_str(now).map_err(refusal)?;
        let (snapshot, skipped) = Snapshot::decode(stored.as_bytes())?;
        let skipped = Vec::from_iter(skipped.iter().map(ToString::to_string));
        Ok(to_string(&(self.0.handle_input(now, Input::Restore(snapshot)), skipped))?)
    }

    pub fn snapshot(&self) -> String {
        self.0.export().encode()
    }

    pub fn next_deadline(&self) -> Option<u64> {
        self.0.next_deadline().map(Instant::as_micros)
    }

    pub fn max_record_bytes(&self, dialect: &str) -> Result<usize, JsError> {
        Ok(self.0.config().max_record_bytes(from_str(dialect).map_err(refusal)?))
    }

    pub fn config(&self) -> Result<String, JsError> {
        Ok(to_string(self.0.config())?)
    }

    pub fn observation(&self, peer: u64) -> Result<String, JsError> {
        Ok(to_string(&self.0.observation(PeerId(peer)))?)
    }

    pub fn retained_state(&self) -> Result<String, JsError> {
        Ok(to_string(&self.0.retained_state())?)
    }
}

#[wasm_bindgen]
pub struct RecordReader {
    reader: wire::RecordReader,
    unread: Bytes,
}

#[wasm_bindgen]
impl RecordReader {
    #[wasm_bindgen(constructor)]
    pub fn new(max_record_bytes: usize) -> Self {
        Self { reader: wire::RecordReader::new(max_record_bytes), unread: Bytes::new() }
    }

    /// Follow it with `next_record` until there is none.
    pub fn feed(&mut self, chunk: Vec<u8>) {
        self.unread = chunk.into();
    }

    /// A `Uint8Array`, a `WireError` as JSON, or `undefined`.
    #[wasm_bindgen(unchecked_return_type = "Uint8Array | string | undefined")]
    pub fn next_record(&mut self) -> Result<JsValue, JsError> {
        Ok(match self.reader.next_record(&mut self.unread) {
            Some(Ok(record)) => Box::<[u8]>::from(&record[..]).into(),
            Some(Err(error)) => to_string(&error)?.into(),
            None => JsValue::UNDEFINED,
        })
    }
}

/// Serde skips a filter key that it does not know, which would widen the filter.
#[wasm_bindgen]
pub fn check_filter(json: &str) -> Result<(), JsError> {
    Ok(parse_filter(json).map(drop)?)
}

/// Leaves out the position, since the caller never saw the JSON.
pub(crate) fn refusal(error: serde_json::Error) -> JsError {
    let text = error.to_string();
    let cause = text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause);
    JsError::new(Excerpt::new(cause).as_str())
}

//! One function for each fuzz target. It takes any bytes, and panics if a property fails.
//!
//! | Target | Checks, beside not panicking |
//! |---|---|
//! | `record` | The records are the same however the stream is cut. |
//! | `array`, `envelope`, `nip01` | A message reads as a plain reader of `serde_json::Value` reads it, also with other white space, which holds each fast path against its fallback. It comes back as it was written, and the size limit is exact. |
//! | `compact` | Records have one spelling, and a packed event unpacks to its canonical JSON. |
//! | `event`, `filter` | ID, validity, canonical bytes and matching agree with the `nostr` crate. |
//! | `sync` | Any bytes are answered and compared within the size limit, or refused. Two sets that the bytes describe find exactly their difference. |
//! | `nip98` | A header is accepted exactly if its token is valid for the request. |
//! | `snapshot`, `trace` | Damage gives an error, what survives is read back whole, and every machine's recording replays wherever it is cut off. |
//! | `text` | Pasted keys, contacts, tenants' URLs, NIP-86 calls, moderation records, lines of an export and seen-set files are refused in one short line, or read back as they were written. |
//! | `store`, `subscriptions` | Every answer is what a scan of a list gives. |
//! | `mesh` | Only a peer that offered is asked. Only genuine, wanted events are delivered, once. A peer is charged only for what it did. After any history, an honest newcomer's event gets through. |
//! | `router`, `client`, `server`, `provider` | A request ends once, and gets only genuine events that it asked for. Indexes agree with a scan. |
//! | `outbox` | An event leaves only for a stated reason, is sent only where it is pending, and the saved records restore the same entries. |
//! | `planner` | A plan keeps within the connections, asks a relay only for those who write there, and accounts for every author. |
//! | `handshake` | No bytes of a stranger finish one, however they are cut into reads. |
//! | `link` | Whatever is done to the bytes between two ends, each receives only a prefix of what the other sent. |
//! | `advert` | One is accepted exactly if a plain reading says so, and an address book reads back as it was. |
//! | `membership` | Only genuine, public addresses are dialled, a key has one link and a group one outbound link, and the caps hold. |
//! | `guard` | A token is admitted once and never unverified, on a seen-set that is slow, fails or forgets. |
//!
//! The parsers' targets sign a mutated event again, so that the fuzzer gets past the signature. We differ
//! from the `nostr` crate and `Value` on purpose in four ways: a repeated key is refused, so is an unknown
//! filter key, an empty list in a filter matches nothing, and a `search` is for words and not for a phrase.
//!
//! A machine's target reads its bytes as a script. The caps are tiny, and in a quarter of the runs some or
//! all settings are at an extreme from 0 to `u64::MAX`. Both clocks jump in either direction, as far as the
//! end of time. After each step the machine's invariants hold, and after a tick its deadline lies ahead. At
//! the end everyone leaves and the timers run out, and the tables must be empty.

mod client;
mod codecs;
mod compact;
mod events;
mod guard;
mod json;
mod mesh;
mod nip01;
mod nip98;
mod outbox;
mod planner;
mod provider;
mod record;
mod rig;
mod router;
mod server;
mod settings;
mod store;
mod stored;
mod sync;
mod text;
mod universe;

use arbitrary::Unstructured;

pub use self::codecs::{array, envelope};
pub use self::compact::compact;
pub use self::events::{event, filter};
pub use self::nip01::nip01;
pub use self::nip98::nip98;
pub use self::record::record;
pub use self::stored::{snapshot, trace};
pub use self::sync::sync;
pub use self::text::text;

pub fn store(data: &[u8]) {
    store::store(&mut Unstructured::new(data)).unwrap();
}

pub fn subscriptions(data: &[u8]) {
    store::subscriptions(&mut Unstructured::new(data)).unwrap();
}

pub fn mesh(data: &[u8]) {
    rig::run::<mesh::Account>(data, false).unwrap();
}

pub fn router(data: &[u8]) {
    rig::run::<router::Routing>(data, false).unwrap();
}

pub fn guard(data: &[u8]) {
    rig::run::<guard::Guard>(data, false).unwrap();
}

pub fn client(data: &[u8]) {
    rig::run::<client::Asking>(data, false).unwrap();
}

pub fn server(data: &[u8]) {
    rig::run::<server::Serving>(data, false).unwrap();
}

pub fn provider(data: &[u8]) {
    rig::run::<provider::Providing>(data, false).unwrap();
}

pub fn outbox(data: &[u8]) {
    rig::run::<outbox::Posting>(data, false).unwrap();
}

pub fn planner(data: &[u8]) {
    rig::run::<planner::Planning>(data, false).unwrap();
}

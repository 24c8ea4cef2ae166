//! One function for each fuzz target. It takes any bytes, and panics if a property fails.

#[allow(dead_code, reason = "the replay guard's tests use the rest")]
#[path = "../../replay/fixtures.rs"]
mod fixtures;
#[allow(dead_code, reason = "the store's tests use the rest")]
#[path = "../../store/naive.rs"]
mod naive;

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

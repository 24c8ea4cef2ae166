//! What both ends of a catch-up do alike.

use core::time::Duration;

use bytes::Bytes;

use crate::id::PeerId;
use crate::mesh::{Input, Mesh};
use crate::provider::step::{Message, Step};

pub(super) fn say(step: &mut Step<'_>, mesh: &mut Mesh, peer: PeerId, body: Bytes) {
    step.drive(mesh, Input::Aside { peer, body }, Message::Mesh);
}

/// The pause after work on so many listed events, which holds that work to a small share of a core.
pub(super) fn rest_after(items: usize) -> Duration {
    Duration::from_micros(5 * items as u64)
}

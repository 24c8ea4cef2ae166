//! Secure links, membership, and the two together: in the simulator, the driver and the examples.

mod addresses;
mod book;
mod carrying;
mod driver;
mod groups;
mod hosts;
mod lanes;
mod link;
mod membership;
mod names;
mod net;
mod networks;
mod node;
mod overlay;
mod processes;
mod second_noise;
mod simulation;
use common::joining_targets as targets;
mod world;

use common::joining_targets::secret;

common::properties! {
    handshake: 100 edited,
    advert: 300 edited,
    link: 40 scripts,
    membership: 60 scripts,
}

//! Membership: an address book, and the choice of whom to dial and whom to drop.
//!
//! A node starts from one [`Contact`], asks it for the signed [`Advert`]s of others, and keeps
//! eight links of its own choosing, each into another address group. It goes on probing the book
//! slowly, so that a network that was split finds together again. A node that does not carry everything
//! also keeps links into the lanes that it needs: see `docs/lanes.md`.
//!
//! The machine needs links whose ends have proved their keys. [`overlay`](crate::overlay) puts it
//! on [`link`](crate::link), and `docs/joining.md` gives every rule with its reason.

mod address;
mod advert;
mod api;
mod book;
mod dialler;
mod dice;
mod lane;
mod machine;
pub(crate) mod message;
mod needs;
mod own;
mod pace;
mod search;
mod snapshot;
mod table;
mod tried;

pub use self::address::{Contact, ContactError};
pub use self::advert::{Advert, AdvertError};
pub use self::api::{Action, Carry, Config, Input, Reason};
pub use self::machine::{Membership, Neighbour};
pub use self::snapshot::{Snapshot, SnapshotError};

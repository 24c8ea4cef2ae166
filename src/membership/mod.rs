//! Membership: an address book, and the choice of whom to dial and whom to drop.
//!
//! A node starts from one [`Contact`], asks it for the signed adverts of others, and keeps
//! eight links of its own choosing, each into another address group. It goes on probing the book
//! slowly, so that a network that was split finds together again. A node that does not carry everything
//! also keeps links into the lanes that it needs: see `docs/lanes.md`.
//!
//! The machine needs links whose ends have proved their keys. [`overlay`](crate::overlay) puts it
//! on [`link`](crate::link).
//!
//! Keys cost nothing and addresses do, so every choice is made by address group: a /16, or a /32 for IPv6.
//!
//! # Fixed limits
//!
//! | Limit | Value | Past it | Memory, at most |
//! |---|---|---|---|
//! | a node's topics; those it hands events to; groups in a draw | 8; 32; 64 | served through the shards; the oldest goes; drawn again after 1 s | |
//! | accepted links that have not joined; `dial_timeout` | 128; 5 s | the same; closed | 512 B each |
//! | an advert; its addresses; adverts in an answer | 2,000 B; 4; 32 | the sender is dropped and banned | |
//! | answers kept; tried nodes; of one group; of the home group | 64; 256; 4; 64 | the oldest goes; one of a crowded group goes | 256 B an entry, and a tried node's advert |
//! | messages on a link; answers to it | 32, 2/s; 6, one in 10 s | dropped and banned; the answers are empty | |
//! | dials for free places | 32 at once; 128, 2/s | they wait | |
//! | dials to check an advertised address | 8 at once; 32, 4/s; 32 waiting | they wait; the oldest goes | |
//! | banned keys, `ban_time`; groups that are held back | 4,096, 10 min; 4,096 | the oldest goes | 128 B each |
//! | interfaces; nodes announced on the LAN | 64; 32 | left out; the oldest goes | |
//! | an exported book | 1 MiB | `TooLarge`, unread | |
//!
//! # Rules
//!
//! | Rule | Reason |
//! |---|---|
//! | A node dials and keeps 8 **outbound** links, each into another group, and more if its lanes need them. It draws a group from its book, and then a node in it. | Ten thousand keys in one group get one chance. |
//! | It keeps up to 64 **inbound** links, or 256 if it carries a shard. Past that, the newest of the largest group goes, and among equals a secret hash of the group decides. A full node still answers. | A crowd pushes out only itself. |
//! | A draw looks at 64 groups at most. If none has a node to dial, the next draw is a second later. | No input costs time in proportion to the book. |
//! | The book holds the last answers of 64 groups, and 256 **tried** nodes that were reached, at most 4 in a group. | One source holds 32 entries, however much it says. |
//! | An answer has up to 32 adverts of tried nodes, one to a group. Those that dialled us fill a quarter at most, while there are others. | Hearsay does not spread, and dialling in gains little. |
//! | A node dials the address that a joining peer advertises. | That is how the first node comes to know anyone. |
//! | A failed dial on hearsay holds back its whole group, for 10 s and then up to an hour. | Ever new adverts get about ten dials an hour at a victim. |
//! | A tried node is retried after 1 s and then up to a minute, or a sixteenth of the time that it has been away. Failures alone never remove it. | A node that was offline still has its book. |
//! | A dial that has taken 1 s is joined by two more, up to 32. | After a large crash most hosts are silent. |
//! | It **probes** a random node, and asks it for adverts: every 2 s while answers bring new groups, and then ever more slowly, down to every 5 minutes. With too few links it asks every 2 minutes. | The book fills in minutes, and then costs little. |
//! | Until it has 64 answers, one that brings no news is followed by a question to a node that was news, and that no second answer has named. | Sybils that name only each other would make a newcomer believe that it knows everyone. |
//! | When no such node is left, each probe also asks a contact that the user gave. | One that has just restarted knows only those who have dialled it. |
//! | A probe takes the place of a link that was drawn when the book was four fifths of its size, or less. | The first links come from one or two answers, which is too few to be fair. |
//! | At the slowest pace, each probe takes the place of the newest outbound link. The other seven stay. | Two halves that have all their links still merge. |
//! | If both ends dial at once, both keep the link that the smaller key opened. | They need not agree on anything else. |
//! | A peer is dropped, and its key refused for 10 minutes, if its mesh score falls to −80, or it forges an advert or breaks these rules. | |
//!
//! # Rules for a network with few groups
//!
//! | Rule | Reason |
//! |---|---|
//! | A node's **home** is the only public group that it knows, or else that of its own address. | One visitor from elsewhere must not take a cloud region's links away. |
//! | While fewer than 8 groups have a place, and no other has a node to dial, further links go into the home group. | A network in one /16 has its full degree. |
//! | A probe of a group that has no place takes that of such a link. | They only fill places that would be empty. |
//! | While fewer than 8 groups are known, each node of the home group counts as news and toward the book's size, up to 64. | Otherwise every link stays with the first few nodes. |
//! | An answer that names fewer than 8 groups has up to 16 nodes of the home group, and as many are kept of an answer. | |
//!
//! # Rules for addresses
//!
//! | Rule | Reason |
//! |---|---|
//! | A contact's name goes to the driver at each dial, which then has 15 s. | It may resolve later, or elsewhere, or only at a proxy. |
//! | A node on a wildcard, with nothing to advertise, advertises its interfaces' addresses. Each peer is told the 4 nearest of those that mean the same to it. | Private addresses stay off the internet. |
//! | Of an advert's addresses, the nearest to the peer that sent it is dialled. | A host's other networks may be out of reach. |
//! | Such a node asks each outbound neighbour where it sees it. It takes an address that 4 groups name, if they are over half of those of that scope and IP version, and keeps it while over half do. On a LAN, hosts count in place of groups. | It chose those neighbours, so liars have only their groups' share. |
//! | That address becomes a contact once someone has dialled in from that scope. | Most routers forward no port. |
//! | A node with fewer than 4 adverts to give also names 8 neighbours who have asked, at the addresses that they come from. | Nodes that are all behind NAT need each other as witnesses. |
//! | What is announced on the LAN is the hearsay of one source. Its address must be private, or in the /16 or IPv6 /64 of one of the node's own. | Anyone there can announce anything. |
//!
//! # Rules for lanes
//!
//! | Rule | Reason |
//! |---|---|
//! | A node dials 3 links into each of its topics and each shard that it needs, 4 into its own shard, and 1 into any other. They count among its 8 outbound links, one to an address group. | A link that others dialled may be an attacker's. |
//! | A filter with authors needs their shards, and one with neither authors nor topics needs all. So does a carrier. A publish needs its author's shard for 5 minutes. | |
//! | If the book has nobody for a lane, two neighbours are asked: after 1 s, and then up to every 2 minutes. Each names up to 4 for a lane. | A rare topic is in few books. |
//! | If its author's shard has fewer than 3 carriers, a publisher also dials 2 members of the topics of an event's first 8 single-letter tags, for up to 32 topics. | A group chat needs no carrier. |
//! | A `shard` node **stands in** for any shard for which it has found fewer than 3 carriers in 3 s, until it has 3. Others who stand in do not count. | It works from two nodes up. |
//! | Every 30 s the mesh says which events came, and who offered any. An outbound link is **silent** once 4 events of its lanes have come since its last offer, or since it failed to serve. It then counts for no lane, and goes once its replacement is up. | That catches those who drop and those who withhold. |
//! | The two oldest outbound links stay even so. | An attacker who is first with its own events can make honest links look silent. |
//! | Every 80 to 160 s, the newest link into a random lane gives way to another. A new link reconciles the last 10 minutes. | A censor passes the audit. |

#![cfg_attr(
    not(feature = "internals"),
    allow(dead_code, unnameable_types, unreachable_pub, reason = "it has internal parts")
)]

mod address;
mod advert;
mod api;
mod book;
mod dialler;
mod lane;
mod machine;
pub(crate) mod message;
mod names;
mod needs;
mod own;
mod own_addresses;
mod pace;
mod random;
mod search;
mod snapshot;
mod table;
mod tried;

pub use self::address::{Contact, ContactError};
pub use self::advert::AdvertError;
#[cfg(feature = "sim")]
pub(crate) use self::advert::ReadAdvert;
pub use self::api::{Carry, Config, Reason, RetainedState};
pub use self::names::NamedContact;
pub use self::snapshot::{Snapshot, SnapshotError};

internal! { use self::{advert::Advert, api::{Action, Input}, machine::{Membership, Neighbour}}; }

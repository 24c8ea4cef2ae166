//! The handle's calls for an application's screens, in a simulated world and under its judge.

mod accounts;
mod counts;
mod edits;
mod guide;
mod lookups;
mod messages;
mod requests;
mod rig;
#[expect(dead_code, reason = "its `main` is for the guide's readers")]
mod social;
mod timelines;

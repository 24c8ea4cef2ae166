//! `nostr-sansio-disk` as a side.

use anyhow::{Result, bail};
use disk_bench::handle::Handle;
use disk_bench::side::serve;
use nostr_sansio_disk::{Config, Disk};
use nostr_sansio_tokio::Node;

fn main() -> Result<()> {
    let [_, directory, events] = &Vec::from_iter(std::env::args())[..] else {
        bail!("this is run by `compare`")
    };
    let builder = Node::builder().disk(Disk::open(directory, Config::default())?);
    serve(Handle::start(builder)?, events.as_ref())
}

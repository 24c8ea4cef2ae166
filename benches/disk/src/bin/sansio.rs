//! `nostr-sansio-disk` as a side.

use std::sync::mpsc::channel;

use anyhow::{Result, bail};
use disk_bench::routed::{Routed, SOURCE};
use disk_bench::side::serve;
use nostr_sansio_disk::{Config, Disk};

fn main() -> Result<()> {
    let [_, directory, events] = &Vec::from_iter(std::env::args())[..] else {
        bail!("this is run by `compare`")
    };
    let (mut disk, (sender, answers)) = (Disk::open(directory, Config::default())?, channel());
    disk.start(move |answer| _ = sender.send(answer));
    serve(Routed::new(Disk::route(SOURCE), move |ask| disk.ask(ask), answers)?, events.as_ref())
}

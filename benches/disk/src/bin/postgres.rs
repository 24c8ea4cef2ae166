//! `nostr-sansio-postgres` as a side. It has `psql` make a schema anew, in the database at `POSTGRES_URL`.

use std::path::Path;
use std::process::Command;
use std::sync::mpsc::channel;

use anyhow::{Context, Result, bail, ensure};
use disk_bench::routed::{Routed, SOURCE};
use disk_bench::side::serve;
use nostr_sansio_postgres::{Config, Postgres};

fn main() -> Result<()> {
    let [_, directory, events] = &Vec::from_iter(std::env::args())[..] else {
        bail!("this is run by `compare`")
    };
    let url = std::env::var("POSTGRES_URL")?;
    let name = Path::new(directory).file_name().context("the directory has no name")?;
    let schema = format!("bench_{}", name.to_string_lossy().replace('-', "_"));
    let renew = format!("DROP SCHEMA IF EXISTS {schema} CASCADE; CREATE SCHEMA {schema}");
    ensure!(
        Command::new("psql").args(["-qc", &renew, &url]).output()?.status.success(),
        "psql failed"
    );

    let separator = if url.contains('?') { '&' } else { '?' };
    let url = format!("{url}{separator}options=-csearch_path%3D{schema}");
    let (mut database, (sender, answers)) = (Postgres::open(&url, Config::default())?, channel());
    database.start(SOURCE, move |answer| _ = sender.send(answer));
    let side = Routed::new(Postgres::route(SOURCE), move |ask| database.ask(ask), answers)?;
    serve(side, events.as_ref())
}

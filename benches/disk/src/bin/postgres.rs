//! `nostr-sansio-postgres` as a side. It has `psql` make a schema anew, in the database at `POSTGRES_URL`.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use disk_bench::handle::Handle;
use disk_bench::side::serve;
use nostr_sansio_postgres::{Config, Postgres};
use nostr_sansio_tokio::Node;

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
    let builder = Node::builder().postgres(Postgres::open(&url, Config::default())?);
    serve(Handle::start(builder)?, events.as_ref())
}

//! The client's side, for use with curl.

use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result, ensure};
use axum::http::{Method, Uri};
use nostr_sansio::replay::{BodyHash, Token};
use nostr_sansio::{SecretKey, Timestamp};

/// Print an Authorization header that is good for one request
///
/// It is signed with the key in NOSTR_SECRET_KEY (hex or nsec), or else with a throwaway key.
#[derive(clap::Args)]
pub struct Options {
    /// The request's public URL, with its query
    url: Uri,
    /// The request's method
    #[arg(long, short = 'X', default_value = "GET")]
    method: Method,
    /// The request's body, which curl must send with --data-binary @FILE
    #[arg(long, value_name = "FILE")]
    body: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<()> {
    ensure!(options.url.scheme().is_some(), "the URL must start with http:// or https://");
    let key = match std::env::var_os("NOSTR_SECRET_KEY") {
        Some(key) => nostr_sansio::pasted::secret_key(&key.to_string_lossy())
            .context("NOSTR_SECRET_KEY is not a secret key in hex or nsec form")?,
        None => SecretKey::from_slice(&random::<32>()?)?,
    };
    // A `Uri` prints as it goes on the wire: with a path of at least `/`, and no fragment.
    let (url, now) = (options.url.to_string(), Timestamp::from(UNIX_EPOCH.elapsed()?.as_secs()));
    let mut token = Token::new(options.method.as_str(), &url, now, random()?);
    if let Some(path) = &options.body {
        let body = std::fs::read(path).with_context(|| format!("cannot read {path:?}"))?;
        token = token.with_body(BodyHash::of(body));
    }
    println!("Authorization: {}", token.sign(&key));
    Ok(())
}

fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(anyhow::Error::msg)?;
    Ok(bytes)
}

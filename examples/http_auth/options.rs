//! The command line.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use nostr_sansio::replay::{Config, Tenant};

/// Answers any request with its caller's public key, once for each NIP-98 token.
#[derive(clap::Parser)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Options {
    /// The address to serve on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:3000")]
    pub listen: SocketAddr,
    /// A community and where clients reach it, such as `acme=https://acme.example`
    #[arg(long = "tenant", value_name = "COMMUNITY=PUBLIC_ORIGIN", value_parser = parse_tenant)]
    #[arg(required = true, num_args = 1..)]
    pub tenants: Vec<Tenant>,
    /// The Redis that all pods share, or any node of a Redis Cluster
    #[arg(long, value_name = "URL")]
    pub redis: Option<String>,
    /// Vouch that this Redis has lost no tokens, and serve at once even if it has just started
    #[arg(long)]
    pub new_store: bool,
    /// How far ahead a token may be dated
    #[arg(long, value_name = "SECS", default_value_t = Config::default().future_tolerance_secs)]
    future_tolerance: u64,
    /// Must cover the claim timeout and the spread of the pods' clocks
    #[arg(long, value_name = "SECS", default_value_t = Config::default().margin_secs)]
    margin: u64,
    /// How long to keep a key; lifted to cover the time in which a token is accepted
    #[arg(long, value_name = "SECS", default_value_t = Config::default().ttl_secs)]
    ttl: u64,
    /// How long Redis has to answer a claim
    #[arg(long, value_name = "SECS", default_value_t = Config::default().claim_timeout.as_secs())]
    claim_timeout: u64,
    /// Record every input for the `step` debugger. The file holds the callers' tokens
    #[arg(long, value_name = "FILE")]
    pub trace: Option<PathBuf>,
    #[command(subcommand)]
    pub command: Option<Command>,
}

#[derive(clap::Subcommand)]
pub enum Command {
    Sign(crate::sign::Options),
}

impl Options {
    pub fn config(&self) -> Config {
        let mut config = Config::default();
        config.future_tolerance_secs = self.future_tolerance;
        config.margin_secs = self.margin;
        config.ttl_secs = self.ttl;
        config.claim_timeout = Duration::from_secs(self.claim_timeout);
        config
    }
}

fn parse_tenant(text: &str) -> Result<Tenant> {
    let (community, origin) = text.split_once('=').context("expected COMMUNITY=PUBLIC_ORIGIN")?;
    Ok(Tenant::new(community.parse()?, origin.parse()?))
}

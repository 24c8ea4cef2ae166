//! An HTTP server that admits each NIP-98 token once, across any number of pods on one Redis.
//!
//! ```sh
//! cargo run --example http_auth -- --tenant acme=http://127.0.0.1:3000
//! header=$(cargo run -q --example http_auth -- sign http://127.0.0.1:3000/me)
//! curl -H "$header" http://127.0.0.1:3000/me   # the caller's public key
//! curl -H "$header" http://127.0.0.1:3000/me   # 401: already used
//! ```

mod options;
mod sign;

use anyhow::{Context, Result};
use clap::Parser;
use nostr_sansio_http::{Caller, Cors, Nip98Layer, serve};
use tokio::net::TcpListener;

use self::options::{Command, Options};

#[tokio::main]
async fn main() -> Result<()> {
    let options = Options::parse();
    if let Some(Command::Sign(options)) = &options.command {
        return sign::run(options);
    }
    examples::log_to_stderr();
    let app = axum::Router::new().fallback(handle).layer(layer(&options).await?);

    let listener = (TcpListener::bind(options.listen).await)
        .with_context(|| format!("cannot listen on {}", options.listen))?;
    tracing::info!("listening on {}", listener.local_addr()?);
    match serve(listener, app).await {}
}

async fn handle(caller: Caller) -> String {
    format!("{}\n", caller.key())
}

async fn layer(options: &Options) -> Result<Nip98Layer> {
    // The handler has no use for a body, and tells a web page nothing but its own key.
    let mut auth =
        Nip98Layer::builder().config(options.config()).discard_bodies().cors(Cors::AnyOrigin);
    for tenant in &options.tenants {
        auth = auth.tenant(tenant.community.as_str(), tenant.origin.as_str());
    }
    if let Some(path) = &options.trace {
        auth = auth.trace(path);
    }
    let Some(url) = options.redis.as_deref() else {
        let layer = auth.in_memory()?;
        tracing::warn!(
            "warning: without --redis, used tokens are kept in memory, so another pod or a \
             restart admits them again"
        );
        return Ok(layer);
    };
    let client = redis::Client::open(url).context("--redis is not a Redis URL")?;
    Ok(auth.new_store(options.new_store).on_redis(client).await?)
}

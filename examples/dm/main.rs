//! Private messages (NIP-17): lines in, JSON Lines out.

use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use anyhow::{Result, ensure};
use clap::Parser;
use futures_util::StreamExt;
use nostr_sansio_tokio::prelude::*;
use tracing::{info, warn};

/// Sends each line of standard input to a key, and prints each message that it receives as JSON.
#[derive(Parser)]
#[command(name = "dm")]
struct Args {
    /// Where messages, relay lists and unsent messages are kept
    #[arg(long, value_name = "DIR")]
    db: PathBuf,
    /// A file with your nsec or hex secret key
    #[arg(long, value_name = "FILE", value_parser = examples::KeyFileParser)]
    key: PathBuf,
    /// A relay to look up people's inboxes at. It becomes your own inbox, unless you have one
    #[arg(long, value_name = "URL", num_args = 1.., required = true)]
    #[arg(value_parser = examples::RelayUrlParser)]
    relay: Vec<RelayUrl>,
    /// The recipient, as an npub, an nprofile or 64 hex digits
    #[arg(long, value_name = "KEY", value_parser = examples::ProfileParser)]
    to: Option<Nip19Profile>,
    /// Also use the loopback and private addresses that lists name
    #[arg(long)]
    allow_private: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    examples::log_to_stderr();
    let Args { db, key, relay, to, allow_private } = Args::parse();
    let keys = Keys::new(examples::read_secret_key(&key)?);
    let builder = Node::builder().disk(Disk::open(&db, Default::default())?).signer(keys.clone());
    let builder = (relay.iter().fold(builder.nip65(), |builder, url| builder.relay(url)))
        .configure(move |it| it.nip65.get_or_insert_default().allow_private = allow_private);
    let node = builder.start().await?;
    let printer = examples::Printer::open(&db.join("printed"))?;
    let (receiving, sending) = (receive(&node, &keys, printer), send(&node, &keys, to));
    tokio::try_join!(receiving, sending, list_inbox(&node, &keys, &relay))?;
    Ok(())
}

async fn receive(node: &Node, keys: &Keys, mut printer: examples::Printer) -> Result<()> {
    let mut inbox = node.subscribe([Filter::new().kind(Kind::GiftWrap).pubkey(keys.public_key())]);
    while let Some(update) = inbox.next().await {
        if let Update::CaughtUp { report, .. } = &update {
            info!("the inbox has been read: {report}");
        } else if let Update::Event { event, .. } = update
            && let Ok(gift) = extract_rumor(keys, &event.into())
            && gift.rumor.kind == Kind::PrivateDirectMessage
        {
            printer.print_once(gift.rumor)?;
        }
    }
    Ok(())
}

/// Others can write only to someone who lists an inbox. One that is there is never replaced.
async fn list_inbox(node: &Node, keys: &Keys, relays: &[RelayUrl]) -> Result<()> {
    let mut own = node.subscribe([Filter::new().kind(Kind::InboxRelays).author(keys.public_key())]);
    while let Some(update) = own.next().await {
        if let Update::Event { .. } = update {
            break;
        } else if let Update::Status { overall: DeliveryStatus::Active, .. } = update {
            let without_logins =
                relays.iter().flat_map(|url| node.relay_url(node.relay(url).ok()?));
            let report = node.publish(InboxRelayList::new(without_logins).finalize(keys)?).await?;
            info!("the relays are listed as your inboxes: {report}");
        }
    }
    Ok(())
}

async fn send(node: &Node, keys: &Keys, to: Option<Nip19Profile>) -> Result<()> {
    let Some(to) = to else { return Ok(()) };
    ensure!(to.public_key.as_bytes() != keys.secret_key().as_secret_bytes(), "--to is your secret");
    let list = Pointer::from(Coordinate::new(Kind::InboxRelays, to.public_key));
    let send = async |text: Result<String>| {
        if !to.relays.is_empty() {
            node.get(list.clone().with_hints(to.relays.clone())).await?;
        }
        // Equal lines of one second would otherwise be one message.
        let time = Tag::custom("ns", [UNIX_EPOCH.elapsed()?.subsec_nanos().to_string()]);
        let message = PrivateDirectMessageBuilder::new(to.public_key, text?);
        anyhow::Ok(node.publish(message.rumor_extra_tags([time]).finalize(keys)?).await?)
    };
    let log = async |(line, text)| match send(text).await {
        Ok(report) => info!("line {line}: {report}"),
        Err(error) => warn!("line {line} is not sent: {error}"),
    };
    examples::lines_of_stdin().for_each_concurrent(256, log).await;
    Ok(())
}

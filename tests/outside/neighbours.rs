//! A relay and a mesh peer for `chat`, which check that events cross to and from both.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use nostr_sansio_tokio::nostr::prelude::*;
use nostr_sansio_tokio::{Node, Update};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let relay = Node::builder().serve("127.0.0.1:0").start().await?;
    let peer = Node::builder().listen("127.0.0.1:0").start().await?;
    let feeds = [&relay, &peer].map(|node| node.subscribe([Filter::new()]));
    let mut chat = Command::new(std::env::current_exe()?.with_file_name("chat"))
        .env("RELAY", format!("ws://{}", relay.server_address().unwrap()))
        .env("PEER", peer.mesh_address().unwrap().to_string())
        .stdout(Stdio::piped())
        .spawn()?;
    let mut printed = BufReader::new(chat.stdout.take().unwrap()).lines();

    let hello = printed.next().unwrap()?;
    for mut feed in feeds {
        loop {
            if let Update::Event { event, .. } = feed.next().await.unwrap() {
                assert_eq!(event.as_json(), hello);
                break;
            }
        }
    }
    for (node, text) in [(&relay, "from the relay"), (&peer, "from the peer")] {
        let note = EventBuilder::new(Kind::TextNote, text).tag(Tag::hashtag("sansio"));
        node.publish(note.finalize(&Keys::generate())?).await?;
        assert!(printed.next().unwrap()?.contains(text));
    }
    chat.kill()?;
    chat.wait()?;
    println!("chat: events crossed a relay and a mesh peer, both ways");
    Ok(())
}

use nostr_sansio_tokio::nostr::prelude::*;
use nostr_sansio_tokio::{Node, Update};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (relay, peer) = (std::env::var("RELAY")?, std::env::var("PEER")?); // wss://…, host:port
    let node = Node::builder().relay(relay).peer(peer).start().await?;

    let mut chat = node.subscribe([Filter::new().hashtag("sansio").limit(20)]);
    let hello = EventBuilder::new(Kind::TextNote, "hello").tag(Tag::hashtag("sansio"));
    let report = node.publish(hello.finalize(&Keys::generate())?).await?;
    eprintln!("{report}"); // What the store, the mesh and the relay each said.

    while let Some(update) = chat.next().await {
        match update {
            Update::Event { event, .. } => println!("{}", event.as_json()),
            news => eprintln!("{news:?}"), // The end of the history, an outage, a gap.
        }
    }
    Ok(())
}

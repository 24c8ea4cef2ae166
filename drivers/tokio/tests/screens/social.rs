use nostr_sansio_tokio::prelude::*;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    let args = Vec::from_iter(std::env::args().skip(1));
    let [relay, key_file, friend] = &args[..] else { Err("give RELAY KEY-FILE FRIEND")? };
    let keys = Keys::new(pasted::secret_key(&std::fs::read_to_string(key_file)?)?);
    let node = Node::builder().relay(relay).nip65().start().await?;
    browse(&node, keys, pasted::profile(friend)?.public_key, |line| println!("{line}")).await
}

pub async fn browse(node: &Node, keys: Keys, friend: PublicKey, show: impl Fn(String)) -> Result {
    let me = node.add_account(keys.clone()).await?;
    let (mut home, mut notes) = (node.subscribe([follows(node, me).await?]), Vec::new());
    read(&mut home, &mut notes).await?;
    home.load_more(20);
    read(&mut home, &mut notes).await?;

    let follow = node.edit(&keys, Kind::ContactList, |list| list.tag(Tag::public_key(friend)));
    _ = follow.await.inspect_err(|why| show(format!("not followed: {why}")));
    home.set_filters([follows(node, me).await?]);
    show(format!("whole since {:?}", read(&mut home, &mut notes).await?.whole_since()));
    let profiles = node.latest_of(Kind::Metadata, notes.iter().map(|note| note.author())).await?;
    for note in &notes {
        let profile = profiles[&note.author()].event.as_ref();
        let name = profile.and_then(|it| Metadata::from_json(&*it.content()).ok()?.name);
        show(format!("{:?}: {:?}", name.unwrap_or_default(), note.content()));
    }

    let Some(top) = notes.first() else { return Ok(()) };
    let likes = node.count([Filter::new().kind(Kind::Reaction).event(top.id())]).await?;
    let thread = node.query([Filter::new().kind(Kind::TextNote).event(top.id())]).await?;
    show(format!("{} likes, {} replies ({thread})", likes.count, thread.events.len()));

    let typo = EventBuilder::new(Kind::TextNote, "helo").finalize(&keys)?;
    node.publish(&typo).await?;
    node.publish(EventDeletionRequest::new().id(typo.id).finalize(&keys)?).await?;
    Ok(())
}

async fn follows(node: &Node, me: PublicKey) -> Result<Filter> {
    let list = node.latest(Kind::ContactList, me).await?.event.map(Event::from);
    let people = list.iter().flat_map(|list| list.tags.public_keys());
    Ok(Filter::new().kind(Kind::TextNote).author(me).authors(people).limit(20))
}

/// Applies the timeline's updates to the screen, until it has caught up.
async fn read(home: &mut Subscription, notes: &mut Vec<VerifiedEvent>) -> Result<QueryReport> {
    loop {
        match home.next().await.ok_or("the timeline has ended")? {
            Update::Event { event, .. } => notes.push(event),
            Update::Removed { event_id, .. } => notes.retain(|note| note.id() != event_id),
            Update::CaughtUp { report, .. } => return Ok(report),
            _ => {}
        }
        notes.sort_by_key(|note| std::cmp::Reverse(note.created_at()));
    }
}

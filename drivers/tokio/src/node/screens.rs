//! The handle's calls for an application's screens: lookups, counts, edits, requests and accounts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::try_join_all;
use nostr::prelude::{Coordinate, Event, EventBuilder, FinalizeUnsignedEvent, Tag};
use nostr_sansio::pasted::Pointer;
use nostr_sansio::provider::{Input, Lookup};
use nostr_sansio::router::{CountReport, Policy, PublishReport, Query, Refusal};
use nostr_sansio::{Filter, Kind, PublicKey, Timestamp, VerifiedEvent};

use super::command::{Asker, Command};
use super::error::Error;
use super::handle::Node;
use super::signer::{AnySigner, Signer};
use super::subscription::Subscription;
use super::updates::Update;

/// Each try finds a newer version than the last, so only another device that never stops needs more.
const MAX_EDIT_TRIES: usize = 4;

/// Which of the signer's events to [`edit`](Node::edit), and how. A [`Kind`] converts to it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edit {
    kind: Kind,
    identifier: String,
    insists: bool,
}

impl Edit {
    /// The event of a replaceable kind, such as the follow list.
    pub fn of(kind: Kind) -> Self {
        Self { kind, identifier: String::new(), insists: false }
    }

    /// For an addressable kind, the event with this `d` tag.
    #[must_use]
    pub fn with_identifier(self, identifier: impl Into<String>) -> Self {
        Self { identifier: identifier.into(), ..self }
    }

    /// Goes on from the newest version that is known, although a source that may have a newer one has
    /// not answered. What only that version has is then lost.
    #[must_use]
    pub fn insisting(self) -> Self {
        Self { insists: true, ..self }
    }
}

impl From<Kind> for Edit {
    fn from(kind: Kind) -> Self {
        Self::of(kind)
    }
}

impl Node {
    /// An author's event of a replaceable kind, such as their profile. See [`get`](Self::get).
    ///
    /// # Errors
    ///
    /// If the kind is not replaceable.
    pub async fn latest(&self, kind: Kind, author: PublicKey) -> Result<Lookup, Error> {
        self.get(Coordinate::new(kind, author)).await
    }

    /// The same for many authors, in one request to each relay.
    ///
    /// # Errors
    ///
    /// As for [`latest`](Self::latest).
    pub async fn latest_of(
        &self,
        kind: Kind,
        authors: impl IntoIterator<Item = PublicKey>,
    ) -> Result<BTreeMap<PublicKey, Lookup>, Error> {
        let authors = BTreeSet::from_iter(authors);
        let lookups = try_join_all(authors.iter().map(|author| self.latest(kind, *author))).await?;
        Ok(authors.into_iter().zip(lookups).collect())
    }

    /// One event: by its ID, its coordinate, or a `note`, an `nevent`, an `naddr` or an `nprofile`, parsed
    /// or as text. What is stored is returned at once, and refreshed behind. Otherwise it is the first
    /// that any source has. Calls that are awaited together share their requests to the relays.
    ///
    /// # Errors
    ///
    /// If the text is none of those. That nothing was found is no error.
    pub async fn get<P>(&self, pointer: P) -> Result<Lookup, Error>
    where
        P: TryInto<Pointer, Error: Into<Error>>,
    {
        let pointer = pointer.try_into().map_err(Into::into)?;
        self.ask(|request| Input::Lookup { request, pointer }, Asker::Lookup).await
    }

    /// How many stored events match any filter. Relays are asked by NIP-45, for up to 3 s.
    ///
    /// # Errors
    ///
    /// If the filters are past a limit.
    pub async fn count(
        &self,
        filters: impl IntoIterator<Item = Filter>,
    ) -> Result<CountReport, Error> {
        self.count_with(Query::new(filters)).await
    }

    /// As [`count`](Self::count), with a timeout or sources of your choice.
    ///
    /// # Errors
    ///
    /// As for `count`.
    pub async fn count_with(&self, query: Query) -> Result<CountReport, Error> {
        self.ask(|request| Input::Count { request, query }, Asker::Count).await
    }

    /// Publishes a new version of one of the signer's replaceable events, without wiping out a newer one.
    ///
    /// `change` is given a builder with the current version's content and tags, which is empty if there is
    /// none. It is called again if a newer version turns up. Edits take their turns.
    ///
    /// # Errors
    ///
    /// It is refused as [`Unproved`](Refusal::Unproved) unless every source that ought to hold the event
    /// has answered, or the edit is [`insisting`](Edit::insisting). Otherwise it fails as
    /// [`publish`](Self::publish) does, or if the signer does.
    pub async fn edit(
        &self,
        signer: &impl Signer,
        edit: impl Into<Edit>,
        mut change: impl FnMut(EventBuilder) -> EventBuilder,
    ) -> Result<PublishReport, Error> {
        let (Edit { kind, identifier, insists }, author) = (edit.into(), signer.key().await?);
        let _turn = self.edit_turn().await;
        let mut base = self.get(Coordinate::new(kind, author).identifier(&identifier)).await?.event;
        let mut tries = 0;
        loop {
            let mut draft = EventBuilder::new(kind, "").custom_created_at(Timestamp::now());
            match base.as_ref().map(Event::from) {
                Some(old) => {
                    draft = EventBuilder::new(kind, old.content).tags(old.tags);
                    draft = draft.custom_created_at(Timestamp::now().max(old.created_at + 1));
                }
                None if kind.is_addressable() => draft = draft.tag(Tag::identifier(&identifier)),
                None => {}
            }
            let event = signer.sign(change(draft).finalize_unsigned(author)).await?;
            tries += 1;
            match self.start_publish(|request| Input::Edit { request, event, base, insists }).await
            {
                Err(Error::Refused(Refusal::Outdated(newer))) if tries < MAX_EDIT_TRIES => {
                    base = Some(newer)
                }
                result => return result,
            }
        }
    }

    /// Sends an event and returns the first reply, as to a wallet (NIP-47). Each source is sent the event
    /// as soon as it is listening for the reply, so none is missed, and none waits for another. The event
    /// goes to the node's own sources, follows no relay lists, and is not queued.
    ///
    /// # Errors
    ///
    /// [`NoReply`](Error::NoReply) after 60 s, or once every relay has refused the event.
    pub async fn request<E>(&self, event: E, reply: Filter) -> Result<VerifiedEvent, Error>
    where
        E: TryInto<VerifiedEvent, Error: Into<Error>>,
    {
        let mut replies = self.request_with(event, Query::new([reply]))?;
        loop {
            match replies.next().await.ok_or(Error::Stopped)? {
                Update::Event { event, .. } => return Ok(event),
                Update::TimedOut { report, .. } => return Err(Error::NoReply(report)),
                Update::Refused { reason, .. } => return Err(reason.into()),
                _ => {}
            }
        }
    }

    /// As [`request`](Self::request), with a timeout or sources of your choice. It yields every reply, for
    /// when only the content shows which one is yours, as with a remote signer (NIP-46).
    ///
    /// # Errors
    ///
    /// If the event is invalid.
    pub fn request_with<E>(&self, event: E, replies: Query) -> Result<Subscription, Error>
    where
        E: TryInto<VerifiedEvent, Error: Into<Error>>,
    {
        let event = event.try_into().map_err(Into::into)?;
        Ok(self.stream(|request| Input::Request { request, event, replies }))
    }

    /// Changes the policy, also for what is open: who is muted, which sources are used, and whom the node
    /// authenticates as. Subscriptions remove the events of muted authors, and bring back those of others.
    pub fn change_policy(&self, change: impl FnOnce(&mut Policy)) {
        let mut policy = self.policy();
        change(&mut policy);
        self.send(Command::Tell(Input::SetPolicy(policy.clone())));
    }

    /// Logs in. The node authenticates (NIP-42) as this key at the configured relays and, with
    /// `nip65`, at those in the key's own lists. Open subscriptions are asked anew.
    ///
    /// With several accounts, each has connections of its own, and a request that is about none of them is
    /// made as the latest. To add one again makes it the latest, and lets it be asked what it has declined.
    ///
    /// # Errors
    ///
    /// If the signer does not give its key.
    pub async fn add_account(&self, signer: impl Signer) -> Result<PublicKey, Error> {
        let key = signer.key().await?;
        self.send(Command::AddAccount(key, Arc::new(signer)));
        Ok(key)
    }

    /// Logs out, and closes the connections on which the key may have authenticated.
    pub fn remove_account(&self, account: PublicKey) {
        self.send(Command::RemoveAccount(account));
    }
}

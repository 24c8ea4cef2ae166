//! What the node does for each call of a page.

use nostr_sansio::nostr::nips::nip01::Coordinate;
use nostr_sansio::provider::Input;
use nostr_sansio::relay::client::RelayConfig;
use nostr_sansio::replay::{BodyHash, Token, authorization_header};
use nostr_sansio::router::Target;
use nostr_sansio::{RelayUrl, SourceId, net, pasted};
use serde::Serialize;

use crate::node::Core;
use crate::options::{self, invalid};
use crate::platform;
use crate::protocol::{Call, Failure, GivenEvent, Policy, Shared};
use crate::reports::{FeedStatus, NodeStatus, OutboxEntry};
use crate::requests::{Caller, Feed, Open};

impl Core {
    /// A node that is stopping takes no calls. Their pages send them again to the next.
    pub(crate) fn obey(&mut self, caller: Caller, json: &str) {
        if self.stopper.is_some() {
            return;
        }
        let call = serde_json::from_str(json).map_err(|error| match error.is_syntax() {
            // Nothing else that `JSON.stringify` writes is refused as JSON.
            true => invalid("an argument is wrong", "a string has half of a surrogate pair"),
            false => invalid("an argument is wrong", error),
        });
        if let Err(failure) = call.and_then(|call| self.start(caller, call)) {
            self.requests.reply(caller, Err::<(), _>(failure));
        }
    }

    pub(crate) fn take_over(&mut self, inherited: Option<Shared>) -> Result<(), Failure> {
        let Shared { relays, policy } = match inherited {
            Some(shared) => shared,
            None => Shared {
                relays: options::urls(&self.settings.relays)?.into_iter().collect(),
                policy: Policy::default(),
            },
        };
        self.set_policy(policy)?;
        self.add_relays(relays);
        Ok(())
    }

    fn set_policy(&mut self, given: Policy) -> Result<(), Failure> {
        let old = self.shared.policy.clone();
        let policy = Policy { muted: given.muted.or(old.muted), auth: given.auth.or(old.auth) };
        self.tell(Input::SetPolicy(policy.parse()?));
        self.shared.policy = policy;
        Ok(())
    }

    fn share(&self) {
        self.platform.share(&serde_json::to_string(&self.shared).expect("it is plain data"));
    }

    fn add_relays(&mut self, urls: impl IntoIterator<Item = RelayUrl>) {
        for url in urls {
            self.shared.relays.insert(url.clone());
            self.last_source.0 += 1;
            self.tell(Input::AddRelay {
                relay: RelayConfig::new(self.last_source, url),
                route: None,
            });
        }
    }

    /// Starts the requests that the provider answers, and leaves the rest to `look`.
    fn start(&mut self, caller: Caller, call: Call) -> Result<(), Failure> {
        let request = caller.request();
        let (open, input) = match call {
            Call::Publish { event, targets } => {
                let targets = targets.as_deref().map(options::urls).transpose()?;
                let targets = targets.map(|urls| urls.into_iter().map(Target::Relay).collect());
                (Open::Publish, Input::Publish { request, event: event.verify()?, targets })
            }
            Call::Edit { event, base, insists } => {
                let (event, base) = (event.verify()?, base.map(GivenEvent::verify).transpose()?);
                (Open::Publish, Input::Edit { request, event, base, insists })
            }
            Call::Query { filters, reading } => {
                (Open::Read, Input::Query { request, query: filters.query(&reading)? })
            }
            Call::Count { filters, reading } => {
                (Open::Read, Input::Count { request, query: filters.query(&reading)? })
            }
            Call::Subscribe { filters, reading, shown } => {
                let mut query = filters.query(&reading)?;
                for limit in
                    query.filters.iter_mut().flat_map(|it| &mut it.limit).filter(|it| **it > 0)
                {
                    *limit = shown.len().max(*limit);
                }
                let mut gone: Vec<_> =
                    shown.iter().map(|id| options::event_id(id)).collect::<Result<_, _>>()?;
                gone.retain(|id| self.database.as_mut().is_some_and(|it| it.lacks(id)));
                (Open::Feed(Feed::removing(gone)), Input::Subscribe { request, query })
            }
            Call::Request { event, filters, reading } => {
                let (event, replies) = (event.verify()?, filters.query(&reading)?);
                (Open::Feed(Feed::default()), Input::Request { request, event, replies })
            }
            Call::Get { pointer } => {
                let pointer = pointer
                    .as_str()
                    .try_into()
                    .map_err(|it: pasted::PasteError| invalid("the pointer is wrong", it))?;
                (Open::Read, Input::Lookup { request, pointer })
            }
            Call::Latest { kind, author, identifier } => {
                let author =
                    pasted::profile(&author).map_err(|it| invalid("the author is wrong", it))?;
                let address =
                    Coordinate::new(kind.into(), author.public_key).identifier(identifier);
                let pointer = pasted::Pointer::from(address).with_hints(author.relays);
                (Open::Read, Input::Lookup { request, pointer })
            }
            Call::Sync { relay, filters, direction } => {
                let (relay, filter) =
                    (self.relay(&relay)?, filters.parse()?.pop().unwrap_or_default());
                (Open::Read, Input::Sync { request, relay, filter, direction })
            }
            other => return self.look(caller, other),
        };
        self.requests.open(caller, open);
        self.tell(input);
        Ok(())
    }

    /// Answers the calls that only ask, and leaves the rest to `change`.
    fn look(&mut self, caller: Caller, call: Call) -> Result<(), Failure> {
        let provider = self.net.inner();
        match call {
            Call::Pull { feed } => {
                // Its `Subscribe` has had the error.
                self.requests.pull(Caller { call: feed, ..caller }, caller);
            }
            Call::FeedStatus { feed } => {
                let status = provider.status(Caller { call: feed, ..caller }.request());
                self.reply(caller, status.map(FeedStatus::from));
            }
            Call::Unsent => self.reply(
                caller,
                Vec::from_iter(provider.outbox().map(|it| OutboxEntry::new(it, None))),
            ),
            Call::Sent { id } => match provider.outbox_entry(&options::event_id(&id)?) {
                Some(entry) => self.requests.open(caller, Open::Sent(entry.event.id())),
                None => self.reply(caller, ()),
            },
            Call::Status => {
                let open = self.relay_links.values().filter(|(_, is_open)| *is_open);
                let relays =
                    std::collections::BTreeSet::from_iter(open.map(|(url, _)| url.to_string()));
                let (relays, peers) = (relays.into_iter().collect(), self.net.peers().count());
                self.reply(caller, NodeStatus { relays, peers });
            }
            Call::HttpToken { verb, url, account, nonce, digest } => {
                let nonce =
                    nonce.try_into().map_err(|_| invalid("nonce", "it must be 16 bytes"))?;
                let mut token = Token::new(&verb, &url, platform::now().unix, nonce);
                if let Some(digest) = digest {
                    let digest =
                        digest.try_into().map_err(|_| invalid("digest", "it must be 32 bytes"))?;
                    token = token.with_body(BodyHash::from_sha256(digest));
                }
                self.reply(caller, token.into_unsigned(options::key(&account)?));
            }
            Call::HttpHeader { event } => {
                self.reply(caller, authorization_header(&event.verify()?))
            }
            Call::Stop if caller.page != self.owner => self.reply(caller, [(); 0]),
            Call::Stop => {
                self.stopper = Some(caller);
                let readers = self.requests.close(|_, open| !matches!(open, Open::Publish));
                self.tell_all(readers);
                self.handle(net::Input::ShutDown);
            }
            other => {
                let inputs = self.change(caller, other)?;
                self.tell_all(inputs);
                self.reply(caller, ());
            }
        }
        Ok(())
    }

    /// Returns the inputs that make the change.
    fn change(&mut self, Caller { page, .. }: Caller, call: Call) -> Result<Vec<Input>, Failure> {
        let request = |call| Caller { page, call }.request();
        Ok(match call {
            Call::Hello { settings } => {
                settings.check_beside(&self.settings)?;
                self.add_relays(options::urls(&settings.relays)?);
                self.share();
                self.pages.insert(page);
                Vec::new()
            }
            Call::Leave => {
                self.pages.remove(&page);
                let mut inputs = self.requests.close(|caller, _| caller.page == page);
                inputs.extend(self.accounts.remove(&self.requests, page, None));
                inputs
            }
            Call::Cancel { call } => {
                self.requests.close(|caller, _| *caller == Caller { page, call })
            }
            Call::LoadMore { feed, events } => {
                vec![Input::LoadMore { request: request(feed), events }]
            }
            Call::SetFilters { feed, filters } => {
                vec![Input::SetFilters { request: request(feed), filters: filters.parse()? }]
            }
            Call::Withdraw { id } => vec![Input::Withdraw { event_id: options::event_id(&id)? }],
            Call::AddRelay { url } => {
                self.add_relays([options::url(&url)?]);
                self.share();
                Vec::new()
            }
            Call::RemoveRelay { url } => {
                let source = self.relay(&url)?;
                self.shared.relays.remove(&options::url(&url)?);
                self.share();
                vec![Input::RemoveSource(source)]
            }
            Call::AddAccount { account } => vec![self.accounts.add(options::key(&account)?, page)],
            Call::RemoveAccount { account } => {
                self.accounts.remove(&self.requests, page, Some(options::key(&account)?))
            }
            Call::Signed { token, event } => {
                let event = event.and_then(|event| event.verify().ok());
                Vec::from_iter(self.accounts.on_signed(token, event))
            }
            Call::SetPolicy { policy } => {
                self.set_policy(policy)?;
                self.share();
                Vec::new()
            }
            Call::NetworkUp => {
                self.handle(net::Input::NetworkUp);
                vec![Input::NetworkUp]
            }
            _ => unreachable!("`start` and `look` have taken the others"),
        })
    }

    fn reply(&self, caller: Caller, value: impl Serialize) {
        self.requests.reply(caller, Ok(value));
    }

    fn relay(&self, url: &str) -> Result<SourceId, Failure> {
        let url = options::url(url)?;
        self.net.inner().relay_at(&url).ok_or_else(|| invalid("the node has no such relay", url))
    }
}

//! The connections to relays, and the signers that answer their challenges.

use std::collections::HashMap;
use std::sync::Arc;

use nostr_sansio::provider::{Config, Input, LinkEvent};
use nostr_sansio::relay::client::{Action, Challenge, DisconnectReason};
use nostr_sansio::{Bytes, Excerpt, LinkId, PublicKey, RequestId, SourceId, VerifiedEvent};
use tokio::task::{AbortHandle, JoinSet};

use super::signer::AnySigner;
use crate::net::Io;
use crate::websocket::dial::{Connector, Failure, Target};
use crate::websocket::logins::Logins;
use crate::websocket::{Ending, News, Role, Sockets};

pub(super) struct Relays {
    sockets: Sockets,
    links: HashMap<LinkId, Link>,
    connector: Arc<Connector>,
    logins: Logins,
    /// By account. The builder's has none until it has given its key.
    signers: HashMap<Option<PublicKey>, Arc<dyn AnySigner>>,
    jobs: JoinSet<Done>,
    /// The latest call for a signature of each account at each relay. The machine has given up any earlier one.
    signing: HashMap<(SourceId, Option<PublicKey>), AbortHandle>,
}

/// A connection that is open or opening.
struct Link {
    relay: SourceId,
    target: Target,
    opening: AbortHandle,
}

enum Done {
    Dialled(LinkId, Result<Box<dyn Io>, Failure>),
    Informed(SourceId, Option<Bytes>),
    Signed(SourceId, RequestId, Option<VerifiedEvent>),
}

impl Relays {
    pub(super) fn start(
        config: &Config,
        signer: Option<Arc<dyn AnySigner>>,
        connector: Connector,
        logins: Logins,
    ) -> Self {
        Self {
            connector: connector.into(),
            logins,
            sockets: Sockets::new(Role::Client, config.client.max_message_bytes),
            links: HashMap::new(),
            signers: signer.map(|signer| (None, signer)).into_iter().collect(),
            jobs: JoinSet::new(),
            signing: HashMap::new(),
        }
    }

    pub(super) fn connected(&self) -> Vec<SourceId> {
        self.sockets.links().filter_map(|link| Some(self.links.get(link)?.relay)).collect()
    }

    pub(super) fn forget(&mut self, relay: SourceId) {
        for (_, job) in self.signing.extract_if(|(at, _), _| *at == relay) {
            job.abort();
        }
        self.logins.forget(relay);
    }

    pub(super) fn add_account(&mut self, account: PublicKey, signer: Arc<dyn AnySigner>) {
        self.signers.insert(Some(account), signer);
    }

    pub(super) fn remove_account(&mut self, account: PublicKey) {
        for (_, job) in self.signing.extract_if(|(_, of), _| *of == Some(account)) {
            job.abort();
        }
        if let Some(removed) = self.signers.remove(&Some(account)) {
            self.signers.retain(|_, signer| !Arc::ptr_eq(signer, &removed));
        }
    }

    pub(super) fn pause_reading(&mut self, is_paused: bool) {
        self.sockets.pause_reading(is_paused);
    }

    /// Takes the actions that concern a socket or the signer, and gives back any other.
    pub(super) fn carry_out(&mut self, action: Action) -> Option<Action> {
        match action {
            Action::Connect { relay, link, url, public_only, .. } => {
                self.connect(
                    relay,
                    link,
                    Target { url, public_only, login: self.logins.get(relay) },
                );
            }
            Action::Send { link, message, .. } => self.sockets.send(link, message),
            Action::Ping { link, .. } => self.sockets.ping(link),
            Action::Disconnect { link, reason, .. } => self.disconnect(link, reason),
            Action::FetchInformation { relay, url, public_only, timeout, .. } => {
                let target = Target { url, public_only, login: self.logins.get(relay) };
                let connector = self.connector.clone();
                self.jobs.spawn(async move {
                    let document =
                        tokio::time::timeout(timeout, connector.information(target)).await;
                    // Many relays have none, and the machine does without.
                    Done::Informed(relay, document.ok().and_then(Result::ok))
                });
            }
            Action::Sign { relay, request, challenge, account, .. } => {
                let signer = self.signers.get(&account).or(self.signers.get(&None)).cloned();
                let signed = signature(signer, account, challenge);
                let job =
                    self.jobs.spawn(async move { Done::Signed(relay, request, signed.await) });
                self.signing.insert((relay, account), job).inspect(AbortHandle::abort);
            }
            other => return Some(other),
        }
        None
    }

    /// It is safe to cancel.
    pub(super) async fn next(&mut self) -> Input {
        loop {
            let input = tokio::select! {
                news = self.sockets.next() => self.on_news(news),
                Some(done) = self.jobs.join_next() => match done {
                    Ok(Done::Dialled(link, stream)) => self.on_dialled(link, stream),
                    Ok(Done::Informed(relay, document)) => {
                        document.map(|document| Input::Information { relay, document })
                    }
                    Ok(Done::Signed(relay, request, event)) => {
                        Some(Input::Signed { relay, request, event })
                    }
                    Err(_aborted) => None,
                },
            };
            if let Some(input) = input {
                return input;
            }
        }
    }

    pub(super) async fn shut_down(self) {
        self.sockets.shut_down().await;
    }

    fn connect(&mut self, relay: SourceId, link: LinkId, target: Target) {
        let (connector, dialled) = (self.connector.clone(), target.clone());
        let opening =
            self.jobs.spawn(async move { Done::Dialled(link, connector.open(dialled).await) });
        self.links.insert(link, Link { relay, target, opening });
    }

    fn on_dialled(&mut self, link: LinkId, stream: Result<Box<dyn Io>, Failure>) -> Option<Input> {
        let url = &self.links.get(&link)?.target.url;
        match stream {
            Ok(stream) => {
                throttled!(info, "relay {url}: connected");
                self.sockets.insert(link, stream);
                Some(Input::Client(LinkEvent::LinkUp { link }))
            }
            Err(error) => {
                throttled!(warn, "relay {url}: cannot connect: {}", Excerpt::new(error));
                self.links.remove(&link);
                Some(Input::Client(LinkEvent::LinkDown { link }))
            }
        }
    }

    fn disconnect(&mut self, link: LinkId, reason: DisconnectReason) {
        let Some(Link { target, opening, .. }) = self.links.remove(&link) else { return };
        opening.abort();
        if reason != DisconnectReason::Unused {
            throttled!(warn, "relay {}: connection lost: {reason}", target.url);
        }
        let ending = match reason {
            DisconnectReason::Overdue => Ending::Overdue,
            DisconnectReason::Overloaded => Ending::Overloaded,
            _ => Ending::GoingAway,
        };
        self.sockets.close(link, ending);
    }

    fn on_news(&mut self, news: News) -> Option<Input> {
        match news {
            News::Open(event) => Some(Input::Client(event)),
            News::Closed(link, ending) => {
                let url = self.links.remove(&link)?.target.url;
                if ending != Ending::Ended {
                    throttled!(warn, "relay {url}: closed: {ending}");
                }
                throttled!(warn, "relay {url}: connection lost");
                Some(Input::Client(LinkEvent::LinkDown { link }))
            }
        }
    }
}

/// `None` declines the challenge.
async fn signature(
    signer: Option<Arc<dyn AnySigner>>,
    account: Option<PublicKey>,
    challenge: Challenge,
) -> Option<VerifiedEvent> {
    let signer = signer?;
    let signed = async {
        let author = match account {
            Some(account) => account,
            None => signer.key().await?,
        };
        signer.sign(challenge.to_unsigned(author)).await
    };
    let url = challenge.relay();
    signed.await.inspect_err(|error| throttled!(warn, "relay {url}: no AUTH: {error}")).ok()
}

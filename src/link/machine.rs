//! The machine that runs all of one node's secure links.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use bytes::Bytes;
use nostr::key::{PublicKey, SecretKey};

use super::api::{Action, Channel, Config, Input, KEEPALIVE, Reason, RetainedState};
use super::handshake::{Handshake, Progress};
use super::noise::{Credentials, Primitives, RealPrimitives};
use super::session::{Opened, Session};
use super::strangers::Strangers;
use crate::bounded::Timers;
use crate::error::ConfigError;
use crate::id::{FIRST_RESERVED, LinkId, PeerId};
use crate::machine::Machine;
use crate::seed::{Salt, Seed};
use crate::time::{Clock, Instant, Now};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// All of one node's secure links.
///
/// Unlike the other machines it is not `Clone`, since two copies would seal different bytes with
/// one nonce, and it is never traced.
///
/// ```
/// use std::collections::VecDeque;
/// use std::time::Duration;
/// use nostr_sansio::link::{Action, Channel, Config, Input, Links};
/// use nostr_sansio::{LinkId, Machine, Now, SecretKey, Seed};
///
/// let mut ends = [
///     Links::new(Config::default(), &SecretKey::from_slice(&[1; 32])?, Seed::insecure(1))?,
///     Links::new(Config::default(), &SecretKey::from_slice(&[2; 32])?, Seed::insecure(2))?,
/// ];
/// let (link, now) = (LinkId(1), Now::new(Duration::ZERO, Duration::ZERO));
/// let mut inputs = VecDeque::from([
///     (0, Input::Connected { link, key: ends[1].key() }),
///     (1, Input::Accepted { link, origin: 0 }),
/// ]);
/// let mut received = Vec::new();
/// while let Some((end, input)) = inputs.pop_front() {
///     for action in ends[end].handle_input(now, input) {
///         match action {
///             Action::Write { bytes, .. } => inputs.push_back((1 - end, Input::Read { link, bytes })),
///             Action::Up { .. } if end == 0 => {
///                 inputs.push_back((0, Input::Send { link, channel: Channel::Mesh, bytes: "hi".into() }));
///             }
///             Action::Received { bytes, .. } => received.push(bytes),
///             _ => {}
///         }
///     }
/// }
/// assert_eq!(received, ["hi"]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Links {
    config: Config,
    clock: Clock,
    credentials: Credentials,
    peer_ids: Salt,
    handshakes: BTreeMap<LinkId, (Instant, Handshake)>,
    strangers: Strangers,
    open: BTreeMap<LinkId, Open>,
    timers: Timers<LinkId>,
}

#[derive(Debug)]
struct Open {
    session: Session,
    sent_at: Instant,
    heard_at: Instant,
    /// Traffic does not move it. When it comes, the two times above say what is due.
    timer: Instant,
}

impl Links {
    /// No links yet, for the node that holds `key`.
    ///
    /// Session keys come from the seed, so it must be **new at every start**. With a seed that was
    /// used before, someone who replays an old handshake can have two streams sealed alike.
    ///
    /// # Errors
    ///
    /// If a setting is out of range. The error names the field.
    pub fn new(config: Config, key: &SecretKey, seed: Seed) -> Result<Self, ConfigError> {
        Self::with_primitives(config, key, seed, Arc::new(RealPrimitives))
    }

    pub(crate) fn with_primitives(
        config: Config,
        key: &SecretKey,
        seed: Seed,
        primitives: Arc<dyn Primitives>,
    ) -> Result<Self, ConfigError> {
        config.validate()?;
        Ok(Self {
            clock: Clock::default(),
            credentials: Credentials::new(&config.network, key, seed, primitives),
            peer_ids: seed.salt("peer IDs"),
            handshakes: BTreeMap::new(),
            strangers: Strangers::new(seed.salt("strangers")),
            open: BTreeMap::new(),
            timers: Timers::default(),
            config,
        })
    }

    /// This node's public key.
    pub fn key(&self) -> PublicKey {
        self.credentials.key()
    }

    /// Its settings.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The size of every table.
    pub fn retained_state(&self) -> RetainedState {
        RetainedState { handshakes: self.handshakes.len(), links: self.open.len() }
    }

    /// The hash is salted, so that nobody can search for a key that shares another's ID.
    fn peer_id(&self, key: &PublicKey) -> PeerId {
        PeerId(FIRST_RESERVED + self.peer_ids.mix(0, key.as_bytes()) % FIRST_RESERVED)
    }

    pub(crate) fn check_key(&self, key: PublicKey) -> Result<(), Reason> {
        match &self.config.allowed_keys {
            _ if key == self.key() => Err(Reason::OwnKey),
            Some(allowed) if !allowed.contains(&key) => Err(Reason::NotAllowed(key)),
            _ => Ok(()),
        }
    }

    fn check_room(&self) -> Result<(), Reason> {
        if self.handshakes.len() + self.open.len() < self.config.max_links {
            Ok(())
        } else {
            Err(Reason::Busy)
        }
    }

    fn contains(&self, link: LinkId) -> bool {
        self.handshakes.contains_key(&link) || self.open.contains_key(&link)
    }

    fn dial(&mut self, link: LinkId, key: PublicKey, out: &mut Vec<Action>) -> Result<(), Reason> {
        self.check_key(key)?;
        self.check_room()?;
        let mut bytes = Vec::new();
        let handshake = Handshake::dial(&mut self.credentials, key, &mut bytes);
        self.begin(link, handshake);
        write(link, bytes.into(), out);
        Ok(())
    }

    fn accept(&mut self, link: LinkId, origin: u64, out: &mut Vec<Action>) -> Result<(), Reason> {
        if self.strangers.count_from(origin) >= self.config.max_handshakes_per_origin {
            return Err(Reason::Busy);
        }
        // An honest handshake is over in a round trip, so the oldest is the least likely to be one.
        if let Some(oldest) = self.strangers.oldest_of(self.config.max_handshakes) {
            self.close(oldest, Reason::Busy, out);
        }
        self.check_room()?;
        let mut bytes = Vec::new();
        let handshake = Handshake::accept(&self.credentials, &mut bytes);
        self.strangers.insert(link, origin);
        self.begin(link, handshake);
        write(link, bytes.into(), out);
        Ok(())
    }

    fn begin(&mut self, link: LinkId, handshake: Handshake) {
        let deadline = self.clock.latest() + HANDSHAKE_TIMEOUT;
        self.timers.set(deadline, link);
        self.handshakes.insert(link, (deadline, handshake));
    }

    fn read(&mut self, link: LinkId, mut read: Bytes, out: &mut Vec<Action>) -> Result<(), Reason> {
        self.shake_hands(link, &mut read, out)?;
        let Some(open) = self.open.get_mut(&link) else { return Ok(()) };
        while let Some(opened) = open.session.open(&mut read)? {
            open.heard_at = self.clock.latest();
            if let Opened::Data(channel, bytes) = opened {
                out.push(Action::Received { link, channel, bytes });
            }
        }
        Ok(())
    }

    fn shake_hands(
        &mut self,
        link: LinkId,
        read: &mut Bytes,
        out: &mut Vec<Action>,
    ) -> Result<(), Reason> {
        let Some((deadline, handshake)) = self.handshakes.remove(&link) else { return Ok(()) };
        self.timers.cancel(deadline, link);
        let mut replies = Vec::new();
        let progress = handshake.advance(&mut self.credentials, read, &mut replies)?;
        write(link, replies.into(), out);
        match progress {
            Progress::Waiting(handshake) => {
                self.timers.set(deadline, link);
                self.handshakes.insert(link, (deadline, handshake));
            }
            Progress::Done(key, mut session) => {
                self.check_key(key).inspect_err(|_| write(link, session.refusal(), out))?;
                let now = self.clock.latest();
                let timer = now + KEEPALIVE;
                self.strangers.remove(link);
                self.timers.set(timer, link);
                self.open.insert(link, Open { session, sent_at: now, heard_at: now, timer });
                out.push(Action::Up { link, key, peer: self.peer_id(&key) });
            }
        }
        Ok(())
    }

    fn send(&mut self, link: LinkId, channel: Channel, bytes: &[u8], out: &mut Vec<Action>) {
        if bytes.is_empty() {
            return;
        }
        let Some(open) = self.open.get_mut(&link) else { return };
        open.sent_at = self.clock.latest();
        let mesh_bytes = if channel == Channel::Mesh { bytes.len() } else { 0 };
        out.push(Action::Write { link, bytes: open.session.seal(channel, bytes), mesh_bytes });
    }

    fn on_timer(&mut self, link: LinkId, out: &mut Vec<Action>) -> Result<(), Reason> {
        let now = self.clock.latest();
        let open = self.open.get_mut(&link).ok_or(Reason::HandshakeTimeout)?;
        let silent_at = open.heard_at + self.config.idle_timeout;
        if now >= silent_at {
            return Err(Reason::Silent);
        }
        if now >= open.sent_at + KEEPALIVE {
            open.sent_at = now;
            write(link, open.session.keepalive(), out);
        }
        open.timer = silent_at.min(open.sent_at + KEEPALIVE);
        self.timers.set(open.timer, link);
        Ok(())
    }

    fn close(&mut self, link: LinkId, reason: Reason, out: &mut Vec<Action>) {
        let handshake = self.handshakes.remove(&link).map(|(deadline, _)| deadline);
        if let Some(timer) = handshake.or(self.open.remove(&link).map(|open| open.timer)) {
            self.timers.cancel(timer, link);
        }
        self.strangers.remove(link);
        out.push(Action::Close { link, reason });
    }
}

fn write(link: LinkId, bytes: Bytes, out: &mut Vec<Action>) {
    if !bytes.is_empty() {
        out.push(Action::Write { link, bytes, mesh_bytes: 0 });
    }
}

impl Machine for Links {
    type Input = Input;
    type Action = Action;

    fn handle_input_into(&mut self, now: Now, input: Input, out: &mut Vec<Action>) {
        let now = self.clock.advance(now).monotonic;
        let (link, outcome) = match input {
            Input::Tick => {
                while let Some(link) = self.timers.pop_due(now) {
                    self.on_timer(link, out).unwrap_or_else(|reason| self.close(link, reason, out));
                }
                return;
            }
            Input::Send { link, channel, bytes } => return self.send(link, channel, &bytes, out),
            Input::Connected { link, .. } | Input::Accepted { link, .. } if self.contains(link) => {
                return;
            }
            Input::Connected { link, key } => (link, self.dial(link, key, out)),
            Input::Accepted { link, origin } => (link, self.accept(link, origin, out)),
            Input::Read { link, bytes } => (link, self.read(link, bytes, out)),
            Input::Closed { link } if self.contains(link) => (link, Err(Reason::Closed)),
            Input::Closed { .. } => return,
        };
        outcome.unwrap_or_else(|reason| self.close(link, reason, out));
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.timers.next()
    }
}

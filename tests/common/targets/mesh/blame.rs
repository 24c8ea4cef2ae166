//! A peer is charged only for what it did itself.

use nostr_sansio::mesh::{Action, Config, Dialect, Input, Offence};
use nostr_sansio::wire::{Inventory, WireError, compact};
use nostr_sansio::{Instant, LinkId};

use super::super::rig::Step;
use super::account::{Account, Cause, lists_only_version_1};
use super::records::Message;

/// The offers and pushes that a compact link allows before it has granted any.
const INITIAL_CREDIT: usize = 256;

impl Account {
    /// `answered` is the WANT that the input answers.
    pub fn check_blame(
        &mut self,
        config: &Config,
        step: &Step<'_, Self>,
        cause: &Cause,
        answered: Option<(LinkId, Instant)>,
        charge: &Action,
    ) {
        let Action::Misbehaved { peer, event_id, offence, .. } = charge else { return };
        let is_overdue = |asked_at| step.now.monotonic >= asked_at + config.max_request_timeout;
        let conduct = self.peers.entry(*peer).or_default();
        if *offence == Offence::Unserved {
            let id = event_id.unwrap();
            let (_, asked_at) = conduct.owed.remove(&id).expect("it owes nothing");
            let has_left = matches!(step.input, Input::LinkDown { .. } | Input::LinkUp { .. })
                || lists_only_version_1(step.input);
            let has_given_up = has_left || conduct.disowned.contains(&id);
            return assert!(has_given_up || is_overdue(asked_at), "it still had time");
        } else if conduct.has_synced && matches!(offence, Offence::BadRecord(WireError::Syntax(_)))
        {
            return;
        }
        let (sender, said) = cause.as_ref().expect("no peer has spoken");
        assert_eq!(sender, peer, "another peer is charged");
        let Some(said) = said else { return };
        let (conduct, (link, is_compact)) = (
            &self.peers[peer],
            match step.input {
                Input::Record { link, record } => (Some(link), compact::is_compact(record)),
                Input::Frame { link, .. } => (Some(link), false),
                _ => (None, false),
            },
        );
        let claims = match said {
            Message::Offers(offers) => offers.clone(),
            Message::Event { event, .. } => vec![Inventory::of(event, 1)],
            _ => Vec::new(),
        };
        let mut claims = claims.iter().filter(|claim| Some(claim.event_id) == *event_id);
        let is_guilty = match (offence, said, link) {
            (Offence::KindNotAllowed, ..) => {
                let kinds = config.allowed_kinds.as_ref().unwrap();
                claims.any(|claim| !kinds.contains(&claim.kind))
            }
            (Offence::EventTooLarge, ..) => {
                claims.any(|claim| claim.payload_bytes as usize > config.max_event_bytes)
            }
            (Offence::NotAsAnnounced, Message::Event { event, .. }, _) => {
                conduct.is_garbled || conduct.misannounced.contains(&event.id())
            }
            (Offence::Unsolicited, Message::Event { event, may_answer: true }, Some(link)) => {
                let was_asked = answered.is_some_and(|(on, at)| on == *link && !is_overdue(at));
                let is_in_doubt = conduct.is_garbled || conduct.disowned.contains(&event.id());
                (is_compact || self.links[link].dialect == Dialect::Envelope)
                    && (is_in_doubt || !was_asked)
            }
            (Offence::OutsideSubscriptions, Message::Event { event, .. }, _) => {
                !self.is_wanted(config, event)
            }
            (Offence::OutOfTurn, _, Some(link)) if !self.links[link].is_upgraded => is_compact,
            (Offence::OutOfTurn, Message::Offers(_) | Message::Event { .. }, _) => {
                is_compact && conduct.announcements > INITIAL_CREDIT
            }
            (Offence::OutOfTurn | Offence::BadRecord(_), Message::Compact(message), _) => {
                use compact::Message::{Credit, Sync, SyncReply};
                matches!(message, Credit { .. } | Sync { .. } | SyncReply { .. })
            }
            _ => false,
        };
        assert!(is_guilty, "charged with {offence:?} for {said:?}");
    }
}

//! What a pod knows of when Redis last lost keys, from one survey and its markers to the next.

use nostr_sansio::Timestamp;
use redis::aio::MultiplexedConnection;

use super::error::Fault;
use super::marker::{self, Marker, is_denial, was_never_flushed};
use super::routes::Expected;
use super::survey::Survey;
use crate::clock::now;

pub(super) struct History {
    prefix: String,
    trusted: Survey,
    /// For each trusted primary, its marker's key and the value that was last seen there.
    markers: Vec<(String, Option<Marker>)>,
    /// Whether the embedder vouches for all that came before the first look.
    is_new_store: bool,
    /// A loss is dated only when service can resume, since more can be lost until then.
    has_undated_loss: bool,
    has_warned_of_acl: bool,
    pub(super) remembers_since: Timestamp,
}

/// The outcome of a look that lets claims go on.
pub(super) struct Look {
    pub(super) markers: Vec<Expected>,
    pub(super) is_reset: bool,
}

impl History {
    pub(super) fn new(survey: &Survey, prefix: &str, is_new_store: bool) -> Self {
        let remembers_since = match is_new_store {
            true => Timestamp::zero(),
            false => now().unix - survey.proven_memory(),
        };
        Self {
            prefix: prefix.into(),
            trusted: survey.clone(),
            markers: unread_markers(prefix, survey),
            is_new_store,
            has_undated_loss: false,
            has_warned_of_acl: false,
            remembers_since,
        }
    }

    pub(super) fn note_fault(&mut self, fault: &Fault) {
        self.has_undated_loss |= fault.is_eviction();
    }

    /// Compares a survey with the last, and checks the marker on each of its primaries.
    pub(super) async fn look(&mut self, survey: &Survey) -> Result<Look, Fault> {
        if !survey.continues(&self.trusted) {
            self.has_undated_loss = true;
            self.markers = unread_markers(&self.prefix, survey);
        }
        self.trusted = survey.clone();
        let mut markers = Vec::new();
        for (index, primary) in survey.primaries.iter().enumerate() {
            markers.push(match self.check_marker(index, primary.connection.clone()).await {
                Ok(marker) => Some((self.markers[index].0.clone(), marker)),
                Err(Fault::Client(error)) if is_denial(&error) => {
                    self.warn_of_acl(index);
                    None
                }
                Err(fault) => return Err(fault.at(&primary.address)),
            });
        }
        let is_reset = std::mem::take(&mut self.has_undated_loss);
        if is_reset {
            self.remembers_since = now().unix;
        }
        Ok(Look { markers, is_reset })
    }

    async fn check_marker(
        &mut self,
        primary: usize,
        mut connection: MultiplexedConnection,
    ) -> Result<Marker, Fault> {
        let (key, known) = &mut self.markers[primary];
        let found = Marker::read(&mut connection, key).await?;
        self.has_undated_loss |= known.take_if(|known| found.as_ref() != Some(known)).is_some();
        let marker = match found {
            Some(marker) => marker,
            None => {
                // Pods that set no marker may have been using this Redis, and that is no loss.
                let is_whole = !self.has_undated_loss
                    && (self.is_new_store || was_never_flushed(&mut connection).await);
                let lost_at = if is_whole { Timestamp::zero() } else { now().unix };
                Marker::plant(&mut connection, key, lost_at).await?
            }
        };
        if known.is_none() && !self.is_new_store {
            // A loss that we hear of has happened, whatever its writer's clock said.
            let lost_at = marker.lost_at().map_or(now().unix, |at| at.min(now().unix));
            self.remembers_since = self.remembers_since.max(lost_at);
        }
        Ok(known.insert(marker).clone())
    }

    fn warn_of_acl(&mut self, primary: usize) {
        if !std::mem::replace(&mut self.has_warned_of_acl, true) {
            let key = &self.markers[primary].0;
            tracing::warn!("warning: an ACL denies GET or SET on {key}; a flush admits replays");
        }
    }
}

fn unread_markers(prefix: &str, survey: &Survey) -> Vec<(String, Option<Marker>)> {
    survey.primaries.iter().map(|primary| (marker::key(prefix, &primary.slots), None)).collect()
}

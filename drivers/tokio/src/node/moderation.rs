//! Bans and allow lists, through the handle.

use nostr_sansio::database::Write;
use nostr_sansio::moderation::{Change, Moderation};

use super::command::Command;
use super::error::Error;
use super::handle::Node;

impl Node {
    /// Bans or allows a key, an event, a kind or an address, or names the relay, as an
    /// administrator's call would. It returns once the change is stored and in force.
    ///
    /// # Errors
    ///
    /// If the node has no database, or that has failed. A ban may then have removed some events already.
    pub async fn moderate(&self, change: Change) -> Result<(), Error> {
        self.write_moderation(Write::Change(change)).await?;
        // The source has passed it on by now, and a read waits for that.
        self.read(|_| ()).await
    }

    /// The bans and the allow lists in force.
    ///
    /// # Errors
    ///
    /// If the node has stopped.
    pub async fn moderation(&self) -> Result<Moderation, Error> {
        self.read(|provider| provider.moderation().clone()).await
    }

    /// Returns whether it was new.
    pub(super) async fn write_moderation(&self, write: Write) -> Result<bool, Error> {
        let written = self.commands.ask(|reply| Command::WriteModeration(write, reply)).await?;
        written.map_err(Error::NotStored)
    }
}

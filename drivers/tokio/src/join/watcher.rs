//! What the driver does for an overlay beside moving bytes: it tells the handles, and saves the book.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use nostr_sansio::membership::Contact;
use nostr_sansio::net::{News, Traffic};
use nostr_sansio::overlay::Overlay;
use nostr_sansio::{PeerId, PublicKey};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until};

use super::book::BookFile;

/// Changes come in runs, and share a write.
const SAVE_DELAY: Duration = Duration::from_secs(2);

/// The default is for a mesh that has no overlay.
#[derive(Default)]
pub(crate) struct Watcher {
    pub(super) neighbours: watch::Sender<BTreeMap<PeerId, PublicKey>>,
    pub(super) contacts: watch::Sender<Vec<Contact>>,
    pub(super) traffic: Arc<Mutex<Traffic>>,
    book: Option<BookFile>,
    save_at: Option<Instant>,
    saving: Option<JoinHandle<()>>,
}

impl Watcher {
    pub(super) fn new(book: Option<BookFile>) -> Self {
        Self { book, ..Self::default() }
    }

    pub(crate) fn on_news(&mut self, news: &News) {
        match *news {
            News::Up { peer, key: Some(key), .. } => {
                self.neighbours.send_modify(|keys| _ = keys.insert(peer, key));
            }
            News::Down { peer, .. } => {
                self.neighbours.send_if_modified(|keys| keys.remove(&peer).is_some());
            }
            News::Moved { ref contacts, .. } => _ = self.contacts.send_replace(contacts.clone()),
            _ => {}
        }
        if self.book.is_some() {
            self.save_at.get_or_insert_with(|| Instant::now() + SAVE_DELAY);
        }
    }

    pub(crate) fn set_traffic(&self, traffic: Traffic) {
        *self.traffic.lock().unwrap_or_else(PoisonError::into_inner) = traffic;
    }

    /// It is safe to cancel.
    pub(crate) async fn save_book_when_due(&mut self, overlay: Option<&Overlay>) {
        let (Some(at), Some(file), Some(overlay)) = (self.save_at, &self.book, overlay) else {
            return std::future::pending().await;
        };
        sleep_until(at).await;
        if self.saving.as_ref().is_none_or(JoinHandle::is_finished) {
            let (file, book) = (file.clone(), overlay.book());
            self.saving = Some(tokio::task::spawn_blocking(move || file.save(book)));
            self.save_at = None;
        } else {
            self.save_at = Some(at + SAVE_DELAY);
        }
    }

    pub(crate) fn save_book_now(&mut self, overlay: Option<&Overlay>) {
        if let Some(saving) = &self.saving {
            saving.abort();
        }
        if let (Some(file), Some(overlay)) = (&self.book, overlay) {
            file.save(overlay.book());
        }
    }
}

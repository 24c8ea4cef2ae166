//! Reads a body before its token is judged, so its sender is still a stranger: the time that it may
//! take and the memory that it may hold are both bounded.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::{Buf, Bytes};
use http_body::Body;
use http_body_util::BodyExt;
use nostr_sansio::replay::BodyHash;
use sha2::{Digest, Sha256};
use tokio::time::{Instant, timeout_at};

use crate::rejection::Rejection;

/// What each byte adds to a body's deadline, so that a trickle under 1 kB/s runs out of time.
const TIME_PER_BYTE: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) is_kept: bool,
    pub(crate) max_bytes: usize,
    pub(crate) max_buffered_bytes: usize,
    /// The longest pause.
    pub(crate) timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        let timeout = Duration::from_secs(10);
        Self { is_kept: true, max_bytes: 2 << 20, max_buffered_bytes: 64 << 20, timeout }
    }
}

#[derive(Debug)]
pub(crate) struct Reader {
    limits: Limits,
    /// After this long, any token that was good when the body began has expired.
    max_duration: Duration,
    free_bytes: Arc<AtomicUsize>,
}

impl Reader {
    pub(crate) fn new(limits: Limits, max_duration: Duration) -> Self {
        Self { limits, max_duration, free_bytes: Arc::new(limits.max_buffered_bytes.into()) }
    }

    /// Whether reading this body would take memory.
    pub(crate) fn would_buffer(&self, body: &impl Body) -> bool {
        self.limits.is_kept && !body.is_end_stream()
    }

    /// The body's hash, and its bytes if they are kept.
    pub(crate) async fn read(&self, body: impl Body) -> Result<(BodyHash, Bytes), Rejection> {
        let Limits { is_kept, max_bytes: limit, timeout, .. } = self.limits;
        if is_kept && body.size_hint().lower() > limit as u64 {
            return Err(Rejection::BodyTooLarge { limit });
        }
        let (mut body, mut hasher) = (pin!(body), Sha256::new());
        let mut buffer = Buffer { bytes: Vec::new(), paid: 0, free: self.free_bytes.clone() };
        let (start, pause) = (Instant::now(), timeout.min(self.max_duration));
        let mut deadline = start + pause;
        loop {
            let mut data = match timeout_at(deadline, body.frame()).await {
                Ok(Some(Ok(frame))) => match frame.into_data() {
                    Ok(data) => data,
                    // No token covers trailers, so no handler sees them.
                    Err(_) => continue,
                },
                Ok(Some(Err(_))) => return Err(Rejection::BodyBroken),
                Ok(None) => break,
                Err(_) => return Err(Rejection::BodyTimedOut),
            };
            let data = data.copy_to_bytes(data.remaining());
            hasher.update(&data);
            if is_kept {
                buffer.append(&data, limit)?;
            }
            let earned = TIME_PER_BYTE * u32::try_from(data.len()).unwrap_or(u32::MAX);
            deadline = (deadline + earned).min(Instant::now() + pause);
            deadline = deadline.min(start + self.max_duration);
        }
        Ok((BodyHash::from_sha256(hasher.finalize().into()), Bytes::from_owner(buffer)))
    }
}

/// Bytes that count against the shared cap until their last user, often a handler, drops them.
struct Buffer {
    bytes: Vec<u8>,
    /// How much of the cap it has taken.
    paid: usize,
    free: Arc<AtomicUsize>,
}

impl Buffer {
    /// It grows by what has arrived, since a declared length costs its sender nothing.
    fn append(&mut self, data: &[u8], limit: usize) -> Result<(), Rejection> {
        let length = self.bytes.len() + data.len();
        if length > limit {
            return Err(Rejection::BodyTooLarge { limit });
        }
        if length > self.paid {
            let capacity = (2 * self.paid).clamp(length, limit);
            let take = |free: usize| free.checked_sub(capacity - self.paid);
            (self.free.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take))
                .map_err(|_| Rejection::BuffersFull)?;
            self.paid = capacity;
            self.bytes.reserve_exact(capacity - self.bytes.len());
        }
        self.bytes.extend_from_slice(data);
        Ok(())
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.free.fetch_add(self.paid, Ordering::Relaxed);
    }
}

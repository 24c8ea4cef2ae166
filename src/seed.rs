//! The only source of randomness that a machine has.

use core::fmt;
use core::hash::{BuildHasher, Hasher};

use sha2::{Digest, Sha256};
use siphasher::sip::SipHasher13;

/// The secret that salts a machine's tie-breaks and keys its hash tables.
///
/// Fill it from the operating system's generator. A peer that knows it can win every tie and make
/// table lookups slow.
#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Seed([u8; 32]);

impl Seed {
    /// Wraps 32 secret, random bytes.
    pub const fn new(secret: [u8; 32]) -> Self {
        Self(secret)
    }

    /// A guessable seed, for tests and simulations that must repeat.
    pub fn insecure(number: u64) -> Self {
        Self(Sha256::digest(number.to_le_bytes()).into())
    }

    /// An independent seed for one part of a machine.
    pub(crate) fn derive(&self, purpose: &str) -> Self {
        Self(Sha256::new().chain_update(self.0).chain_update(purpose).finalize().into())
    }

    /// An independent secret key for one purpose.
    pub(crate) fn secret(&self, purpose: &str) -> [u8; 32] {
        self.derive(purpose).0
    }

    /// An independent hash key for one purpose.
    pub(crate) fn salt(&self, purpose: &str) -> Salt {
        let mut key = [0; 16];
        key.copy_from_slice(&self.derive(purpose).0[..16]);
        Salt(key)
    }
}

impl fmt::Debug for Seed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Seed(..)")
    }
}

/// A SipHash key.
#[derive(Clone, Copy)]
pub(crate) struct Salt([u8; 16]);

impl Salt {
    /// Hashes a number and some bytes, with the same result on every platform. `Hash` impls depend
    /// on word size and byte order, so anything that can reach an action goes through here.
    pub(crate) fn mix(&self, number: u64, bytes: &[u8]) -> u64 {
        let mut hasher = self.build_hasher();
        hasher.write(&number.to_le_bytes());
        hasher.write(bytes);
        hasher.finish()
    }

    /// A quicker hash, for keys that no peer can choose freely: the embedder's own, and IDs that
    /// have been checked to be a SHA-256. Looking up any other key adds nothing to a table.
    pub(crate) fn quick(&self) -> QuickSalt {
        QuickSalt::with_seed(self.mix(0, b"quick"))
    }
}

pub(crate) type QuickSalt = foldhash::fast::FixedState;

impl BuildHasher for Salt {
    type Hasher = SipHasher13;

    fn build_hasher(&self) -> SipHasher13 {
        SipHasher13::new_with_key(&self.0)
    }
}

impl fmt::Debug for Salt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Salt(..)")
    }
}

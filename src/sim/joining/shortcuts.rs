//! Spares a run the cryptography of hundreds of thousands of links. No decision
//! changes, and no message's length.

use alloc::boxed::Box;
use alloc::vec::Vec;
use std::sync::Mutex;

use hashbrown::HashMap;
use nostr::key::PublicKey;
use snow::types::{Cipher, Dh, Random};

use crate::link::{Primitives, Proof, RealPrimitives};
use crate::membership::{Advert, AdvertError, ReadAdvert};
use crate::seed::QuickSalt;

type Memo<T> = Mutex<HashMap<Vec<u8>, T, QuickSalt>>;

/// Each signature is checked once for the whole network. X25519 gives way to [`Xor`], and
/// ChaCha20-Poly1305 to [`Plain`].
#[derive(Debug, Default)]
pub(super) struct Shortcuts {
    proofs: Memo<Option<PublicKey>>,
    adverts: Memo<Result<Advert, AdvertError>>,
}

impl Primitives for Shortcuts {
    fn curve(&self) -> Box<dyn Dh> {
        Box::new(Xor([0; 32]))
    }

    fn cipher(&self) -> Box<dyn Cipher> {
        Box::new(Plain([0; 8]))
    }

    fn verify(&self, proof: &Proof, static_key: &[u8]) -> Option<PublicKey> {
        let verify = || RealPrimitives.verify(proof, static_key);
        recall(&self.proofs, &[proof, static_key].concat(), verify)
    }
}

impl ReadAdvert for Shortcuts {
    fn read(&self, json: &[u8]) -> Result<Advert, AdvertError> {
        recall(&self.adverts, json, || Advert::from_json(json))
    }
}

fn recall<T: Clone>(memo: &Memo<T>, input: &[u8], compute: impl FnOnce() -> T) -> T {
    let mut memo = memo.lock().expect("a panic ends the run");
    memo.entry_ref(input).or_insert_with(compute).clone()
}

/// A key agreement that agrees, and hides nothing.
struct Xor([u8; 32]);

impl Dh for Xor {
    fn name(&self) -> &'static str {
        "25519"
    }

    fn pub_len(&self) -> usize {
        self.0.len()
    }

    fn priv_len(&self) -> usize {
        self.0.len()
    }

    fn set(&mut self, secret: &[u8]) {
        self.0.copy_from_slice(secret);
    }

    fn generate(&mut self, random: &mut dyn Random) -> Result<(), snow::Error> {
        random.try_fill_bytes(&mut self.0)
    }

    fn pubkey(&self) -> &[u8] {
        &self.0
    }

    fn privkey(&self) -> &[u8] {
        &self.0
    }

    fn dh(&self, theirs: &[u8], out: &mut [u8]) -> Result<(), snow::Error> {
        for (out, (a, b)) in out.iter_mut().zip(self.0.iter().zip(theirs)) {
            *out = a ^ b;
        }
        Ok(())
    }
}

/// A cipher that hides nothing. Its tag is the start of the key and the nonce, so a message that is
/// out of order or on the wrong link still fails.
struct Plain([u8; 8]);

impl Plain {
    fn tag(&self, nonce: u64) -> [u8; 16] {
        (u128::from(u64::from_le_bytes(self.0)) << 64 | u128::from(nonce)).to_le_bytes()
    }
}

impl Cipher for Plain {
    fn name(&self) -> &'static str {
        "ChaChaPoly"
    }

    fn set(&mut self, key: &[u8; 32]) {
        self.0.copy_from_slice(&key[..8]);
    }

    fn encrypt(&self, nonce: u64, _: &[u8], plain: &[u8], out: &mut [u8]) -> usize {
        let tag = self.tag(nonce);
        out[..plain.len()].copy_from_slice(plain);
        out[plain.len()..][..tag.len()].copy_from_slice(&tag);
        plain.len() + tag.len()
    }

    fn decrypt(
        &self,
        nonce: u64,
        _: &[u8],
        sealed: &[u8],
        out: &mut [u8],
    ) -> Result<usize, snow::Error> {
        let plain = sealed.strip_suffix(&self.tag(nonce)).ok_or(snow::Error::Decrypt)?;
        out[..plain.len()].copy_from_slice(plain);
        Ok(plain.len())
    }
}

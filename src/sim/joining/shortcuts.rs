//! Spares a run the public-key arithmetic of hundreds of thousands of handshakes. No decision
//! changes, and no message's length.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::cell::RefCell;

use hashbrown::HashMap;
use nostr::key::PublicKey;
use snow::types::{Dh, Random};

use crate::link::Primitives;
use crate::membership::{Advert, AdvertError};
use crate::seed::QuickSalt;

type Memo<T> = RefCell<HashMap<Vec<u8>, T, QuickSalt>>;

std::thread_local! {
    static PROOFS: Memo<Option<PublicKey>> = Memo::default();
    static ADVERTS: Memo<Result<Advert, AdvertError>> = Memo::default();
}

/// Each signature is checked once for the whole network, and X25519 gives way to [`Xor`].
pub(super) const PRIMITIVES: Primitives = Primitives {
    curve: || Box::new(Xor([0; 32])),
    verify: |proof, static_key| {
        let verify = || (Primitives::REAL.verify)(proof, static_key);
        PROOFS.with(|memo| recall(memo, &[proof, static_key].concat(), verify))
    },
};

pub(super) fn read_advert(json: &[u8]) -> Result<Advert, AdvertError> {
    ADVERTS.with(|memo| recall(memo, json, || Advert::from_json(json)))
}

pub(super) fn forget() {
    PROOFS.take();
    ADVERTS.take();
}

fn recall<T: Clone>(memo: &Memo<T>, input: &[u8], compute: impl FnOnce() -> T) -> T {
    memo.borrow_mut().entry_ref(input).or_insert_with(compute).clone()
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
        out.iter_mut().zip(self.0.iter().zip(theirs)).for_each(|(out, (a, b))| *out = a ^ b);
        Ok(())
    }
}

//! Binds a Noise static key to a Nostr key.

use nostr::key::{PublicKey, SecretKey};
use secp256k1::{Keypair, Secp256k1};
use sha2::{Digest, Sha256};

use crate::event::schnorr_holds;

/// A Nostr key, and its signature of a Noise static key.
pub(crate) type Proof = [u8; 96];

/// BIP-340's tagged hash. What it hashes starts with the tag's hash, and what an event's ID hashes
/// starts with `[0,`, so no proof is the signature of an event, nor the other way round.
fn digest(static_key: &[u8]) -> [u8; 32] {
    let tag = Sha256::digest("nostr-sansio/link/static-key");
    Sha256::new().chain_update(tag).chain_update(tag).chain_update(static_key).finalize().into()
}

pub(super) fn prove(key: &SecretKey, static_key: &[u8]) -> Proof {
    let context = Secp256k1::signing_only();
    let mut keys = Keypair::from_secret_key(&context, key);
    let signature = context.sign_schnorr_no_aux_rand(&digest(static_key), &keys);
    let mut proof = [0; 96];
    proof[..32].copy_from_slice(&keys.x_only_public_key().0.serialize());
    proof[32..].copy_from_slice(&signature.to_byte_array());
    keys.non_secure_erase();
    proof
}

/// The Nostr key that has signed `static_key`, if the proof holds.
pub(crate) fn verify(proof: &Proof, static_key: &[u8]) -> Option<PublicKey> {
    let (key, signature) = proof.split_first_chunk::<32>()?;
    let holds = schnorr_holds(key, &digest(static_key), signature.try_into().ok()?);
    holds.then(|| PublicKey::from_byte_array(*key))
}

//! The other end is the `noise-protocol` crate, and what `docs/wire-formats.md` says of the format.

use noise_protocol::patterns::noise_xx;
use noise_protocol::{DH, HandshakeState};
use noise_rust_crypto::{ChaCha20Poly1305, Sha256 as NoiseSha256, X25519};
use nostr_sansio::LinkId;
use nostr_sansio::link::{Channel, Input, Reason};
use secp256k1::schnorr::Signature;
use sha2::{Digest, Sha256};

use crate::link::{End, LINK};
use common::{SECP, keypair, public_key};

type Noise = HandshakeState<X25519, ChaCha20Poly1305, NoiseSha256>;

fn greeting() -> Vec<u8> {
    [b"NSIO\x01", &Sha256::digest("nostr")[..8]].concat()
}

fn signed_hash(static_key: &[u8]) -> [u8; 32] {
    let tag = Sha256::digest("nostr-sansio/link/static-key");
    assert!(!tag.starts_with(b"["), "it could be the start of an event");
    Sha256::digest([&tag, &tag, static_key].concat()).into()
}

/// Its side of a handshake, and a proof that names key 2 and is signed by `signer`.
fn theirs(is_dialler: bool, prologue: &[u8], signer: u64) -> (Noise, Vec<u8>) {
    let key = X25519::genkey();
    let signature =
        SECP.sign_schnorr_no_aux_rand(&signed_hash(&X25519::pubkey(&key)), &keypair(signer));
    let proof = [&public_key(2).to_bytes()[..], &signature.to_byte_array()].concat();
    (Noise::new(noise_xx(), is_dialler, prologue, Some(key), None, None, None), proof)
}

fn framed(message: Vec<u8>) -> Vec<u8> {
    [&(message.len() as u16).to_be_bytes(), &message[..]].concat()
}

fn unframed(ours: &mut End) -> Vec<u8> {
    let written = ours.take();
    let message = written.strip_prefix(&greeting()[..]).unwrap_or(&written);
    assert_eq!(framed(message[2..].to_vec()), message);
    message[2..].to_vec()
}

fn check_our_proof(noise: &mut Noise, ours: &mut End) {
    let proof = noise.read_message_vec(&unframed(ours)).unwrap();
    assert_eq!(proof[..32], public_key(1).to_bytes());
    let (signature, hash) =
        (Signature::from_slice(&proof[32..]), signed_hash(&noise.get_rs().unwrap()));
    SECP.verify_schnorr(&signature.unwrap(), &hash, &keypair(1).x_only_public_key().0).unwrap();
}

fn they_dial(signer: u64) -> (End, Noise) {
    let (mut ours, (mut noise, proof)) = (End::new(1), theirs(true, b"NSIO\x01nostr", signer));
    ours.tell(Input::Accepted { link: LINK, origin: 0 });
    assert_eq!(ours.take(), greeting());
    ours.read([greeting(), framed(noise.write_message_vec(&[]).unwrap())].concat());
    check_our_proof(&mut noise, &mut ours);
    ours.read(framed(noise.write_message_vec(&proof).unwrap()));
    (ours, noise)
}

fn we_dial(prologue: &[u8], signer: u64) -> (End, Noise) {
    let (mut ours, (mut noise, proof)) = (End::new(1), theirs(false, prologue, signer));
    ours.tell(Input::Connected { link: LinkId(1), key: public_key(2) });
    assert_eq!(noise.read_message_vec(&unframed(&mut ours)).unwrap(), b"");
    ours.read([greeting(), framed(noise.write_message_vec(&proof).unwrap())].concat());
    (ours, noise)
}

#[test]
fn it_shakes_hands_and_talks_in_either_role() {
    for they_dialled in [true, false] {
        let (mut ours, mut noise) =
            if they_dialled { they_dial(2) } else { we_dial(b"NSIO\x01nostr", 2) };
        if !they_dialled {
            check_our_proof(&mut noise, &mut ours);
        }
        assert!(noise.completed() && ours.peers.len() == 1);
        let (first, second) = noise.get_ciphers();
        let (mut sealing, mut opening) =
            if they_dialled { (first, second) } else { (second, first) };

        for plain in [&b"\x00"[..], b"\x01mesh", b"\x7ffrom a later release", b"\x02membership"] {
            ours.read(framed(sealing.encrypt_vec(plain)));
        }
        let expected = [(Channel::Mesh, "mesh".into()), (Channel::Membership, "membership".into())];
        assert_eq!(ours.received, expected);
        for _ in 0..3 {
            ours.send("reply");
            assert_eq!(opening.decrypt_vec(&unframed(&mut ours)).unwrap(), b"\x01reply");
        }
        assert_eq!(ours.reason(), None);
    }
}

#[test]
fn naming_a_key_without_its_signature_fails_in_either_role() {
    for (ours, _) in [they_dial(3), we_dial(b"NSIO\x01nostr", 3)] {
        assert_eq!((ours.reason(), ours.peers.len()), (Some(Reason::BadProof), 0));
    }
}

#[test]
fn a_forged_greeting_does_not_join_two_networks() {
    assert_eq!(we_dial(b"NSIO\x01other", 2).0.reason(), Some(Reason::Tampered));
}

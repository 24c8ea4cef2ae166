//! The small parsers: of what people paste, what an operator sends, and what a relay or a guard stores.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use bech32::{Bech32, Hrp};
use nostr_sansio::database::{read_line, write_line};
use nostr_sansio::membership::{Contact, NamedContact};
use nostr_sansio::moderation::{Call, Change, Moderation, Reply};
use nostr_sansio::nostr::nips::nip19::ToBech32;
use nostr_sansio::pasted::{self, Pointer};
use nostr_sansio::replay::{CommunityId, LogWrite, MountPath, Origin, SeenLog, Tenant};

use super::events::signed_again;
use super::json::assert_fit_to_log;
use crate::at_ms;

/// Every parser gets the same bytes.
pub fn text(data: &[u8]) {
    call(data);
    decision(data);
    seen_set(data);
    for line in signed_again(data).iter().map(String::as_bytes).chain([data]) {
        export_line(line);
    }
    // With a checksum, so that the fuzzer gets past it.
    for prefix in ["npub", "nprofile", "nevent", "naddr"] {
        if let Ok(text) = bech32::encode::<Bech32>(Hrp::parse(prefix).unwrap(), data) {
            paste(&text);
        }
    }
    let Ok(text) = str::from_utf8(data) else { return };
    paste(text);
    reads_back::<Contact>(text);
    reads_back::<CommunityId>(text);
    reads_back::<Origin>(text);
    reads_back::<MountPath>(text);
    if let Ok(NamedContact { key, address, .. }) = text.parse().map_err(assert_fit_to_log) {
        let again: NamedContact = format!("{}@{address}", key.to_hex()).parse().unwrap();
        assert_eq!((again.key, again.address), (key, address));
    }
    let tenant = |url: &str| Tenant::at("acme".parse().unwrap(), url);
    if let Ok(first) = tenant(text).map_err(assert_fit_to_log) {
        assert_eq!(tenant(&format!("{}{}", first.origin, first.mount)), Ok(first));
    }
}

fn reads_back<T: FromStr<Err: Display> + Display + PartialEq + Debug>(text: &str) {
    if let Ok(value) = text.parse::<T>().map_err(assert_fit_to_log) {
        assert_eq!(value.to_string().parse().ok(), Some(value));
    }
}

fn paste(text: &str) {
    _ = pasted::secret_key(text).map_err(assert_fit_to_log);
    let pointer = text.parse::<Pointer>().map_err(assert_fit_to_log).ok();
    let shouted = format!(" {}\r\n", text.to_ascii_uppercase());
    assert_eq!(shouted.parse().ok(), pointer);
    if let Ok(profile) = pasted::profile(text).map_err(assert_fit_to_log) {
        let npub = profile.public_key.to_bech32().unwrap();
        assert_eq!(pasted::profile(&npub).unwrap().public_key, profile.public_key);
        assert!(pointer.is_some(), "a key stands for its profile");
    }
}

fn call(body: &[u8]) {
    let Ok(call) = Call::parse(body).map_err(assert_fit_to_log) else { return };
    match call.reply(&Moderation::default()) {
        Reply::Now(body) => {
            let body: serde_json::Value = serde_json::from_str(&body).unwrap();
            assert_ne!(body["result"].is_null(), body["error"].is_null());
        }
        Reply::AfterStoring(changes) => {
            for change in changes {
                assert_is_storable(change);
            }
        }
    }
}

fn decision(record: &[u8]) {
    if let Ok(change) = Change::from_record(record).map_err(assert_fit_to_log) {
        assert_is_storable(change);
    }
}

fn assert_is_storable(change: Change) {
    let subject = change.subject();
    assert!(subject.is_ascii() && subject.len() <= 80, "{subject}");
    assert_eq!(Change::from_record(change.to_record().as_bytes()), Ok(change));
}

fn export_line(line: &[u8]) {
    let Ok((event, mark)) = read_line(line).map_err(assert_fit_to_log) else { return };
    let (again, its_mark) = read_line(write_line(&event, mark).as_bytes()).unwrap();
    assert_eq!((again, its_mark.is_confined), (event, mark.is_confined));
}

fn seen_set(file: &[u8]) {
    let load = |file: &[u8]| SeenLog::load(file, 8, at_ms(0).unix);
    let Ok(mut log) = load(file).map_err(assert_fit_to_log) else { return };
    if log.loss().is_some() {
        assert!(log.remembers_since() >= at_ms(0).unix, "a damaged file vouches for the past");
    }
    if let Some(LogWrite::Replace(mended)) = log.next_write() {
        let again = load(&mended).unwrap();
        assert_eq!((again.loss(), again.remembers_since()), (None, log.remembers_since()));
    }
}

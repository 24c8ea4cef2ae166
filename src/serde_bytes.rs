//! `#[serde(with)]` for record bytes, so that a serialised input stays readable: text is a string,
//! and anything else is `{"base64":"…"}`. Formats that are not for reading take the bytes as they are.

use alloc::borrow::Cow;
use alloc::string::String;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Readable<'a> {
    Text(Cow<'a, str>),
    Binary { base64: String },
}

pub(crate) fn serialize<S: Serializer>(bytes: &Bytes, serializer: S) -> Result<S::Ok, S::Error> {
    if !serializer.is_human_readable() {
        return bytes.serialize(serializer);
    }
    match core::str::from_utf8(bytes) {
        Ok(text) => Readable::Text(text.into()),
        Err(_) => Readable::Binary { base64: BASE64_STANDARD.encode(bytes) },
    }
    .serialize(serializer)
}

pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Bytes, D::Error> {
    if !deserializer.is_human_readable() {
        return Bytes::deserialize(deserializer);
    }
    match Readable::deserialize(deserializer)? {
        Readable::Text(text) => Ok(text.into_owned().into()),
        Readable::Binary { base64 } => {
            BASE64_STANDARD.decode(base64).map(Bytes::from).map_err(de::Error::custom)
        }
    }
}

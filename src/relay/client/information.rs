//! The limits in a relay's NIP-11 document.

use serde_json::{Map, Value};

use super::config::Limits;
use crate::error::Excerpt;

const MAX_BYTES: usize = 256 << 10;

/// A limit that is zero or no whole number is taken as unstated, and spoils no other.
pub(super) fn stated_limits(document: &[u8]) -> Result<Limits, Excerpt> {
    if document.len() > MAX_BYTES {
        return Err(Excerpt::new(format_args!("it is over {MAX_BYTES} bytes")));
    }
    let document: Map<_, _> = serde_json::from_slice(document).map_err(Excerpt::new)?;
    let limit = |name| {
        let number = document.get("limitation")?.get(name).and_then(Value::as_u64)?;
        usize::try_from(number).ok().filter(|number| *number > 0)
    };
    Ok(Limits {
        max_message_bytes: limit("max_message_length"),
        max_subscriptions: limit("max_subscriptions"),
        max_filters: limit("max_filters"),
        max_limit: limit("max_limit"),
        messages_per_minute: None,
    })
}

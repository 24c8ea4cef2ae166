//! Writes the timeline as one page that loads nothing.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::story;
use nostr_sansio_tokio::create_private;
use step::timeline::Timeline;

/// The `Data` type of `page.js`.
#[derive(Serialize)]
struct Data<'a> {
    #[serde(flatten)]
    timeline: &'a Timeline,
    stories: BTreeMap<&'a str, Vec<String>>,
}

pub fn write(timeline: &Timeline, path: &Path) -> Result<()> {
    // A browser hashes a script after it has turned CRLF into LF.
    let [style, script] =
        [include_str!("page.css"), include_str!("page.js")].map(|text| text.replace('\r', ""));
    let [style_hash, script_hash] =
        [&style, &script].map(|text| BASE64_STANDARD.encode(Sha256::digest(text)));
    // Without a `<`, nothing in the data can end its element. The policy is a second defence.
    let data = Data { timeline, stories: story::summaries(timeline) };
    let data = serde_json::to_string(&data)?.replace('<', r"\u003c");
    let page = format!(
        include_str!("page.html"),
        style = style,
        style_hash = style_hash,
        script = script,
        script_hash = script_hash,
        data = data,
    );
    Ok(create_private(path)?.write_all(page.as_bytes())?)
}

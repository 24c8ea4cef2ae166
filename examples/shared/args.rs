//! Values on the command line.

use std::ffi::OsStr;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use anyhow::anyhow;
use clap::builder::TypedValueParser;
use clap::error::ErrorKind;
use clap::{Arg, Command, Error};
use nostr_sansio::filter::parse_filter;
use nostr_sansio::nostr::nips::nip19::Nip19Profile;
use nostr_sansio::{Filter, RelayUrl, pasted};

/// Reads a relay's URL. Its error does not repeat the URL, which may hold a password.
#[derive(Clone, Copy, Debug)]
pub struct RelayUrlParser;

impl TypedValueParser for RelayUrlParser {
    type Value = RelayUrl;

    fn parse_ref(
        &self,
        command: &Command,
        arg: Option<&Arg>,
        value: &OsStr,
    ) -> Result<RelayUrl, Error> {
        RelayUrl::parse(&value.to_string_lossy()).map_err(|error| invalid(command, arg, error))
    }
}

/// Reads someone's key as people paste it. Its error does not repeat the text, which may be a secret key.
#[derive(Clone, Copy, Debug)]
pub struct ProfileParser;

impl TypedValueParser for ProfileParser {
    type Value = Nip19Profile;

    fn parse_ref(
        &self,
        command: &Command,
        arg: Option<&Arg>,
        value: &OsStr,
    ) -> Result<Nip19Profile, Error> {
        let profile = pasted::profile(&value.to_string_lossy())
            .map_err(|error| invalid(command, arg, error))?;
        profile
            .public_key
            .xonly()
            .map_err(|_| invalid(command, arg, "it is nobody's public key"))?;
        Ok(profile)
    }
}

/// Reads the name of a key's file. It refuses the key itself, which errors would repeat as a name.
#[derive(Clone, Copy, Debug)]
pub struct KeyFileParser;

impl TypedValueParser for KeyFileParser {
    type Value = PathBuf;

    fn parse_ref(
        &self,
        command: &Command,
        arg: Option<&Arg>,
        value: &OsStr,
    ) -> Result<PathBuf, Error> {
        let is_key = pasted::secret_key(&value.to_string_lossy()).is_ok();
        if is_key && !Path::new(value).exists() {
            return Err(invalid(
                command,
                arg,
                "it is a key, and not the name of a file that holds one",
            ));
        }
        Ok(value.into())
    }
}

fn invalid(command: &Command, arg: Option<&Arg>, why: impl Display) -> Error {
    let name = arg.map(ToString::to_string).unwrap_or_default();
    command.clone().error(ErrorKind::ValueValidation, format!("invalid value for '{name}': {why}"))
}

/// Reads a NIP-01 filter, whose `#p` and `#e` may hold keys and IDs as people paste them.
pub fn filter(json: &str) -> anyhow::Result<Filter> {
    let mut filter = parse_filter(json)?;
    pasted::spell_in_hex(&mut filter).map_err(|error| anyhow!("a value of #p or #e is {error}"))?;
    Ok(filter)
}

/// Reads a listening address. A port alone means loopback.
pub fn listen_address(text: &str) -> Result<String, std::convert::Infallible> {
    let port = text.strip_prefix(':').unwrap_or(text).parse::<u16>();
    Ok(port.map_or_else(|_| text.to_owned(), |port| format!("127.0.0.1:{port}")))
}

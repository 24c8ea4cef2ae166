//! Values on the command line.

/// Reads a listening address. A port alone means loopback.
pub fn listen_address(text: &str) -> Result<String, std::convert::Infallible> {
    let port = text.strip_prefix(':').unwrap_or(text).parse::<u16>();
    Ok(port.map_or_else(|_| text.to_owned(), |port| format!("127.0.0.1:{port}")))
}

//! The one HTTP request that starts a connection: a WebSocket handshake, or a call for NIP-11.

use nostr_sansio::provider::Config;
use nostr_sansio::relay::server::Server;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::handshake::machine::TryParse;
use tokio_tungstenite::tungstenite::handshake::server::{Request, create_response, write_response};

const MAX_HEAD_BYTES: usize = 16 << 10;

/// The relay information document (NIP-11).
pub fn document(config: &Config) -> String {
    let mut limitation = config.server.clone().unwrap_or_default().limitation();
    if let Some(mesh) = &config.mesh {
        let longest = mesh.max_event_bytes + r#"["EVENT",]"#.len();
        limitation.max_message_length = limitation.max_message_length.min(longest);
    }
    let mut nips = [Server::SUPPORTED_NIPS, &[9, 11]].concat();
    nips.sort_unstable();
    let document = json!({
        "name": "nostr-sansio gateway",
        "version": env!("CARGO_PKG_VERSION"),
        "supported_nips": nips,
        "limitation": limitation,
    });
    document.to_string()
}

/// Answers the request. If that opens a WebSocket, returns what has been read of it already.
pub async fn answer(stream: &mut TcpStream, document: &str) -> Option<Vec<u8>> {
    let mut head = Vec::with_capacity(1_024);
    let (status, body) = loop {
        if stream.read_buf(&mut head).await.ok()? == 0 {
            return None;
        }
        match Request::try_parse(&head) {
            Ok(None) if head.len() < MAX_HEAD_BYTES => {}
            Ok(None) => break ("431 Request Header Fields Too Large", ""),
            Ok(Some((length, request))) if request.headers().contains_key("upgrade") => {
                let Ok(response) = create_response(&request) else { break ("400 Bad Request", "") };
                let mut bytes = Vec::new();
                write_response(&mut bytes, &response).ok()?;
                stream.write_all(&bytes).await.ok()?;
                return Some(head.split_off(length));
            }
            Ok(Some(_)) => break ("200 OK", document),
            Err(_) if head.starts_with(b"OPTIONS ") => break ("200 OK", ""),
            Err(_) => break ("400 Bad Request", ""),
        }
    };
    let response = format!(
        "HTTP/1.1 {status}\r\n\
         Content-Type: application/nostr+json\r\n\
         Content-Length: {}\r\n\
         Access-Control-Allow-Origin: *\r\n\
         Access-Control-Allow-Headers: *\r\n\
         Access-Control-Allow-Methods: GET, OPTIONS\r\n\
         Connection: close\r\n\r\n{body}",
        body.len()
    );
    stream.write_all(response.as_bytes()).await.ok()?;
    None
}

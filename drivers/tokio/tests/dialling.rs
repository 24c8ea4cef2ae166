//! How relays and peers are reached: TLS, proxies, logins and redirects. All of it stays on loopback.

use std::net::SocketAddr;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nostr::prelude::*;
use nostr_sansio_tokio::{Builder, Joining, Node, StartError};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::{ServerConfig, crypto};

const ANY_PORT: &str = "127.0.0.1:0";
/// No resolver knows it, and only the proxies here are asked for it.
const NAME: &str = "relay.example.test";
/// For `alice` and `open sesame`.
const BASIC: &str = "Basic YWxpY2U6b3BlbiBzZXNhbWU=";

type Log = Arc<Mutex<Vec<String>>>;

fn has(log: &Log, text: &str) -> bool {
    log.lock().unwrap().iter().any(|line| line.contains(text))
}

/// A relay with one note, and its address.
async fn relay() -> (Node, SocketAddr) {
    let relay = Node::builder().serve(ANY_PORT).listen(ANY_PORT).start().await.unwrap();
    let note = EventBuilder::new(Kind::TextNote, "hello").finalize(&Keys::generate()).unwrap();
    _ = relay.publish(note).await;
    let address = relay.server_address().unwrap();
    (relay, address)
}

async fn reads_the_note(builder: Builder) -> bool {
    let report = builder.start().await.unwrap().query([Filter::new()]).await.unwrap();
    !report.events.is_empty()
}

async fn listen<F>(serve: impl Fn(TcpStream, Log) -> F + Send + 'static) -> (SocketAddr, Log)
where
    F: Future<Output = std::io::Result<()>> + Send + 'static,
{
    let (listener, log) = (TcpListener::bind(ANY_PORT).await.unwrap(), Log::default());
    let result = (listener.local_addr().unwrap(), log.clone());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(serve(stream, log.clone()));
        }
    });
    result
}

async fn read_head(stream: &mut TcpStream, log: &Log) -> std::io::Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(stream.read_u8().await?.into());
    }
    log.lock().unwrap().push(head.clone());
    Ok(head)
}

/// Sends a proxy's answer in one write with whatever the far end says first.
async fn join(mut near: TcpStream, answer: &[u8], to: SocketAddr) -> std::io::Result<()> {
    let (mut far, mut bytes) = (TcpStream::connect(to).await?, answer.to_vec());
    _ = tokio::time::timeout(Duration::from_millis(100), far.read_buf(&mut bytes)).await;
    near.write_all(&bytes).await?;
    copy_bidirectional(&mut near, &mut far).await.map(drop)
}

/// It leads to one address, whatever it is asked for.
async fn http_proxy(to: SocketAddr) -> (SocketAddr, Log) {
    listen(move |mut stream, log| async move {
        read_head(&mut stream, &log).await?;
        join(stream, b"HTTP/1.1 200 OK\r\n\r\n", to).await
    })
    .await
}

/// Likewise. It takes only names.
async fn socks_proxy(to: SocketAddr) -> (SocketAddr, Log) {
    listen(move |mut stream, log| async move {
        stream.read_exact(&mut [0; 3]).await?;
        stream.write_all(&[5, 0]).await?;
        let mut head = [0; 5];
        stream.read_exact(&mut head).await?;
        assert_eq!(head[..4], [5, 1, 0, 3]);
        let mut name = vec![0; head[4].into()];
        stream.read_exact(&mut name).await?;
        let port = stream.read_u16().await?;
        log.lock().unwrap().push(format!("{}:{port}", String::from_utf8_lossy(&name)));
        join(stream, &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0], to).await
    })
    .await
}

/// Notes each request, and passes it on unless its path is one that has moved.
async fn front(to: SocketAddr, moved: Vec<(&'static str, String)>) -> (SocketAddr, Log) {
    listen(move |mut stream, log| {
        let moved = moved.clone();
        async move {
            let head = read_head(&mut stream, &log).await?;
            if let Some((_, location)) =
                moved.iter().find(|(path, _)| head.starts_with(&format!("GET {path} ")))
            {
                let answer = format!(
                    "HTTP/1.1 308 Moved\r\nLocation: {location}\r\nContent-Length: 0\r\n\r\n"
                );
                return stream.write_all(answer.as_bytes()).await;
            }
            let mut far = TcpStream::connect(to).await?;
            // The relay is at its root.
            far.write_all(head.replacen("GET /new ", "GET / ", 1).as_bytes()).await?;
            copy_bidirectional(&mut stream, &mut far).await.map(drop)
        }
    })
    .await
}

/// Returns its address, and the certificate of a new authority that vouches for it as these names.
async fn tls_front(to: SocketAddr, names: &[&str]) -> (SocketAddr, String) {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let (names, key) =
        (Vec::from_iter(names.iter().map(|name| name.to_string())), KeyPair::generate().unwrap());
    let certificate = CertificateParams::new(names).unwrap().signed_by(&key, &authority).unwrap();
    #[allow(deprecated, reason = "it is the provider that the crate has")]
    let config = ServerConfig::builder_with_provider(Arc::new(crypto::ring::default_provider()));
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = config
        .with_single_cert(vec![certificate.der().clone()], key.serialize_der().try_into().unwrap());
    let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));
    let (address, _) = listen(move |stream, _| {
        let accepting = acceptor.accept(stream);
        async move {
            copy_bidirectional(&mut accepting.await?, &mut TcpStream::connect(to).await?)
                .await
                .map(drop)
        }
    })
    .await;
    (address, authority.pem())
}

/// Runs [`child`] in a process with no other variables than these.
async fn reads_the_note_under(variables: &[(&str, &str)], url: &str) -> bool {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", "the_environment_sets_proxies_and_roots", "--nocapture"]).env_clear();
    command.envs(variables.iter().copied()).env("CHILD_READS", url);
    let output = tokio::task::spawn_blocking(move || command.output()).await.unwrap().unwrap();
    let said = String::from_utf8(output.stdout).unwrap();
    assert!(said.contains("has read: "), "{said}");
    said.contains("has read: true")
}

async fn child(url: &str) {
    println!("has read: {}", reads_the_note(Node::builder().relay(url)).await);
}

#[tokio::test]
async fn wss_takes_only_a_certificate_for_its_name_from_a_root_that_is_trusted() {
    let (_relay, address) = relay().await;
    let (secure, root) = tls_front(address, &["localhost"]).await;
    let at = |host| Node::builder().relay(format!("wss://{host}:{}", secure.port()));
    assert!(reads_the_note(at("localhost").root_certificates(root.clone())).await);
    let from_windows = format!("\u{feff}{}", root.replace('\n', "\r\n"));
    assert!(reads_the_note(at("localhost").root_certificates(from_windows)).await);
    assert!(!reads_the_note(at("localhost")).await);
    assert!(!reads_the_note(at("127.0.0.1").root_certificates(root)).await);
    let started = at("localhost").root_certificates("no certificate").start().await;
    assert!(matches!(started, Err(StartError::Certificates(_))));
}

#[tokio::test]
async fn the_environment_sets_proxies_and_roots() {
    if let Ok(url) = std::env::var("CHILD_READS") {
        return child(&url).await;
    }
    let (_relay, address) = relay().await;
    let (secure, root) = tls_front(address, &[NAME]).await;
    let roots = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&roots, root).unwrap();
    let roots = ("SSL_CERT_FILE", roots.path().to_str().unwrap());
    let [plain, tunnel] =
        [http_proxy(address).await, http_proxy(secure).await].map(|(at, _)| format!("http://{at}"));
    let (socks, log) = socks_proxy(address).await;
    let socks = format!("socks5://{socks}");
    let (ws, wss) = (format!("ws://{NAME}"), format!("wss://{NAME}"));

    assert!(reads_the_note_under(&[("HTTP_PROXY", &plain)], &ws).await);
    assert!(reads_the_note_under(&[("https_proxy", &plain)], &ws).await);
    assert!(
        reads_the_note_under(&[("HTTP_PROXY", &plain), ("HTTPS_PROXY", &tunnel), roots], &wss)
            .await
    );
    assert!(!reads_the_note_under(&[("HTTPS_PROXY", &tunnel)], &wss).await);

    // None of these is to reach the proxy, and an onion's name goes to no resolver.
    let onion = "ws://abcdefghij.onion";
    assert!(!reads_the_note_under(&[("ALL_PROXY", &socks), ("NO_PROXY", ".onion")], onion).await);
    assert!(
        !reads_the_note_under(&[("ALL_PROXY", &socks), ("HTTP_PROXY", "ftp://oops")], onion).await
    );
    assert!(reads_the_note_under(&[("ALL_PROXY", &socks)], &format!("ws://{address}")).await);
    assert!(log.lock().unwrap().is_empty());
    assert!(reads_the_note_under(&[("ALL_PROXY", ""), ("all_proxy", &socks)], onion).await);
    assert!(has(&log, "abcdefghij.onion:80"));
}

#[tokio::test]
async fn a_proxy_carries_relays_their_documents_and_mesh_links_and_gets_its_login() {
    let (relay, address) = relay().await;
    let (front, requests) = front(address, Vec::new()).await;
    let (proxy, log) = http_proxy(front).await;
    let builder = Node::builder().proxy(format!("http://alice:open%20sesame@{proxy}"));
    let node = builder.relay(format!("ws://{NAME}")).start().await.unwrap();
    assert_eq!(node.query([Filter::new()]).await.unwrap().events.len(), 1);
    while !has(&requests, "application/nostr+json") {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    assert!(
        has(&log, &format!("CONNECT {NAME}:80 ")) && has(&log, BASIC) && !has(&requests, BASIC)
    );

    // A peer that subscribes to something speaks first.
    let _feed = relay.subscribe([Filter::new().kind(Kind::Reaction)]);
    let mesh = relay.mesh_address().unwrap();
    for (scheme, (proxy, log)) in
        [("http", http_proxy(mesh).await), ("socks5", socks_proxy(mesh).await)]
    {
        let builder =
            Node::builder().proxy(format!("{scheme}://{proxy}")).peer(format!("{NAME}:7368"));
        let node = builder.start().await.unwrap();
        let reaction = EventBuilder::new(Kind::Reaction, "+").finalize(&Keys::generate()).unwrap();
        node.publish(reaction.clone()).await.unwrap();
        let arrives = async {
            while relay.query([Filter::new().id(reaction.id)]).await.unwrap().events.is_empty() {}
        };
        tokio::time::timeout(Duration::from_secs(20), arrives).await.unwrap();
        assert_eq!(log.lock().unwrap().len(), 1);
        assert!(has(&log, &format!("{NAME}:7368")));
    }
}

#[tokio::test]
async fn a_proxy_is_asked_for_no_private_address_of_a_strangers_and_no_name_to_advertise_is_looked_up()
 {
    let (_relay, address) = relay().await;
    let (proxy, log) = http_proxy(address).await;
    let builder = || Node::builder().proxy(format!("http://{proxy}"));
    for url in ["ws://10.0.0.1", "ws://printer.local.", &format!("ws://{address}")] {
        let listed = builder().relay(url).configure(|it| it.client.relays[0].public_only = true);
        assert!(!reads_the_note(listed).await);
    }
    assert!(log.lock().unwrap().is_empty());
    let joining = Joining::default().advertise(format!("{NAME}:7368"));
    let error = builder().listen(ANY_PORT).joining(joining).start().await.unwrap_err();
    assert!(format!("{error:?}").contains("behind a proxy"), "{error:?}");
    assert!(matches!(
        Node::builder().proxy("socks4://127.0.0.1:1").start().await,
        Err(StartError::Proxy)
    ));
}

#[tokio::test]
async fn a_contacts_name_goes_to_the_proxy_unresolved() {
    let first = Node::builder().joining(Joining::default()).listen(ANY_PORT).start().await.unwrap();
    let contact = first.joined().unwrap().contact().unwrap();
    let named = format!("{}@{NAME}:7368", contact.key.to_bech32().unwrap());
    for (scheme, (proxy, log)) in [
        ("http", http_proxy(contact.address).await),
        ("socks5", socks_proxy(contact.address).await),
    ] {
        let builder = Node::builder().proxy(format!("{scheme}://{proxy}")).join(&named);
        let node = builder.start().await.unwrap();
        let linked = node.joined().unwrap().wait_for_links(1);
        tokio::time::timeout(Duration::from_secs(20), linked).await.unwrap();
        assert!(has(&log, &format!("{NAME}:7368")));
    }
}

#[tokio::test]
async fn a_login_is_sent_to_its_relay_and_is_in_no_trace_name_or_error() {
    let (_relay, address) = relay().await;
    let [(first, at_first), (second, at_second)] =
        [front(address, Vec::new()).await, front(address, Vec::new()).await];
    let url = |at| format!("ws://alice:open%20sesame@{at}");
    let folder = tempfile::tempdir().unwrap();
    let builder = Node::builder().relay(url(first)).trace(folder.path().join("trace"));
    let mut texts = vec![format!("{builder:?}")];
    let node = builder.start().await.unwrap();
    let added = node.add_relay(url(second)).await.unwrap();
    assert!(node.query([Filter::new()]).await.unwrap().is_complete());
    assert!(has(&at_first, BASIC) && has(&at_second, BASIC));
    assert_eq!(node.relay(url(second)), Ok(added));

    texts.push(format!("{node:?} {:?}", node.relay_url(added)));
    let note = EventBuilder::new(Kind::TextNote, "").finalize(&Keys::generate()).unwrap();
    texts.push(format!("{:?}", node.publish_to(note, [url(first)]).await.unwrap_err()));
    texts.push(format!(
        "{:?}",
        node.add_relay(url(first).replace("ws:", "ftp:")).await.unwrap_err()
    ));
    node.shutdown().await;
    texts.push(std::fs::read_to_string(folder.path().join("trace")).unwrap());
    assert!(texts.iter().all(|text| !text.contains("sesame") && !text.contains(BASIC)));
}

#[tokio::test]
async fn a_redirect_is_followed_but_not_downward_inward_for_ever_or_with_the_login() {
    let (_relay, address) = relay().await;
    let (other, at_other) = front(address, Vec::new()).await;
    let moved =
        [("/old", "/new".into()), ("/away", format!("http://{other}/")), ("/loop", "/loop".into())];
    let (first, at_first) = front(address, moved.into()).await;
    let at = |path| Node::builder().relay(format!("ws://alice:open%20sesame@{first}{path}"));
    assert!(!reads_the_note(at("/loop")).await);

    let (secure, root) = tls_front(first, &["localhost"]).await;
    let secure = Node::builder().relay(format!("wss://localhost:{}/away", secure.port()));
    assert!(!reads_the_note(secure.root_certificates(root)).await);
    let (proxy, _) = http_proxy(first).await;
    let public =
        Node::builder().proxy(format!("http://{proxy}")).relay(format!("ws://{NAME}/away"));
    assert!(!reads_the_note(public).await);
    assert!(at_other.lock().unwrap().is_empty());

    assert!(reads_the_note(at("/old")).await);
    assert!(
        at_first
            .lock()
            .unwrap()
            .iter()
            .any(|head| head.starts_with("GET /new ") && head.contains(BASIC))
    );
    assert!(reads_the_note(at("/away")).await);
    assert!(has(&at_other, "Upgrade") && !has(&at_other, BASIC));
}

#[tokio::test]
#[ignore = "needs unshare and ip"]
async fn ipv4_is_used_where_ipv6_drops_every_packet() {
    if std::env::var_os("IN_NAMESPACE").is_some() {
        let (_relay, address) = relay().await;
        let first = tokio::net::lookup_host("both.test:1").await.unwrap().next().unwrap();
        assert!(first.is_ipv6());
        let builder =
            Node::builder().no_proxy().relay(format!("ws://both.test:{}", address.port()));
        return assert!(reads_the_note(builder).await);
    }
    let hosts = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&hosts, "2001:db8::2 both.test\n127.0.0.1 both.test\n").unwrap();
    // The far end of the cable has no address, so it drops what is sent to it.
    let script = r#"mount --bind "$1" /etc/hosts && ip link set lo up &&
        ip link add near type veth peer name far && ip link set near up && ip link set far up &&
        ip address add 2001:db8::1/64 dev near nodad &&
        ip neighbour add 2001:db8::2 lladdr 02:00:00:00:00:02 dev near &&
        exec "$2" --ignored --exact ipv4_is_used_where_ipv6_drops_every_packet"#;
    let mut command = Command::new("unshare");
    command.args(["--net", "--mount", "--map-root-user", "sh", "-c", script, "-"]);
    command.arg(hosts.path()).arg(std::env::current_exe().unwrap()).env("IN_NAMESPACE", "1");
    let output = command.output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
}

#[tokio::test]
async fn a_secure_link_runs_inside_a_websocket_beside_those_on_tcp() {
    let hub = Node::builder().joining(Joining::default()).listen(ANY_PORT).start().await.unwrap();
    let contact = hub.joined().unwrap().contact().unwrap().to_string();
    let by_tcp = Node::builder().join(&contact).start().await.unwrap();
    let by_websocket = Node::builder().join(contact.replace('@', "@ws://")).start().await.unwrap();
    by_websocket.joined().unwrap().wait_for_links(1).await;

    let mut notes = by_tcp.subscribe([Filter::new()]);
    let long = EventBuilder::new(Kind::TextNote, "long".repeat(50_000))
        .finalize(&Keys::generate())
        .unwrap();
    by_websocket.publish(&long).await.unwrap();
    loop {
        if let nostr_sansio_tokio::Update::Event { event, .. } = notes.next().await.unwrap() {
            break assert_eq!(event.id(), long.id);
        }
    }

    let error = Node::builder()
        .join(contact.replace('@', "@ws://alice:sesame@"))
        .start()
        .await
        .unwrap_err();
    assert!(!format!("{error} {error:?}").contains("sesame"));
}

#[tokio::test]
async fn a_strangers_page_cannot_link_through_loopback() {
    let joining = Joining::default().allow_origin("https://App.example.com/");
    let hub = Node::builder().joining(joining).listen(ANY_PORT).start().await.unwrap();
    let address = hub.joined().unwrap().address().unwrap();
    for (origin, status) in [
        ("https://stranger.example.com", b"403"),
        ("https://app.example.com", b"101"),
        ("http://localhost:5173", b"101"),
    ] {
        let mut page = TcpStream::connect(address).await.unwrap();
        let request = format!(
            "GET / HTTP/1.1\r\nHost: {address}\r\nOrigin: {origin}\r\nConnection: Upgrade\r\n\
             Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
             Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
        );
        page.write_all(request.as_bytes()).await.unwrap();
        let mut start = [0; b"HTTP/1.1 200".len()];
        page.read_exact(&mut start).await.unwrap();
        assert!(start.ends_with(status), "{origin}");
    }
}

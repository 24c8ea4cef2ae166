//! Redis as hosting services offer it: over TLS, and with passwords that expire.

use std::io::Write;
use std::path::Path;
use std::process::Command;

use crate::sentinel::sentinel;
use common::pods::*;
use common::tokens::*;

/// A text as editors and shells save it.
fn as_saved(text: &str) -> [Vec<u8>; 4] {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    [text.trim_end().into(), format!("\n{} \n\n", text.trim_end()).into(), windows.into(), utf16]
}

/// Makes `NAME.key` and `NAME.pem`, a certificate for 127.0.0.1 that signs itself. Returns `NAME`.
fn certificate(directory: &Path, name: &str) -> String {
    let arguments = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={name} \
         -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE \
         -keyout {name}.key -out {name}.pem"
    );
    let output = Command::new("openssl").args(arguments.split(' ')).current_dir(directory).output();
    assert!(output.as_ref().unwrap().status.success(), "{output:?}");
    directory.join(name).display().to_string()
}

#[test]
#[ignore = "needs redis-server and openssl; tests/run runs it"]
fn tls_reaches_a_primary_directly_and_through_a_sentinel_and_trusts_no_stranger() {
    let directory = tempfile::tempdir().unwrap();
    let [ours, strangers] = ["ours", "strangers"].map(|name| certificate(directory.path(), name));
    let tls = format!(
        "--tls-port SPARE_PORT --tls-cert-file {ours}.pem --tls-key-file {ours}.key \
         --tls-ca-cert-file {ours}.pem --tls-auth-clients no --tls-replication yes"
    );
    let primary = Redis::start(&tls);
    let sentinel = sentinel(primary.bus_port, "", &tls);
    let over_tls = |to: &Redis, trusted: &str| {
        format!("--redis rediss://127.0.0.1:{} --redis-ca {trusted}.pem", to.bus_port)
    };
    init(&over_tls(&primary, &ours)).unwrap();
    assert_admitted_once(&[
        Pod::start(&format!("{} {PATIENT}", over_tls(&primary, &ours))),
        Pod::start(&format!("{} --sentinel main {PATIENT}", over_tls(&sentinel, &ours))),
    ]);

    let pem = std::fs::read_to_string(format!("{ours}.pem")).unwrap();
    let copy = directory.path().join("copy").display().to_string();
    for bytes in as_saved(&pem) {
        std::fs::write(format!("{copy}.pem"), bytes).unwrap();
        Pod::start(&over_tls(&primary, &copy)).readiness().assert(200, "ready");
    }
    for text in ["", "my notes", &std::fs::read_to_string(format!("{ours}.key")).unwrap()] {
        std::fs::write(format!("{copy}.pem"), text).unwrap();
        let error = init(&over_tls(&primary, &copy)).unwrap_err();
        assert!(error.contains("copy.pem") && error.contains("holds no certificate"), "{error}");
    }

    let mut doubter = Pod::spawn(&over_tls(&primary, &strangers));
    doubter.wait_for("invalid peer certificate");
    assert!(!doubter.wait().success());
}

#[test]
#[ignore = "needs redis-server; tests/run runs it"]
fn a_new_password_logs_open_connections_in_again_and_is_used_for_new_ones() {
    let (redis, file) = (Redis::start(""), tempfile::NamedTempFile::new().unwrap());
    let issue = |password: &str| {
        redis.run(&format!("ACL SETUSER pod on resetpass >{password} ~buzz:* +set +get +info"));
        std::fs::write(&file, format!("{password}\n")).unwrap();
    };
    redis.declare_new();
    issue("first");
    let url = redis.url().replace("//", "//pod@");
    let password = format!("--redis-password-file {}", file.path().display());
    let pod = Pod::start(&format!("--redis {url} {password} {PATIENT}"));
    let used = new_header();
    assert_eq!(pod.get(&used).status, 200);

    issue("second");
    redis.run("CONFIG RESETSTAT");
    wait_until("the pod logs in again", || {
        let commands = redis.query::<redis::InfoDict>("INFO commandstats");
        commands.get::<String>("cmdstat_auth").is_some_and(|it| !it.starts_with("calls=1,"))
    });
    assert_eq!(pod.get(&new_header()).status, 200);
    assert_eq!(Vec::from_iter(pod.process.stderr.try_iter()), [""; 0]);

    // As a service does when a password expires. It is the same Redis, so there is no wait.
    issue("third");
    assert_eq!(redis.query::<u64>("CLIENT KILL USER pod"), 1);
    pod.process.wait_for("Redis is back");
    assert_eq!(pod.get(&new_header()).status, 200);
    pod.get(&used).assert(401, "already used");
}

/// A Redis that has been declared new, and the options for a user whose password is `secret`.
fn with_password_in(path: &Path) -> (Redis, String) {
    let redis = Redis::start("");
    redis.declare_new();
    redis.run("ACL SETUSER pod on >secret ~buzz:* +set +get +info");
    let url = redis.url().replace("//", "//pod@");
    (redis, format!("--redis-password-file {} {PATIENT} --redis {url}", path.display()))
}

#[test]
#[ignore = "needs redis-server; tests/run runs it"]
fn a_password_file_works_however_it_was_saved_or_is_named_with_the_cause() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let (redis, options) = with_password_in(file.path());
    for bytes in as_saved("secret\n") {
        std::fs::write(&file, bytes).unwrap();
        assert_eq!(Pod::start(&options).get(&new_header()).status, 200);
    }
    let sentinel = sentinel(redis.port, "requirepass other", "");
    let of_sentinel = format!(
        "--redis {} --sentinel main --sentinel-password-file {}",
        sentinel.url(),
        file.path().display()
    );
    let of_both = of_sentinel.replace("--sentinel-password", "--redis-password");
    for options in [&options, &format!("{options}/?protocol=resp3"), &of_sentinel, &of_both] {
        for (text, cause) in [
            ("", "is empty"),
            ("\u{feff}\r\n", "is empty"),
            ("pod\nsecret\n", "has several lines"),
            ("wrong\n", "is refused"),
        ] {
            std::fs::write(&file, text).unwrap();
            let mut process = Pod::spawn(options);
            process.wait_for(&format!("{:?} {cause}", file.path()));
            assert!(!process.wait().success());
        }
    }
}

#[test]
#[ignore = "needs redis-server; tests/run runs it"]
fn the_last_password_is_kept_if_its_file_is_emptied_is_removed_or_is_a_pipe() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("password");
    let (redis, options) = with_password_in(&path);
    let assert_reconnects = |pod: &Pod, cause: &str| {
        assert!(pod.process.wait_for("keeping the last password").contains(cause));
        redis.run("CLIENT KILL USER pod");
        pod.process.wait_for("Redis is back");
        assert_eq!(pod.get(&new_header()).status, 200);
    };
    std::fs::write(&path, "secret\n").unwrap();
    let pod = Pod::start(&options);
    std::fs::write(&path, "").unwrap();
    assert_reconnects(&pod, "is empty");
    std::fs::remove_file(&path).unwrap();
    assert_reconnects(&pod, "cannot read");

    std::fs::write(&path, "wrong\n").unwrap();
    pod.process.wait_for("has a password again");
    redis.run("CLIENT KILL USER pod");
    pod.process.wait_for(&format!("{path:?} is refused"));
    drop(pod);

    std::fs::remove_file(&path).unwrap();
    assert!(Command::new("mkfifo").arg(&path).status().unwrap().success());
    for pipe in [path.to_str().unwrap(), "/dev/stdin"] {
        let mut process = Pod::spawn(&options.replace(path.to_str().unwrap(), pipe));
        match pipe {
            "/dev/stdin" => process.stdin().write_all(b"secret\n").unwrap(),
            named => std::fs::write(named, "secret\n").unwrap(),
        }
        process.wait_for("is read only once");
        let pod = Pod::listening(process);
        redis.run("CLIENT KILL USER pod");
        pod.process.wait_for("Redis is back");
        assert_eq!(pod.get(&new_header()).status, 200);
    }
}

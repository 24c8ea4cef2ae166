//! Real Redis servers and `http_auth` processes on loopback, and a small HTTP client.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::sync::Barrier;
use std::time::{Duration, Instant};

use crate::process::{PATIENCE, Process, example};
use crate::tokens::{HOST, new_header};

/// The options that every pod gets.
pub const ACME: [&str; 4] = ["--listen", "127.0.0.1:0", "--tenant", "acme=https://acme.example"];

/// For tests in which no claim should time out, however loaded the machine is.
pub const PATIENT: &str = "--claim-timeout 25";

const CONFIG_FILE: &str = "redis.conf";

pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

pub struct Redis {
    pub port: u16,
    pub bus_port: u16,
    pub process: Process,
    settings: String,
    directory: tempfile::TempDir,
}

impl Redis {
    pub fn start(settings: &str) -> Self {
        Self::start_with("", settings)
    }

    /// `config` is the text of its config file. In `settings`, `SPARE_PORT` stands for `bus_port`.
    pub fn start_with(config: &str, settings: &str) -> Self {
        // Redis cannot pick a port, and another process may take ours before it binds.
        for _ in 0..10 {
            let directory = tempfile::tempdir().unwrap();
            std::fs::write(directory.path().join(CONFIG_FILE), config).unwrap();
            let [port, bus_port] = [(); 2]
                .map(|()| TcpListener::bind("127.0.0.1:0").unwrap())
                .map(|listener| listener.local_addr().unwrap().port());
            let settings = settings.replace("SPARE_PORT", &bus_port.to_string());
            let settings = format!("--port {port} --cluster-port {bus_port} {settings}");
            if let Some(process) = launch(&settings, &directory) {
                return Self { port, bus_port, process, settings, directory };
            }
        }
        panic!("redis-server {settings} does not start");
    }

    pub fn kill(&mut self) {
        self.process.signal("KILL");
        self.process.wait();
    }

    /// Starts a killed server again on the same port, with no keys.
    pub fn restart(&mut self) {
        wait_until("Redis has its port again", || {
            launch(&self.settings, &self.directory).map(|new| self.process = new).is_some()
        });
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// The URL for the ACL user `pod`, whose password is `secret`.
    pub fn pod_url(&self) -> String {
        self.url().replace("//", "//pod:secret@")
    }

    /// Runs `init`, unless an earlier call has done so.
    pub fn declare_new(&self) {
        if let Err(error) = init(&format!("--redis {}", self.url())) {
            assert!(error.contains("in use"), "{error}");
        }
    }

    pub fn uptime(&self) -> u64 {
        self.query::<redis::InfoDict>("INFO").get("uptime_in_seconds").unwrap()
    }

    /// Waits until ACLs have denied this many more commands.
    pub fn wait_for_denials(&self, count: u64) {
        let denials = || {
            let errors = self.query::<redis::InfoDict>("INFO errorstats");
            let denials: String = errors.get("errorstat_NOPERM").unwrap();
            denials.strip_prefix("count=").unwrap().parse::<u64>().unwrap()
        };
        let goal = denials() + count;
        wait_until("more commands are denied", || denials() >= goal);
    }

    pub fn query<T: redis::FromRedisValue>(&self, command: &str) -> T {
        let mut connection = redis::Client::open(self.url()).unwrap().get_connection().unwrap();
        let words = Vec::from_iter(command.split(' '));
        let reply = redis::cmd(words[0]).arg(&words[1..]).query(&mut connection);
        reply.unwrap_or_else(|error| panic!("{command}: {error}"))
    }

    pub fn run(&self, command: &str) {
        self.query(command)
    }

    pub fn wait_for(&self, command: &str, text: &str) {
        wait_until(text, || self.query::<String>(command).contains(text));
    }
}

fn launch(settings: &str, directory: &tempfile::TempDir) -> Option<Process> {
    let mut command = Command::new("redis-server");
    command.arg(CONFIG_FILE).args([
        "--bind",
        "127.0.0.1",
        "--save",
        "",
        "--repl-diskless-sync-delay",
        "0",
    ]);
    let process = Process::spawn(command.args(settings.split_whitespace()).current_dir(directory));
    let mut log = std::iter::from_fn(|| process.stdout.recv_timeout(PATIENCE).ok());
    let is_ready = |line: String| line.contains("Ready to accept") || line.contains("+monitor");
    log.any(is_ready).then_some(process)
}

/// Runs `http_auth init`. The error is what it printed.
pub fn init(options: &str) -> Result<(), String> {
    let output =
        example("http_auth").arg("init").args(options.split_whitespace()).output().unwrap();
    if output.status.success() { Ok(()) } else { Err(String::from_utf8(output.stderr).unwrap()) }
}

/// The option for a file in this directory, which has been declared new.
pub fn new_file(directory: &Path) -> String {
    let option = format!("--seen {}", directory.join("seen").display());
    init(&option).unwrap();
    option
}

/// One `http_auth` process, which serves the community `acme` at [`HOST`].
pub struct Pod {
    pub address: String,
    pub process: Process,
    _directory: Option<tempfile::TempDir>,
}

impl Pod {
    pub fn spawn(options: &str) -> Process {
        Process::spawn(example("http_auth").args(ACME).args(options.split_whitespace()))
    }

    pub fn listening(process: Process) -> Self {
        Self { address: process.wait_for("listening on "), process, _directory: None }
    }

    pub fn start(options: &str) -> Self {
        Self::listening(Self::spawn(options))
    }

    /// A pod on a Redis that has never been used.
    pub fn on(redis: &Redis, options: &str) -> Self {
        redis.declare_new();
        Self::start(&format!("--redis {} {options}", redis.url()))
    }

    /// A pod on a new file. `spawn` gets the option that names it.
    pub fn on_new_file(spawn: impl FnOnce(&str) -> Process) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let pod = Self::listening(spawn(&new_file(directory.path())));
        Self { _directory: Some(directory), ..pod }
    }

    /// A pod that needs no Redis.
    pub fn alone(options: &str) -> Self {
        Self::on_new_file(|seen| Self::spawn(&format!("{seen} {options}")))
    }

    pub fn readiness(&self) -> Reply {
        self.connect().send("GET /readyz", &[], "")
    }

    pub fn connect(&self) -> Client {
        Client::connect(&self.address)
    }

    pub fn get(&self, header: &str) -> Reply {
        self.connect().get(header)
    }

    /// Sends new tokens until one is admitted, and returns that one. Until then each gets a 503.
    pub fn wait_for_service(&self) -> String {
        let mut header = String::new();
        wait_until("a token is admitted", || {
            header = new_header();
            let reply = self.get(&header);
            assert!([200, 503].contains(&reply.status), "{reply:?}");
            reply.status == 200
        });
        header
    }
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    /// In lowercase.
    pub head: String,
    pub body: String,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    #[track_caller]
    pub fn assert(&self, status: u16, text: &str) {
        assert!(self.status == status && self.body.contains(text), "{self:?}");
    }
}

/// One HTTP/1.1 connection, kept alive.
pub struct Client(BufReader<TcpStream>);

impl Client {
    pub fn connect(address: &str) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(BufReader::new(stream))
    }

    pub fn get(&mut self, header: &str) -> Reply {
        self.send("GET /q", &[("Host", HOST), ("Authorization", header)], "")
    }

    pub fn send(&mut self, line: &str, headers: &[(&str, &str)], body: &str) -> Reply {
        let headers = String::from_iter(headers.iter().map(|(k, v)| format!("{k}: {v}\r\n")));
        let length = body.len();
        let request = format!("{line} HTTP/1.1\r\n{headers}Content-Length: {length}\r\n\r\n{body}");
        self.write(request.as_bytes());
        self.reply(!line.starts_with("HEAD "))
    }

    pub fn write(&mut self, bytes: &[u8]) {
        self.0.get_mut().write_all(bytes).unwrap();
    }

    pub fn reply(&mut self, has_body: bool) -> Reply {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(self.0.read_line(&mut head).unwrap(), 0, "the pod hung up");
        }
        let status = head[9..12].parse().unwrap();
        let mut reply = Reply { status, head: head.to_lowercase(), body: String::new() };
        if has_body && status != 100 {
            let length = reply.header("content-length").unwrap().parse().unwrap();
            self.0.by_ref().take(length).read_to_string(&mut reply.body).unwrap();
        }
        reply
    }
}

/// Checks that a token works once across the pods, sent in turn or as 200 copies at once.
pub fn assert_admitted_once(pods: &[Pod; 2]) {
    for round in 0..20 {
        let (header, first, second) = (new_header(), &pods[round % 2], &pods[1 - round % 2]);
        first.get(&header).assert(200, &crate::public_key(1).to_hex());
        second.get(&header).assert(401, "already used");
        first.get(&header).assert(401, "already used");
    }
    let clients = Vec::from_iter((0..200).map(|n| pods[n % 2].connect()));
    let (header, barrier) = (&new_header(), &Barrier::new(clients.len()));
    let statuses: Vec<u16> = std::thread::scope(|scope| {
        let race = |mut client: Client| {
            scope.spawn(move || {
                barrier.wait();
                client.get(header).status
            })
        };
        let racers = Vec::from_iter(clients.into_iter().map(race));
        racers.into_iter().map(|racer| racer.join().unwrap()).collect()
    });
    let count = |status| statuses.iter().filter(|&&other| other == status).count();
    assert_eq!((count(200), count(401)), (1, 199));
}

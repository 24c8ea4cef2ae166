//! A PostgreSQL server of the test's own, on loopback.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use tempfile::TempDir;

use common::process::Process;

/// PostgreSQL does not run as root.
const NOBODY: u32 = 65_534;

pub struct Server {
    process: Option<Process>,
    directory: TempDir,
    is_root: bool,
    port: u16,
    databases: AtomicUsize,
}

/// Debian keeps the programs off the path, in a directory for each version.
fn program(name: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let programs = versions.map(|version| version.path().join("bin").join(name));
    programs.filter(|path| path.exists()).max().unwrap_or(name.into())
}

impl Server {
    pub fn start() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let is_root = directory.path().metadata().unwrap().uid() == 0;
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut server = Self { process: None, directory, is_root, port, databases: 0.into() };
        server.hand_over(server.directory.path());
        let made = server.command("initdb").args(["-NU", "relay", "-A", "trust", "."]).output();
        assert!(made.as_ref().unwrap().status.success(), "{made:?}");
        server.resume();
        server
    }

    pub fn resume(&mut self) {
        let mut command = self.command("postgres");
        command.args(["-D", ".", "-h", "127.0.0.1", "-k", "", "-p", &self.port.to_string()]);
        let process = Process::spawn(command.args(["-c", "lc_messages=C"]));
        process.wait_for("ready to accept connections");
        self.process = Some(process);
    }

    /// Without a checkpoint, so that the next start recovers as from a crash.
    pub fn crash(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.signal("QUIT");
            process.wait();
        }
    }

    /// Writes a file in its directory that only it can read.
    pub fn write(&self, name: &str, text: &str) {
        let path = self.directory.path().join(name);
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, PermissionsExt::from_mode(0o600)).unwrap();
        self.hand_over(&path);
    }

    /// The URL of a new, empty database.
    pub fn database(&self) -> String {
        let name = format!("relay{}", self.databases.fetch_add(1, Ordering::Relaxed));
        sql(&self.url("postgres"), &format!("CREATE DATABASE {name}"));
        self.url(&name)
    }

    fn url(&self, database: &str) -> String {
        format!("postgres://relay@127.0.0.1:{}/{database}", self.port)
    }

    fn hand_over(&self, path: &Path) {
        if self.is_root {
            chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
        }
    }

    fn command(&self, name: &str) -> Command {
        let mut command = Command::new(program(name));
        if self.is_root {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.current_dir(&self.directory).env("LC_ALL", "C");
        command
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.crash();
    }
}

/// Returns the rows, one to a line.
pub fn sql(url: &str, statements: &str) -> String {
    let output = Command::new(program("psql")).args(["-XAtqc", statements, url]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim().into()
}

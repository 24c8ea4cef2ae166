//! Runs the examples and other programs as child processes.

use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::sync::OnceLock;
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

/// Only a test that is failing waits this long, so it can be generous to a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// The top of the checkout, also when the test belongs to a package inside it.
pub fn project_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().find(|d| d.join(".ci").is_dir()).unwrap()
}

/// A command that runs an example, built from the current source.
pub fn example(name: &str) -> Command {
    static DIRECTORY: OnceLock<PathBuf> = OnceLock::new();
    let directory = DIRECTORY.get_or_init(|| {
        let directory = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned();
        // `tests/run` has built them already.
        if std::env::var_os("EXAMPLES_ARE_BUILT").is_none() {
            let mut cargo = Command::new(env!("CARGO"));
            cargo.current_dir(project_root()).args(["build", "-q", "--examples", "--all-features"]);
            cargo.args(directory.ends_with("release").then_some("--release"));
            // What Cargo tells a test about its package would make build scripts run again.
            for (key, _) in std::env::vars() {
                if key.starts_with("CARGO_PKG_") || key.starts_with("CARGO_MANIFEST_") {
                    cargo.env_remove(key);
                }
            }
            assert!(cargo.status().unwrap().success(), "the examples do not build");
        }
        directory.join("examples")
    });
    Command::new(directory.join(name))
}

/// A child process whose output is read line by line. Dropping it kills it.
pub struct Process {
    child: Child,
    pub stdout: Receiver<String>,
    pub stderr: Receiver<String>,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = piped.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let (stdout, stderr) = (child.stdout.take().unwrap(), child.stderr.take().unwrap());
        Self { child, stdout: lines(stdout), stderr: lines(stderr) }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn stdin(&mut self) -> ChildStdin {
        self.child.stdin.take().unwrap()
    }

    /// The next line of standard output.
    pub fn line(&self) -> String {
        self.stdout.recv_timeout(PATIENCE).unwrap_or_else(|error| {
            panic!("no output ({error}); stderr: {:#?}", Vec::from_iter(self.stderr.try_iter()))
        })
    }

    /// Skips standard error up to a line that contains `text`, and returns what follows the text.
    pub fn wait_for(&self, text: &str) -> String {
        let (deadline, mut skipped) = (Instant::now() + PATIENCE, Vec::new());
        loop {
            match self.stderr.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(line) => match line.split_once(text) {
                    Some((_, rest)) => return rest.to_owned(),
                    None => skipped.push(line),
                },
                Err(error) => panic!("no {text:?} on stderr ({error}), only {skipped:#?}"),
            }
        }
    }

    /// Sends a signal by name, such as `INT` or `STOP`.
    pub fn signal(&self, name: &str) {
        let script = format!("kill -{name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
    }

    pub fn wait(&mut self) -> ExitStatus {
        self.child.wait().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn lines(pipe: impl Read + Send + 'static) -> Receiver<String> {
    let (sender, receiver) = channel();
    std::thread::spawn(move || {
        BufReader::new(pipe).lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
    });
    receiver
}

//! What each side does in its own process: it reads a feed until it has every note, and measures itself.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use cpu_time::ProcessTime;

pub struct Job {
    pub mode: String,
    pub database: PathBuf,
    pub relays: Vec<String>,
    /// As hex.
    pub authors: Vec<String>,
    expected: usize,
    seen: HashSet<[u8; 32]>,
    started: Instant,
    seconds_to_first: Option<f64>,
}

impl Job {
    /// The clock starts here, before the database is opened.
    pub fn from_args() -> Result<Self> {
        let args = <[String; 5]>::try_from(Vec::from_iter(std::env::args().skip(1)));
        let [mode, database, expected, relays, authors] = args.ok().context("run `compare`")?;
        let list = |text: String| text.split(',').map(String::from).collect();
        Ok(Self {
            mode,
            database: database.into(),
            relays: list(relays),
            authors: list(authors),
            expected: expected.parse()?,
            seen: HashSet::new(),
            started: Instant::now(),
            seconds_to_first: None,
        })
    }

    /// The application has been handed an event.
    pub fn take(&mut self, id: [u8; 32]) {
        self.seconds_to_first.get_or_insert_with(|| self.started.elapsed().as_secs_f64());
        self.seen.insert(id);
    }

    pub fn has_all(&self) -> bool {
        self.seen.len() == self.expected
    }

    /// Prints seconds of CPU time, peak resident KiB, and seconds to the first event.
    pub fn finish(self) -> Result<()> {
        ensure!(self.has_all(), "{} of {} events", self.seen.len(), self.expected);
        let status = std::fs::read_to_string("/proc/self/status")?;
        let peak = status.split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1);
        let cpu = ProcessTime::now().as_duration().as_secs_f64();
        println!(
            "{cpu} {} {}",
            peak.context("no VmHWM")?,
            self.seconds_to_first.context("no event")?
        );
        Ok(())
    }
}

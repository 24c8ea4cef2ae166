//! Runs the `step` example.

use std::fs;
use std::io::{Seek, Write};
use std::path::Path;

use crate::process::example;

#[derive(Debug, PartialEq)]
pub struct Run {
    pub status: i32,
    pub out: String,
    pub errors: String,
}

impl Run {
    /// The numbers of the steps that were shown, in order.
    pub fn steps(&self) -> Vec<usize> {
        let headings = self.out.lines().filter_map(|line| line.strip_prefix("step "));
        headings.filter_map(|line| line.split_once(" at ")?.0.parse().ok()).collect()
    }

    #[track_caller]
    pub fn assert_shows(&self, texts: &[&str]) {
        for text in texts {
            assert!(self.out.contains(text), "no {text:?} in:\n{}{}", self.out, self.errors);
        }
    }
}

pub fn step(trace: impl AsRef<[u8]>, commands: impl AsRef<[u8]>) -> Run {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, trace).unwrap();
    run(&[file.path()], commands)
}

pub fn run(arguments: &[&Path], commands: impl AsRef<[u8]>) -> Run {
    let mut script = tempfile::tempfile().unwrap();
    script.write_all(commands.as_ref()).and_then(|()| script.rewind()).unwrap();
    let output = example("step").args(arguments).stdin(script).output().unwrap();
    let [out, errors] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    Run { status: output.status.code().unwrap(), out, errors }
}

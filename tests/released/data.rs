//! The files in `data`, which are never written again.

use std::fs;
use std::path::PathBuf;

use nostr_sansio::{EventId, VerifiedEvent};
use serde_json::Value;
use tempfile::TempDir;

use common::process::project_root;

/// A released commit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Release(&'static str);

pub const B811A9D: Release = Release("b811a9d");
pub const B9C5FD8: Release = Release("b9c5fd8");
pub const RELEASES: [Release; 2] = [B811A9D, B9C5FD8];

impl Release {
    pub fn path(self, name: &str) -> PathBuf {
        project_root().join("tests/released/data").join(self.0).join(name)
    }

    pub fn read(self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// A directory with a copy of one file, since opening may change it.
    pub fn copy(self, name: &str) -> TempDir {
        let (directory, file) = (tempfile::tempdir().unwrap(), self.path(name));
        fs::copy(&file, directory.path().join(file.file_name().unwrap())).unwrap();
        directory
    }

    pub fn events(self, name: &str) -> Vec<VerifiedEvent> {
        self.read(name).lines().map(|line| VerifiedEvent::from_json(line).unwrap()).collect()
    }

    /// The events that were published, in order. Four are replaced or deleted by later ones.
    pub fn history(self) -> Vec<VerifiedEvent> {
        self.events("history.jsonl")
    }

    /// What the release then answered to `{}`.
    pub fn served(self) -> Vec<VerifiedEvent> {
        let history = self.history();
        let ids: Vec<EventId> = serde_json::from_str(&self.read("served.json")).unwrap();
        let find = |id| history.iter().find(|event| event.id() == id).unwrap().clone();
        ids.into_iter().map(find).collect()
    }

    pub fn obsolete(self) -> Vec<VerifiedEvent> {
        let (mut events, served) = (self.history(), self.served());
        events.retain(|event| !served.contains(event));
        assert_eq!(events.len(), 4);
        events
    }
}

/// Settings that nothing reads any more. A trace that has one still opens.
const RETIRED: [&str; 1] = ["max_total_sync_items"];

/// Whether `new` says all that `old` does. It may have further members.
pub fn covers(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            let mut current = old.iter().filter(|(key, _)| !RETIRED.contains(&key.as_str()));
            current.all(|(key, old)| new.get(key).is_some_and(|new| covers(new, old)))
        }
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| covers(new, old))
        }
        _ => new == old,
    }
}

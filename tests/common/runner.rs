//! Runs a fuzz target on its corpus, and then on seeded variations of it.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::TestRunner;

fn corpus(target: &str) -> Vec<Vec<u8>> {
    let directory = crate::process::project_root().join("fuzz/corpus").join(target);
    let mut paths: Vec<_> =
        directory.read_dir().unwrap().map(|file| file.unwrap().path()).collect();
    assert!(!paths.is_empty(), "{target} has no corpus");
    paths.sort();
    paths.into_iter().map(|path| std::fs::read(path).unwrap()).collect()
}

/// A sample in which a few short stretches are replaced, mostly by pieces of JSON.
pub fn edited(samples: Vec<Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let tokens = include_str!("../../fuzz/json.dict").lines().filter(|line| line.starts_with('"'));
    let tokens: Vec<String> = tokens.map(|line| serde_json::from_str(line).unwrap()).collect();
    let piece = prop_oneof![select(tokens).prop_map(Vec::from), vec(any::<u8>(), 0..2)];
    let edits = vec((any::<Index>(), 0..2_usize, piece), 1..3);
    (select(samples), edits).prop_map(|(mut bytes, edits)| {
        for (at, length, piece) in edits {
            let at = at.index(bytes.len() + 1);
            bytes.splice(at..bytes.len().min(at + length), piece);
        }
        bytes
    })
}

/// Any bytes are a script for a machine.
pub fn scripts(_: Vec<Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    vec(any::<u8>(), 0..1_200)
}

pub fn run<S>(name: &str, target: fn(&[u8]), cases: u32, variations: fn(Vec<Vec<u8>>) -> S)
where
    S: Strategy<Value = Vec<u8>>,
{
    let samples = corpus(name);
    samples.iter().for_each(|sample| target(sample));
    let test = |bytes: Vec<u8>| {
        target(&bytes);
        Ok(())
    };
    let config = ProptestConfig { max_shrink_iters: 100, ..crate::seeded(cases) };
    TestRunner::new(config).run(&variations(samples), test).unwrap();
}

/// Makes a test of each target of a module `targets`.
#[macro_export]
macro_rules! properties {
    ($($target:ident: $cases:literal $variations:ident,)*) => {$(
        #[test]
        fn $target() {
            let variations = $crate::runner::$variations;
$crate::runner::run(stringify!($target), targets::$target, $cases, variations);
        }
    )*};
}

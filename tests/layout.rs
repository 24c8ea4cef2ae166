//! The layering that `docs/architecture.md` promises.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// A module may name only those in earlier rows. The first row's may also name each other.
const ROWS: [&[&str]; 11] = [
    &["time", "id", "seed", "error", "machine", "json", "scope", "serde_bytes", "internal"],
    &["bounded"],
    &["event", "content", "pasted"],
    &["filter", "sync"],
    &["wire", "moderation"],
    &["mesh", "store", "relay", "replay", "link", "membership", "outbox", "nip65"],
    &["router"],
    &["provider", "overlay", "database"],
    &["net"],
    &["trace", "arbitrary"],
    &["sim"],
];

fn row(module: &str) -> usize {
    let row = ROWS.iter().position(|row| row.contains(&module));
    row.unwrap_or_else(|| panic!("`{module}` is in no row"))
}

/// The code under `path`, without its comments and unit tests.
fn code(path: &Path) -> String {
    if path.is_dir() {
        return path.read_dir().unwrap().map(|entry| code(&entry.unwrap().path())).collect();
    }
    let text = fs::read_to_string(path).unwrap();
    let lines = text.lines().take_while(|line| *line != "#[cfg(test)]");
    lines.filter(|line| !line.trim_start().starts_with("//")).flat_map(|l| [l, "\n"]).collect()
}

/// The first name in each path that starts at the crate's root.
fn modules_named(code: &str) -> Vec<&str> {
    fn word(text: &str) -> &str {
        text.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap()
    }
    let paths = code.split("crate::").skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(group) => group.split(';').next().unwrap().split(',').collect(),
        None => vec![rest],
    });
    paths.map(word).collect()
}

#[test]
fn a_module_imports_only_from_the_rows_above_its_own() {
    let mut imports = 0;
    for entry in Path::new(env!("CARGO_MANIFEST_DIR")).join("src").read_dir().unwrap() {
        let path = entry.unwrap().path();
        let (module, code) = (path.file_stem().unwrap().to_str().unwrap(), code(&path));
        if module == "lib" {
            continue;
        }
        for other in modules_named(&code).into_iter().filter(|other| *other != module) {
            assert!(row(other) < row(module).max(1), "`{module}` imports `{other}`");
            imports += 1;
        }
    }
    assert!(imports > 100, "only {imports} imports were found");
}

/// A module's path from the crate's root.
type Module = Vec<String>;

/// The paths that one file names.
#[derive(Default)]
struct File {
    /// What each `use` brings in, by its name here. A glob is named `*`.
    aliases: Vec<(String, Vec<String>)>,
    /// Those in its code and its private `use`s. To export a name is not to depend on it.
    used: Vec<Vec<String>>,
    words: BTreeSet<String>,
}

/// Turns `a::{b, c::{d as e}}` into `a::b` and `a::c::d as e`.
fn expand(tree: &str) -> Vec<String> {
    let Some((prefix, group)) = tree.split_once('{') else { return vec![tree.trim().into()] };
    let mut depth = 0;
    let branches = group.trim_end().strip_suffix('}').unwrap().split(|c| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        c == ',' && depth == 0
    });
    let leaves = branches.filter(|branch| !branch.trim().is_empty()).flat_map(expand);
    leaves.map(|leaf| format!("{}{leaf}", prefix.trim())).collect()
}

impl File {
    fn parse(code: &str) -> Self {
        let segments = |path: &str| Vec::from_iter(path.split("::").map(String::from));
        let (mut file, mut lines) = (Self::default(), code.lines().map(str::trim));
        while let Some(line) = lines.next() {
            let statement = line.split_once("use ");
            let is_use = |before: &str| {
                ["", "pub "].contains(&before)
                    || before.starts_with("pub(") && before.ends_with(") ")
            };
            let Some((visibility, tree)) = statement.filter(|(before, _)| is_use(before)) else {
                let paths = line.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c));
                file.words.extend(paths.clone().map(String::from));
                file.used.extend(paths.filter(|path| path.contains("::")).map(segments));
                continue;
            };
            let mut tree = tree.to_string();
            while !tree.ends_with(';') {
                tree += lines.next().unwrap();
            }
            for leaf in expand(tree.trim_end_matches(';')) {
                let (path, alias) = leaf.split_once(" as ").unwrap_or((&leaf, ""));
                let path = segments(path.trim_end_matches("::self"));
                let name = if alias.is_empty() { path.last().unwrap() } else { alias };
                file.aliases.push((name.into(), path.clone()));
                file.used.extend(visibility.is_empty().then_some(path));
            }
        }
        // A name that is exported, and used as well.
        let own = file.aliases.iter().filter(|(name, _)| file.words.contains(name));
        file.used.extend(own.map(|(_, path)| path.clone()));
        file
    }
}

struct Crate(BTreeMap<Module, File>);

impl Crate {
    fn read(&mut self, path: &Path, parent: &[String]) {
        let name = path.file_stem().unwrap().to_str().unwrap().to_string();
        let is_parent = ["src", "lib", "mod"].contains(&name.as_str());
        let module = Vec::from_iter(parent.iter().cloned().chain((!is_parent).then_some(name)));
        if path.is_dir() {
            path.read_dir().unwrap().for_each(|entry| self.read(&entry.unwrap().path(), &module));
        } else {
            self.0.insert(module, File::parse(&code(path)));
        }
    }

    /// The file that defines the item at the end of a path, if this crate has it.
    fn resolve(&self, from: &[String], path: &[String]) -> Option<Module> {
        let ((first, rest), file) = (path.split_first()?, self.0.get(from)?);
        let child = [from, &path[..1]].concat();
        let through = |start: &[String], rest: &[String]| {
            let is_local = ["crate", "self", "super"].contains(&start[0].as_str())
                || self.0.contains_key(&[from, &start[..1]].concat());
            is_local.then(|| self.resolve(from, &[start, rest].concat())).flatten()
        };
        match first.as_str() {
            "crate" => self.resolve(&[], rest),
            "self" => self.resolve(from, rest),
            "super" => self.resolve(from.split_last()?.1, rest),
            _ if self.0.contains_key(&child) => self.resolve(&child, rest),
            _ => match file.aliases.iter().find(|(name, _)| name == first) {
                Some((_, target)) => through(target, rest),
                None if file.words.contains(first) || first == "*" => Some(from.to_vec()),
                None => {
                    let mut globs = file.aliases.iter().filter(|(name, _)| name == "*");
                    globs.find_map(|(_, glob)| through(&glob[..glob.len() - 1], path))
                }
            },
        }
    }

    /// Each set of files that import each other, directly or not.
    fn circles(&self) -> BTreeSet<Vec<String>> {
        let imports = |(module, file): (&Module, &File)| {
            let targets = file.used.iter().filter_map(|path| self.resolve(module, path));
            (module.clone(), BTreeSet::from_iter(targets.filter(|target| target != module)))
        };
        let imports: BTreeMap<_, _> = self.0.iter().map(imports).collect();
        let reach = |start| {
            let (mut seen, mut next) = (BTreeSet::new(), vec![start]);
            while let Some(module) = next.pop() {
                next.extend(imports[module].iter().filter(|target| seen.insert(*target)));
            }
            (start, seen)
        };
        let reach: BTreeMap<_, _> = imports.keys().map(reach).collect();
        let circle = |(start, seen): (&&Module, &BTreeSet<&Module>)| {
            let back = seen.iter().filter(|other| reach[*other].contains(start));
            Vec::from_iter(back.map(|module| module.join("/")))
        };
        reach.iter().map(circle).filter(|circle| !circle.is_empty()).collect()
    }
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let mut source = Crate(BTreeMap::new());
    source.read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[]);
    let circles = source.circles();
    assert!(circles.is_empty(), "{circles:#?}");
}

#[test]
fn a_circle_is_found_through_exports_groups_and_inline_paths() {
    let circles = |last: &str| {
        let files = [
            ("", "pub use self::a::A;\npub use self::b::*;"),
            ("a", "use crate::{\nc::{self, Other},\nB as Bee,\n};\npub struct A;"),
            ("b", "pub struct B(super::c::C);"),
            ("c", last),
        ];
        let module = |name: &str| Vec::from_iter((!name.is_empty()).then(|| name.into()));
        Crate(files.map(|(name, code)| (module(name), File::parse(code))).into()).circles()
    };
    assert!(circles("pub struct C;").is_empty());
    assert_eq!(Vec::from_iter(circles("use super::A;\npub struct C;")), [["a", "b", "c"]]);
}

//! Holds the direction of imports that ARCHITECTURE.md gives.

use std::fs;
use std::path::{Path, PathBuf};

/// Each imports only those before it. Up to `cluster` they are pure.
const MODULES: [&str; 17] = [
    "error",
    "text",
    "yaml",
    "files",
    "api",
    "kubelet",
    "workloads",
    "launch",
    "plan",
    "rollout",
    "fleet",
    "cluster",
    "host",
    "apply",
    "agent",
    "controller",
    "cli",
];
const IO_AND_CLOCKS: [&str; 9] = [
    "std::fs",
    "std::env",
    "std::io",
    "std::process",
    "tokio",
    "::now()",
    ".elapsed()",
    "kube::Client",
    "Socket::bind",
];

fn files_in(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_in(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

/// Each file that is not a test, with the place of its module and with its text up to its tests.
fn sources() -> Vec<(String, usize, String)> {
    let paths = files_in(Path::new("src")).into_iter().map(|path| path.to_str().unwrap().replace('\\', "/"));
    let is_a_test =
        |path: &str| ["tests", "testing", "campaign", "proofs", "sequences"].iter().any(|name| path.contains(name));
    let is_the_root = |path: &str| ["src/lib.rs", "src/main.rs"].contains(&path);
    let source = |path: String| {
        let module = path.split(['/', '.']).nth(1).unwrap();
        let place =
            MODULES.iter().position(|known| *known == module).unwrap_or_else(|| panic!("{module} has no place"));
        let text = fs::read_to_string(&path).unwrap();
        let code = text.split("\nmod tests {").next().unwrap().to_owned();
        (path, place, code)
    };
    paths.filter(|path| path.ends_with(".rs") && !is_a_test(path) && !is_the_root(path)).map(source).collect()
}

#[test]
fn imports_point_one_way() {
    let mut wrong = Vec::new();
    for (path, place, code) in sources() {
        for rest in code.split("crate::").skip(1) {
            let paths = rest
                .strip_prefix('{')
                .map_or(vec![rest], |list| list.split(['}', ';']).next().unwrap().split(',').collect());
            let heads = paths.into_iter().filter_map(|it| it.trim_start().split(|c: char| !c.is_alphanumeric()).next());
            wrong
                .extend(heads.filter(|head| MODULES[place + 1..].contains(head)).map(|head| format!("{path}: {head}")));
        }
    }
    assert_eq!(wrong, [""; 0]);
}

#[test]
fn the_pure_modules_do_no_io_and_read_no_clock() {
    let first_with_io = MODULES.iter().position(|module| *module == "cluster").unwrap();
    let pure = sources().into_iter().filter(|(_, place, _)| *place < first_with_io);
    let uses = |(path, _, code): (String, usize, String)| {
        IO_AND_CLOCKS.into_iter().filter(move |name| code.contains(name)).map(move |name| format!("{path}: {name}"))
    };
    assert_eq!(pure.flat_map(uses).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn the_executor_and_the_guard_know_no_kind_of_setting() {
    let names = ["executor", "rollback", "guard", "transaction"].map(|name| format!("src/apply/{name}.rs"));
    let files: Vec<_> = sources().into_iter().filter(|(path, ..)| names.contains(path)).collect();
    assert_eq!(files.len(), names.len());
    for (path, _, code) in files {
        for word in ["Setting::", "plan::mounts", "plan::services", "plan::cloud", "plan::sysctls", "Need::"] {
            assert!(!code.contains(word), "{path}: {word}");
        }
    }
}

//! A fixture is one file: `== PATH` begins a file, `== PATH -> TARGET` is a link, and
//! `== expected.json` is what `inspect` must say of the tree.

pub enum Item {
    File(String),
    Link(String),
}

pub fn names() -> Vec<String> {
    names_in("")
}

pub fn names_in(folder: &str) -> Vec<String> {
    let directory = std::fs::read_dir(format!("{}/tests/fixtures/{folder}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let mut names: Vec<String> = directory
        .filter_map(|entry| Some(entry.ok()?.file_name().to_str()?.strip_suffix(".tree")?.to_owned()))
        .collect();
    names.sort();
    assert!(!names.is_empty());
    names
}

pub fn load(name: &str) -> Vec<(String, Item)> {
    let text = std::fs::read_to_string(format!("{}/tests/fixtures/{name}.tree", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let item = |section: &str| {
        let (head, body) = section.split_once('\n').unwrap_or((section, ""));
        match head.split_once(" -> ") {
            Some((path, target)) => (path.to_owned(), Item::Link(target.to_owned())),
            None => (head.to_owned(), Item::File(format!("{body}\n"))),
        }
    };
    text.trim_end().split("\n== ").skip(1).map(item).collect()
}

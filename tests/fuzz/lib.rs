//! The parsers are private to nodeconfig, so this crate compiles their source for itself.
#![allow(dead_code, unused_imports, unused_macros)]

#[path = "../../src/files/mod.rs"]
mod files;
#[path = "../../src/kubelet"]
mod kubelet {
    pub mod container;
    pub mod drop_ins;
    pub mod fields;
    pub mod flags;
    pub mod launch;
    pub mod values;
    pub mod version;
}
#[path = "../../src/error.rs"]
mod error;
#[path = "../../src/launch"]
mod launch {
    mod launcher;
    pub mod systemd;
    pub use launcher::*;
}
#[path = "../../src/text.rs"]
mod text;

use error::Result;
use files::{Entry, Files, Os, Overlay};
use kubelet::{fields, flags, values};
use launch::Launcher;
use launch::systemd::Systemd;

struct Empty;

impl Files for Empty {
    fn os(&self) -> Os {
        Os::Linux
    }

    fn resolve(&self, path: &str) -> Result<String> {
        Ok(path.to_owned())
    }

    fn read(&self, _: &str) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }

    fn list(&self, _: &str) -> Result<Option<Vec<Entry>>> {
        Ok(None)
    }
}

/// Reads the two files. If they launch a kubelet, an edit must do exactly what it says, or refuse.
pub fn launch(unit: &[u8], environment: &[u8]) {
    const WORD: &str = "--new=a 'b' \"c\" \\d $E %f #g";
    let mut files = Overlay::new(&Empty);
    files.put("/etc/systemd/system/kubelet.service", Some(unit.to_vec())).unwrap();
    files.put("/e", Some(environment.to_vec())).unwrap();
    let words = |files: &Overlay| Some(Systemd.observe(files).ok()??.words());
    let Some(before) = words(&files) else { return };

    let mut edited = files.clone();
    if Systemd.add(&mut edited, WORD, 0, None).is_ok() {
        let mut after = words(&edited).unwrap();
        after.remove(after.iter().position(|word| word == WORD).unwrap());
        assert_eq!(after.len(), before.len());
    }
    if !before.is_empty() && Systemd.remove(&mut files, 0).is_ok() {
        assert_eq!(words(&files).unwrap(), before[1..]);
    }
}

pub fn command_line(text: &str) {
    let line = flags::CommandLine::parse(&text.split('\n').collect::<Vec<_>>());
    for (name, value) in line.values() {
        assert!(line.has(&name, Some(&value)));
        for (path, leaf) in fields::by_flag(&name).and_then(|field| flags::decode(field, &value).ok()).unwrap_or_default() {
            assert!(values::same(&path, &leaf, &leaf));
        }
        let _ = (values::quantity(&value), values::nanoseconds(&value));
    }
}

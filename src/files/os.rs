//! What differs between a Linux and a Windows node's files. Here every path has one form: `C:\k\a` is
//! `/c/k/a`, and a Windows service's registry key is the file `/services/NAME.reg`.

use serde::{Deserialize, Serialize};

use super::join;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Os {
    #[default]
    Linux,
    Windows,
}

impl Os {
    /// The file that a program which runs in `directory` means by `path`.
    pub fn locate(self, directory: &str, path: &str) -> String {
        if self == Self::Linux {
            return join(directory, path);
        }
        let path = path.strip_prefix(r"\\?\").unwrap_or(path).replace('\\', "/");
        match path.split_once(':') {
            Some((drive, rest)) if is_drive(drive) => {
                format!("/{}/{}", drive.to_lowercase(), rest.trim_start_matches('/'))
            }
            _ if path.starts_with("//") => path,
            _ if path.starts_with('/') => format!("{}{path}", directory.get(..2).unwrap_or("/c")),
            _ => join(directory, &path),
        }
    }

    /// The path as the node's own programs write it.
    pub fn native(self, path: &str) -> String {
        let steps = path.trim_start_matches('/');
        match steps.split_once('/').unwrap_or((steps, "")) {
            (drive, rest) if self == Self::Windows && is_drive(drive) => {
                format!(r"{}:\{}", drive.to_uppercase(), rest.replace('/', r"\"))
            }
            _ => path.to_owned(),
        }
    }

    /// Where the journal is.
    pub fn state_directory(self) -> &'static str {
        match self {
            Self::Linux => "/var/lib/nodeconfig",
            Self::Windows => "/c/ProgramData/nodeconfig",
        }
    }

    /// Where the files are that nodeconfig gives the kubelet to read.
    pub fn own_directory(self) -> &'static str {
        match self {
            Self::Linux => "/etc/nodeconfig",
            Self::Windows => self.state_directory(),
        }
    }

    /// Packages or the system own these, or they are made anew at each boot.
    pub(super) fn off_limits(self) -> &'static [&'static str] {
        match self {
            Self::Linux => &["/usr", "/lib", "/lib64", "/nix", "/snap", "/run", "/dev", "/proc", "/sys"],
            Self::Windows => &["/c/windows"],
        }
    }
}

pub fn is_drive(name: &str) -> bool {
    matches!(name.as_bytes(), [letter] if letter.is_ascii_alphabetic())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_windows_path_finds_the_same_file() {
        for path in [r"D:\k\a", "d:/k/a", r"\\?\D:\k\a", "/k/a", r"\k\a", "a"] {
            assert_eq!(Os::Windows.locate("/d/k", path), "/d/k/a", "{path}");
        }
        assert_eq!(Os::Windows.native("/d/k/a"), r"D:\k\a");
    }
}

//! A kubelet's version, and what changed between versions.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result, refusal};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KubeletVersion {
    pub minor: u32,
    text: String,
}

impl FromStr for KubeletVersion {
    type Err = Error;

    /// Takes `1.34`, `v1.34.3-eks-1` or the output of `kubelet --version`.
    fn from_str(text: &str) -> Result<Self> {
        let bare = text.trim().trim_start_matches("Kubernetes ").trim_start_matches('v');
        let plain = bare.len() <= 64 && bare.chars().all(|c| c.is_ascii_graphic());
        bare.strip_prefix("1.")
            .filter(|_| plain)
            .and_then(|rest| rest.split(['.', '-', '+']).next()?.parse().ok())
            .map(|minor| Self { minor, text: bare.to_owned() })
            .ok_or_else(|| refusal!("{text:?} is not a kubelet version; write it like 1.34.3"))
    }
}

impl fmt::Display for KubeletVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl KubeletVersion {
    /// `None` where only the minor version is given, which stands for its latest patch.
    pub fn patch(&self) -> Option<u32> {
        self.text.split(['-', '+']).next()?.split('.').nth(2)?.parse().ok()
    }
}

/// The first minor version where `--config-dir` works without an alpha switch.
pub const CONFIG_DIR_SINCE: u32 = 30;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_read_as_people_and_kubelets_write_them() {
        for text in ["1.34", "v1.34.3", "Kubernetes v1.34.3-eks-1a2b\n", "1.34+k3s1"] {
            assert_eq!(text.parse::<KubeletVersion>().unwrap().minor, 34, "{text}");
        }
        for (text, patch) in [("1.34", None), ("1.34+k3s1.2", None), ("1.34.x", None), ("v1.34.3-gke.7", Some(3))] {
            assert_eq!(text.parse::<KubeletVersion>().unwrap().patch(), patch, "{text}");
        }
        for text in ["", "34", "1.", "2.1", "1.x", "1.34\x1b[2J"] {
            assert!(text.parse::<KubeletVersion>().is_err(), "{text}");
        }
    }
}

//! What a kubelet's requirements are about: from a live node's `/proc` and `/sys`, or else as an image would boot.

use serde::{Deserialize, Serialize};

use crate::files::{self, DEV_NULL, Files, Os};

/// dpkg's status file, on a host with many packages.
const MAX_STATUS_BYTES: u64 = 16 << 20;

/// `None` is what cannot be told.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Host {
    pub has_cgroup_v1: Option<bool>,
    pub has_swap: Option<bool>,
    pub kernel: Option<String>,
    /// As a Node's `containerRuntimeVersion`, such as `containerd://1.6.20`.
    pub runtime: Option<String>,
}

impl Host {
    pub fn read(files: &dyn Files) -> Self {
        if files.os() == Os::Windows {
            return Self::default();
        }
        let tree = Tree(files);
        let status = files.read_up_to("/var/lib/dpkg/status", MAX_STATUS_BYTES).ok().flatten().unwrap_or_default();
        let packages = String::from_utf8_lossy(&status);
        Self {
            has_cgroup_v1: tree.mounts_cgroup_v1().or_else(|| tree.boots_with_cgroup_v1(&packages)),
            has_swap: tree.text("/proc/swaps").map(|swaps| swaps.trim().lines().count() > 1).or_else(|| tree.swaps()),
            kernel: tree.text("/proc/sys/kernel/osrelease").map(|it| it.trim().to_owned()).or_else(|| tree.kernel()),
            runtime: tree.runtime(&packages),
        }
    }
}

struct Tree<'a>(&'a dyn Files);

impl Tree<'_> {
    fn text(&self, path: &str) -> Option<String> {
        Some(String::from_utf8_lossy(&self.0.read(path).ok()??).into_owned())
    }

    fn names(&self, directory: &str) -> Vec<String> {
        self.0.list(directory).ok().flatten().unwrap_or_default().into_iter().map(|entry| entry.name).collect()
    }

    fn has(&self, path: &str) -> bool {
        let name = files::file_name(path);
        self.0.list_ending(files::parent(path), name).is_ok_and(|names| names.iter().any(|it| it == name))
    }

    fn paths(&self, directory: &str, ending: &str) -> Vec<String> {
        let names = self.0.list_ending(directory, ending).unwrap_or_default();
        names.iter().map(|name| files::join(directory, name)).collect()
    }

    fn mounts_cgroup_v1(&self) -> Option<bool> {
        match self.text("/sys/fs/cgroup/cgroup.controllers") {
            Some(_) => Some(false),
            None => self.has("/sys/fs/cgroup/memory").then_some(true),
        }
    }

    /// By systemd's NEWS: v2 is the default from 243, v1 needs a second switch from 256, and is gone from 258.
    fn boots_with_cgroup_v1(&self, packages: &str) -> Option<bool> {
        let systemd = self.systemd(packages);
        if let Some(version @ (..231 | 258..)) = systemd {
            return Some(version < 231);
        }
        let line = self.kernel_command_line()?;
        let words = || line.split(|c: char| c.is_whitespace() || c == '"' || c == '\'');
        let switch = |name: &str| {
            words().rev().find_map(|word| match word.strip_prefix(name)? {
                "" | "=1" | "=true" | "=yes" | "=on" => Some(true),
                "=0" | "=false" | "=no" | "=off" => Some(false),
                _ => None,
            })
        };
        if words().any(|word| word == "cgroup_no_v1=all") {
            return Some(false);
        }
        match (switch("systemd.unified_cgroup_hierarchy"), systemd) {
            (Some(false), Some(256..)) => Some(switch("SYSTEMD_CGROUP_ENABLE_LEGACY_FORCE") == Some(true)),
            (Some(is_unified), _) => Some(!is_unified),
            (None, Some(..243)) => Some(true),
            // Distributions kept v1 for a while, each for as long as it chose.
            (None, Some(version @ 243..252)) => match self.distribution()?.as_str() {
                "debian" => Some(version < 247),
                "ubuntu" => Some(version < 248),
                _ => None,
            },
            (None, version) => version.map(|_| false),
        }
    }

    fn distribution(&self) -> Option<String> {
        let release = self.text("/etc/os-release").or_else(|| self.text("/usr/lib/os-release"))?;
        release.lines().find_map(|line| Some(line.strip_prefix("ID=")?.trim().trim_matches('"').to_owned()))
    }

    /// Its shared library has its version in the name, and came with 231.
    fn systemd(&self, packages: &str) -> Option<u32> {
        let leading = |text: &str| text.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok();
        let by_library = || {
            let libraries = ["/lib", "/usr/lib", "/usr/lib64"].map(String::from).into_iter();
            let libraries = libraries.chain(self.paths("/usr/lib", "-linux-gnu"));
            let names = libraries.flat_map(|directory| self.names(&files::join(&directory, "systemd")));
            names.filter_map(|name| leading(name.strip_prefix("libsystemd-shared-")?)).max()
        };
        let is_ancient = || self.has("/usr/lib/systemd/systemd").then_some(230);
        installed(packages, "systemd").and_then(leading).or_else(by_library).or_else(is_ancient)
    }

    /// What the boot loader reads counts before what that is generated from.
    fn kernel_command_line(&self) -> Option<String> {
        let lines = |paths: &[String], is_wanted: &dyn Fn(&str) -> bool| -> Vec<String> {
            let texts: Vec<String> = paths.iter().filter_map(|path| self.text(path)).collect();
            let lines = texts.iter().flat_map(|text| text.lines()).map(str::trim);
            lines.filter(|line| !line.starts_with('#') && is_wanted(line)).map(str::to_owned).collect()
        };
        let named = |paths: &[&str]| paths.iter().map(|path| (*path).to_owned()).collect::<Vec<_>>();
        let starts = |line: &str, words: &[&str]| line.split_whitespace().next().is_some_and(|it| words.contains(&it));
        let entry = || {
            let mut entries = self.paths("/boot/loader/entries", ".conf");
            entries.retain(|path| !path.contains("rescue"));
            entries.sort_by_key(|path| numbers(path));
            let options = lines(&entries, &|line| starts(line, &["options"])).pop()?;
            let shared = lines(&named(&["/boot/grub2/grubenv"]), &|line| line.starts_with("kernelopts="));
            Some(options.replace("$kernelopts", shared.concat().trim_start_matches("kernelopts=")))
        };
        let menu = || {
            let menus = named(&["/boot/grub/grub.cfg", "/boot/grub2/grub.cfg"]);
            lines(&menus, &|line| starts(line, &["linux", "linux16", "linuxefi"])).into_iter().next()
        };
        let plain = || {
            let paths = named(&["/boot/firmware/cmdline.txt", "/boot/cmdline.txt", "/etc/kernel/cmdline"]);
            lines(&paths, &|line| !line.is_empty()).into_iter().next()
        };
        let defaults = || {
            let paths = [named(&["/etc/default/grub"]), self.paths("/etc/default/grub.d", ".cfg")].concat();
            Some(lines(&paths, &|line| line.starts_with("GRUB_CMDLINE_LINUX")).join(" ")).filter(|it| !it.is_empty())
        };
        entry().or_else(menu).or_else(plain).or_else(defaults)
    }

    fn swaps(&self) -> Option<bool> {
        let is_swap = |line: &str| {
            let fields: Vec<&str> = line.split_whitespace().collect();
            let is_manual = fields.get(3).is_some_and(|options| options.split(',').any(|option| option == "noauto"));
            !line.trim_start().starts_with('#') && fields.get(2) == Some(&"swap") && !is_manual
        };
        let is_masked = self.0.resolve("/etc/systemd/system/swap.target").is_ok_and(|path| path == DEV_NULL);
        Some(self.text("/etc/fstab")?.lines().any(is_swap) && !is_masked)
    }

    /// The newest, which a boot loader takes by default.
    fn kernel(&self) -> Option<String> {
        let installed = ["/lib/modules", "/usr/lib/modules"].into_iter().flat_map(|directory| self.names(directory));
        installed.filter(|name| super::release(name).is_some()).max_by_key(|name| numbers(name))
    }

    /// Where there are two, or one from outside the packages, the files do not tell which the kubelet uses.
    fn runtime(&self, packages: &str) -> Option<String> {
        let known = [
            ("containerd", "containerd"),
            ("containerd.io", "containerd"),
            ("moby-containerd", "containerd"),
            ("cri-o", "cri-o"),
        ];
        let found: Vec<String> = known
            .iter()
            .filter_map(|(package, runtime)| Some(format!("{runtime}://{}", installed(packages, package)?)))
            .collect();
        let others = ["/usr/local/bin/containerd", "/usr/local/bin/crio", "/usr/local/bin/cri-dockerd"];
        match &found[..] {
            [only] if !others.iter().any(|path| self.has(path)) && installed(packages, "cri-dockerd").is_none() => {
                Some(only.clone())
            }
            _ => None,
        }
    }
}

fn numbers(text: &str) -> Vec<u64> {
    text.split(|c: char| !c.is_ascii_digit()).filter_map(|number| number.parse().ok()).collect()
}

/// The upstream version of a package in dpkg's status file.
fn installed<'a>(packages: &'a str, name: &str) -> Option<&'a str> {
    packages.split("\n\n").find_map(|stanza| {
        let field = |key: &str| stanza.lines().find_map(|line| line.strip_prefix(key)).map(str::trim);
        let is_it = field("Package:")? == name && field("Status:")?.ends_with(" installed");
        let version = is_it.then(|| field("Version:"))??;
        version.split_once(':').map_or(version, |(_, rest)| rest).split(['-', '~', '+']).next()
    })
}

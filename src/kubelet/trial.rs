//! Has a kubelet judge its own flags and config without starting.
//!
//! It has no dry run. But every version parses its flags, loads and merges its files, validates the result and sets up
//! its TLS options before it looks at its lock file, and told to exit on contention for a lock file that it was not
//! given, it stops there. By then it has opened no port, no client and no runtime.

use super::effective::Effective;
use super::exit_reason;
use crate::error::Result;

const DEAD_END: [&str; 2] = ["--lock-file=", "--exit-on-lock-contention=true"];
pub const AT_THE_DEAD_END: &str = "cannot exit on lock file contention";
/// Before the dead end it would make itself a certificate, and read a CA that only root may.
const WITHOUT_CERTIFICATES: [&str; 3] =
    ["--tls-cert-file=unused", "--tls-private-key-file=unused", "--client-ca-file="];
/// With any other value these reach the running kubelet's log or service. Not every kubelet has them.
const HARMLESS: [(&str, &str); 4] =
    [("log-file", ""), ("log-dir", ""), ("logtostderr", "true"), ("windows-service", "false")];
const MAIN: &str = "nodeconfig-trial.yaml";
pub const DROP_INS: &str = "nodeconfig-trial.d";

/// 1.28 and 1.29 need the first for `--config-dir`. The rest make a short run of a Go program quicker.
pub const ENVIRONMENT: [(&str, &str); 3] =
    [("KUBELET_CONFIG_DROPIN_DIR_ALPHA", ""), ("GOGC", "off"), ("GOMAXPROCS", "1")];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Copy {
    /// Within the directory that the trial is given.
    pub name: String,
    pub content: Vec<u8>,
    original: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trial {
    words: Vec<String>,
    pub files: Vec<Copy>,
    has_drop_ins: bool,
    /// False where a start script adds flags, without which the others may seem not to fit together.
    is_whole: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Judgement {
    Accepts,
    /// Its own words.
    Rejects(String),
    /// It could not be run, or said nothing that settles the matter.
    Unclear,
}

impl Trial {
    /// `read` gives the config files as they are to be.
    pub fn of(kubelet: &Effective, read: impl Fn(&str) -> Result<Vec<u8>>) -> Result<Self> {
        let main = kubelet.main.iter().map(|file| (MAIN.to_owned(), file));
        let drop_ins = kubelet.drop_ins.iter().zip(0..).map(|(file, n)| (format!("{DROP_INS}/{n:06}.conf"), file));
        let files = main
            .chain(drop_ins)
            .map(|(name, file)| Ok(Copy { name, content: read(&file.path)?, original: file.path.clone() }))
            .collect::<Result<_>>()?;
        let present = HARMLESS.iter().filter(|(flag, _)| kubelet.command_line.value(flag).is_some());
        let mut words = kubelet.launch.words();
        words.extend(WITHOUT_CERTIFICATES.map(str::to_owned));
        words.extend(present.map(|(flag, value)| format!("--{flag}={value}")));
        let is_whole = kubelet.launch.script.as_ref().is_none_or(|script| script.hidden.is_empty());
        Ok(Self { words, files, has_drop_ins: kubelet.config_dir.is_some(), is_whole })
    }

    /// `directory` holds `files`, and a directory `DROP_INS` even if none of them is in that.
    pub fn arguments(&self, directory: &str) -> Vec<String> {
        let has_main = self.files.iter().any(|file| file.name == MAIN);
        let main = has_main.then(|| format!("--config={directory}/{MAIN}"));
        let drop_ins = self.has_drop_ins.then(|| format!("--config-dir={directory}/{DROP_INS}"));
        self.words.iter().cloned().chain(main).chain(drop_ins).chain(DEAD_END.map(str::to_owned)).collect()
    }

    pub fn judgement(&self, output: &str) -> Judgement {
        const ABOUT_ONE_FLAG: [&str; 2] = ["failed to parse kubelet flag", "failed to set feature gates"];
        match exit_reason::fatal(output) {
            _ if output.contains(AT_THE_DEAD_END) => Judgement::Accepts,
            Some(words) if self.is_whole || ABOUT_ONE_FLAG.iter().any(|it| words.to_lowercase().contains(it)) => {
                Judgement::Rejects(self.in_the_nodes_terms(&words))
            }
            _ => Judgement::Unclear,
        }
    }

    /// Names the node's files in place of our copies, and leaves out a dump of the config that follows some errors.
    fn in_the_nodes_terms(&self, words: &str) -> String {
        let words = words.split_once(", path: &").map_or(words.to_owned(), |(error, _)| format!("{error}\""));
        let renamed = words.split(' ').map(|word| {
            let copy = self.files.iter().find(|file| word.contains(crate::files::file_name(&file.name)));
            copy.map_or(word, |file| &file.original)
        });
        renamed.collect::<Vec<_>>().join(" ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::Files;
    use crate::testing::Memory;

    fn trial(fixture: &str) -> Trial {
        let disk = Memory::fixture(fixture);
        let kubelet = Effective::read(&disk, crate::launch::detect(&disk).unwrap().1, None).unwrap();
        Trial::of(&kubelet, |path| Ok(disk.read(path)?.unwrap())).unwrap()
    }

    #[test]
    fn the_kubelet_gets_copies_of_its_files_and_a_dead_end() {
        let trial = trial("config-dir");
        let line = crate::kubelet::flags::CommandLine::parse(&trial.arguments("/copy"));
        assert_eq!(line.value("config").unwrap(), "/copy/nodeconfig-trial.yaml");
        assert_eq!(line.value("config-dir").unwrap(), "/copy/nodeconfig-trial.d");
        assert!(line.has("lock-file", Some("")) && line.has("exit-on-lock-contention", Some("true")));
        assert!(trial.files.len() > 1 && trial.files[1..].is_sorted_by_key(|file| &file.name));
    }

    #[test]
    fn only_the_dead_end_is_a_pass_and_only_a_fatal_line_is_a_rejection() {
        let failed = |error: &str| format!("E1229 10:00:00.1 7 run.go:72] \"command failed\" err=\"{error}\"");
        let rejects = |error: &str| Judgement::Rejects(format!("\"command failed\" err=\"{error}\""));
        for (output, expected) in [
            (failed("failed to run Kubelet: cannot exit on lock file contention: no lock"), Judgement::Accepts),
            (failed("invalid configuration: no, path: &TypeMeta{Kind:,}"), rejects("invalid configuration: no")),
            (
                failed("cannot load /copy/nodeconfig-trial.yaml, ever"),
                rejects("cannot load /var/lib/kubelet/config.yaml ever"),
            ),
            (
                "E1229 10:00:00.1 7 server.go:1] \"Kubelet running with insufficient permissions\"".into(),
                Judgement::Unclear,
            ),
            (String::new(), Judgement::Unclear),
        ] {
            assert_eq!(trial("kubeadm").judgement(&output), expected, "{output}");
        }
    }
}

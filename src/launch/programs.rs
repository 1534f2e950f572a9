//! Knows the kubelet, and the programs that start one, among the words of a command.

use super::run_line;
use crate::files;

/// They have the kubelet within them or start it themselves, with one of these subcommands.
const HOLDERS: [(&str, &[&str]); 4] = [
    ("k3s", &["agent", "server"]),
    ("rke2", &["agent", "server"]),
    ("k0s", &["worker", "controller", "server"]),
    ("openshift", &["node"]),
];
pub const ENGINES: [&str; 4] = ["docker", "docker-current", "podman", "nerdctl"];
pub const RUNTIMES: [&str; 2] = ["runc", "crun"];
/// Programs that give the kubelet other files or arguments than their own command line shows.
const OPAQUE_WRAPPERS: [&str; 11] =
    ["docker", "podman", "nerdctl", "ctr", "runc", "crun", "rkt", "chroot", "sh", "bash", "dash"];
/// Programs that run the rest of their command line, where a bare name may be the program.
const PLAIN_WRAPPERS: &str =
    "chrt command env flock ionice nice nohup numactl setsid stdbuf sudo systemd-cat systemd-inhibit taskset time";

pub fn is_a_plain_wrapper(program: &str) -> bool {
    PLAIN_WRAPPERS.split(' ').any(|name| name == files::file_name(program))
}

pub fn is_kubelet(program: &str) -> bool {
    let version = files::file_name(program).strip_prefix("kubelet");
    version.is_some_and(|rest| rest.chars().all(|c| c.is_ascii_digit() || "-_.v".contains(c)))
}

/// Whether a process of this name is a kubelet or has one within it. k3s renames itself.
#[cfg(target_os = "linux")]
pub fn is_a_kubelets_process(name: &str) -> bool {
    is_kubelet(name) || ["hyperkube", "k3s", "k3s-agent", "k3s-server", "kubelite", "openshift"].contains(&name)
}

/// The position of the first program that `is_wanted`, given the words from there on. Plain wrappers may come first.
fn find(words: &[impl AsRef<str>], is_wanted: impl Fn(usize) -> bool) -> Option<usize> {
    let is_plain = words.first().is_some_and(|first| is_a_plain_wrapper(first.as_ref()));
    let mut previous = None;
    for (index, word) in words.iter().map(AsRef::as_ref).enumerate() {
        // In `start.sh --root-dir /var/lib/kubelet`, that path is no program.
        let is_program = word.starts_with('/') && word.contains("bin/")
            || previous.is_none_or(|name| name == "hyperkube")
            || is_plain && !word.contains('=');
        if is_program && is_wanted(index) {
            return Some(index);
        }
        previous = Some(Some(files::file_name(word)).filter(|name| !OPAQUE_WRAPPERS.contains(name))?);
    }
    None
}

pub fn find_kubelet(words: &[impl AsRef<str>]) -> Option<usize> {
    find(words, |at| words.get(at).is_some_and(|word| is_kubelet(word.as_ref())))
}

/// Whether the first word is a program that starts a kubelet when it is given the others.
fn starts_one(words: &[String]) -> bool {
    let Some((program, rest)) = words.split_first() else { return false };
    let (name, has) = (files::file_name(program), |word: &str| rest.iter().any(|it| it == word));
    is_kubelet(name)
        || HOLDERS.iter().any(|(holder, verbs)| *holder == name && verbs.iter().any(|verb| has(verb)))
        || ENGINES.contains(&name) && run_line::names_a_kubelet(rest)
}

/// The position of the kubelet, or of a program that is sure to start one.
pub fn find_starter(words: &[String]) -> Option<usize> {
    find(words, |at| starts_one(words.get(at..).unwrap_or_default()))
}

/// The same for one of a script's commands, of which others name the kubelet too.
pub fn in_a_script(words: &[String], is_exec: bool) -> Option<usize> {
    let runs_a_bundle = |at: usize| {
        let is_a_runtime = words.get(at).is_some_and(|word| RUNTIMES.contains(&files::file_name(word)));
        is_a_runtime && words.iter().any(|word| word == "run")
    };
    let index = find_starter(words).or_else(|| find(words, runs_a_bundle))?;
    let (before, own) = words.split_at_checked(index)?;
    let only_asks = own.iter().any(|word| ["--version", "--help"].contains(&word.as_str()));
    let only_prints = before.first().is_some_and(|first| ["echo", "printf", "logger"].contains(&first.as_str()));
    let has_flags = own.iter().skip(1).take(2).any(|word| word.starts_with('-'));
    (!only_asks && !only_prints && (is_exec || index == 0 || has_flags)).then_some(index)
}

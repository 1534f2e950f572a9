//! A `docker run`, `podman run` or `nerdctl run` line in the unit.

use std::ops::Range;

use crate::error::{Result, refuse};
use crate::files::{Files, Overlay};
use crate::kubelet::container::{Container, Mount};
use crate::kubelet::launch::Launch;
use crate::launch::Launcher;
use crate::launch::systemd::{self, Command, edit, still, words};

const ENGINES: [&str; 4] = ["docker", "docker-current", "podman", "nerdctl"];
/// The options of `run` that take no value.
const SWITCHES: &str = "detach disable-content-trust env-host http-proxy init insecure-registry interactive \
    no-healthcheck no-hostname no-hosts oom-kill-disable passwd privileged publish-all quiet read-only \
    read-only-tmpfs replace rm rmi rootfs sig-proxy tls-verify tty unsetenv-all use-api-socket";

struct Opt {
    name: String,
    value: String,
    words: Range<usize>,
}

impl Opt {
    fn mount(&self) -> Option<Mount> {
        let on_the_host = |source: &&str| source.starts_with('/');
        match self.name.as_str() {
            "v" | "volume" | "tmpfs" => {
                let mut fields = self.value.split(':');
                let first = fields.next()?;
                let target = fields.next().filter(|_| self.name != "tmpfs");
                let source = target.and(Some(first)).filter(on_the_host);
                Some(Mount::new(source, target.unwrap_or(first), fields.flat_map(|options| options.split(','))))
            }
            "mount" => {
                let pairs = || self.value.split(',').map(|pair| pair.split_once('=').unwrap_or((pair, "true")));
                let get = |keys: &[&str]| pairs().find(|(key, _)| keys.contains(key)).map(|(_, value)| value);
                let access = get(&["readonly", "ro"]).filter(|value| ["true", "1"].contains(value)).map(|_| "ro");
                let options = access.into_iter().chain(get(&["bind-propagation"]));
                let source = get(&["source", "src"]).filter(on_the_host);
                Some(Mount::new(source, get(&["target", "destination", "dst"])?, options))
            }
            _ => None,
        }
    }
}

pub struct Run {
    command: Command,
    /// Positions among the command's arguments.
    verb: usize,
    image: usize,
    options: Vec<Opt>,
}

impl Run {
    /// A unit may run the container before `ExecStart=`, which then only follows its log.
    pub fn find(files: &dyn Files, main: &Command) -> Option<Self> {
        let is_detached = |run: &Self| run.option(&["d", "detach"]).is_some();
        Self::parse(main.clone()).or_else(|| main.earlier(files).into_iter().filter_map(Self::parse).rfind(is_detached))
    }

    fn parse(command: Command) -> Option<Self> {
        let argv = Some(command.argv()).filter(|_| ENGINES.contains(&command.name()))?;
        let verb = argv.iter().position(|word| word == "run")?;
        let (mut options, mut next) = (Vec::new(), verb + 1);
        while let Some(word) = argv.get(next)?.strip_prefix('-') {
            let mut push = |name: &str, value: &str, count: usize| {
                options.push(Opt { name: name.to_owned(), value: value.to_owned(), words: next..next + count });
            };
            let (name, value) = match word.strip_prefix('-') {
                Some(long) if SWITCHES.split_whitespace().any(|name| name == long) => (long, Some("")),
                Some(long) => long.split_once('=').map_or((long, None), |(name, value)| (name, Some(value))),
                None => {
                    let rest = word.trim_start_matches(['d', 'i', 't', 'P', 'q']);
                    word.strip_suffix(rest)?.matches(|_| true).for_each(|name| push(name, "", 1));
                    let (name, value) = rest.split_at(rest.ceil_char_boundary(1));
                    (name, (name.is_empty() || !value.is_empty()).then(|| value.trim_start_matches('=')))
                }
            };
            // An option that we do not know may be a switch, so it never swallows another option.
            let following = argv.get(next + 1).filter(|word| value.is_none() && !word.starts_with("--"));
            let count = 1 + usize::from(following.is_some());
            push(name, value.or(following.map(String::as_str)).unwrap_or_default(), count);
            next += count;
        }
        Some(Self { command, verb, image: next, options })
    }

    fn option(&self, names: &[&str]) -> Option<&str> {
        self.options.iter().rfind(|option| names.contains(&option.name.as_str())).map(|option| option.value.as_str())
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        let set = self.options.iter().rev().filter(|option| ["e", "env"].contains(&option.name.as_str()));
        set.filter_map(|option| option.value.split_once('=')).find(|(key, _)| *key == name).map(|(_, value)| value)
    }

    pub fn container(&self) -> Container {
        Container {
            source: self.command.exec.source(),
            mounts: self.options.iter().filter_map(Opt::mount).collect(),
            root: self.option(&["rootfs"]).and_then(|_| self.command.argv().into_iter().nth(self.image)),
        }
    }

    fn mounts_at(&self, target: &str) -> impl DoubleEndedIterator<Item = &Opt> {
        self.options.iter().filter(move |option| option.mount().is_some_and(|mount| mount.target == target))
    }

    /// As `Launcher::put_mount_back`. An option comes back in the words that it had.
    pub fn put_mount_back(files: &mut Overlay, original: &dyn Files, target: &str) -> Result<()> {
        let find = |files: &dyn Files| still(systemd::node_command(files).map(|main| Self::find(files, &main?)));
        let (old, now) = (find(original)?, find(files)?);
        let lacks = |run: &Self, option: &Opt| run.mounts_at(target).all(|other| other.value != option.value);
        let spot = &now.command.spot;
        for index in now.mounts_at(target).filter(|it| lacks(&old, it)).flat_map(|it| it.words.clone()).rev() {
            edit::replace(files, spot, index, None)?;
        }
        let args = old.command.args();
        for option in old.mounts_at(target).filter(|it| lacks(&now, it)) {
            let (args, command) = (args.get(option.words.clone()).unwrap_or_default(), spot.read(files)?);
            if let Some(name) = args.first().and_then(|arg| arg.source.variable.as_ref()) {
                let text = args.iter().map(|arg| words::for_variable(&arg.text)).collect::<Vec<_>>().join(" ");
                let has_them = |_: &Overlay, new: &Command| new.argv().len() == command.argv().len() + args.len();
                edit::extend_variable(files, &command, name, &text, &has_them)?;
                continue;
            }
            for arg in args.iter().rev() {
                edit::insert_after(files, &spot.read(files)?, now.verb, &arg.text)?;
            }
        }
        Ok(())
    }

    pub fn mount(&self, files: &mut Overlay, mount: &Mount) -> Result<()> {
        let source = mount.source.as_deref().unwrap_or_default();
        if [source, &mount.target].iter().any(|path| path.contains(':')) {
            refuse!("a run line cannot hold a path with a colon; choose another");
        }
        for index in self.mounts_at(&mount.target).flat_map(|option| option.words.clone()).rev() {
            edit::replace(files, &self.command.spot, index, None)?;
        }
        let word = format!("--volume={source}:{}:{},r{}", mount.target, mount.access(), mount.sharing.option());
        edit::insert_after(files, &self.command.spot.read(files)?, self.verb, &word)
    }

    /// The number of arguments before the kubelet's own. With no command, the image's entry point is taken for it.
    fn skip(&self) -> Option<usize> {
        let rest: Vec<String> = self.command.argv().into_iter().skip(self.image + 1).collect();
        let entry = self.option(&["entrypoint"]).map(|entry| entry.trim_matches(['[', ']', '"']).to_owned());
        let program = match (entry, rest.first()) {
            (Some(entry), _) => systemd::find_kubelet(&[vec![entry], rest].concat())?,
            (None, Some(first)) if !first.starts_with('-') => systemd::find_kubelet(&rest)? + 1,
            (None, first) => first.map(|_| 0)?,
        };
        Some(self.image + 1 + program)
    }
}

fn read(files: &dyn Files) -> Result<Option<(Run, usize)>> {
    let run = systemd::node_command(files)?.and_then(|main| Run::find(files, &main));
    Ok(run.and_then(|run| run.skip().map(|skip| (run, skip))))
}

pub struct RunLine;

impl Launcher for RunLine {
    fn looks_for(&self) -> &'static str {
        "a docker, podman or nerdctl run line that ends in the kubelet's flags"
    }

    fn observe(&self, files: &dyn Files) -> Result<Option<Launch>> {
        Ok(read(files)?.map(|(run, skip)| Launch {
            binary: "kubelet".to_owned(),
            argv: run.command.args().into_iter().skip(skip).collect(),
            working_directory: run.option(&["w", "workdir"]).unwrap_or("/").to_owned(),
            container: Some(run.container()),
            ..run.command.launch("run-line")
        }))
    }

    fn add(&self, files: &mut Overlay, word: &str, not_before: usize, supersedes: Option<Range<usize>>) -> Result<()> {
        let (run, skip) = still(read(files))?;
        edit::add(files, &run.command, skip, word, not_before, supersedes)
    }

    fn remove(&self, files: &mut Overlay, index: usize) -> Result<()> {
        let (run, skip) = still(read(files))?;
        edit::replace(files, &run.command.spot, skip + index, None)
    }

    fn mount(&self, files: &mut Overlay, mount: &Mount) -> Result<()> {
        still(read(files))?.0.mount(files, mount)
    }

    fn put_mount_back(&self, files: &mut Overlay, original: &dyn Files, target: &str) -> Result<()> {
        Run::put_mount_back(files, original, target)
    }
}

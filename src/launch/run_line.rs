//! A `docker run`, `podman run` or `nerdctl run` line, in the unit or in a shell that it starts.

use std::ops::Range;

use crate::error::{Result, refuse};
use crate::files::{Files, Overlay};
use crate::kubelet::container::{Container, Mount};
use crate::kubelet::launch::Launch;
use crate::launch::line::Line;
use crate::launch::programs::{ENGINES, find_kubelet};
use crate::launch::shell::UNKNOWN;
use crate::launch::systemd::{Command, edit, words};
use crate::launch::{Launcher, still};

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
        let on_the_host = |source: &&str| source.starts_with('/') && !source.contains(UNKNOWN);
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

/// An engine's arguments.
struct Words {
    /// Positions among them.
    verb: usize,
    image: usize,
    options: Vec<Opt>,
    /// The image, then its command.
    rest: Vec<String>,
}

/// Whether an engine with these arguments runs a kubelet, and not only an image that might be one.
pub fn names_a_kubelet(argv: &[String]) -> bool {
    Words::parse(argv).and_then(|words| argv.get(words.first_flag()?..).map(|flags| (words, flags))).is_some_and(
        |(words, flags)| {
            let has_a_command = words.rest.len() > flags.len() + 1 || words.option(&["entrypoint"]).is_some();
            let is_named = words.rest.first().is_some_and(|image| image.contains("kubelet"));
            (has_a_command || is_named) && flags.iter().any(|word| word.starts_with('-') || word == UNKNOWN)
        },
    )
}

impl Words {
    fn parse(argv: &[String]) -> Option<Self> {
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
        Some(Self { verb, image: next, options, rest: argv.get(next..)?.to_vec() })
    }

    fn option(&self, names: &[&str]) -> Option<&str> {
        self.options.iter().rfind(|option| names.contains(&option.name.as_str())).map(|option| option.value.as_str())
    }

    /// The number of arguments before the kubelet's own. With no command, the image's entry point is taken for it.
    fn first_flag(&self) -> Option<usize> {
        let (image, rest) = self.rest.split_first()?;
        let entry = self.option(&["entrypoint"]).map(|entry| entry.trim_matches(['[', ']', '"']).to_owned());
        let program = match (entry, rest.first()) {
            (None, Some(first)) if !first.starts_with('-') => find_kubelet(rest)? + 1,
            // What another program prints there may be more options, and no image.
            _ if image == UNKNOWN => return None,
            (Some(entry), _) => find_kubelet(&[&[entry], rest].concat())?,
            (None, first) => first.map(|_| 0)?,
        };
        Some(self.image + 1 + program)
    }
}

pub struct Run {
    line: Line,
    words: Words,
}

impl Run {
    /// A unit may run the container before `ExecStart=`, which then only follows its log.
    pub fn find(files: &dyn Files, main: &Line) -> Option<Self> {
        let is_detached = |run: &Self| run.words.option(&["d", "detach"]).is_some();
        Self::parse(main.clone()).or_else(|| main.earlier(files).filter_map(Self::parse).rfind(is_detached))
    }

    fn parse(line: Line) -> Option<Self> {
        Some(Self { words: ENGINES.contains(&line.name()).then(|| Words::parse(&line.argv()))??, line })
    }

    pub fn names_a_kubelet(&self) -> bool {
        names_a_kubelet(&self.line.argv())
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        let set = self.words.options.iter().rev().filter(|option| ["e", "env"].contains(&option.name.as_str()));
        set.filter_map(|option| option.value.split_once('=')).find(|(key, _)| *key == name).map(|(_, value)| value)
    }

    pub fn container(&self) -> Container {
        Container {
            source: self.line.source(),
            mounts: self.words.options.iter().filter_map(Opt::mount).collect(),
            root: self.words.option(&["rootfs"]).and(self.words.rest.first().cloned()),
        }
    }

    fn mounts_at(&self, target: &str) -> impl DoubleEndedIterator<Item = &Opt> {
        self.words.options.iter().filter(move |option| option.mount().is_some_and(|mount| mount.target == target))
    }

    /// As `Launcher::put_mount_back`. An option comes back in the words that it had.
    pub fn put_mount_back(files: &mut Overlay, original: &dyn Files, target: &str) -> Result<()> {
        let find = |files: &dyn Files| still(Line::of_the_node(files).map(|main| Self::find(files, &main?)));
        let (old, now) = (find(original)?, find(files)?);
        let lacks = |run: &Self, option: &Opt| run.mounts_at(target).all(|other| other.value != option.value);
        now.mounts_at(target)
            .filter(|it| lacks(&old, it))
            .rev()
            .try_for_each(|it| now.line.cut(files, it.words.clone()))?;
        let (spot, args) = (&now.line.command.spot, &old.line.args);
        for option in old.mounts_at(target).filter(|it| lacks(&now, it)) {
            let (args, command) = (args.get(option.words.clone()).unwrap_or_default(), spot.read(files)?);
            if let Some(name) = args.first().and_then(|arg| arg.source.variable.as_ref()) {
                let text = args.iter().map(|arg| words::for_variable(&arg.text)).collect::<Vec<_>>().join(" ");
                let has_them = |_: &Overlay, new: &Command| new.argv().len() == command.argv().len() + args.len();
                edit::extend_variable(files, &command, name, &text, &has_them)?;
                continue;
            }
            for arg in args.iter().rev() {
                now.line.insert_after(files, now.words.verb, &arg.text)?;
            }
        }
        Ok(())
    }

    pub fn mount(&self, files: &mut Overlay, mount: &Mount) -> Result<()> {
        let source = mount.source.as_deref().unwrap_or_default();
        if [source, &mount.target].iter().any(|path| path.contains(':')) {
            refuse!("a run line cannot hold a path with a colon; choose another");
        }
        self.mounts_at(&mount.target).rev().try_for_each(|option| self.line.cut(files, option.words.clone()))?;
        let word = format!("--volume={source}:{}:{},r{}", mount.target, mount.access(), mount.sharing.option());
        self.line.insert_after(files, self.words.verb, &word)
    }
}

fn read(files: &dyn Files) -> Result<Option<(Run, usize)>> {
    let run = Line::of_the_node(files)?.and_then(|main| Run::find(files, &main));
    Ok(run.and_then(|run| run.words.first_flag().map(|skip| (run, skip))))
}

pub struct RunLine;

impl Launcher for RunLine {
    fn looks_for(&self) -> &'static str {
        "a docker, podman or nerdctl run line that ends in the kubelet's flags"
    }

    fn observe(&self, files: &dyn Files) -> Result<Option<Launch>> {
        let Some((run, skip)) = read(files)? else { return Ok(None) };
        let container = run.container();
        container.mounts.iter().try_for_each(|mount| run.line.require_known(&mount.target, "a mount's target"))?;
        Ok(Some(Launch {
            binary: "kubelet".to_owned(),
            working_directory: run.words.option(&["w", "workdir"]).unwrap_or("/").to_owned(),
            container: Some(container),
            ..run.line.kubelet(files, "run-line", skip)?
        }))
    }

    fn add(&self, files: &mut Overlay, word: &str, not_before: usize, supersedes: Option<Range<usize>>) -> Result<()> {
        let (run, skip) = still(read(files))?;
        run.line.add(files, skip, word, not_before, supersedes)
    }

    fn remove(&self, files: &mut Overlay, index: usize) -> Result<()> {
        let (run, skip) = still(read(files))?;
        run.line.remove(files, skip, index)
    }

    fn mount(&self, files: &mut Overlay, mount: &Mount) -> Result<()> {
        still(read(files))?.0.mount(files, mount)
    }

    fn put_mount_back(&self, files: &mut Overlay, original: &dyn Files, target: &str) -> Result<()> {
        Run::put_mount_back(files, original, target)
    }
}

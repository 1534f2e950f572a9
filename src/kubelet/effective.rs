//! The settings that a kubelet would start with, and where each comes from: defaults, then
//! `--config`, then `--config-dir`, then flags.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::fields::{self, Kind};
use super::flags::{self, CommandLine};
use super::launch::{Launch, Source};
use super::settings::{GATES, Setting};
use super::values::{self, Path, leaves, overlap};
use super::version::KubeletVersion;
use super::{config_file, defaults};
use crate::files::{self, Files};
use crate::refusal::{Refusal, refusal, refuse};

const MAX_DROP_IN_DEPTH: usize = 16;

#[derive(Clone, Debug, PartialEq)]
pub struct Sourced {
    pub value: Value,
    pub source: Source,
    /// Places that set it too, and lose.
    pub overrides: Vec<Source>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ConfigFile {
    pub path: String,
    pub settings: Map<String, Value>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Effective {
    pub launch: Launch,
    pub command_line: CommandLine,
    pub main: Option<ConfigFile>,
    pub config_dir: Option<String>,
    pub drop_ins: Vec<ConfigFile>,
    /// Files in `config_dir` that are no drop-ins.
    pub ignored: Vec<String>,
    /// Every config leaf that something sets, and the defaults that can move.
    pub config: BTreeMap<Path, Sourced>,
}

impl Effective {
    pub fn read(files: &dyn Files, launch: Launch, version: Option<&KubeletVersion>) -> Result<Self, Refusal> {
        let command_line = CommandLine::parse(&launch.argv);
        let mut this = Self {
            launch,
            command_line,
            main: None,
            config_dir: None,
            drop_ins: Vec::new(),
            ignored: Vec::new(),
            config: BTreeMap::new(),
        };
        if let Some(path) = this.path_flag("config") {
            let settings = this.read_config(files, &path, "config")?;
            this.main = Some(ConfigFile { path, settings });
        }
        this.config_dir = this.path_flag("config-dir");
        if let Some(directory) = this.config_dir.clone() {
            this.read_drop_ins(files, &directory, 0)?;
        }
        this.merge_files(version);
        this.merge_flags()?;
        Ok(this)
    }

    /// The absolute path that a flag names.
    pub fn path_flag(&self, flag: &str) -> Option<String> {
        let path = self.command_line.value(flag).filter(|path| !path.is_empty())?;
        Some(self.launch.locate(&path))
    }

    pub fn certificate_directory(&self) -> String {
        self.path_flag("cert-dir").unwrap_or_else(|| self.launch.locate("/var/lib/kubelet/pki"))
    }

    pub fn flag_source(&self, flag: &str) -> Source {
        let last = self.command_line.named(flag).next_back();
        last.map(|flag| self.word_source(flag.words.start)).unwrap_or_default()
    }

    pub fn word_source(&self, index: usize) -> Source {
        self.launch.argv.get(index).map(|arg| arg.source.clone()).unwrap_or_default()
    }

    fn missing(&self, path: &str, flag: &str) -> Refusal {
        if let Some(named) = self.command_line.value(flag).filter(|named| self.launch.on_the_host(named).is_none()) {
            return refusal!(
                "{named}: exists only in the kubelet's container, so it cannot be read; mount it from the host"
            );
        }
        refusal!(
            "{path}: does not exist, and the kubelet exits without it; create it, or correct \
             --{flag} in {}",
            self.flag_source(flag)
        )
    }

    fn read_config(&self, files: &dyn Files, path: &str, flag: &str) -> Result<Map<String, Value>, Refusal> {
        config_file::parse(path, &files.read_text(path)?.ok_or_else(|| self.missing(path, flag))?)
    }

    fn read_drop_ins(&mut self, files: &dyn Files, directory: &str, depth: usize) -> Result<(), Refusal> {
        if depth > MAX_DROP_IN_DEPTH {
            refuse!("{directory}: lies more than {MAX_DROP_IN_DEPTH} directories deep; move it up");
        }
        for entry in files.list(directory)?.ok_or_else(|| self.missing(directory, "config-dir"))? {
            let path = files::join(directory, &entry.name);
            if entry.is_dir {
                self.read_drop_ins(files, &path, depth + 1)?;
            } else if path.ends_with(".conf") {
                let settings = self.read_config(files, &path, "config-dir")?;
                self.drop_ins.push(ConfigFile { path, settings });
            } else {
                self.ignored.push(path);
            }
        }
        Ok(())
    }

    fn merge_files(&mut self, version: Option<&KubeletVersion>) {
        let main = self.main.as_ref();
        let mut defaults = defaults::under(main.map(|main| &main.settings), version, self.launch.os);
        if let Some(built_in) = self.launch.built_in() {
            defaults.retain(|(path, _)| built_in.iter().all(|(own, _)| own.first() != path.first()));
            defaults.extend_from_slice(built_in);
        }
        let mut layers = vec![(Source::default(), defaults)];
        if let Some(main) = main {
            let mut set = leaves(&main.settings);
            set.retain(|(_, value)| !value.is_null());
            layers.push((Source::file(&main.path), set));
            if self.config_dir.is_some() {
                let lost = defaults::lost_to_config_dir(&main.settings);
                layers.push((Source::default(), lost.into_iter().collect()));
            }
        }
        let drop_ins = self.drop_ins.iter();
        layers.extend(drop_ins.map(|file| (Source::file(&file.path), leaves(&file.settings))));
        for (source, layer) in layers {
            for (path, value) in layer {
                self.set(path, value, &source);
            }
        }
    }

    fn merge_flags(&mut self) -> Result<(), Refusal> {
        for flag in self.command_line.flags.clone() {
            let Some(field) = fields::by_flag(&flag.name) else { continue };
            let source = Source { flag: Some(flag.name.clone()), ..self.word_source(flag.words.start) };
            let text = match self.command_line.value(&flag.name) {
                Some(whole) if field.kind == Kind::TextList => whole,
                _ => flag.value,
            };
            let decoded = flags::decode(field, &text).map_err(|expected| {
                refusal!("{source}: its value must be {expected}, or the kubelet exits; correct it")
            })?;
            let mut whole_map = Vec::new();
            if field.kind.is_map() && field.name != GATES {
                let path = field.path();
                let from_files = |key: &Path, old: &mut Sourced| overlap(key, &path) && old.source.flag.is_none();
                whole_map.extend(self.config.extract_if(.., from_files));
            }
            for (path, value) in decoded {
                self.config.extend(whole_map.iter().filter(|(key, _)| *key == path).cloned());
                self.set(path, value, &source);
            }
        }
        Ok(())
    }

    fn set(&mut self, path: Path, value: Value, source: &Source) {
        let mut overrides = Vec::new();
        let within = self.within(&path).map(|(key, _)| key.clone());
        let above = (1..path.len()).filter_map(|length| path.get(..length)).map(<[String]>::to_vec);
        for key in within.chain(above).collect::<Vec<_>>() {
            if let Some(old) = self.config.remove(&key) {
                overrides.extend(old.overrides.into_iter().chain([old.source]));
            }
        }
        overrides.retain(|old| !old.is_default() && old != source);
        if !value.is_null() {
            self.config.insert(path, Sourced { value, source: source.clone(), overrides });
        }
    }

    /// The leaves at `path` or beneath it.
    pub fn within<'a>(&'a self, path: &[String]) -> impl Iterator<Item = (&'a Path, &'a Sourced)> {
        self.config.range(path.to_vec()..).take_while(move |(key, _)| key.starts_with(path))
    }

    pub fn get(&self, steps: &[&str]) -> Option<&Value> {
        self.config.get(&values::path(steps)).map(|sourced| &sourced.value)
    }

    pub fn config_files(&self) -> impl Iterator<Item = &ConfigFile> {
        self.main.iter().chain(&self.drop_ins)
    }

    pub fn cloud_provider(&self) -> String {
        self.launch.provider(&self.command_line)
    }

    pub fn feature_gates(&self) -> BTreeMap<String, bool> {
        let gate = |(path, gate): (&Path, &Sourced)| Some((path.get(1)?.clone(), gate.value.as_bool()?));
        self.within(&values::path(&[GATES])).filter_map(gate).collect()
    }

    pub fn has_device_plugins(&self, minor: Option<u32>) -> bool {
        let own = self.launch.embedding.as_ref().and_then(|it| it.version.as_ref()?.parse::<KubeletVersion>().ok());
        let by_default = minor.or(own.map(|version| version.minor)).is_none_or(|minor| minor >= 10);
        self.feature_gates().get("DevicePlugins").copied().unwrap_or(by_default)
    }

    /// Whether a kubelet started from these files would have the setting.
    pub fn has(&self, setting: &Setting) -> bool {
        match setting {
            Setting::Config { path, value: Value::Null } => self.within(path).all(|(_, leaf)| leaf.source.is_default()),
            Setting::Config { path, value } => {
                self.config.get(path).is_some_and(|leaf| values::same(path, &leaf.value, value))
            }
            _ => {
                let is_assumed = |flag: &str| self.launch.assumes(flag) && self.command_line.value(flag).is_none();
                setting.is_on(&self.command_line) && !setting.flags().iter().any(|(flag, _)| is_assumed(flag))
            }
        }
    }

    /// A flag that stands for a config field is left out: it shows in `config`.
    pub fn flag_only_values(&self) -> BTreeMap<String, String> {
        let mut values = self.command_line.values();
        values.retain(|name, _| fields::by_flag(name).is_none());
        values
    }

    /// Why the kubelet would exit on this command line, if it would.
    pub fn stray_word(&self) -> Option<String> {
        let source = self.word_source(*self.command_line.strays.first()?);
        Some(format!(
            "{source}: holds a word that is not a flag, and the kubelet exits on one; write a \
             boolean as --flag=false, and quote a value that has a space"
        ))
    }
}

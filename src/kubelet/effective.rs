//! The settings that a kubelet would start with, and where each comes from: defaults, then
//! `--config`, then `--config-dir`, then flags.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value};

use super::defaults::MERGE_THRESHOLDS;
use super::drop_ins::{self, Managed};
use super::fields::{self, Field, Kind};
use super::flags::{self, CommandLine};
use super::launch::{Launch, Source};
use super::settings::{GATES, Setting};
use super::values::{self, Path, leaves};
use super::version::KubeletVersion;
use super::{config_file, defaults};
use crate::error::{Error, Result, refusal};
use crate::files::{self, Files};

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
    /// The directory that k3s or RKE2 has the kubelet load in place of those two.
    pub managed: Option<Managed>,
    /// The copies that a start makes there, each with its source, which stands for it in `drop_ins`.
    pub copies: BTreeMap<String, String>,
    pub drop_ins: Vec<ConfigFile>,
    /// Files among the drop-ins that are none.
    pub ignored: Vec<String>,
    /// Whether `evictionHard` has every signal that it has by default.
    has_default_signals: bool,
    /// Every config leaf that something sets, and the defaults that can move.
    pub config: BTreeMap<Path, Sourced>,
}

impl Effective {
    pub fn read(files: &dyn Files, launch: Launch, version: Option<&KubeletVersion>) -> Result<Self> {
        let command_line = CommandLine::parse(&launch.argv);
        let managed = launch.embedding.as_ref().and_then(|it| it.managed.clone()).filter(|it| it.is_used_by(version));
        let mut this = Self {
            launch,
            command_line,
            main: None,
            config_dir: None,
            managed: managed.clone(),
            copies: BTreeMap::new(),
            drop_ins: Vec::new(),
            ignored: Vec::new(),
            has_default_signals: false,
            config: BTreeMap::new(),
        };
        match &managed {
            Some(managed) => this.read_managed(files, managed)?,
            None => this.read_named(files)?,
        }
        this.merge_files(version);
        this.merge_built_in_flags();
        this.merge_flags()?;
        let thresholds = defaults::thresholds(version, this.launch.os);
        this.has_default_signals = thresholds.iter().all(|(signal, _)| this.config.contains_key(signal));
        Ok(this)
    }

    /// The absolute path that a flag names.
    pub fn path_flag(&self, flag: &str) -> Option<String> {
        self.launch.path_in(&self.command_line, flag)
    }

    /// Where the kubelet finds its drop-ins.
    pub fn drop_in_directory(&self) -> Option<&str> {
        self.managed.as_ref().map(|managed| managed.directory.as_str()).or(self.config_dir.as_deref())
    }

    pub fn root_directory(&self) -> String {
        self.launch.locate(self.command_line.value("root-dir").as_deref().unwrap_or("/var/lib/kubelet"))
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

    fn missing(&self, path: &str, flag: &str) -> Error {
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

    fn read_config(&self, files: &dyn Files, path: &str, flag: &str) -> Result<Map<String, Value>> {
        config_file::parse(path, &files.read_text(path)?.ok_or_else(|| self.missing(path, flag))?)
    }

    fn list_config_dir(&self, files: &dyn Files, directory: &str) -> Result<Vec<String>> {
        drop_ins::walk(files, directory)?.ok_or_else(|| self.missing(directory, "config-dir"))
    }

    fn read_named(&mut self, files: &dyn Files) -> Result<()> {
        if let Some(path) = self.path_flag("config") {
            let is_yet_to_be_written = self.launch.rewrites(&path) && files.read(&path)?.is_none();
            let settings = if is_yet_to_be_written { Map::new() } else { self.read_config(files, &path, "config")? };
            if is_yet_to_be_written {
                self.launch.notes.push(format!("{path}: is written at the next start, so its settings are not shown"));
            }
            self.main = Some(ConfigFile { path, settings });
        }
        self.config_dir = self.path_flag("config-dir");
        let paths = self.config_dir.as_ref().map(|directory| self.list_config_dir(files, directory)).transpose()?;
        self.read_drop_ins(files, paths.unwrap_or_default())
    }

    fn read_managed(&mut self, files: &dyn Files, managed: &Managed) -> Result<()> {
        let (config, config_dir) = (self.path_flag("config"), self.path_flag("config-dir"));
        if let Some(directory) = config_dir.as_ref().filter(|it| **it != managed.directory) {
            self.list_config_dir(files, directory)?;
        }
        self.copies = managed.copies(files, config.as_deref(), config_dir.as_deref())?;
        let mut paths = drop_ins::walk(files, &managed.directory)?.unwrap_or_default();
        paths.retain(|path| *path != managed.defaults_file && !self.copies.contains_key(path));
        paths.extend(self.copies.keys().cloned());
        paths.sort_by(|a, b| drop_ins::order(a, b));
        self.read_drop_ins(files, paths)
    }

    fn read_drop_ins(&mut self, files: &dyn Files, paths: Vec<String>) -> Result<()> {
        for path in paths {
            if !drop_ins::is_drop_in(&path) {
                self.ignored.push(path);
                continue;
            }
            let is_config = self.managed.as_ref().is_some_and(|managed| managed.config_copy() == path);
            let path = self.copies.get(&path).cloned().unwrap_or(path);
            let settings = self.read_config(files, &path, if is_config { "config" } else { "config-dir" })?;
            self.drop_ins.push(ConfigFile { path, settings });
        }
        Ok(())
    }

    fn merge_files(&mut self, version: Option<&KubeletVersion>) {
        let main = self.main.as_ref();
        let defaults = defaults::under(main.map(|main| &main.settings), version, self.launch.os);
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
        let mut drop_ins = self.drop_ins.iter().peekable();
        let layer = |file: &ConfigFile| (Source::file(&file.path), leaves(&file.settings));
        if let Some(Managed { directory, defaults_file, defaults, .. }) = &self.managed {
            let is_earlier = |file: &&ConfigFile| {
                files::is_within(directory, &file.path) && drop_ins::order(&file.path, defaults_file).is_lt()
            };
            layers.extend(std::iter::from_fn(|| drop_ins.next_if(is_earlier)).map(layer));
            layers.push((self.built_in_source(), defaults.clone()));
        }
        layers.extend(drop_ins.map(layer));
        for (source, layer) in layers {
            for (path, value) in layer {
                self.set(path, value, &source);
            }
        }
    }

    fn built_in_source(&self) -> Source {
        Source { built_into: Some(self.launch.service.clone()), ..Source::default() }
    }

    fn built_in_flags(&self) -> &[(Path, Value)] {
        self.managed.as_ref().map(|managed| &managed.flags[..]).or(self.launch.built_in()).unwrap_or_default()
    }

    /// They beat the files as any flag does, and count as defaults since nothing can take them away.
    fn merge_built_in_flags(&mut self) {
        let built_in = self.built_in_flags().to_vec();
        for field in built_in.iter().filter_map(|(path, _)| fields::containing(path)).filter(|it| it.kind.is_map()) {
            self.take_within(&field.path());
        }
        for (path, value) in built_in {
            self.set(path, value, &self.built_in_source());
        }
    }

    fn extends_built_in(&self, field: &Field) -> bool {
        let mut extended = self.launch.embedding.iter().flat_map(|embedding| &embedding.extended);
        extended.any(|flag| field.flag == Some(flag))
            && self.built_in_flags().iter().any(|(path, _)| path.starts_with(&field.path()))
    }

    fn merge_flags(&mut self) -> Result<()> {
        let flags = self.command_line.flags.clone();
        let last_uses: BTreeMap<&str, usize> = flags.iter().map(|flag| (&*flag.name, flag.words.start)).collect();
        let mut used = BTreeSet::new();
        for flag in &flags {
            let Some(field) = fields::by_flag(&flag.name) else { continue };
            let source = Source { flag: Some(flag.name.clone()), ..self.word_source(flag.words.start) };
            let is_last = last_uses.get(&*flag.name) == Some(&flag.words.start);
            let text = match field.kind {
                Kind::TextList if is_last => self.whole_list(field, &flag.name),
                _ => flag.value.clone(),
            };
            let decoded = flags::decode(field, &text).map_err(|expected| {
                refusal!("{source}: its value must be {expected}, or the kubelet exits; correct it")
            })?;
            let is_first = used.insert(&flag.name);
            let replaces_map = is_first && field.kind.is_map() && field.name != GATES && !self.extends_built_in(field);
            let mut replaced = if replaces_map { self.take_within(&field.path()) } else { BTreeMap::new() };
            for (path, value) in decoded {
                self.config.extend(replaced.remove_entry(&path));
                self.set(path, value, &source);
            }
        }
        Ok(())
    }

    fn whole_list(&self, field: &Field, flag: &str) -> String {
        let built_in = self.built_in_flags().iter().filter(|(path, _)| *path == field.path());
        let kept = built_in.filter(|_| self.extends_built_in(field)).filter_map(|(_, list)| list.as_array()).flatten();
        let kept = kept.map(|item| flags::encode_scalar(field, item));
        kept.chain(self.command_line.value(flag)).collect::<Vec<_>>().join(",")
    }

    fn take_within(&mut self, path: &[String]) -> BTreeMap<Path, Sourced> {
        let keys: Vec<Path> = self.within(path).map(|(key, _)| key.clone()).collect();
        keys.iter().filter_map(|key| self.config.remove_entry(key)).collect()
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
                let is_set = self.config.get(path).is_some_and(|leaf| values::same(path, &leaf.value, value));
                is_set && (*path != [MERGE_THRESHOLDS] || self.merges_thresholds_as(value == true))
            }
            _ => {
                let is_assumed = |flag: &str| self.launch.assumes(flag) && self.command_line.value(flag).is_none();
                setting.is_on(&self.command_line) && !setting.flags().iter().any(|(flag, _)| is_assumed(flag))
            }
        }
    }

    /// In a drop-in that field shows in `/configz` and does nothing, so it is judged by its effect.
    fn merges_thresholds_as(&self, wanted: bool) -> bool {
        let main_merges =
            self.main.as_ref().is_some_and(|main| main.settings.get(MERGE_THRESHOLDS) == Some(&true.into()));
        if wanted { self.has_default_signals } else { !main_merges }
    }

    /// A flag that stands for a config field is left out: it shows in `config`. So is a `config=` of our own that
    /// never reaches the kubelet, where only its file's settings do.
    pub fn flag_only_values(&self) -> BTreeMap<String, String> {
        let is_only_copied = |name: &str, value: &str| {
            self.managed.is_some() && name == "config" && files::is_within(self.launch.os.own_directory(), value)
        };
        let mut values = self.command_line.values();
        values.retain(|name, value| fields::by_flag(name).is_none() && !is_only_copied(name, value));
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

//! Finds the kubelet's unit and drop-ins, and adds them up into one service and its environment.

use std::collections::BTreeMap;
use std::ops::Range;

use wildmatch::WildMatch;

use super::unit_file::{self, Directive};
use super::words::{self, Dialect};
use super::{env_file, specifiers};
use crate::error::{Result, refusal, refuse};
use crate::files::{self, Files};
use crate::kubelet::launch::{LaunchFile, Source};

/// The strongest first.
pub const UNIT_DIRECTORIES: [&str; 13] = [
    "/etc/systemd/system.control",
    "/run/systemd/system.control",
    "/run/systemd/transient",
    "/run/systemd/generator.early",
    "/etc/systemd/system",
    "/etc/systemd/system.attached",
    "/run/systemd/system",
    "/run/systemd/system.attached",
    "/run/systemd/generator",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
    "/run/systemd/generator.late",
];

#[derive(Clone, Debug)]
pub struct Variable {
    pub value: String,
    pub path: String,
    pub line: usize,
    /// In an environment file, the value's bytes. In a unit, those of the whole `NAME=value` item.
    pub range: Range<usize>,
    pub in_unit: bool,
}

#[derive(Clone, Debug)]
pub struct Placed {
    pub path: String,
    pub directive: Directive,
}

impl Placed {
    pub fn source(&self) -> Source {
        Source::line(&self.path, self.directive.line)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Service {
    /// What the unit is an alias of, if it is one.
    pub name: String,
    pub files: Vec<LaunchFile>,
    pub variables: BTreeMap<String, Variable>,
    pub notes: Vec<String>,
    directives: Vec<Placed>,
}

/// Whether systemd kills what this unit's program has started when it stops the unit, as it does by default.
pub fn stop_ends_children(files: &dyn Files, unit: &str) -> Result<bool> {
    let spares = |placed: &Placed| ["process", "none"].contains(&placed.directive.value.as_str());
    Ok(Service::read(files, unit)?.is_some_and(|service| !service.list("KillMode").last().is_some_and(spares)))
}

impl Service {
    pub fn read(files: &dyn Files, unit: &str) -> Result<Option<Self>> {
        let Some((name, path)) = find_unit(files, unit)? else { return Ok(None) };
        let mut service = Self { name, ..Self::default() };
        if files.read(&path)?.is_none_or(|content| content.is_empty()) {
            refuse!("{path}: {unit} is masked; run `systemctl unmask {unit}`");
        }
        service.add_file(files, &path, "unit")?;
        for path in drop_ins(files, &service.name)? {
            service.add_file(files, &path, "dropIn")?;
        }
        for key in ["RootDirectory", "RootImage"] {
            if let Some(placed) = service.list(key).last() {
                refuse!(
                    "{}: {key}= gives the kubelet other files than the host's, which nodeconfig cannot follow",
                    placed.source()
                );
            }
        }
        service.read_environment(files)?;
        Ok(Some(service))
    }

    fn add_file(&mut self, files: &dyn Files, path: &str, role: &'static str) -> Result<()> {
        let directives = unit_file::parse(path, &files.read_text(path)?.unwrap_or_default())?;
        let own = directives.into_iter().filter(|directive| directive.section == "Service");
        self.directives.extend(own.map(|directive| Placed { path: path.to_owned(), directive }));
        self.files.push(LaunchFile { path: path.to_owned(), role });
        Ok(())
    }

    /// The directives with this key since an empty one last cleared the list.
    pub fn list(&self, key: &str) -> Vec<Placed> {
        let all = self.directives.iter().rev().filter(|placed| placed.directive.key == key);
        let mut list: Vec<_> = all.take_while(|placed| !placed.directive.value.is_empty()).cloned().collect();
        list.reverse();
        list
    }

    pub fn expand(&self, files: &dyn Files, placed: &Placed, text: &str) -> Result<String> {
        specifiers::expand(text, &self.name, files).map_err(|cause| refusal!("{}: {cause}", placed.source()))
    }

    /// An environment file beats `Environment=`, wherever each stands.
    fn read_environment(&mut self, files: &dyn Files) -> Result<()> {
        for placed in self.list("Environment") {
            let (items, fault) = words::split(&placed.directive.value, Dialect::Environment);
            if let Some(fault) = fault {
                self.notes.push(format!("{}: {fault}, so systemd ignores the rest", placed.source()));
            }
            for item in items {
                let text = self.expand(files, &placed, &item.text)?;
                let (name, value) = text.split_once('=').unwrap_or_default();
                let (path, line) = (placed.path.clone(), placed.directive.line);
                let range = placed.directive.in_file(&item.range);
                self.assign(name, Variable { value: value.to_owned(), path, line, range, in_unit: true });
            }
        }
        for placed in self.list("EnvironmentFile") {
            self.read_environment_files(files, &placed)?;
        }
        for placed in self.list("UnsetEnvironment") {
            for item in words::split(&placed.directive.value, Dialect::Environment).0 {
                let text = self.expand(files, &placed, &item.text)?;
                self.variables.retain(|name, set| text != *name && text != format!("{name}={}", set.value));
            }
        }
        Ok(())
    }

    fn read_environment_files(&mut self, files: &dyn Files, placed: &Placed) -> Result<()> {
        let written = self.expand(files, placed, &placed.directive.value)?;
        let pattern = written.strip_prefix('-').unwrap_or(&written);
        if !pattern.starts_with('/') {
            self.notes.push(format!("{}: systemd ignores a path that is not absolute", placed.source()));
            return Ok(());
        }
        if pattern.contains(['[', '{']) {
            refuse!("{}: nodeconfig follows only * and ? in a path; name the files", placed.source());
        }
        let mut found = false;
        for path in glob(files, pattern)? {
            let Some(text) = files.read_text(&path)? else { continue };
            found = true;
            if text.starts_with(['/', '.']) && !text.contains(['=', '\n']) {
                self.notes.push(format!("{path}: sets nothing, and looks like a link that was copied as a file"));
            }
            for env_file::Assignment { name, value, line, range } in assignments(files, &path, &text)? {
                self.assign(&name, Variable { value, path: path.clone(), line, range, in_unit: false });
            }
            self.files.push(LaunchFile { path, role: "environment" });
        }
        if !found && !written.starts_with('-') {
            refuse!("{}: {pattern} does not exist, so systemd cannot start the kubelet; create it", placed.source());
        }
        Ok(())
    }

    fn assign(&mut self, name: &str, variable: Variable) {
        let source = Source::line(&variable.path, variable.line);
        if !env_file::is_variable_name(name) {
            self.notes.push(format!(
                "{source}: systemd ignores what is not NAME=value, as with `export`, a byte order \
                 mark or an unquoted space"
            ));
        } else if let Some(old) = self.variables.insert(name.to_owned(), variable)
            && !old.value.is_empty()
        {
            self.notes.push(format!("{}: ${name} is overridden by {source}", Source::line(&old.path, old.line)));
        }
    }
}

/// The unit's real name and file.
pub(super) fn find_unit(files: &dyn Files, name: &str) -> Result<Option<(String, String)>> {
    let first = |name: &str| -> Result<Option<String>> {
        for directory in UNIT_DIRECTORIES {
            let path = files::join(directory, name);
            if files.read(&path)?.is_some() {
                return Ok(Some(path));
            }
        }
        Ok(None)
    };
    let Some(path) = first(name)? else { return Ok(None) };
    let target = files.resolve(&path)?;
    let real = files::file_name(&target);
    let is_alias = real != name && real.ends_with(".service");
    Ok(Some(match is_alias.then(|| first(real)).transpose()?.flatten() {
        Some(path) => (real.to_owned(), path),
        None => (name.to_owned(), path),
    }))
}

/// The names that are links to `unit` and have drop-ins of their own.
fn aliases(files: &dyn Files, unit: &str) -> Result<Vec<String>> {
    let mut aliases = Vec::new();
    for directory in UNIT_DIRECTORIES {
        for entry in files.list_ending(directory, ".service.d")? {
            let name = entry.strip_suffix(".d");
            // Another service's unreadable unit is no concern of ours.
            if let Some(name) = name.filter(|name| *name != unit)
                && matches!(find_unit(files, name), Ok(Some((real, _))) if real == unit)
            {
                aliases.push(name.to_owned());
            }
        }
    }
    Ok(aliases)
}

/// In the order that they apply: by file name, and for one name only the strongest directory's.
fn drop_ins(files: &dyn Files, unit: &str) -> Result<Vec<String>> {
    let mut by_name = BTreeMap::new();
    for name in [vec![unit.to_owned()], aliases(files, unit)?, vec!["service".to_owned()]].concat() {
        let prefixes = name.rmatch_indices('-').filter_map(|(at, _)| name.get(..=at));
        let names: Vec<String> =
            [name.clone()].into_iter().chain(prefixes.map(|prefix| format!("{prefix}.service"))).collect();
        for directory in UNIT_DIRECTORIES {
            for name in &names {
                let directory = format!("{directory}/{name}.d");
                for entry in files.list(&directory)?.unwrap_or_default() {
                    if entry.name.ends_with(".conf") && !entry.name.starts_with('.') && !entry.is_dir {
                        let path = files::join(&directory, &entry.name);
                        by_name.entry(entry.name).or_insert(path);
                    }
                }
            }
        }
    }
    Ok(by_name.into_values().collect())
}

fn glob(files: &dyn Files, pattern: &str) -> Result<Vec<String>> {
    let mut paths = vec!["/".to_owned()];
    for step in pattern.split('/').filter(|step| !step.is_empty()) {
        let mut next = Vec::new();
        for directory in &paths {
            if !step.contains(['*', '?']) {
                next.push(files::join(directory, step));
                continue;
            }
            let mut entries = files.list(directory)?.unwrap_or_default();
            let matcher = WildMatch::new(step);
            entries
                .retain(|entry| matcher.matches(&entry.name) && entry.name.starts_with('.') == step.starts_with('.'));
            next.extend(entries.iter().map(|entry| files::join(directory, &entry.name)));
        }
        paths = next;
    }
    Ok(paths)
}

fn assignments(files: &dyn Files, path: &str, text: &str) -> Result<Vec<env_file::Assignment>> {
    let (old, new) = (env_file::parse(text, true), env_file::parse(text, false));
    let Some(doubtful) = new
        .iter()
        .zip(old.iter().map(Some).chain([None]))
        .find_map(|(new, old)| (Some(new) != old).then_some(new.line))
    else {
        return Ok(new);
    };
    match systemd_version(files)? {
        Some(version) => Ok(if version < 254 { old } else { new }),
        None => refuse!(
            "{path}:{doubtful}: follows a comment that ends in a backslash, which versions of \
             systemd read differently; remove that backslash"
        ),
    }
}

fn systemd_version(files: &dyn Files) -> Result<Option<u32>> {
    for library in ["lib", "lib64", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu"] {
        for entry in files.list(&format!("/usr/{library}/systemd"))?.unwrap_or_default() {
            if let Some(rest) = entry.name.strip_prefix("libsystemd-shared-") {
                return Ok(rest.split(|c: char| !c.is_ascii_digit()).next().and_then(|v| v.parse().ok()));
            }
        }
    }
    Ok(None)
}

//! Reads the NodeConfigs that `-f` names, and `validate`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use kube::ResourceExt;
use serde_json::json;

use super::arguments::{Format, Manifests};
use super::output;
use crate::api::contents::{self, Contents, Source, SourceKind};
pub use crate::api::manifest::Loaded;
use crate::api::manifest::{self, Document};
use crate::error::{Error, refusal, refuse};
use crate::kubelet::settings::flatten;
use crate::kubelet::version::KubeletVersion;
use crate::plan::preflight::{self, Findings, Target};

/// All that is wrong with the manifests, one to a line.
#[derive(Debug, thiserror::Error)]
#[error("{}", Vec::from_iter(.0.iter().map(ToString::to_string)).join("\n"))]
pub struct Mistakes(pub Vec<Error>);

/// What the paths of `-f` hold.
#[derive(Default)]
struct Found {
    configs: Vec<Loaded>,
    sources: BTreeMap<(SourceKind, String), Source>,
    /// Those that are no one NodeConfig's.
    faults: Vec<Error>,
    warnings: Vec<String>,
    names: BTreeSet<String>,
    /// By their real paths, since links may lead to one twice, or in a circle.
    visited: BTreeSet<PathBuf>,
}

fn unreadable(path: &Path, error: &std::io::Error) -> Error {
    refusal!("{}: cannot read it: {error}; check the path", path.display())
}

pub fn read(path: &Path) -> Result<Vec<u8>, Error> {
    let reader: Box<dyn Read> = match path == Path::new("-") {
        true => Box::new(std::io::stdin()),
        false => Box::new(std::fs::File::open(path).map_err(|error| unreadable(path, &error))?),
    };
    let mut bytes = Vec::new();
    reader.take(manifest::MAX_BYTES + 1).read_to_end(&mut bytes).map_err(|error| unreadable(path, &error))?;
    if bytes.len() as u64 > manifest::MAX_BYTES {
        refuse!("{}: is larger than the limit of {} MiB; split it", path.display(), manifest::MAX_BYTES >> 20);
    }
    Ok(bytes)
}

fn has_a_manifests_ending(path: &Path) -> bool {
    path.extension()
        .is_some_and(|ending| ["yaml", "yml", "json"].iter().any(|known| ending.eq_ignore_ascii_case(known)))
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

/// One needs no `apiVersion` or `kind`.
fn is_kustomization(path: &Path) -> bool {
    path.file_stem().is_some_and(|stem| stem.eq_ignore_ascii_case("kustomization"))
}

impl Found {
    fn in_all(manifests: &Manifests) -> Self {
        let mut this = Self::default();
        for path in &manifests.paths {
            if path.is_dir() { this.add_directory(path) } else { this.add_file(path, true) }
        }
        if this.configs.is_empty() && this.faults.is_empty() {
            let paths: Vec<String> = manifests.paths.iter().map(|path| path.display().to_string()).collect();
            this.faults.push(refusal!(
                "{}: holds no NodeConfig; check the path, and its apiVersion and kind",
                paths.join(", ")
            ));
        }
        this
    }

    fn is_new(&mut self, path: &Path) -> bool {
        path.canonicalize().map_or(true, |real| self.visited.insert(real))
    }

    fn add_directory(&mut self, directory: &Path) {
        if !self.is_new(directory) {
            return;
        }
        let entries = directory.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let paths: BTreeSet<PathBuf> = match entries {
            Ok(paths) => paths,
            Err(error) => return self.faults.push(unreadable(directory, &error)),
        };
        for path in paths {
            if is_hidden(&path) {
                self.pass_over_hidden(&path);
            } else if path.is_dir() {
                self.add_directory(&path);
            } else if has_a_manifests_ending(&path) {
                self.add_file(&path, false);
            }
        }
    }

    /// Such files are an editor's or a tool's, and seldom readable.
    fn pass_over_hidden(&mut self, path: &Path) {
        let bytes = (has_a_manifests_ending(path) && path.is_file()).then(|| read(path).ok()).flatten();
        if manifest::parse("", &bytes.unwrap_or_default()).iter().any(|it| matches!(it, Document::NodeConfig(_))) {
            self.warnings
                .push(format!("{}: passed over, since it is hidden; rename it, or name it with -f", path.display()));
        }
    }

    fn add_file(&mut self, path: &Path, is_named: bool) {
        let is_input = path == Path::new("-");
        if !is_input && !self.is_new(path) {
            return;
        }
        let file = if is_input { "standard input".to_owned() } else { path.display().to_string() };
        let documents = read(path).map_or_else(|fault| vec![Document::Broken(fault)], |it| manifest::parse(&file, &it));
        for document in documents {
            match document {
                Document::NodeConfig(loaded) => self.add_config(*loaded),
                Document::Source(kind, name, source) => _ = self.sources.insert((kind, name), source),
                Document::Broken(fault) => self.faults.push(fault),
                Document::Namesake(warning) => self.warnings.push(warning),
                Document::Stray(_) if is_kustomization(path) => {}
                Document::Stray(fault) if is_named => self.faults.push(fault),
                Document::Stray(_) => self.warnings.push(format!("{file}: passed over what is no Kubernetes object")),
            }
        }
        self.warnings.dedup();
    }

    fn add_config(&mut self, mut loaded: Loaded) {
        let name = loaded.config.name_any();
        if !name.is_empty() && !self.names.insert(name) {
            loaded.faults.push(refusal!("{}: an earlier one has that name; rename or remove one", loaded.place));
        }
        self.configs.push(loaded);
    }

    fn into_configs(self) -> Result<Vec<Loaded>, Mistakes> {
        output::warn(&self.warnings);
        let of_configs = self.configs.iter().flat_map(|loaded| loaded.faults.iter().cloned());
        let faults: Vec<Error> = self.faults.into_iter().chain(of_configs).collect();
        if faults.is_empty() { Ok(self.configs) } else { Err(Mistakes(faults)) }
    }
}

/// With the contents of their files, which must be among the manifests.
pub fn load_for_a_node(manifests: &Manifests) -> Result<(Vec<Loaded>, Contents), Mistakes> {
    let (mut found, mut all) = (Found::in_all(manifests), Contents::new());
    for Loaded { config, place, faults } in &mut found.configs {
        let find = |kind: SourceKind, name: &str| found.sources.get(&(kind, name.to_owned()));
        all.extend(contents::resolve(&mut config.spec.files, "among the manifests", find));
        let lacking = config.spec.files.iter().filter_map(|file| Some((file.name(), file.fault.as_ref()?)));
        faults.extend(lacking.map(|(name, fault)| refusal!("{place}: {name}: {fault}")));
    }
    Ok((found.into_configs()?, all))
}

/// A ConfigMap among the manifests takes the place of the cluster's. Only the controller can tell a Secret's digest.
pub fn load_for_a_cluster(manifests: &Manifests) -> Result<Vec<Loaded>, Mistakes> {
    let mut found = Found::in_all(manifests);
    found.sources.retain(|(kind, _), _| *kind == SourceKind::ConfigMap);
    for loaded in &mut found.configs {
        contents::resolve(&mut loaded.config.spec.files, "", |kind, name| found.sources.get(&(kind, name.to_owned())));
    }
    found.into_configs()
}

/// For settings that go on to a node, which may have what they lack on their own.
pub fn check_for(loaded: &[Loaded], target: Target) -> Result<(), Mistakes> {
    let fault = |Loaded { config, place, .. }: &Loaded| {
        let found = preflight::require_sound(&flatten(&config.spec.declared()), &config.spec.allow_unsafe, target);
        found.and_then(Findings::trusting_the_tables).err().map(|fault| refusal!("{place}: {fault}"))
    };
    let faults: Vec<Error> = loaded.iter().filter_map(fault).collect();
    if faults.is_empty() { Ok(()) } else { Err(Mistakes(faults)) }
}

pub fn validate(manifests: &Manifests, version: Option<&KubeletVersion>, format: Format) -> Result<()> {
    let mut found = Found::in_all(manifests);
    for Loaded { config, place, faults } in &mut found.configs {
        // One that is for other versions is judged by the nearest of those.
        let nearest = version.zip(config.spec.kubelet_version.as_ref()).filter(|(it, range)| !range.has(it.minor));
        let nearest = nearest.and_then(|(version, range)| {
            let (min, max) = range.bounds();
            format!("1.{}", version.minor.max(min).min(max)).parse::<KubeletVersion>().ok()
        });
        match preflight::all_faults(&config.spec, nearest.as_ref().or(version).into()) {
            Ok(warnings) => found.warnings.extend(warnings.iter().map(|warning| format!("{place}: {warning}"))),
            Err(more) => faults.extend(more.iter().map(|fault| refusal!("{place}: {fault}"))),
        }
    }
    let warnings = found.warnings.clone();
    let loaded = found.into_configs()?;
    match format {
        Format::Json => {
            let names: Vec<String> = loaded.iter().map(|loaded| loaded.config.name_any()).collect();
            output::print_json(&json!({"nodeConfigs": names, "warnings": warnings}))
        }
        Format::Text => {
            output::print(&loaded.iter().map(|loaded| format!("{} is valid\n", loaded.place)).collect::<String>())
        }
    }
}

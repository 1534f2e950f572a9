//! Reads the NodeConfigs that `-f` names, and `validate`.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use kube::ResourceExt;
use serde_json::json;

use super::arguments::{Format, Manifests};
use super::output;
use crate::api::node_config::NodeConfig;
use crate::api::{manifest, validate};
use crate::kubelet::settings::flatten;
use crate::kubelet::version::KubeletVersion;
use crate::preflight::{self, Findings, Target};
use crate::refusal::{Refusal, refusal, refuse};

pub struct Loaded {
    pub config: NodeConfig,
    /// The file and the NodeConfig, for messages.
    pub place: String,
}

fn unreadable(path: &Path, error: &std::io::Error) -> Refusal {
    refusal!("{}: cannot read it: {error}; check the path", path.display())
}

fn expand(path: &Path) -> Result<Vec<PathBuf>, Refusal> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let entries = path.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = entries.map_err(|error| unreadable(path, &error))?;
    paths.retain(|path| {
        path.extension().is_some_and(|ending| ["yaml", "yml", "json"].iter().any(|known| ending == *known))
    });
    paths.sort();
    Ok(paths)
}

fn read(path: &Path) -> Result<Vec<u8>, Refusal> {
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

pub fn load(manifests: &Manifests) -> Result<Vec<Loaded>, Refusal> {
    let mut loaded: Vec<Loaded> = Vec::new();
    for path in manifests.paths.iter().map(|path| expand(path)).collect::<Result<Vec<_>, _>>()?.concat() {
        let file = if path == Path::new("-") { "standard input".to_owned() } else { path.display().to_string() };
        for config in manifest::parse(&file, &read(&path)?)? {
            let place = format!("{file}: NodeConfig {:?}", config.name_any());
            validate::check(&config).map_err(|fault| refusal!("{place}: {fault}"))?;
            if loaded.iter().any(|earlier| earlier.config.metadata.name == config.metadata.name) {
                refuse!("{place}: an earlier one has that name; rename or remove one");
            }
            loaded.push(Loaded { config, place });
        }
    }
    if loaded.is_empty() {
        let paths: Vec<String> = manifests.paths.iter().map(|path| path.display().to_string()).collect();
        refuse!("{}: holds no NodeConfig; check the path, and its apiVersion and kind", paths.join(", "));
    }
    Ok(loaded)
}

/// Returns warnings.
pub fn check_for(loaded: &[Loaded], target: Target) -> Result<Vec<String>, Refusal> {
    let mut warnings = Vec::new();
    for Loaded { config, place } in loaded {
        let found = preflight::declared(&flatten(&config.spec.declared()), &config.spec.allow_unsafe, target)
            .and_then(Findings::trusting_the_tables)
            .map_err(|fault| refusal!("{place}: {fault}"))?;
        warnings.extend(found.into_iter().map(|warning| format!("{place}: {warning}")));
    }
    Ok(warnings)
}

pub fn validate(manifests: &Manifests, version: Option<&KubeletVersion>, format: Format) -> Result<()> {
    let loaded = load(manifests)?;
    let warnings = check_for(&loaded, version.into())?;
    output::warn(&warnings);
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

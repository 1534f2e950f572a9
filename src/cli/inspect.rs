//! `inspect`: how a node launches its kubelet, where each setting comes from, and whether the running
//! kubelet is what the files describe.

use std::path::Path;

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::arguments::Format;
use super::output::{self, table};
use crate::apply::NodeReconciler;
use crate::host::LocalMachine;
use crate::host::machine::{Machine, Process, ServiceControl, ServiceState};
use crate::host::probe::NetworkProbe;
use crate::host::root::Root;
use crate::kubelet::container::Mount;
use crate::kubelet::effective::Effective;
use crate::kubelet::evidence::{Difference, differences};
use crate::kubelet::launch::Source;
use crate::kubelet::secrets::{Secrets, mask, show};
use crate::kubelet::settings::config_name;
use crate::kubelet::version::KubeletVersion;
use crate::launch;

struct Running {
    process: Process,
    differences: Vec<Difference>,
    newer_files: Vec<String>,
}

struct Report {
    kubelet: Effective,
    version: Option<KubeletVersion>,
    /// `None` for a file tree, and `Some(None)` for a node whose kubelet is down.
    running: Option<Option<Running>>,
}

struct Row {
    name: String,
    value: Value,
    source: Source,
    overrides: Vec<Source>,
}

pub async fn run(root: Option<&Path>, version: Option<KubeletVersion>, format: Format) -> Result<()> {
    let mut report = match root {
        Some(root) => {
            let root = Root::open(root)?;
            Report {
                kubelet: Effective::read(&root, launch::detect(&root)?.1, version.as_ref())?,
                version,
                running: None,
            }
        }
        None => live(version).await?,
    };
    let stray = report.kubelet.stray_word();
    let ignored = report.kubelet.ignored.iter().map(|path| format!("{path}: the kubelet reads only *.conf there"));
    let embedding = report.kubelet.launch.embedding.as_ref();
    let company =
        embedding.map(|it| format!("the kubelet has no command line of its own, and restarts with {}", it.company));
    report.kubelet.launch.notes.extend(ignored.chain(stray).chain(company));
    match format {
        Format::Json => output::print_json(&report.json()),
        Format::Text => output::print(&report.text()),
    }
}

async fn live(version: Option<KubeletVersion>) -> Result<Report> {
    let node = NodeReconciler::new(LocalMachine::open(Path::new("/"))?, NetworkProbe(None)).assuming(version);
    let (_, launch) = launch::detect(node.machine.disk())?;
    let (version, state) = (node.kubelet_version(&launch).await, node.machine.service_state(&launch).await?);
    let kubelet = Effective::read(node.machine.disk(), launch, version.as_ref())?;
    let running = if let ServiceState::Running(process) = state {
        let seen = node.glance(&kubelet, &process);
        Some(Running { process, differences: differences(&kubelet, &seen), newer_files: seen.newer_files })
    } else {
        None
    };
    Ok(Report { kubelet, version, running: Some(running) })
}

impl Report {
    fn rows(&self) -> Vec<Row> {
        let kubelet = &self.kubelet;
        let flags = kubelet.flag_only_values().into_iter().map(|(name, value)| {
            let earlier =
                kubelet.command_line.named(&name).rev().skip(1).filter(|_| !crate::kubelet::flags::accumulates(&name));
            let overrides = earlier.map(|flag| kubelet.word_source(flag.words.start)).collect();
            Row { source: kubelet.flag_source(&name), name: format!("args.{name}"), value: value.into(), overrides }
        });
        let config = kubelet.config.iter().map(|(path, leaf)| Row {
            name: config_name(path),
            value: leaf.value.clone(),
            source: leaf.source.clone(),
            overrides: leaf.overrides.clone(),
        });
        flags.chain(config).collect()
    }

    fn files(&self) -> Vec<(&str, &str)> {
        let kubelet = &self.kubelet;
        let launch = kubelet.launch.files.iter().map(|file| (file.path.as_str(), file.role));
        let main = kubelet.main.iter().map(|file| (file.path.as_str(), "config"));
        launch.chain(main).chain(kubelet.drop_ins.iter().map(|file| (file.path.as_str(), "config drop-in"))).collect()
    }

    fn json(&self) -> Value {
        let launch = &self.kubelet.launch;
        let setting = |row: Row| {
            let value = mask(&row.name, &row.value);
            (row.name, json!({"value": value, "source": row.source, "overrides": row.overrides}))
        };
        let running = self.running.iter().flatten().next().map(|running| {
            let differences = running.differences.iter().map(|difference| {
                let [files, running] =
                    [&difference.files, &difference.running].map(|value| mask(&difference.name, value));
                json!({"name": difference.name, "files": files, "running": running})
            });
            json!({
                "pid": running.process.pid,
                "argv": launch.embedding.is_none().then_some(&running.process.argv),
                "differences": differences.collect::<Value>(),
                "changedSinceStart": running.newer_files,
            })
        });
        let mount = |it: &Mount| json!({"hostPath": it.source, "kubeletPath": it.target, "readOnly": it.read_only, "propagation": it.sharing.option()});
        json!({
            "launcher": launch.launcher,
            "service": launch.service,
            "binary": launch.binary,
            "version": self.version.as_ref().map(ToString::to_string),
            "argv": launch.is_whole().then(|| launch.words()),
            "cloudProvider": self.kubelet.cloud_provider(),
            "featureGates": self.kubelet.feature_gates(),
            "files": self.files().iter().map(|(path, role)| json!({"path": path, "role": role})).collect::<Value>(),
            "settings": self.rows().into_iter().map(setting).collect::<Map<_, _>>(),
            "mounts": launch.container.as_ref().map(|container| container.mounts.iter().map(mount).collect::<Value>()),
            "notes": launch.notes,
            "running": running,
        })
    }

    fn text(&self) -> String {
        let (launch, secrets) = (&self.kubelet.launch, Secrets::of(&[], [&self.kubelet]));
        let version = self.version.as_ref().map(|version| format!(", version {version}")).unwrap_or_default();
        let provider = Some(self.kubelet.cloud_provider()).filter(|name| !name.is_empty());
        let files = self.files().into_iter().map(|(path, role)| vec![role.to_owned(), path.to_owned()]);
        let argv = launch.argv.iter().map(|arg| vec![secrets.hide(&arg.text), arg.source.to_string()]);
        let settings = self.rows().into_iter().map(|row| {
            let beaten: Vec<String> = row.overrides.iter().map(ToString::to_string).collect();
            let beats =
                if beaten.is_empty() { String::new() } else { format!(", overriding {}", beaten.join(" and ")) };
            vec![row.name.clone(), show(&row.name, &row.value), format!("{}{beats}", row.source)]
        });
        let mut text = format!("{} starts {} through {}{version}\n", launch.launcher, launch.binary, launch.service);
        text += &format!("Cloud provider: {}\n", provider.as_deref().unwrap_or("none"));
        text += &format!("\nFiles, in the order that they are read:\n{}", table(&files.collect::<Vec<_>>()));
        text += &format!("\nArguments:\n{}", table(&argv.collect::<Vec<_>>()));
        text += &format!("\nEffective settings:\n{}", table(&settings.collect::<Vec<_>>()));
        if let Some(container) = &launch.container {
            let mounts: Vec<_> = container.mounts.iter().map(|it| vec![it.target.clone(), it.to_string()]).collect();
            text += &format!("\nIts container's mounts, from {}:\n{}", container.source, table(&mounts));
        }
        if !launch.notes.is_empty() {
            text += &format!(
                "\nNotes:\n{}",
                table(&launch.notes.iter().map(|note| vec![note.clone()]).collect::<Vec<_>>())
            );
        }
        match &self.running {
            None => text,
            Some(None) => text + "\nThe kubelet is not running.\n",
            Some(Some(running)) => text + &running.text(),
        }
    }
}

impl Running {
    fn text(&self) -> String {
        let flags = self.differences.iter().map(|difference| {
            let side = |value: &Value| if value.is_null() { "unset".to_owned() } else { show(&difference.name, value) };
            vec![
                difference.name.clone(),
                format!("runs with {}; the files say {}", side(&difference.running), side(&difference.files)),
            ]
        });
        let files = self.newer_files.iter().map(|path| vec![path.clone(), "has changed since it started".to_owned()]);
        let rows: Vec<Vec<String>> = flags.chain(files).collect();
        match rows.is_empty() {
            true => format!("\nThe running kubelet (pid {}) matches its files.\n", self.process.pid),
            false => {
                format!("\nThe running kubelet (pid {}) differs from its files:\n{}", self.process.pid, table(&rows))
            }
        }
    }
}

//! The real controller, with its own service account, and what the kernel and the audit log say of it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::api::Api;

fn in_the_lab(name: &str) -> Result<PathBuf> {
    Ok(Path::new(&std::env::var("KUBECONFIG")?).with_file_name(name))
}

pub struct Controller(Child);

impl Controller {
    pub async fn start(api: &Api, binary: &str) -> Result<Self> {
        let path = "/api/v1/namespaces/nodeconfig-system/serviceaccounts/nodeconfig-controller/token";
        let token = api.create(path, &json!({"spec": {}})).await?["status"]["token"].take();
        let mut config = json!(kube::config::Kubeconfig::read()?);
        config["users"][0]["user"] = json!({"token": token});
        let (file, log) = (in_the_lab("controller.conf")?, File::create(in_the_lab("controller.log")?)?);
        fs::write(&file, config.to_string())?;
        Ok(Self(Command::new(binary).arg("controller").env("KUBECONFIG", file).stderr(log).spawn()?))
    }

    fn number(&self, file: &str, before: &str) -> Result<f64> {
        let text = fs::read_to_string(format!("/proc/{}/{file}", self.0.id()))?;
        let word = text.split_once(before).and_then(|(_, rest)| rest.split_whitespace().next());
        Ok(word.context("the controller has ended")?.parse()?)
    }

    pub fn peak_mebibytes(&self) -> Result<f64> {
        Ok(self.number("status", "VmHWM:")? / 1024.0)
    }

    pub fn cpu_milliseconds(&self) -> Result<f64> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.0.id()))?;
        threads.map(|it| Ok(self.number(&format!("task/{}/schedstat", it?.file_name().display()), "")? / 1e6)).sum()
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[derive(Default)]
pub struct Writes {
    pub leases: f64,
    /// To a Node, its state and its new pods.
    pub for_nodes: f64,
    /// To a NodeConfig, its Events and its revisions.
    pub for_configs: f64,
}

/// Every write that the controller or an agent attempts from now on.
pub struct Audit(File);

impl Audit {
    pub fn begin() -> Result<Self> {
        let mut file = File::open(in_the_lab("audit.log")?)?;
        file.seek(SeekFrom::End(0))?;
        Ok(Self(file))
    }

    /// By the kind of object.
    pub fn count(self) -> Writes {
        let entries = BufReader::new(self.0).lines().filter_map(|line| serde_json::from_str::<Value>(&line.ok()?).ok());
        let ours = entries.filter(|it| {
            it["user"]["username"].as_str().is_some_and(|name| name.ends_with("nodeconfig-controller"))
                || it["impersonatedUser"].is_object()
        });
        ours.fold(Writes::default(), |mut writes, it| {
            *match it["objectRef"]["resource"].as_str() {
                Some("leases") => &mut writes.leases,
                Some("nodeconfigstates" | "pods" | "nodes") => &mut writes.for_nodes,
                _ => &mut writes.for_configs,
            } += 1.0;
            writes
        })
    }
}

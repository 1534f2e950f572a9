//! A NodeConfig that a node already complies with.

use std::slice;

use serde_json::{Value, json};

use super::{Member, PARTICULAR, written};
use crate::api::file::File;
use crate::api::node_config::{CloudProvider, CloudProviderMode, NodeConfig, NodeConfigSpec};
use crate::api::validate;
use crate::error::{Result, refusal, refuse};
use crate::kubelet::effective::Effective;
use crate::kubelet::evidence;
use crate::kubelet::providers::EXTERNAL;
use crate::kubelet::secrets::HIDDEN;
use crate::kubelet::settings::{Setting, assemble, cloud_provider};
use crate::plan::cloud;
use crate::plan::files::paths::named_by;
use crate::plan::preflight::{self, Findings};

const HOSTNAME: &str = "kubernetes.io/hostname";

pub struct Import {
    pub manifest: Value,
    /// By name, with why.
    pub left_out: Vec<(String, String)>,
}

fn provider(kubelet: &Effective) -> Option<Setting> {
    let (mode, name, config_path) =
        match kubelet.command_line.value("cloud-provider").filter(|name| !name.is_empty())? {
            name if name == EXTERNAL => (CloudProviderMode::External, None, None),
            name => (CloudProviderMode::InTree, Some(name), kubelet.command_line.value("cloud-config")),
        };
    Some(Setting::CloudProvider(CloudProvider { mode, name, config_path, controller: None }))
}

pub fn import(member: &Member, name: &str) -> Result<Import> {
    let node = &member.workloads.node;
    let (inventory, kubelet) = member.kubelet().map_err(|why| refusal!("node {}: {}", node.name, why.reason))?;
    if let Some(refusal) = inventory.refusal() {
        refuse!("node {}: {refusal}", node.name);
    }
    let (seen, version) = (inventory.seen(), inventory.version());
    let alone = |settings: &[Setting]| {
        validate::check(&NodeConfig::new(
            name,
            NodeConfigSpec { kubelet: assemble(settings).kubelet, ..Default::default() },
        ))?;
        preflight::require_sound(settings, &[], version.as_ref().into())
            .and_then(Findings::trusting_the_tables)
            .map(drop)
    };
    let objection = |setting: &Setting| {
        let settings = slice::from_ref(setting);
        let declared = json!(assemble(settings)).to_string();
        if PARTICULAR.contains(&setting.name().as_str())
            || node.addresses.iter().any(|(_, it)| declared.contains(&format!("\"{it}\"")))
        {
            return Some("particular to this node".to_owned());
        }
        if declared.contains(HIDDEN) {
            return Some("may hold a credential".to_owned());
        }
        if !kubelet.has(setting) || evidence::prove(settings, &kubelet, &seen).is_err() {
            return Some("the running kubelet is not seen to have it".to_owned());
        }
        let lack = cloud_provider(settings).and_then(|provider| cloud::not_ready(provider, node));
        lack.map(|lack| lack.message).or_else(|| alone(settings).err().map(|refusal| refusal.cause().to_string()))
    };
    let mut candidates = written(&kubelet);
    candidates.retain(|setting| !matches!(setting.name().as_str(), "args.cloud-provider" | "args.cloud-config"));
    let (mut taken, mut left_out) = (Vec::new(), Vec::new());
    for setting in provider(&kubelet).into_iter().chain(candidates) {
        let together = || {
            alone(&[taken.as_slice(), slice::from_ref(&setting)].concat())
                .err()
                .map(|refusal| refusal.cause().to_string())
        };
        match objection(&setting).or_else(together) {
            Some(why) => left_out.push((setting.name(), why)),
            None => taken.push(setting),
        }
    }
    let allowed = &member.spec.allow_unsafe;
    for setting in member.host_settings() {
        match setting {
            Setting::File(file) if file.config_map.is_none() && file.secret.is_none() && file.download.is_none() => {
                left_out.push((file.name(), "only its NodeConfig has its content".to_owned()));
            }
            Setting::Service(_) => left_out.push((setting.name(), "may hold a credential".to_owned())),
            Setting::File(file) => taken.push(Setting::File(Box::new(File { digest: None, ..*file }))),
            other => taken.push(other),
        }
    }
    let is_taken =
        |entry: &&String| taken.iter().filter_map(Setting::file).any(|it| named_by(entry).as_ref() == Some(&it.path));
    let (host, mut declared) = (node.labels.get(HOSTNAME).unwrap_or(&node.name), assemble(&taken));
    let kubelet = std::mem::take(&mut declared.kubelet);
    let mut spec = json!({"nodeSelector": {"matchLabels": {HOSTNAME: host}}, "kubelet": kubelet});
    json_patch::merge(&mut spec, &json!(declared));
    if let allowed @ [_, ..] = &allowed.iter().filter(is_taken).collect::<Vec<_>>()[..] {
        spec["allowUnsafe"] = json!(allowed);
    }
    let manifest = json!({"apiVersion": "nodeconfig.dev/v1alpha1", "kind": "NodeConfig", "metadata": {"name": name}, "spec": spec});
    Ok(Import { manifest, left_out })
}

//! What leaves a node along with its cloud provider: registry credentials, volume plugins, addresses and its name.

use super::{EXTERNAL, Provider};
use crate::error::{Result, refuse};
use crate::files::Files;
use crate::kubelet::effective::Effective;
use crate::workloads::admission::Risk;
use crate::workloads::{NodeRecord, Pod, Workloads};

const CREDENTIAL_FLAGS: &str = "--image-credential-provider-config and --image-credential-provider-bin-dir";

fn leaving(from: &str, target: &Effective) -> Option<&'static Provider> {
    Provider::named(from).filter(|from| from.name != target.cloud_provider())
}

fn has_credential_provider(kubelet: &Effective) -> bool {
    kubelet.path_flag("image-credential-provider-config").is_some()
}

/// What later pods may miss. `own` is the node's files without nodeconfig.
pub fn losses(own: &Effective, target: &Effective, node: Option<&NodeRecord>) -> Vec<String> {
    let (from, to) = (own.cloud_provider(), target.cloud_provider());
    let mut warnings = Vec::new();
    if from == EXTERNAL && to != EXTERNAL {
        warnings.push(
            "a kubelet that is not external overwrites the addresses that the cloud controller wrote to its Node, \
             such as an external IP; keep mode External if anything needs them"
                .to_owned(),
        );
    }
    if node.is_none() && from != to && Provider::named(&to).is_some_and(|to| to.names_the_node) {
        warnings.push(format!(
            "the in-tree {to} provider chooses the node's name, whatever --hostname-override says; a node that has \
             joined under another name loses its pods"
        ));
    }
    let Some(from) = leaving(&from, target) else { return warnings };
    if let Some(registry) = from.registry.filter(|_| !has_credential_provider(target)) {
        warnings.push(format!(
            "the kubelet's built-in credentials for {registry} end with the in-tree provider, so later image pulls \
             may fail; set {CREDENTIAL_FLAGS}"
        ));
    }
    for (plugin, driver) in from.volumes {
        warnings.extend(match node {
            None => Some(format!("{plugin} volumes need the CSI driver {driver} from now on; check that it runs here")),
            Some(node) if node.csi_drivers.iter().any(|has| has == driver) => None,
            Some(_) => {
                Some(format!("{plugin} volumes cannot be mounted here without the CSI driver {driver}; install it"))
            }
        });
    }
    warnings
}

/// What the pods that are there would miss, when the kubelet leaves the provider `from`. `directory` has one of its
/// own for each pod.
pub fn harm(
    from: &str,
    target: &Effective,
    Workloads { node, pods }: &Workloads,
    files: &dyn Files,
    directory: &str,
) -> Result<Option<Risk>> {
    let Some(from) = leaving(from, target) else { return Ok(None) };
    let live = || pods.iter().filter(|pod| !pod.has_ended());
    let pulls_as_the_node = |pod: &&Pod| {
        pod.spec.image_pull_secrets.is_empty() && pod.all_containers().any(|it| from.has_credentials_for(&it.image))
    };
    let had_credentials = target.feature_gates().get("DisableKubeletCloudCredentialProviders") != Some(&true);
    if let Some((pod, registry)) = live().find(pulls_as_the_node).zip(from.registry)
        && had_credentials
        && !has_credential_provider(target)
    {
        refuse!(
            "cloudProvider: pod {} pulls from {registry} with the kubelet's built-in credentials, which end with the \
             in-tree provider; set {CREDENTIAL_FLAGS} along with it",
            pod.name()
        );
    }
    let mut risk = None;
    for (plugin, driver) in from.volumes {
        // File shares are mounted and never attached, so only the pod's directory shows them.
        let is_mounted = |pod: &&Pod| {
            let volumes = format!("{directory}/{}/volumes/{}", pod.uid_on_the_node(), plugin.replace('/', "~"));
            files.list(&volumes).ok().flatten().is_some_and(|volumes| !volumes.is_empty())
        };
        let is_attached = node.volumes.iter().any(|volume| volume.starts_with(&format!("{plugin}/")));
        let why = format!("a {plugin} volume through the in-tree provider");
        let found = match live().find(is_mounted) {
            Some(pod) => Risk::to(pod, &format!("uses {why}")),
            None if is_attached => Risk::Movable(format!("the node has {why}")),
            None => continue,
        };
        if !node.csi_drivers.iter().any(|has| has == driver) {
            refuse!(
                "cloudProvider: {}, and the CSI driver {driver} is not on this node; install it first",
                found.why()
            );
        }
        risk = risk.max(Some(found));
    }
    Ok(risk)
}

/// A kubelet under another name finds no pods of its own, and ends those that run.
pub fn require_same_name(from: &str, to: &str, node: &str, hostname: &str) -> Result<()> {
    let Some(provider) = Provider::named(to).filter(|provider| provider.names_the_node && from != to) else {
        return Ok(());
    };
    let is_its_choice = match provider.name {
        "aws" => node.starts_with("ip-") || node.starts_with("i-"),
        _ => node.eq_ignore_ascii_case(hostname),
    };
    if !is_its_choice {
        refuse!(
            "cloudProvider: the in-tree {to} provider would give Node {node} another name, and end its pods; replace \
             the node"
        );
    }
    Ok(())
}

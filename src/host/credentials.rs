//! A way into the cluster as the node's own kubelet, which the API server lets read that node's pods and no others.
//! RBAC cannot give an agent that much and no more.

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kube::config::{AuthInfo, ExecConfig, KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde_json::{Value, json};

use super::machine::Machine;
use crate::files::{self, Files};
use crate::kubelet::flags::CommandLine;
use crate::kubelet::launch::Launch;

/// For where a start script works the path out as it runs.
pub const USUAL_KUBECONFIGS: [&str; 3] = ["/etc/kubernetes/kubelet.conf", "/var/lib/kubelet/kubeconfig", "/k/config"];

fn kubeconfig(disk: &dyn Files, launch: &Launch) -> Result<(String, Kubeconfig)> {
    let named = CommandLine::parse(&launch.argv).value("kubeconfig").map(|path| launch.locate(&path));
    let places = named
        .into_iter()
        .chain(launch.embedding.iter().flat_map(|it| it.kubeconfig.clone()))
        .chain(USUAL_KUBECONFIGS.map(|path| launch.locate(path)));
    for path in places {
        if let Some(text) = disk.read_text(&path)? {
            // A parser's message may quote the key.
            let config = Kubeconfig::from_yaml(&text).ok().with_context(|| format!("{path} is not a kubeconfig"))?;
            return Ok((path, config));
        }
    }
    anyhow::bail!("the kubelet's kubeconfig was not found")
}

/// Certificates are rotated and tokens expire, so a client that has failed is to be made anew.
pub async fn of_the_kubelet(machine: &impl Machine) -> Result<Client> {
    let disk = machine.disk();
    let (_, launch) = crate::launch::detect(disk)?;
    let (path, mut config) = kubeconfig(disk, &launch)?;
    // The paths in it are the kubelet's, and this may be a pod.
    let read = |name: Option<String>| -> Result<Option<Vec<u8>>> {
        let Some(name) = name.filter(|name| !name.is_empty()) else { return Ok(None) };
        let is_absolute = name.starts_with(['/', '\\']) || name.contains(':');
        let file = if is_absolute { launch.locate(&name) } else { launch.os.locate(files::parent(&path), &name) };
        disk.read(&file)?.with_context(|| format!("{file}, which {path} names, does not exist")).map(Some)
    };
    let encoded = |name: Option<String>| Ok::<_, anyhow::Error>(read(name)?.map(|bytes| STANDARD.encode(bytes)));
    let context = config.contexts.iter().find(|it| Some(&it.name) == config.current_context.as_ref());
    let context =
        context.and_then(|it| it.context.clone()).with_context(|| format!("{path} has no current context"))?;
    for cluster in config.clusters.iter_mut().filter(|it| it.name == context.cluster).flat_map(|it| &mut it.cluster) {
        let authority = encoded(cluster.certificate_authority.take())?;
        cluster.certificate_authority_data = cluster.certificate_authority_data.take().or(authority);
    }
    let users = config.auth_infos.iter_mut().filter(|it| Some(&it.name) == context.user.as_ref());
    for user in users.flat_map(|it| &mut it.auth_info) {
        let (certificate, key) = (encoded(user.client_certificate.take())?, encoded(user.client_key.take())?);
        user.client_certificate_data = user.client_certificate_data.take().or(certificate);
        user.client_key_data = user.client_key_data.take().or(key.map(Into::into));
        let token = read(user.token_file.take())?.map(|bytes| String::from_utf8_lossy(&bytes).trim().into());
        user.token = token.or(user.token.take());
        if let Some(plugin) = user.exec.take() {
            *user = from_plugin(machine, &plugin).await?;
        }
    }
    let mut config = Config::from_custom_kubeconfig(config, &KubeConfigOptions::default()).await?;
    config.default_retry = false;
    Ok(Client::try_from(config)?)
}

/// As on EKS and GKE. The plugin is the host's program, and needs the host's files.
async fn from_plugin(machine: &impl Machine, plugin: &ExecConfig) -> Result<AuthInfo> {
    let command = plugin.command.as_deref().unwrap_or_default();
    let request = json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": {"interactive": false}});
    let own = plugin.env.iter().flatten().filter_map(|it| Some((it.get("name")?.clone(), it.get("value")?.clone())));
    let environment: Vec<_> = own.chain([("KUBERNETES_EXEC_INFO".to_owned(), request.to_string())]).collect();
    let printed = machine.output_of(command, plugin.args.as_deref().unwrap_or_default(), &environment).await;
    let answer: Option<Value> = printed.and_then(|text| serde_json::from_str(&text).ok());
    let answer = answer.with_context(|| format!("the kubelet's credential plugin {command} fails"))?;
    let part = |name: &str| answer.get("status")?.get(name)?.as_str().filter(|text| !text.is_empty());
    Ok(AuthInfo {
        token: part("token").map(Into::into),
        client_certificate_data: part("clientCertificateData").map(|pem| STANDARD.encode(pem)),
        client_key_data: part("clientKeyData").map(|pem| STANDARD.encode(pem).into()),
        ..AuthInfo::default()
    })
}

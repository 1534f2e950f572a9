//! `agent`, `agent install` and `agent uninstall`.

mod host_process;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use kube::Api;
use tracing::warn;

use super::arguments::{Agent, AgentAction, Format};
use super::output;
use crate::api::state::NodeConfigState;
use crate::api::validate::is_object_name;
use crate::host::machine::Machine;
use crate::host::{AGENT_SERVICE, LocalMachine};
use crate::kubelet::flags::CommandLine;
use crate::launch;
use crate::{agent, cluster};

pub async fn run(arguments: Agent) -> Result<()> {
    let machine = LocalMachine::open(&arguments.host_root)?;
    let launch = launch::detect(machine.disk()).map(|(_, launch)| launch).unwrap_or_default();
    let kubelet = CommandLine::parse(&launch.argv);
    let node_name = || -> Result<String> {
        let found =
            || kubelet.value("hostname-override").filter(|name| !name.is_empty()).unwrap_or_else(|| machine.hostname());
        let name = arguments.node_name.clone().unwrap_or_else(|| found().trim().to_lowercase());
        ensure!(is_object_name(&name), "{name:?} cannot be a node's name; pass --node-name");
        Ok(name)
    };
    match arguments.action {
        None => {
            output::start_log(arguments.log.log_format);
            let name = node_name()?;
            let made = if arguments.kubeconfig.is_some() { Ok(None) } else { host_process::kubeconfig(&launch) };
            let made = made.inspect_err(|why| warn!("{why:#}; trying the API's Service instead")).unwrap_or_default();
            let kubeconfig = arguments.kubeconfig.as_deref().or(made.as_deref());
            agent::run(machine, &name, kubeconfig, arguments.observe_only).await
        }
        Some(AgentAction::Install) => {
            ensure!(
                arguments.host_root == Path::new("/"),
                "run `agent install` on the node itself, without --host-root"
            );
            let kubeconfig = arguments
                .kubeconfig
                .clone()
                .or_else(|| kubelet.value("kubeconfig").map(|path| launch.os.native(&launch.locate(&path)).into()));
            let kubeconfig = kubeconfig.context("the kubelet has no --kubeconfig to borrow; pass --kubeconfig")?;
            install(&machine, &node_name()?, &std::path::absolute(kubeconfig)?, &arguments).await
        }
        Some(AgentAction::ReportStopped) => agent::report_stopped(&node_name()?, arguments.kubeconfig.as_deref()).await,
        Some(AgentAction::Uninstall) => {
            machine.uninstall_agent().await?;
            output::print(
                "The agent is removed. The kubelet's settings stay; `nodeconfig restore --local` undoes them.\n",
            )
        }
    }
}

async fn install(machine: &LocalMachine, node: &str, kubeconfig: &Path, arguments: &Agent) -> Result<()> {
    let (_, client) = cluster::connect(Some(kubeconfig)).await?;
    let path = kubeconfig.to_str().context("the kubeconfig's path is not UTF-8; move the file")?;
    let mut words = vec!["agent".to_owned(), format!("--node-name={node}"), format!("--kubeconfig={path}")];
    words.extend((arguments.log.log_format == Format::Json).then(|| "--log-format=json".to_owned()));
    words.extend(arguments.observe_only.then(|| "--observe-only".to_owned()));
    machine.install_agent(&words).await?;
    // The cluster may not be there yet, as when an image is built, so this only warns.
    if let Err(error) = cluster::promptly(Api::<NodeConfigState>::all(client).get(node)).await {
        let next = "check the node's name, and apply deploy/ and deploy/host-service/ to the cluster";
        output::warn(&[format!("the agent cannot read its NodeConfigState yet: {error}; {next}")]);
    }
    output::print(&format!("The agent runs as {AGENT_SERVICE}, for node {node}.\n"))
}

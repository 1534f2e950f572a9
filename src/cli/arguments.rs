//! The commands and their flags. Doc comments here are the text of `--help`.

use std::path::PathBuf;

use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum};
use jiff::SignedDuration;

use crate::kubelet::version::KubeletVersion;

/// Brings the kubelets of existing nodes to a declared state, proves it, and undoes what fails.
#[derive(Parser)]
#[command(name = "nodeconfig", version)]
#[command(after_help = "Examples:
  nodeconfig audit                         where the kubelets differ
  nodeconfig import node-1 >workers.yaml   a NodeConfig to start from
  nodeconfig plan -f workers.yaml          what it would do
  kubectl apply -f workers.yaml
  nodeconfig status --watch                follow the rollout

Exit codes: 0 done, 1 refused or failed, 2 bad usage, 3 `plan --exit-code` found changes.")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Run as the Windows service of this name. nodeconfig passes this itself
    #[arg(long, hide = true, value_name = "NAME")]
    pub windows_service: Option<String>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show how this node launches its kubelet, and where each setting comes from
    #[command(after_help = "Examples:
  nodeconfig inspect
  nodeconfig inspect --root /mnt/image -o json")]
    Inspect {
        /// Read this directory as a node's file system, instead of the live node
        #[arg(long, value_name = "DIR")]
        root: Option<PathBuf>,
        #[command(flatten)]
        version: Version,
        #[command(flatten)]
        output: Output,
    },
    /// Check NodeConfigs, with no cluster and no node
    #[command(after_help = "Examples:
  nodeconfig validate -f nodes/ --kubelet-version 1.34.3")]
    Validate {
        #[command(flatten)]
        files: Manifests,
        #[command(flatten)]
        version: Version,
        #[command(flatten)]
        output: Output,
    },
    /// Show what NodeConfigs would change: in the cluster, on this node or in a file tree
    #[command(after_help = "Examples:
  nodeconfig plan -f workers.yaml
  nodeconfig plan -f nodes/ -o markdown --exit-code
  nodeconfig plan -f workers.yaml --root /mnt/image --kubelet-version 1.34.3")]
    #[command(mut_group("target", |group| group.required(false).conflicts_with("Cluster")))]
    #[command(mut_arg("kubelet_version", |arg| arg.requires("target")), mut_arg("node_name", |arg| arg.requires("target")))]
    Plan {
        #[command(flatten)]
        files: Manifests,
        #[command(flatten)]
        cluster: Cluster,
        #[command(flatten)]
        place: Place,
        #[command(flatten)]
        version: Version,
        /// The form of the output
        #[arg(short = 'o', long = "output", value_name = "FORMAT", default_value = "text")]
        format: PlanFormat,
        /// Name every node and every change, however many
        #[arg(long)]
        all: bool,
        /// Exit with 3 if there are changes
        #[arg(long)]
        exit_code: bool,
    },
    /// Show how far rollouts have come
    #[command(after_help = "Examples:
  nodeconfig status
  nodeconfig status workers --watch --timeout 1h")]
    Status(Status),
    /// Steer a NodeConfig's rollout, list its revisions, or go back to one
    #[command(after_help = "Examples:
  nodeconfig rollout pause workers
  nodeconfig rollout promote workers
  nodeconfig rollout history workers
  nodeconfig rollout undo workers --to-revision 3")]
    Rollout(Rollout),
    /// Show where the kubelets differ from one another and from their own files
    #[command(after_help = "Examples:
  nodeconfig audit
  nodeconfig audit -l pool=workers --all
  nodeconfig audit --cis")]
    Audit {
        /// Show each control of the CIS benchmark's section 4.2 instead, with its evidence
        #[arg(long)]
        cis: bool,
        #[command(flatten)]
        report: Report,
    },
    /// Print a NodeConfig that a node already complies with
    #[command(after_help = "Examples:
  nodeconfig import node-1 --name workers >workers.yaml")]
    Import {
        /// The node
        node: String,
        /// The NodeConfig's name [default: the node's]
        #[arg(long)]
        name: Option<String>,
        #[command(flatten)]
        cluster: Cluster,
        #[command(flatten)]
        output: Output,
    },
    /// List what stands in the way of another kubelet version, or print the NodeConfigs that clear it
    #[command(after_help = "Examples:
  nodeconfig upgrade-check --to 1.35
  nodeconfig upgrade-check --to 1.35 --fix >upgrade.yaml
  nodeconfig upgrade-check --to 1.35 -f nodes/
  nodeconfig upgrade-check --to 1.35 --root /mnt/image --kubelet-version 1.34.3")]
    UpgradeCheck(UpgradeCheck),
    /// Apply NodeConfigs to this node or to a file tree, with no cluster
    #[command(after_help = "Examples:
  nodeconfig apply -f workers.yaml --local
  nodeconfig apply -f workers.yaml --root /mnt/image --kubelet-version 1.34.3")]
    Apply {
        #[command(flatten)]
        files: Manifests,
        #[command(flatten)]
        place: Place,
        #[command(flatten)]
        version: Version,
        #[command(flatten)]
        output: Output,
    },
    /// Undo everything that nodeconfig has changed on this node or in a file tree
    Restore {
        #[command(flatten)]
        place: Place,
        #[command(flatten)]
        version: Version,
        #[command(flatten)]
        output: Output,
    },
    /// Print the CustomResourceDefinitions
    Crds,
    /// Print a script that completes commands and flags
    #[command(after_help = "Examples:
  nodeconfig completions bash >~/.local/share/bash-completion/completions/nodeconfig")]
    Completions { shell: clap_complete::Shell },
    /// Run the cluster-side reconciler
    Controller {
        /// The cluster's credentials [default: KUBECONFIG, ~/.kube/config or the pod's service account]
        #[arg(long, value_name = "FILE")]
        kubeconfig: Option<PathBuf>,
        /// The namespace of the Lease that decides which controller leads. Give them all the same
        #[arg(long, value_name = "NAME", default_value = "nodeconfig-system")]
        lease_namespace: String,
        /// Serve /healthz, /readyz and /metrics on this port, on every address
        #[arg(long)]
        port: Option<u16>,
        #[command(flatten)]
        log: Log,
    },
    /// Run the node-side reconciler, or install it as a service
    Agent(Agent),
    /// Undo a change that its process has abandoned. nodeconfig starts this itself
    #[command(hide = true)]
    Guard {
        /// Only put the files back, since the kubelet has yet to start
        #[arg(long)]
        boot: bool,
        /// Take out the settings that a new version of the kubelet has outlived
        #[arg(long)]
        upgrade: bool,
    },
    /// Do a little of what pods do, as the pod that proves a node. nodeconfig starts this itself
    #[command(hide = true)]
    CheckPod {
        /// Only wait, as one of that pod's child processes
        #[arg(long)]
        child: bool,
        /// Host names to resolve
        names: Vec<String>,
    },
}

impl Command {
    pub fn format(&self) -> Format {
        match self {
            Self::Inspect { output, .. }
            | Self::Validate { output, .. }
            | Self::Apply { output, .. }
            | Self::Restore { output, .. }
            | Self::Rollout(Rollout { output, .. })
            | Self::Import { output, .. }
            | Self::Status(Status { output, watch: false, .. })
            | Self::Audit { report: Report { output, .. }, .. }
            | Self::UpgradeCheck(UpgradeCheck { report: Report { output, .. }, .. }) => output.format,
            Self::Plan { format: PlanFormat::Json, .. } => Format::Json,
            _ => Format::Text,
        }
    }
}

#[derive(Args)]
pub struct Agent {
    #[command(subcommand)]
    pub action: Option<AgentAction>,
    /// This node's name in the cluster [default: the kubelet's --hostname-override, or the host's name]
    #[arg(long, global = true, env = "NODE_NAME", value_name = "NAME")]
    pub node_name: Option<String>,
    /// The cluster's credentials [default: the pod's service account; for `install`, the kubelet's own]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// Where a pod has the node's root file system mounted
    #[arg(long, global = true, value_name = "DIR", default_value = "/")]
    pub host_root: PathBuf,
    /// Report on the node, write nothing there, and refuse every NodeConfig
    #[arg(long, global = true)]
    pub observe_only: bool,
    #[command(flatten)]
    pub log: Log,
}

#[derive(Args)]
pub struct Log {
    /// The form of the log. NODECONFIG_LOG sets its level
    #[arg(long, global = true, env = "NODECONFIG_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    pub log_format: Format,
}

#[derive(Subcommand)]
pub enum AgentAction {
    /// Run the agent as a systemd unit or a Windows service, now and at every boot
    Install,
    /// Remove that service. The kubelet's settings stay as they are
    Uninstall,
    /// Run by that unit once the agent has ended, however it did
    #[command(hide = true)]
    ReportStopped,
}

#[derive(Args)]
pub struct Cluster {
    /// The cluster's credentials [default: KUBECONFIG or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The context in that file [default: the current one]
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
}

#[derive(Args)]
pub struct Report {
    /// Only the nodes with these labels, as in pool=workers
    #[arg(short = 'l', long, value_name = "LABELS")]
    pub selector: Option<String>,
    /// Name every node and every finding, however many
    #[arg(long)]
    pub all: bool,
    #[command(flatten)]
    pub cluster: Cluster,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
#[command(mut_arg("kubelet_version", |arg| arg.requires("root")))]
pub struct UpgradeCheck {
    /// The kubelet version, such as 1.35
    #[arg(long, value_name = "VERSION")]
    pub to: KubeletVersion,
    /// Print the NodeConfigs that clear the way, and report only what they leave
    #[arg(long)]
    pub fix: bool,
    /// Judge the nodes as they would be with these manifests. May be a directory or -, and may be repeated
    #[arg(short = 'f', long = "filename", value_name = "FILE")]
    pub paths: Vec<PathBuf>,
    /// A directory taken as a node's file system, instead of the cluster
    #[arg(long, value_name = "DIR", conflicts_with_all = ["Cluster", "selector"])]
    pub root: Option<PathBuf>,
    /// With --root, a Node's manifest, for `node` in computed settings
    #[arg(long, value_name = "FILE", requires = "root")]
    pub node_file: Option<PathBuf>,
    #[command(flatten)]
    pub version: Version,
    #[command(flatten)]
    pub report: Report,
}

#[derive(Args)]
pub struct Status {
    /// A NodeConfig [default: all of them]
    pub name: Option<String>,
    /// Follow it to its end, and exit with 1 if it stalls
    #[arg(short, long)]
    pub watch: bool,
    /// Exit with 1 after so long, such as 90s or 1h
    #[arg(long, requires = "watch", value_name = "DURATION")]
    pub timeout: Option<SignedDuration>,
    #[command(flatten)]
    pub cluster: Cluster,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub struct Rollout {
    pub action: Steer,
    /// The NodeConfig
    pub name: String,
    /// For undo, a number from history [default: the latest that did not fail]
    #[arg(long, value_name = "NUMBER")]
    pub to_revision: Option<i64>,
    #[command(flatten)]
    pub cluster: Cluster,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Steer {
    /// Let no more nodes begin
    Pause,
    /// Let them go on
    Resume,
    /// Have the nodes that failed try again
    Retry,
    /// End the hold of the present step
    Promote,
    /// List the last ten revisions
    History,
    /// Go back to the settings of an earlier revision
    Undo,
}

#[derive(Args)]
pub struct Manifests {
    /// A manifest, a directory of them with its subdirectories, or - for standard input. May be repeated
    #[arg(short = 'f', long = "filename", value_name = "FILE", required = true)]
    pub paths: Vec<PathBuf>,
}

#[derive(Args)]
#[command(group = ArgGroup::new("target").required(true).args(["local", "root"]))]
pub struct Place {
    /// This node and its running kubelet. Ignores nodeSelector
    #[arg(long)]
    pub local: bool,
    /// A directory taken as a node's file system. Ignores nodeSelector and restarts nothing
    #[arg(long, value_name = "DIR")]
    pub root: Option<PathBuf>,
    /// What $(NODE_NAME) is in a service's command [default: the kubelet's --hostname-override, or the host's name]
    #[arg(long, value_name = "NAME")]
    pub node_name: Option<String>,
    /// A Node's manifest, for `node` in computed settings [default: with --local, this machine's name and size]
    #[arg(long, value_name = "FILE")]
    pub node_file: Option<PathBuf>,
}

#[derive(Args)]
pub struct Version {
    /// The kubelet's version, such as 1.34.3, where there is no kubelet to ask
    #[arg(long, value_name = "VERSION")]
    pub kubelet_version: Option<KubeletVersion>,
}

#[derive(Args)]
pub struct Output {
    /// The form of the output
    #[arg(short = 'o', long = "output", value_name = "FORMAT", default_value = "text")]
    pub format: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum PlanFormat {
    Text,
    Json,
    Markdown,
}

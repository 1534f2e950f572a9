//! The commands and their flags. Doc comments here are the text of `--help`.

use std::path::PathBuf;

use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum};

use crate::kubelet::version::KubeletVersion;

/// Brings the kubelets of existing nodes to a declared state, proves it, and undoes what fails.
#[derive(Parser)]
#[command(name = "nodeconfig", version)]
#[command(after_help = "Exit codes: 0 done, 1 refused or failed, 2 bad usage, 3 `plan --exit-code` found changes.")]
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
    Validate {
        #[command(flatten)]
        files: Manifests,
        #[command(flatten)]
        version: Version,
        #[command(flatten)]
        output: Output,
    },
    /// Show what `apply` would change
    Plan {
        #[command(flatten)]
        files: Manifests,
        #[command(flatten)]
        place: Place,
        #[command(flatten)]
        version: Version,
        #[command(flatten)]
        output: Output,
        /// Exit with 3 if there are changes
        #[arg(long)]
        exit_code: bool,
    },
    /// Apply NodeConfigs to this node or to a file tree, with no cluster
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
    },
}

impl Command {
    pub fn format(&self) -> Format {
        match self {
            Self::Inspect { output, .. }
            | Self::Validate { output, .. }
            | Self::Plan { output, .. }
            | Self::Apply { output, .. }
            | Self::Restore { output, .. } => output.format,
            Self::Crds | Self::Controller { .. } | Self::Agent(_) | Self::Guard { .. } => Format::Text,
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
}

#[derive(Args)]
pub struct Manifests {
    /// A manifest, a directory of them, or - for standard input. May be repeated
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

//! The command line. Exit codes: 0 done, 1 refused or failed, 2 bad usage, 3 a plan found changes.

mod agent;
mod arguments;
mod change;
mod fleet;
mod inspect;
mod manifests;
mod node;
mod output;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches};

use self::arguments::{Cli, Command, Format};
use crate::api::crds;
use crate::host::check_pod;
use crate::workloads::new_pod;
use crate::{controller, host};

const CHANGES: u8 = 3;

/// kubectl runs a program of this name as its own command.
fn parse() -> Cli {
    let program = std::env::args_os().next().map(std::path::PathBuf::from).unwrap_or_default();
    let is_plugin = program.file_stem().is_some_and(|stem| stem == "kubectl-nodeconfig");
    let mut command = if is_plugin { Cli::command().bin_name("kubectl nodeconfig") } else { Cli::command() };
    Cli::from_arg_matches(&command.get_matches_mut()).unwrap_or_else(|error| error.format(&mut command).exit())
}

pub fn run() -> ExitCode {
    host::prepare_process();
    let Cli { command, windows_service } = parse();
    let Some(name) = windows_service else { return carry_out(command) };
    match host::run_as_service(&name, Box::new(|| carry_out(command) == ExitCode::SUCCESS)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(fault) => {
            output::error(&fault.into(), Format::Text);
            ExitCode::FAILURE
        }
    }
}

fn carry_out(command: Command) -> ExitCode {
    let format = command.format();
    let outcome = host::stack::with_a_full_stack(|| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(runtime.block_on(Box::pin(dispatch(command))))
    });
    match outcome.map_err(anyhow::Error::from).flatten() {
        Ok(code) => code,
        Err(error) => {
            output::error(&error, format);
            ExitCode::FAILURE
        }
    }
}

async fn dispatch(command: Command) -> Result<ExitCode> {
    match command {
        Command::Controller { kubeconfig, lease_namespace, port, log } => {
            output::start_log(log.log_format);
            let (kubeconfig, lease_namespace) = (kubeconfig.as_deref(), lease_namespace.as_str());
            controller::run(controller::Options { kubeconfig, lease_namespace, port }).await?;
        }
        Command::Agent(arguments) => agent::run(arguments).await?,
        Command::Guard { boot, upgrade } => change::guard(boot, upgrade).await?,
        Command::CheckPod { child: true, .. } => check_pod::wait_for_the_parent()?,
        Command::CheckPod { names, .. } => {
            output::print(&format!("{}\n", new_pod::LOG_LINE))?;
            let attempts = check_pod::attempt_everything(&names, &["check-pod", "--child"]);
            std::fs::write(check_pod::TERMINATION_LOG, serde_json::json!(attempts).to_string())?;
        }
        Command::Crds => output::print(&crds::to_yaml()?)?,
        Command::Inspect { root, version, output } => {
            inspect::run(root.as_deref(), version.kubelet_version, output.format).await?
        }
        Command::Validate { files, version, output } => {
            manifests::validate(&files, version.kubelet_version.as_ref(), output.format)?
        }
        Command::Plan { files, cluster, place, version, format, all, exit_code } => {
            let code = if place.local || place.root.is_some() {
                let changes = change::plan(&files, &place, version.kubelet_version, format).await?;
                if changes { CHANGES.into() } else { ExitCode::SUCCESS }
            } else {
                fleet::plan(&files, &cluster, format, all).await?
            };
            return Ok(if code == CHANGES.into() && !exit_code { ExitCode::SUCCESS } else { code });
        }
        Command::Status(arguments) => return fleet::status::run(&arguments).await,
        Command::Rollout(arguments) => fleet::rollout::run(arguments).await?,
        Command::Audit { cis, report } => fleet::audit(&report, cis).await?,
        Command::Import { node, name, cluster, output } => {
            fleet::import(&node, name.as_deref(), &cluster, output.format).await?
        }
        Command::UpgradeCheck(arguments) => return fleet::upgrade::run(&arguments).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "nodeconfig", &mut script);
            output::print(&String::from_utf8_lossy(&script))?
        }
        Command::Apply { files, place, version, output } => {
            change::apply(&files, &place, version.kubelet_version, output.format).await?
        }
        Command::Restore { place, version, output } => {
            change::restore(&place, version.kubelet_version, output.format).await?
        }
    }
    Ok(ExitCode::SUCCESS)
}

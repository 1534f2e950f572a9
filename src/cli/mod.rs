//! The command line. Exit codes: 0 done, 1 refused or failed, 2 bad usage, 3 a plan found changes.

mod agent;
mod arguments;
mod change;
mod inspect;
mod manifests;
mod output;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use self::arguments::{Cli, Command, Format};
use crate::api::crds;
use crate::{controller, host};

pub fn run() -> ExitCode {
    host::prepare_process();
    let Cli { command, windows_service } = Cli::parse();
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
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    match runtime.map_err(anyhow::Error::from).and_then(|runtime| runtime.block_on(Box::pin(dispatch(command)))) {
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
        Command::Guard { boot } => change::guard(boot).await?,
        Command::Crds => output::print(&crds::to_yaml()?)?,
        Command::Inspect { root, version, output } => {
            inspect::run(root.as_deref(), version.kubelet_version, output.format).await?
        }
        Command::Validate { files, version, output } => {
            manifests::validate(&files, version.kubelet_version.as_ref(), output.format)?
        }
        Command::Plan { files, place, version, output, exit_code } => {
            let changes = change::plan(&files, &place, version.kubelet_version, output.format).await?;
            if changes && exit_code {
                return Ok(ExitCode::from(3));
            }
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

//! The commands that ask a cluster: `plan`, `audit`, `import`, `upgrade-check`, `status` and `rollout`.

mod read;
pub mod rollout;
mod show;
pub mod status;
#[cfg(test)]
mod tests;
pub mod upgrade;

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use kube::api::ListParams;
use serde::Serialize;
use serde_json::json;

use super::arguments::{Cluster, Format, Manifests, PlanFormat, Report};
use super::{CHANGES, manifests, output};
use crate::api::node_config::NodeConfig;
use crate::api::validate::is_object_name;
use crate::fleet::preview::{self, Outcome};
use crate::fleet::{self, Member};
use crate::plan::preflight::Target;

fn print<T: Serialize>(answer: &T, report: &Report, text: fn(&T, bool) -> String) -> Result<()> {
    match report.output.format {
        Format::Json => output::print_json(&json!(answer)),
        Format::Text => output::print(&text(answer, report.all)),
    }
}

async fn selected(client: &kube::Client, report: &Report) -> Result<Vec<Member>> {
    read::members(client, ListParams { label_selector: report.selector.clone(), ..ListParams::default() }).await
}

/// Gives `CHANGES` if there are any, or a node that nothing can be said of.
pub async fn plan(files: &Manifests, cluster: &Cluster, format: PlanFormat, all: bool) -> Result<ExitCode> {
    let loaded = manifests::load_for_a_cluster(files)?;
    manifests::check_for(&loaded, Target::AnyNode)?;
    let planned: Vec<NodeConfig> = loaded.into_iter().map(|loaded| loaded.config).collect();
    let client = &read::connect(cluster).await?;
    let (present, mut members) = tokio::try_join!(read::configs(client), read::members(client, ListParams::default()))?;
    members.retain(|member| preview::concerns(&planned, member));
    if let Err(error) = read::add_pods(client, &mut members).await {
        output::warn(&[format!("drains, and pods that go out of service, are not foreseen: {error}")]);
    }
    let preview = preview::preview(&planned, &present, &members);
    let gravest = preview.groups.first().map(|group| group.about.outcome).unwrap_or_default();
    match format {
        PlanFormat::Text => output::print(&show::plan(&preview, all))?,
        PlanFormat::Markdown => output::print(&show::plan_in_markdown(&preview, all))?,
        PlanFormat::Json => output::print_json(
            &json!({"changed": gravest != Outcome::Unchanged, "groups": preview.groups, "drains": preview.drains,
                    "interruptions": preview.interruptions}),
        )?,
    }
    Ok(match gravest {
        Outcome::Refused | Outcome::DrainBlocked => ExitCode::FAILURE,
        Outcome::Unchanged => ExitCode::SUCCESS,
        _ => CHANGES.into(),
    })
}

pub async fn audit(report: &Report, cis: bool) -> Result<()> {
    let members = selected(&read::connect(&report.cluster).await?, report).await?;
    match cis {
        true => print(&fleet::cis::report(&members), report, show::cis),
        false => print(&fleet::audit::audit(&members), report, show::audit),
    }
}

pub async fn import(node: &str, name: Option<&str>, cluster: &Cluster, format: Format) -> Result<()> {
    let name = name.unwrap_or(node);
    for text in [node, name] {
        ensure!(is_object_name(text), "{text:?} cannot be a name; use lower-case letters, digits, dashes and dots");
    }
    let params = ListParams::default().fields(&format!("metadata.name={node}"));
    let members = read::members(&read::connect(cluster).await?, params).await?;
    let import = fleet::import::import(members.first().context("found no such node")?, name)?;
    match format {
        Format::Json => output::print_json(&import.manifest),
        Format::Text => output::print(&show::import(&import)?),
    }
}

//! `upgrade-check`, on a cluster or on a file tree.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::ExitCode;
use std::slice;

use anyhow::Result;
use kube::api::ListParams;
use serde_json::{Value, json};

use super::{print, read, selected, show};
use crate::api::contents::Contents;
use crate::api::node_config::NodeConfig;
use crate::apply::{plan_for_tree, snapshot};
use crate::cli::arguments::{Format, Manifests, Place, UpgradeCheck};
use crate::cli::{change, manifests, output};
use crate::fleet::upgrade::fix::{self, Fix};
use crate::fleet::upgrade::{self, Goal, Node};
use crate::fleet::{Member, preview};
use crate::host::root::Root;
use crate::kubelet::requirements::Host;
use crate::kubelet::tables::MINORS;
use crate::kubelet::version::KubeletVersion;
use crate::plan::facts::NodeFacts;
use crate::plan::preflight::Target;
use crate::rollout::{Config, merge};
use crate::{cluster, yaml};

/// Fails unless the way is known to be clear, with `--fix` once what it prints is applied.
pub async fn run(arguments: &UpgradeCheck) -> Result<ExitCode> {
    let (UpgradeCheck { to, report, .. }, (first, last)) = (arguments, MINORS.into_inner());
    anyhow::ensure!(to.minor >= first, "this nodeconfig knows kubelets from 1.{first} on; name one of those");
    if to.minor > last {
        output::warn(&[format!(
            "this nodeconfig knows what went up to 1.{last}, and not what {to} may drop beyond that"
        )]);
    }
    let Fix { manifests, rest } = match &arguments.root {
        Some(root) => on_a_tree(root, arguments)?,
        None => in_the_cluster(arguments).await?,
    };
    match (arguments.fix, report.output.format) {
        (false, _) => print(&rest, report, show::upgrade)?,
        (true, Format::Json) => output::print_json(&json!({"fix": manifests, "rest": rest}))?,
        (true, Format::Text) => {
            let documents = manifests.iter().map(yaml::to_string).collect::<Result<Vec<_>, _>>()?;
            let with_them =
                if manifests.is_empty() { "No NodeConfig is needed or would help." } else { "With these applied:" };
            let notes = format!("{with_them}\n{}", show::upgrade(&rest, report.all));
            let notes: String = notes.lines().map(|line| format!("# {line}").trim_end().to_owned() + "\n").collect();
            output::print(&(documents.join("---\n") + &notes))?;
        }
    }
    Ok(if rest.is_clear() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn given(arguments: &UpgradeCheck) -> Option<Manifests> {
    (!arguments.paths.is_empty()).then(|| Manifests { paths: arguments.paths.clone() })
}

async fn in_the_cluster(arguments: &UpgradeCheck) -> Result<Fix> {
    let UpgradeCheck { to, report, .. } = arguments;
    let loaded = given(arguments).map(|files| manifests::load_for_a_cluster(&files)).transpose()?.unwrap_or_default();
    manifests::check_for(&loaded, Target::AnyNode)?;
    let planned: Vec<NodeConfig> = loaded.into_iter().map(|loaded| loaded.config).collect();
    let client = &read::connect(&report.cluster).await?;
    let api_server = async {
        let about = cluster::promptly(client.apiserver_version()).await;
        Ok(about.map_err(|error| read::explain("read the API server's version", &error))?.git_version.parse().ok())
    };
    let (present, members, api_server): (_, _, Option<KubeletVersion>) =
        tokio::try_join!(read::configs(client), selected(client, report), api_server)?;
    let goal = Goal { to, api_server: api_server.as_ref() };
    let bears = |it: &NodeConfig| {
        report.selector.is_none() || members.iter().any(|node| preview::concerns(slice::from_ref(it), node))
    };
    let present: Vec<NodeConfig> = present.into_iter().filter(|it| arguments.fix || bears(it)).collect();
    if !arguments.fix {
        let answers = upgrade::each_node(&planned, &present, &members, |node| node.findings(goal));
        return Ok(Fix { manifests: Vec::new(), rest: upgrade::check(&[present, planned].concat(), answers, to) });
    }
    // A selector that it writes must also be right for the nodes that were not asked about.
    let chosen: BTreeSet<String> = members.iter().map(|member| member.name().to_owned()).collect();
    let all = if report.selector.is_some() { read::members(client, ListParams::default()).await? } else { members };
    Ok(fix::for_a_fleet([&planned, &present], &all, &|member: &Member| chosen.contains(member.name()), goal))
}

fn on_a_tree(root: &Path, arguments: &UpgradeCheck) -> Result<Fix> {
    let (disk, goal) = (Root::open(root)?, Goal { to: &arguments.to, api_server: None });
    let version = arguments.version.kubelet_version.clone();
    if version.is_none() {
        output::warn(&["the defaults that change are not listed; pass --kubelet-version".to_owned()]);
    }
    let found = given(arguments).map(|files| manifests::load_for_a_node(&files)).transpose()?;
    let (loaded, contents): (_, Contents) = found.unwrap_or_default();
    let planned: Vec<NodeConfig> = loaded.into_iter().map(|loaded| loaded.config).collect();
    let place =
        Place { local: false, root: Some(root.to_owned()), node_name: None, node_file: arguments.node_file.clone() };
    let facts = NodeFacts { version: version.clone(), ..NodeFacts::default() };
    let with = |more: &[Value]| -> Result<Node> {
        let mut configs = [planned.clone(), fix::parsed(more)].concat();
        configs.retain(|config| config.spec.is_for(version.as_ref().unwrap_or(goal.to).minor));
        let kubelet = match configs.is_empty() {
            true => snapshot(&disk)?.effective(version.as_ref())?,
            false => {
                let (request, options) = change::request_of(&configs, &contents, &place)?;
                plan_for_tree(&disk, &request, &facts, &options)?.kubelet.files.target
            }
        };
        let merged: Vec<Config> = configs.iter().map(Config::new).collect();
        let sources = merge(&merged.iter().collect::<Vec<_>>())?.sources;
        Ok(Node { kubelet, version: version.clone(), host: Host::read(&disk), sources })
    };
    let manifests = if arguments.fix { fix::for_one(&with(&[])?, goal) } else { Vec::new() };
    let answers = vec![(Ok(with(&manifests)?.findings(goal)), "this tree")];
    Ok(Fix { manifests, rest: upgrade::check(&planned, answers, goal.to) })
}

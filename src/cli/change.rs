//! `plan`, `apply` and `restore`, on this node or on a file tree.

use std::path::Path;

use anyhow::{Result, bail};
use serde_json::{Value, json};
use similar::TextDiff;

use super::arguments::{Format, Manifests, Place, PlanFormat};
use super::{manifests, output};
use crate::files::Files;
use crate::host::machine::Machine;
use crate::host::probe::NetworkProbe;
use crate::host::root::Root;
use crate::host::{self, LocalMachine};
use crate::kubelet::secrets;
use crate::kubelet::version::KubeletVersion;
use crate::plan::{Edit, leftovers};
use crate::preflight::Target;
use crate::rollout::{Config, merge};
use crate::transaction::{
    Assessment, Given, Node, Prepared, Proof, Recovery, Request, Terms, Verdict, apply_to_tree, is_step,
};
use crate::windows;

struct Outcome {
    prepared: Prepared,
    /// Whether the kubelet is, or would be, restarted.
    restart: bool,
    /// The companions that are, or would be, stopped or started.
    services: Vec<String>,
    proof: Option<Proof>,
}

fn request(manifests: &Manifests, place: &Place, version: Option<&KubeletVersion>) -> Result<(Request, Terms)> {
    let loaded = manifests::load(manifests)?;
    manifests::check_for(&loaded, if place.local { Target::AnyNode } else { version.into() })?;
    let configs: Vec<Config> = loaded.iter().map(|loaded| Config::new(&loaded.config)).collect();
    let merged = merge(&configs.iter().collect::<Vec<_>>())?;
    Ok((Request::Local(merged.declared()), Terms::from(&merged)))
}

fn given<'a>(place: &'a Place, version: Option<&'a KubeletVersion>) -> Given<'a> {
    Given { version, node_name: place.node_name.as_deref(), ..Given::default() }
}

fn this_node(version: Option<KubeletVersion>) -> Result<Node<LocalMachine, NetworkProbe>> {
    Ok(Node::new(LocalMachine::open(Path::new("/"))?, NetworkProbe(None)).assuming(version))
}

/// Whether there are changes.
pub async fn plan(
    manifests: &Manifests,
    place: &Place,
    version: Option<KubeletVersion>,
    format: PlanFormat,
) -> Result<bool> {
    let (request, terms) = request(manifests, place, version.as_ref())?;
    let outcome = match &place.root {
        Some(root) => {
            let prepared = Prepared::for_tree(&Root::open(root)?, &request, &terms, given(place, version.as_ref()))?;
            Outcome::on_a_tree(prepared)
        }
        None => {
            let mut assessment = this_node(version)?.named(place.node_name.clone()).assess(&request, &terms).await?;
            if let Verdict::Unhealthy(fault) = &assessment.verdict {
                assessment.prepared.plan.warnings.push(fault.clone());
            }
            Outcome::on_this_node(assessment, None)
        }
    };
    let ending = if outcome.restart { "The kubelet would be restarted." } else { "Nothing was written." };
    match format {
        PlanFormat::Text => outcome.show(Format::Text, ending)?,
        PlanFormat::Json => outcome.show(Format::Json, ending)?,
        PlanFormat::Markdown => {
            let warnings: String = outcome.prepared.plan.warnings.iter().map(|it| format!("warning: {it}\n")).collect();
            output::print(&output::fenced(&(warnings + &outcome.text(ending))))?
        }
    }
    Ok(outcome.changed())
}

pub async fn apply(
    manifests: &Manifests,
    place: &Place,
    version: Option<KubeletVersion>,
    format: Format,
) -> Result<()> {
    let (request, terms) = request(manifests, place, version.as_ref())?;
    carry_out(&request, &terms, place, version, format).await
}

pub async fn restore(place: &Place, version: Option<KubeletVersion>, format: Format) -> Result<()> {
    carry_out(&Request::Restore, &Terms::default(), place, version, format).await
}

async fn carry_out(
    request: &Request,
    terms: &Terms,
    place: &Place,
    version: Option<KubeletVersion>,
    format: Format,
) -> Result<()> {
    if let Some(root) = &place.root {
        let disk = Root::open(root)?;
        let prepared = apply_to_tree(&disk, request, terms, given(place, version.as_ref())).await?;
        let outcome = Outcome::on_a_tree(prepared).minding_leftovers(request, &disk)?;
        return outcome.show(format, "The files were written. Nothing was restarted.");
    }
    let node = this_node(version)?.named(place.node_name.clone());
    // Ctrl-C or a dropped SSH connection must not leave a change half made.
    let _held_off = host::shutdown_signal()?;
    match node.recover().await? {
        Some(Recovery::RolledBack(failure) | Recovery::RollbackFailed(failure)) => {
            output::warn(&[format!("an earlier change was left open: {failure}")])
        }
        Some(Recovery::Interrupted) => {
            output::warn(&["an earlier change was interrupted and has been undone".to_owned()])
        }
        None => {}
    }
    let outcome = node.converge(request, terms).await;
    node.machine.unstage_guard();
    let (before, proof) = outcome?;
    let ending = format!(
        "The kubelet {} and is healthy (pid {}).",
        if before.restarts() { "was restarted" } else { "kept running" },
        proof.pid
    );
    Outcome::on_this_node(before, Some(proof)).minding_leftovers(request, node.machine.disk())?.show(format, &ending)
}

pub async fn guard(boot: bool) -> Result<()> {
    output::start_log(Format::Text);
    let node = this_node(None)?;
    Ok(if boot { node.guard_boot().await } else { node.guard().await }?)
}

fn action(edit: &Edit) -> &'static str {
    match (&edit.before, &edit.after) {
        (None, _) => "create",
        (_, None) => "delete",
        _ => "edit",
    }
}

impl Outcome {
    fn on_a_tree(prepared: Prepared) -> Self {
        let services = prepared.services.touched.iter().cloned().collect();
        Self { services, prepared, restart: false, proof: None }.with_notes()
    }

    fn on_this_node(assessment: Assessment, proof: Option<Proof>) -> Self {
        let restart = assessment.restarts();
        Self { restart, services: assessment.services, prepared: assessment.prepared, proof }.with_notes()
    }

    /// What `inspect` says of the node's own files: text there that looks as if it had an effect, and has none.
    fn with_notes(mut self) -> Self {
        let plan = &mut self.prepared.plan;
        let ignored = plan.base.ignored.iter().map(|path| format!("{path}: the kubelet reads only *.conf there"));
        plan.warnings.extend(plan.base.launch.notes.iter().cloned().chain(ignored));
        self
    }

    /// Without a journal, a restore cannot tell what the node had before, and must not say that all is as it was.
    fn minding_leftovers(mut self, request: &Request, files: &dyn Files) -> Result<Self> {
        let found = if *request == Request::Restore { leftovers(files, &self.prepared.plan) } else { Vec::new() };
        if found.is_empty() {
            return Ok(self);
        }
        let message = format!(
            "{}: written by nodeconfig, but the journal in {} has no record of that, so it cannot be undone; put the \
             journal back from a backup, or remove those files, and the flags that nodeconfig set, by hand",
            found.join(", "),
            files.os().native(files.os().state_directory())
        );
        if !self.changed() {
            bail!(message);
        }
        self.prepared.plan.warnings.push(message);
        Ok(self)
    }

    fn changed(&self) -> bool {
        self.restart || !self.services.is_empty() || !self.prepared.plan.writes.is_empty()
    }

    /// It has no lines of context, which could hold secrets that we know nothing of.
    fn diff(&self, edit: &Edit) -> String {
        let [before, after] =
            [&edit.before, &edit.after].map(|bytes| windows::readable(bytes.as_deref().unwrap_or_default()));
        self.prepared
            .secrets
            .hide(&TextDiff::from_lines(&*before, &*after).unified_diff().context_radius(0).to_string())
    }

    fn show(&self, format: Format, ending: &str) -> Result<()> {
        output::warn(&self.prepared.plan.warnings);
        if format == Format::Json { output::print_json(&self.json()) } else { output::print(&self.text(ending)) }
    }

    fn text(&self, ending: &str) -> String {
        let plan = &self.prepared.plan;
        let mut text: String = plan.changes.iter().map(|change| format!("{change}\n")).collect();
        for service in &self.services {
            let field = if is_step(service) { "" } else { "services." };
            text += &format!(
                "{field}{service}: {}\n",
                if self.prepared.declares(service) { "starts anew" } else { "goes" }
            );
        }
        for (path, edit) in &plan.writes {
            text += &format!("\n{} {path}\n{}", action(edit), self.diff(edit).replace("\r\n", "\n"));
        }
        let irreversible: Vec<_> = self.prepared.irreversible().into_iter().map(|effect| vec![effect]).collect();
        if !irreversible.is_empty() && self.proof.is_none() {
            text += &format!("\nA rollback cannot undo:\n{}", output::table(&irreversible));
        }
        text += &if self.changed() { format!("\n{ending}\n") } else { "No changes.\n".to_owned() };
        let settings = self.proof.iter().flat_map(|proof| &proof.settings);
        let rows: Vec<_> = settings.map(|setting| vec![setting.name.clone(), setting.evidence.join(", ")]).collect();
        if !rows.is_empty() {
            text += &format!("Evidence:\n{}", output::table(&rows));
        }
        text
    }

    fn json(&self) -> Value {
        let plan = &self.prepared.plan;
        let changes = plan.changes.iter().map(|change| {
            let [from, to] = [&change.from, &change.to].map(|value| secrets::mask(&change.name, value));
            json!({"name": change.name, "from": from, "to": to})
        });
        let files = plan
            .writes
            .iter()
            .map(|(path, edit)| json!({"path": path, "action": action(edit), "diff": self.diff(edit)}));
        json!({
            "changed": self.changed(),
            "restart": self.restart,
            "changes": changes.collect::<Value>(),
            "files": files.collect::<Value>(),
            "services": self.services,
            "warnings": plan.warnings,
            "irreversible": self.prepared.irreversible(),
            "verified": self.proof,
        })
    }
}

//! `plan`, `apply` and `restore`, on this node or on a file tree.

use std::path::Path;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use similar::TextDiff;

use super::arguments::{Format, Manifests, Place, PlanFormat};
use super::{manifests, node, output};
use crate::api::contents::Contents;
use crate::api::node_config::NodeConfig;
use crate::apply::{NodeReconciler, Recovery, apply_to_tree, plan_for_tree};
use crate::files::Files;
use crate::host::machine::Machine;
use crate::host::probe::NetworkProbe;
use crate::host::root::Root;
use crate::host::{self, LocalMachine};
use crate::kubelet::secrets;
use crate::kubelet::version::KubeletVersion;
use crate::launch::{self, windows};
use crate::plan::check::Proof;
use crate::plan::facts::NodeFacts;
use crate::plan::preflight::Target;
use crate::plan::step::{self, FileWrite, Step};
use crate::plan::undo::leftovers;
use crate::plan::{ApplyOptions, Edit, Plan, Request};
use crate::rollout::{Config, merge};

/// A plan, and its proof if it has been run on this node.
struct Outcome {
    plan: Plan,
    proof: Option<Proof>,
}

async fn request(
    manifests: &Manifests,
    place: &Place,
    version: Option<&KubeletVersion>,
) -> Result<(Request, ApplyOptions)> {
    let (mut loaded, contents) = manifests::load_for_a_node(manifests)?;
    if let Some(ranged) = loaded.iter().find(|loaded| loaded.config.spec.kubelet_version.is_some()) {
        let version = if place.local { own_version(version).await? } else { version.cloned() };
        let version =
            version.with_context(|| format!("{}: is only for some versions; pass --kubelet-version", ranged.place))?;
        let others = loaded.extract_if(.., |loaded| !loaded.config.spec.is_for(version.minor));
        output::warn(&Vec::from_iter(
            others.map(|it| format!("{}: passed over, since it is not for {version}", it.place)),
        ));
    }
    manifests::check_for(&loaded, if place.local { Target::AnyNode } else { version.into() })?;
    request_of(&Vec::from_iter(loaded.into_iter().map(|loaded| loaded.config)), &contents, place)
}

async fn own_version(assumed: Option<&KubeletVersion>) -> Result<Option<KubeletVersion>> {
    let node = this_node(assumed.cloned())?;
    Ok(node.kubelet_version(&launch::detect(node.machine.disk())?.1).await)
}

pub fn request_of(configs: &[NodeConfig], contents: &Contents, place: &Place) -> Result<(Request, ApplyOptions)> {
    let configs: Vec<Config> = configs.iter().map(Config::new).collect();
    let merged = merge(&configs.iter().collect::<Vec<_>>())?;
    let request = Request::Local(merged.declared()).with_contents(contents);
    Ok((node::computed(request, place)?, ApplyOptions::from(&merged)))
}

fn of_a_tree(place: &Place, version: Option<KubeletVersion>) -> NodeFacts {
    NodeFacts { version, node_name: place.node_name.clone(), ..NodeFacts::default() }
}

fn this_node(version: Option<KubeletVersion>) -> Result<NodeReconciler<LocalMachine, NetworkProbe>> {
    Ok(NodeReconciler::new(LocalMachine::open(Path::new("/"))?, NetworkProbe(None)).assuming(version))
}

/// Whether there are changes.
pub async fn plan(
    manifests: &Manifests,
    place: &Place,
    version: Option<KubeletVersion>,
    format: PlanFormat,
) -> Result<bool> {
    let (request, options) = request(manifests, place, version.as_ref()).await?;
    let mut plan = match &place.root {
        Some(root) => plan_for_tree(&Root::open(root)?, &request, &of_a_tree(place, version), &options)?,
        None => this_node(version)?.named(place.node_name.clone()).plan(&request, &options).await?,
    };
    plan.warnings.extend(plan.unhealthy().cloned());
    let ending = if plan.restarts() { "The kubelet would be restarted." } else { "Nothing was written." };
    let outcome = Outcome::of(plan, None);
    match format {
        PlanFormat::Text => outcome.show(Format::Text, ending)?,
        PlanFormat::Json => outcome.show(Format::Json, ending)?,
        PlanFormat::Markdown => {
            let warnings: String = outcome.plan.warnings.iter().map(|it| format!("warning: {it}\n")).collect();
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
    let (request, options) = request(manifests, place, version.as_ref()).await?;
    carry_out(&request, &options, place, version, format).await
}

pub async fn restore(place: &Place, version: Option<KubeletVersion>, format: Format) -> Result<()> {
    carry_out(&Request::Restore, &ApplyOptions::default(), place, version, format).await
}

async fn carry_out(
    request: &Request,
    options: &ApplyOptions,
    place: &Place,
    version: Option<KubeletVersion>,
    format: Format,
) -> Result<()> {
    if let Some(root) = &place.root {
        let disk = Root::open(root)?;
        let plan = apply_to_tree(&disk, request, &of_a_tree(place, version), options).await?;
        let outcome = Outcome::of(plan, None).minding_leftovers(request, &disk)?;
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
    let outcome = node.converge(request, options).await;
    node.machine.unstage_guard();
    let (before, proof) = outcome?;
    let ending = format!(
        "The kubelet {} and is healthy (pid {}).",
        if before.restarts() { "was restarted" } else { "kept running" },
        proof.pid
    );
    Outcome::of(before, Some(proof)).minding_leftovers(request, node.machine.disk())?.show(format, &ending)
}

pub async fn guard(boot: bool, upgrade: bool) -> Result<()> {
    output::start_log(Format::Text);
    let node = this_node(None)?;
    Ok(match (boot, upgrade) {
        (true, _) => node.guard_boot().await,
        (_, true) => node.after_an_upgrade().await,
        _ => node.guard().await,
    }?)
}

fn action(edit: &Edit) -> &'static str {
    match (&edit.before, &edit.after) {
        (None, _) => "create",
        (_, None) => "delete",
        _ => "edit",
    }
}

impl Outcome {
    /// Adds what `inspect` says of the node's own files: text there that looks as if it had an effect, and has none.
    fn of(mut plan: Plan, proof: Option<Proof>) -> Self {
        let own = &plan.kubelet.files.base;
        let ignored = own.ignored.iter().map(|path| format!("{path}: the kubelet reads only *.conf there"));
        plan.warnings.extend(own.launch.notes.iter().cloned().chain(ignored));
        Self { plan, proof }
    }

    /// By path.
    fn writes(&self) -> Vec<&FileWrite> {
        let mut writes = Vec::from_iter(step::writes(&self.plan.steps));
        writes.sort_by_key(|write| &write.path);
        writes
    }

    /// Without a journal, a restore cannot tell what the node had before, and must not say that all is as it was.
    fn minding_leftovers(mut self, request: &Request, files: &dyn Files) -> Result<Self> {
        if *request != Request::Restore {
            return Ok(self);
        }
        let Plan { kubelet, before, after, .. } = &self.plan;
        let found = leftovers(files, &kubelet.files.target, &[&before.files, &after.files]);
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
        self.plan.warnings.push(message);
        Ok(self)
    }

    /// Those that are about no service, and have no diff.
    fn other_steps(&self) -> impl Iterator<Item = String> {
        let is_listed = |step: &&Step| matches!(step, Step::Load { .. } | Step::Unload { .. } | Step::Restart { .. });
        let states = step::saved_states(&self.plan.steps).map(|state| format!("set {} aside", state.path));
        self.plan.steps.iter().filter(is_listed).map(ToString::to_string).chain(states)
    }

    fn changed(&self) -> bool {
        !self.plan.steps.is_empty()
    }

    /// It has no lines of context, which could hold secrets that we know nothing of.
    fn diff(&self, FileWrite { edit, mode, whole, .. }: &FileWrite) -> String {
        let old_mode = whole.and_then(|whole| whole.old_mode).filter(|old| old != mode && edit.after.is_some());
        let modes = old_mode.map(|old| format!("mode {old:04o} -> {mode:04o}\n")).unwrap_or_default();
        if whole.is_some_and(|whole| whole.is_secret) {
            return format!("{modes}{}\n", secrets::HIDDEN);
        }
        let [before, after] =
            [&edit.before, &edit.after].map(|bytes| windows::readable(bytes.as_deref().unwrap_or_default()));
        let lines = TextDiff::from_lines(&*before, &*after).unified_diff().context_radius(0).to_string();
        modes + &self.plan.secrets.hide(&lines)
    }

    fn show(&self, format: Format, ending: &str) -> Result<()> {
        output::warn(&self.plan.warnings);
        if format == Format::Json { output::print_json(&self.json()) } else { output::print(&self.text(ending)) }
    }

    fn text(&self, ending: &str) -> String {
        let plan = &self.plan;
        let mut text: String = plan.kubelet.files.changes.iter().map(|change| format!("{change}\n")).collect();
        for unit in step::stopped(&plan.steps) {
            let fate = if step::started(&plan.steps).any(|started| started == unit) { "starts anew" } else { "goes" };
            text += &format!("{}{}: {fate}\n", if unit.has_process { "services." } else { "" }, unit.name);
        }
        text.extend(self.other_steps().map(|step| step + "\n"));
        for write @ FileWrite { path, edit, .. } in self.writes() {
            text += &format!("\n{} {path}\n{}", action(edit), self.diff(write).replace("\r\n", "\n"));
        }
        let irreversible: Vec<_> = self.plan.kubelet.irreversible().into_iter().map(|effect| vec![effect]).collect();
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
        let plan = &self.plan;
        let changes = plan.kubelet.files.changes.iter().map(|change| {
            let [from, to] = [&change.from, &change.to].map(|value| secrets::mask(&change.name, value));
            json!({"name": change.name, "from": from, "to": to})
        });
        let files = self
            .writes()
            .into_iter()
            .map(|write| json!({"path": write.path, "action": action(&write.edit), "diff": self.diff(write)}));
        json!({
            "changed": self.changed(),
            "restart": plan.restarts(),
            "changes": changes.collect::<Value>(),
            "files": files.collect::<Value>(),
            "services": step::stopped(&plan.steps).map(|unit| unit.name.as_str()).collect::<Value>(),
            "steps": self.other_steps().collect::<Value>(),
            "warnings": plan.warnings,
            "irreversible": self.plan.kubelet.irreversible(),
            "verified": self.proof,
        })
    }
}

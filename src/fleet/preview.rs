//! What NodeConfigs that have yet to be applied would do to each node.

use kube::ResourceExt;
use serde::Serialize;
use serde_json::Value;

use super::forecast::{Forecast, forecast};
use super::{Group, Member, Unknown, each, grouped, interruption, upgrade};
use crate::api::contents;
use crate::api::file::File;
use crate::api::node_config::NodeConfig;
use crate::api::state::{ConfigSource, NodeConfigStateSpec};
use crate::error::{Error, Result, refuse};
use crate::fleet::inventory::Inventory;
use crate::kubelet::secrets::mask;
use crate::kubelet::settings::{Setting, flatten};
use crate::kubelet::values;
use crate::plan::{self, ApplyOptions, Request, request_for};
use crate::rollout::{self, Config, merge};
use crate::workloads::Pod;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    Refused,
    /// It needs a drain that one of its pods forbids.
    DrainBlocked,
    Drain,
    Restart,
    /// Only the node can tell whether a mount or a file needs a restart.
    MayRestart,
    /// Files or services change, and the kubelet keeps running.
    Change,
    Unknown,
    #[default]
    Unchanged,
}

/// Values are JSON text, so that nodes can be grouped by them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Change {
    pub name: String,
    pub from: String,
    pub source: String,
    pub to: String,
    /// Only the files change. Equal text does not tell, since two secrets are shown alike.
    pub stays: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Effect {
    pub outcome: Outcome,
    pub reason: Option<String>,
    pub changes: Vec<Change>,
    pub irreversible: Vec<String>,
    pub warnings: Vec<String>,
    /// The NodeConfigs that would stop selecting the node.
    pub leaves: Vec<String>,
    pub overridden: Vec<Overridden>,
}

/// A setting that the node would not get.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Overridden {
    pub node_config: String,
    pub setting: String,
    pub by: String,
}

#[derive(Debug, Serialize)]
pub struct Preview {
    /// The gravest first.
    pub groups: Vec<Group<Effect>>,
    /// Why each of these nodes would be drained.
    pub drains: Vec<Drain>,
    pub interruptions: Vec<Interruption>,
}

#[derive(Debug, Serialize)]
pub struct Drain {
    pub node: String,
    pub reason: String,
    /// Why it would not begin.
    pub blocked: Option<String>,
}

/// The pods that a node's restart would take out of service for a moment.
#[derive(Debug, Serialize)]
pub struct Interruption {
    pub node: String,
    pub pods: Vec<String>,
}

impl Serialize for Change {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let [from, to] = [&self.from, &self.to].map(|text| serde_json::from_str::<Value>(text).unwrap_or_default());
        serde_json::json!({"name": self.name, "from": from, "source": self.source, "to": to}).serialize(serializer)
    }
}

fn selects(config: &NodeConfig, member: &Member) -> bool {
    config.spec.selects(|key| member.label(key))
}

/// Whether one of these selects the node, or would let go of it.
pub fn concerns(planned: &[NodeConfig], member: &Member) -> bool {
    let has =
        |config: &NodeConfig| member.spec.sources.iter().any(|it| Some(&it.name) == config.metadata.name.as_ref());
    planned.iter().any(|config| selects(config, member) || has(config))
}

/// `work` on each member, with all NodeConfigs. `planned` take the place of those in `present` that have their names.
pub(super) fn each_with<'a, T: Send>(
    planned: &[NodeConfig],
    present: &[NodeConfig],
    members: &'a [Member],
    work: impl Fn(&[Config], &Member) -> T + Sync,
) -> Vec<(T, &'a str)> {
    let namesake =
        |of: &NodeConfig, among: &[NodeConfig]| among.iter().position(|it| it.metadata.name == of.metadata.name);
    let mut all: Vec<NodeConfig> = present.to_vec();
    for config in planned {
        match namesake(config, present).and_then(|index| all.get_mut(index)) {
            Some(old) => {
                old.spec = config.spec.clone();
                // What kubectl noted of the old spec says nothing of this one.
                old.annotations_mut().retain(|name, _| name == rollout::LAST_GOOD);
            }
            None => all.push(NodeConfig::new(config.metadata.name.as_deref().unwrap_or_default(), config.spec.clone())),
        }
    }
    all.iter_mut().filter(|it| it.metadata.uid.is_none()).for_each(|it| it.metadata.uid.clone_from(&it.metadata.name));
    all.retain(|config| config.metadata.deletion_timestamp.is_none());
    all.iter_mut().for_each(|config| name_contents(&mut config.spec.files, members));
    let good: Vec<Option<NodeConfig>> = all.iter().map(rollout::last_good).collect();
    let given = members.iter().map(|member| (|key: &str| member.label(key), &member.spec));
    let config = |(object, good)| {
        let config = Config::new(object).with_good(Option::as_ref(good));
        // `members` has all the nodes of a planned NodeConfig, and of any other only some.
        let has_no_node = object.status.as_ref().is_some_and(|status| status.matched == 0);
        if has_no_node || namesake(object, planned).is_some() { config.among(given.clone()) } else { config }
    };
    let configs: Vec<Config> = all.iter().zip(&good).map(config).collect();
    each(members, |member| work(&configs, member))
}

fn selected<'c, 'a>(configs: &'c [Config<'a>], member: &Member) -> Vec<&'c Config<'a>> {
    configs.iter().filter(|it| it.selects(|key| member.label(key), &member.spec)).collect()
}

/// The node once it has what these NodeConfigs ask of it.
pub(super) fn node_after(configs: &[Config], member: &Member) -> Result<upgrade::Node, Unknown> {
    let spec = wanted(&selected(configs, member), configs, member).map_err(|it| Unknown { reason: it.to_string() })?;
    let foreseen = foresee(member, &spec).map_err(|(_, reason)| Unknown { reason })?;
    let inventory = Inventory::parse(&member.inventory).map_err(|reason| Unknown { reason })?;
    Ok(upgrade::Node::with(member, &inventory, foreseen.plan.kubelet.files.target, spec.sources))
}

pub fn preview(planned: &[NodeConfig], present: &[NodeConfig], members: &[Member]) -> Preview {
    let (mut effects, mut drains, mut interruptions) = (Vec::new(), Vec::new(), Vec::new());
    for ((effect, drain, interruption), node) in each_with(planned, present, members, consequences) {
        effects.push((effect, node));
        drains.extend(drain);
        interruptions.extend(interruption);
    }
    let mut groups = grouped(effects);
    groups.sort_by_key(|group| group.about.outcome);
    Preview { groups, drains, interruptions }
}

/// A ConfigMap or a Secret that did not come with the manifests is taken to have what nodes last got of it.
fn name_contents(files: &mut [File], members: &[Member]) {
    for file in files.iter_mut().filter(|file| file.digest.is_none()) {
        contents::resolve(std::slice::from_mut(file), "", |_, _| None);
        if file.content.is_none() && file.download.is_none() {
            let given = members.iter().flat_map(|member| &member.spec.files).find(|it| it.has_the_source_of(file));
            (file.digest, file.fault) = (Some(given.and_then(|it| it.digest.clone()).unwrap_or_default()), None);
        }
    }
}

fn consequences(configs: &[Config], member: &Member) -> (Effect, Option<Drain>, Option<Interruption>) {
    let (node, pods) = (|| member.name().to_owned(), &member.workloads.pods);
    let selected = selected(configs, member);
    let spec = match wanted(&selected, configs, member) {
        Ok(spec) => spec,
        Err(refusal) => {
            return (
                Effect { outcome: Outcome::Refused, reason: Some(refusal.to_string()), ..Effect::default() },
                None,
                None,
            );
        }
    };
    let (mut effect, why_drained) = effect(member, &spec);
    let is_new = |source: &&ConfigSource| member.spec.sources.iter().any(|old| old.uid == source.uid && !old.leaving);
    effect.leaves = spec.sources.iter().filter(|it| it.leaving).filter(is_new).map(|it| it.name.clone()).collect();
    effect.overridden = rollout::overrides(&selected)
        .into_iter()
        .map(|it| Overridden { node_config: it.config.to_owned(), setting: it.setting, by: it.by.to_owned() })
        .collect();
    let drain = why_drained.map(|reason| {
        let changes = Some(rollout::changes(&member.spec, &spec)).filter(|uids| !uids.is_empty());
        let terms = rollout::drain_terms(&spec, changes.as_ref().unwrap_or(&member.spec.turn.changes), configs);
        Drain { node: node(), reason, blocked: terms.objection(pods) }
    });
    if drain.as_ref().is_some_and(|drain| drain.blocked.is_some()) {
        effect.outcome = Outcome::DrainBlocked;
    }
    let stays = |pod: &&Pod| match effect.outcome {
        Outcome::Restart | Outcome::MayRestart => true,
        Outcome::Drain => pod.stays_in_a_drain(),
        _ => false,
    };
    let pods: Vec<String> = pods.iter().filter(|pod| pod.relies_on_probes()).filter(stays).map(Pod::name).collect();
    let interrupts = !pods.is_empty() && interruption::forgets_probes(member, &spec);
    (effect, drain, interrupts.then(|| Interruption { node: node(), pods }))
}

fn wanted(selected: &[&Config], configs: &[Config], member: &Member) -> Result<NodeConfigStateSpec> {
    if let Some((config, fault)) = selected.iter().find_map(|config| Some((config, config.fault.as_ref()?))) {
        let part = if config.is_emptied { "would stall" } else { "selects it too and is refused" };
        refuse!("NodeConfig {} {part}: {fault}", config.name);
    }
    let mut spec = merge(selected).map_err(|conflict| Error::Refused(conflict.message))?;
    for old in member.spec.sources.iter().filter(|old| selected.iter().all(|config| config.uid != old.uid)) {
        let config = configs.iter().find(|config| config.uid == old.uid);
        let deletion_policy = config.map_or(old.deletion_policy, |config| config.object.spec.deletion_policy);
        spec.sources.push(ConfigSource { leaving: true, settings: Vec::new(), deletion_policy, ..old.clone() });
    }
    Ok(spec)
}

/// The error has the outcome, and why.
pub(super) fn foresee(member: &Member, spec: &NodeConfigStateSpec) -> Result<Forecast, (Outcome, String)> {
    let inventory = Inventory::parse(&member.inventory).map_err(|why| (Outcome::Unknown, why))?;
    let node = &member.workloads.node;
    let foreseen = request_for(spec).and_then(|request| {
        let given = request_for(&member.spec)?.computed_for(node).unwrap_or(Request::Restore);
        forecast(&inventory, &given, &request.computed_for(node)?, &ApplyOptions::from(spec), &member.workloads)
    });
    foreseen.map_err(|refusal| (Outcome::Refused, refusal.to_string()))
}

/// With why the node would be drained.
fn effect(member: &Member, spec: &NodeConfigStateSpec) -> (Effect, Option<String>) {
    // The name that a message gives must not make a group of each node.
    let general = |text: &str| {
        let name = member.name();
        text.replace(&format!("node {name} "), "node NODE ").replace(&format!("Node {name} "), "Node NODE ")
    };
    let foreseen = match foresee(member, spec) {
        Ok(foreseen) => foreseen,
        Err((outcome, why)) => return (Effect { outcome, reason: Some(general(&why)), ..Effect::default() }, None),
    };
    let (plan, (services, paths)) = (&foreseen.plan, beside_the_kubelet(&member.spec, spec));
    let outcome = match plan.restarts() {
        true if foreseen.drain().is_some() => Outcome::Drain,
        true => Outcome::Restart,
        false if !paths.is_empty() => Outcome::MayRestart,
        false if !services.is_empty() || !plan.kubelet.files.changes.is_empty() => Outcome::Change,
        false => Outcome::Unchanged,
    };
    let is_unloaded = plan.restarts() && plan.kubelet.files.changes.is_empty();
    let effect = Effect {
        outcome,
        reason: is_unloaded.then(|| "its files have the settings, and the running kubelet does not".to_owned()),
        changes: plan
            .kubelet
            .files
            .changes
            .iter()
            .map(|it| change(it, member, &foreseen))
            .chain(paths)
            .chain(services)
            .collect(),
        irreversible: plan.kubelet.irreversible(),
        warnings: plan.warnings.iter().map(|warning| general(&plan.secrets.hide(warning))).collect(),
        ..Effect::default()
    };
    (effect, foreseen.drain().cloned())
}

fn change(change: &plan::kubelet::Change, member: &Member, Forecast { plan, seen }: &Forecast) -> Change {
    let now = plan.kubelet.present();
    let (source, by_default) = match &change.setting {
        Setting::Config { path, .. } => {
            let running = seen.configz.as_ref().and_then(|configz| values::get(configz, path)).cloned();
            let by_default = running.or_else(|| seen.gates.get(change.setting.gate()?).map(|on| (*on).into()));
            (now.config.get(path).map(|leaf| leaf.source.clone()).unwrap_or_default(), by_default)
        }
        other => (other.flags().first().map(|(flag, _)| now.flag_source(flag)).unwrap_or_default(), None),
    };
    let node = &member.workloads.node;
    let shown = |value: &Value| match value.as_str() {
        Some(text) if text == node.name => "\"(its name)\"".to_owned(),
        Some(text) if node.addresses.iter().any(|(_, address)| address == text) => "\"(its address)\"".to_owned(),
        _ => mask(&change.name, value).to_string(),
    };
    let from = by_default.as_ref().filter(|_| change.from.is_null()).unwrap_or(&change.from);
    let stays = match &change.setting {
        Setting::Config { path, .. } => values::same(path, from, &change.to),
        _ => *from == change.to,
    };
    Change { name: change.name.clone(), from: shown(from), source: source.to_string(), to: shown(&change.to), stays }
}

/// The host's other settings, and its paths and files, that are declared anew, otherwise or no more. A command may hold a credential.
pub(super) fn beside_the_kubelet(old: &NodeConfigStateSpec, new: &NodeConfigStateSpec) -> (Vec<Change>, Vec<Change>) {
    let mode = |spec: &NodeConfigStateSpec| spec.kubelet.cloud_provider.as_ref().map(|provider| provider.mode);
    let provider_stays = mode(new).is_none_or(|declared| mode(old) == Some(declared));
    let kept = |setting: &Setting| {
        let owner = old.sources.iter().find(|source| source.settings.contains(&setting.name()));
        let then_and_now = owner.and_then(|then| Some((then, new.sources.iter().find(|now| now.uid == then.uid)?)));
        then_and_now.is_some_and(|(then, now)| {
            let withdraws_the_provider = then.has_the_provider() && !now.has_the_provider();
            now.is_let_be()
                || withdraws_the_provider && provider_stays && (setting.service().is_some() || setting.file().is_some())
        })
    };
    let [old, new] = [old, new].map(|spec| flatten(&spec.declared()));
    let of_kind = |is_of_kind: fn(&Setting) -> bool| {
        let has = |side: &[Setting], name: &str| side.iter().any(|setting| setting.name() == name);
        let fresh = new.iter().filter(|setting| !old.contains(setting));
        let gone = old.iter().filter(|setting| !has(&new, &setting.name()) && !kept(setting));
        let change = |name: String| {
            let side = |side: &[Setting], word: &str| Value::from(has(side, &name).then_some(word)).to_string();
            let (from, to) = (side(&old, "(as declared before)"), side(&new, "(as declared)"));
            Change { from, to, source: "its NodeConfigs".to_owned(), name, stays: false }
        };
        fresh.chain(gone).filter(|setting| is_of_kind(setting)).map(Setting::name).map(change).collect()
    };
    (
        of_kind(|setting| !setting.is_the_kubelets() && !only_the_node_can_judge(setting)),
        of_kind(only_the_node_can_judge),
    )
}

/// Whether it may restart the kubelet, for reasons that no inventory shows.
pub(super) fn only_the_node_can_judge(setting: &Setting) -> bool {
    setting.path().is_some() || setting.file().is_some()
}

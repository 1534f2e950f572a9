//! What NodeConfigs that have yet to be applied would do to each node.

use serde::Serialize;
use serde_json::Value;

use super::{Group, Member, each, grouped};
use crate::api::node_config::NodeConfig;
use crate::api::state::{ConfigSource, NodeConfigStateSpec};
use crate::inventory::Inventory;
use crate::kubelet::secrets::mask;
use crate::kubelet::settings::{Setting, flatten};
use crate::kubelet::values;
use crate::plan;
use crate::refusal::{Refusal, refuse};
use crate::rollout::{Config, merge};
use crate::transaction::{Forecast, Terms, forecast, request_for};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    Refused,
    Drain,
    Restart,
    /// Only the node can tell whether a mount needs a restart.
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
}

#[derive(Debug, Serialize)]
pub struct Preview {
    /// The gravest first.
    pub groups: Vec<Group<Effect>>,
    /// Why each of these nodes would be drained.
    pub drains: Vec<Drain>,
}

#[derive(Debug, Serialize)]
pub struct Drain {
    pub node: String,
    pub reason: String,
}

impl Serialize for Change {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let [from, to] = [&self.from, &self.to].map(|text| serde_json::from_str::<Value>(text).unwrap_or_default());
        serde_json::json!({"name": self.name, "from": from, "source": self.source, "to": to}).serialize(serializer)
    }
}

fn selects(config: &NodeConfig, member: &Member) -> bool {
    config.spec.node_selector.matches(|key| member.workloads.node.labels.get(key).map(String::as_str))
}

/// Whether one of these selects the node, or would let go of it.
pub fn concerns(planned: &[NodeConfig], member: &Member) -> bool {
    let has =
        |config: &NodeConfig| member.spec.sources.iter().any(|it| Some(&it.name) == config.metadata.name.as_ref());
    planned.iter().any(|config| selects(config, member) || has(config))
}

/// `planned` take the place of those in `present` that have their names.
pub fn preview(planned: &[NodeConfig], present: &[NodeConfig], members: &[Member]) -> Preview {
    let namesake =
        |of: &NodeConfig, among: &[NodeConfig]| among.iter().position(|it| it.metadata.name == of.metadata.name);
    let mut all: Vec<NodeConfig> = present.to_vec();
    for config in planned {
        match namesake(config, present).and_then(|index| all.get_mut(index)) {
            Some(old) => old.spec = config.spec.clone(),
            None => all.push(NodeConfig::new(config.metadata.name.as_deref().unwrap_or_default(), config.spec.clone())),
        }
    }
    all.iter_mut().filter(|it| it.metadata.uid.is_none()).for_each(|it| it.metadata.uid.clone_from(&it.metadata.name));
    all.retain(|config| config.metadata.deletion_timestamp.is_none());
    let configs: Vec<Config> = all.iter().map(Config::new).collect();

    let effects = each(members, |member| match wanted(&configs, member) {
        Ok(spec) => effect(member, &spec),
        Err(refusal) => (Effect { outcome: Outcome::Refused, reason: Some(refusal.0), ..Effect::default() }, None),
    });
    let drain = |((_, why), node): &((Effect, Option<String>), &str)| {
        Some(Drain { node: (*node).to_owned(), reason: why.clone()? })
    };
    let drains = effects.iter().filter_map(drain).collect();
    let mut groups = grouped(effects.into_iter().map(|((effect, _), node)| (effect, node)));
    groups.sort_by_key(|group| group.about.outcome);
    Preview { groups, drains }
}

fn wanted(configs: &[Config], member: &Member) -> Result<NodeConfigStateSpec, Refusal> {
    let selected: Vec<&Config> = configs.iter().filter(|config| selects(config.object, member)).collect();
    if let Some((name, fault)) = selected.iter().find_map(|config| Some((config.name, config.fault.as_ref()?))) {
        refuse!("NodeConfig {name} selects it too and is refused: {fault}");
    }
    let mut spec = merge(&selected).map_err(|conflict| Refusal(conflict.message))?;
    for old in member.spec.sources.iter().filter(|old| selected.iter().all(|config| config.uid != old.uid)) {
        let config = configs.iter().find(|config| config.uid == old.uid);
        let deletion_policy = config.map_or(old.deletion_policy, |config| config.object.spec.deletion_policy);
        spec.sources.push(ConfigSource { leaving: true, settings: Vec::new(), deletion_policy, ..old.clone() });
    }
    Ok(spec)
}

/// With why the node would be drained.
fn effect(member: &Member, spec: &NodeConfigStateSpec) -> (Effect, Option<String>) {
    // The name that a message gives must not make a group of each node.
    let general = |text: &str| {
        let name = member.name();
        text.replace(&format!("node {name} "), "node NODE ").replace(&format!("Node {name} "), "Node NODE ")
    };
    let lacking = |outcome, why: &str| (Effect { outcome, reason: Some(general(why)), ..Effect::default() }, None);
    let inventory = match Inventory::parse(&member.inventory) {
        Ok(inventory) => inventory,
        Err(why) => return lacking(Outcome::Unknown, &why),
    };
    let foreseen = request_for(spec).and_then(|request| {
        forecast(&inventory, &request_for(&member.spec)?, &request, &Terms::from(spec), &member.workloads)
    });
    let foreseen = match foreseen {
        Ok(foreseen) => foreseen,
        Err(refusal) => return lacking(Outcome::Refused, &refusal.0),
    };
    let (prepared, (services, paths)) = (&foreseen.prepared, beside_the_kubelet(&member.spec, spec));
    let outcome = match foreseen.restarts {
        true if foreseen.drain.is_some() => Outcome::Drain,
        true => Outcome::Restart,
        false if !paths.is_empty() => Outcome::MayRestart,
        false if !services.is_empty() || !prepared.plan.changes.is_empty() => Outcome::Change,
        false => Outcome::Unchanged,
    };
    let is_unloaded = foreseen.restarts && prepared.plan.changes.is_empty();
    let effect = Effect {
        outcome,
        reason: is_unloaded.then(|| "its files have the settings, and the running kubelet does not".to_owned()),
        changes: prepared
            .plan
            .changes
            .iter()
            .map(|it| change(it, member, &foreseen))
            .chain(paths)
            .chain(services)
            .collect(),
        irreversible: prepared.irreversible(),
        warnings: prepared.plan.warnings.iter().map(|warning| general(&prepared.secrets.hide(warning))).collect(),
    };
    (effect, foreseen.drain)
}

fn change(change: &plan::Change, member: &Member, Forecast { prepared, seen, .. }: &Forecast) -> Change {
    let now = prepared.current.as_ref().unwrap_or(&prepared.plan.base);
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

/// The services and the paths that are declared anew, otherwise or no more. A command may hold a credential.
fn beside_the_kubelet(old: &NodeConfigStateSpec, new: &NodeConfigStateSpec) -> (Vec<Change>, Vec<Change>) {
    let kept = |name: &String| {
        let had = |uid: &String| old.sources.iter().any(|source| source.uid == *uid && source.settings.contains(name));
        new.sources.iter().any(|source| source.is_let_be() && had(&source.uid))
    };
    let [old, new] = [old, new].map(|spec| flatten(&spec.declared()));
    let of_kind = |is_of_kind: fn(&Setting) -> bool| {
        let has = |side: &[Setting], name: &str| side.iter().any(|setting| setting.name() == name);
        let fresh = new.iter().filter(|setting| !old.contains(setting));
        let gone = old.iter().filter(|setting| !has(&new, &setting.name()) && !kept(&setting.name()));
        let change = |name: String| {
            let side = |side: &[Setting], word: &str| Value::from(has(side, &name).then_some(word)).to_string();
            let (from, to) = (side(&old, "(as declared before)"), side(&new, "(as declared)"));
            Change { from, to, source: "its NodeConfigs".to_owned(), name, stays: false }
        };
        fresh.chain(gone).filter(|setting| is_of_kind(setting)).map(Setting::name).map(change).collect()
    };
    (of_kind(|setting| setting.service().is_some()), of_kind(|setting| setting.path().is_some()))
}

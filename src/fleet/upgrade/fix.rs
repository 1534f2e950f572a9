//! The NodeConfigs that clear a fleet's way to another version. A removal changes nothing on a node that lacks the flag
//! or the gate, so one NodeConfig holds as many cures as can go to the same nodes.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{Check, Goal, Node, each_node};
use crate::api::node_config::NodeConfig;
use crate::fleet::Member;
use crate::kubelet::settings::{Setting, assemble};
use crate::kubelet::version::KubeletVersion;
use crate::plan::versions::objection;

const HOSTNAME: &str = "kubernetes.io/hostname";
/// Below the default, so that it is in conflict with no NodeConfig of the user's.
const PRIORITY: i32 = -1000;

type Cure = Vec<Setting>;
type Labels = BTreeMap<String, String>;

/// The settings of one cure or of several, with nodes by their positions.
#[derive(Clone, Default)]
struct Batch {
    settings: Vec<Setting>,
    needed_by: BTreeSet<usize>,
    /// Those that it would change for no reason, or that would refuse it.
    kept_from: BTreeSet<usize>,
}

/// The cures that the node needs, of those that its kubelet takes today.
fn needs(node: &Node, goal: Goal) -> Vec<Cure> {
    let is_taken_today = |it: &Setting| node.version.as_ref().is_none_or(|version| objection(it, version).is_none());
    let cures = node.findings(goal).fatal.into_iter().map(|finding| finding.cure);
    cures.filter(|cure| !cure.is_empty() && cure.iter().all(is_taken_today)).collect()
}

/// Whether the node would be as it is with this cure. A removal is taken to leave alone a node that cannot be seen.
fn is_unchanged_by(node: Option<&Node>, cure: &Cure) -> bool {
    cure.iter().all(|setting| match (node, setting) {
        (Some(node), _) => node.kubelet.has(setting),
        (None, Setting::Flag { value: None, .. } | Setting::Config { value: Value::Null, .. }) => true,
        (None, _) => false,
    })
}

/// How one node stands to each of the cures that any node needs.
struct Standing<'a> {
    labels: &'a Labels,
    needs: Vec<Cure>,
    is_unchanged_by: Vec<bool>,
}

impl Batch {
    fn takes(&self, other: &Self) -> bool {
        self.needed_by.is_disjoint(&other.kept_from)
            && self.kept_from.is_disjoint(&other.needed_by)
            && self.settings.iter().all(|own| other.settings.iter().all(|it| !own.contradicts(it)))
    }

    fn add(&mut self, other: Self) {
        let new: Vec<Setting> = other.settings.into_iter().filter(|it| !self.settings.contains(it)).collect();
        self.settings.extend(new);
        self.needed_by.extend(other.needed_by);
        self.kept_from.extend(other.kept_from);
    }

    /// Every node, or else the label with the fewest values that tells the two sets apart. `None` if no label does.
    fn selector(&self, labels: &[&Labels]) -> Option<Value> {
        let of = |nodes: &BTreeSet<usize>, key: &String| -> BTreeSet<Option<&String>> {
            nodes.iter().filter_map(|index| labels.get(*index)).map(|labels| labels.get(key)).collect()
        };
        let separating = |key: &'_ String| {
            let wanted = of(&self.needed_by, key);
            let values: Vec<String> = wanted.iter().map(|value| value.cloned()).collect::<Option<_>>()?;
            wanted.is_disjoint(&of(&self.kept_from, key)).then(|| (values.len(), key == HOSTNAME, key.clone(), values))
        };
        if self.kept_from.is_empty() {
            return Some(json!({}));
        }
        let (.., key, values) = labels.get(*self.needed_by.first()?)?.keys().filter_map(separating).min()?;
        Some(json!({"matchExpressions": [{"key": key, "operator": "In", "values": values}]}))
    }
}

/// A cure that no selector could bring to its nodes alone is left out.
fn node_configs(cures: &[Cure], nodes: &[Standing], to: &KubeletVersion) -> Vec<Value> {
    let labels: Vec<&Labels> = nodes.iter().map(|node| node.labels).collect();
    let single = |(index, cure): (usize, &Cure)| {
        let those =
            |test: &dyn Fn(&Standing) -> bool| (0..).zip(nodes).filter(|it| test(it.1)).map(|it| it.0).collect();
        let would_change = |node: &Standing| node.is_unchanged_by.get(index) != Some(&true);
        let needed_by = those(&|node| node.needs.contains(cure));
        Batch {
            settings: cure.clone(),
            needed_by,
            kept_from: those(&|node| would_change(node) && !node.needs.contains(cure)),
        }
    };
    let mut singles: Vec<Batch> = cures.iter().enumerate().map(single).collect();
    // The hardest to place go first.
    singles.sort_by_key(|batch| std::cmp::Reverse(batch.kept_from.len()));
    let mut batches = Vec::<Batch>::new();
    for single in singles {
        let joined = |batch: &Batch| {
            let mut both = batch.clone();
            both.add(single.clone());
            both.selector(&labels).map(|_| both)
        };
        let place = batches.iter_mut().filter(|batch| batch.takes(&single)).find_map(|it| Some((joined(it)?, it)));
        match place {
            Some((both, batch)) => *batch = both,
            None => batches.extend(single.selector(&labels).map(|_| single)),
        }
    }
    let manifest = |(index, batch): (usize, &Batch)| {
        let suffix = if index == 0 { String::new() } else { format!("-{}", index + 1) };
        let kubelet = assemble(&batch.settings).kubelet;
        let spec = json!({"nodeSelector": batch.selector(&labels), "priority": PRIORITY, "kubelet": kubelet});
        let metadata = json!({"name": format!("upgrade-to-1-{}{suffix}", to.minor)});
        json!({"apiVersion": "nodeconfig.dev/v1alpha1", "kind": "NodeConfig", "metadata": metadata, "spec": spec})
    };
    batches.iter().enumerate().map(manifest).collect()
}

pub struct Fix {
    pub manifests: Vec<Value>,
    /// What is left once they are applied.
    pub rest: Check,
}

/// For the members that are `chosen`. The others are only kept from what would change them.
pub fn for_a_fleet(
    [planned, present]: [&[NodeConfig]; 2],
    members: &[Member],
    is_chosen: &(dyn Fn(&Member) -> bool + Sync),
    goal: Goal,
) -> Fix {
    let mut needed = each_node(planned, present, members, |node| needs(node, goal));
    needed.iter_mut().zip(members).filter(|(_, member)| !is_chosen(member)).for_each(|(it, _)| it.0 = Ok(Vec::new()));
    let mut cures: Vec<Cure> = Vec::new();
    for cure in needed.iter().filter_map(|(needs, _)| needs.as_ref().ok()).flatten() {
        cures.extend((!cures.contains(cure)).then(|| cure.clone()));
    }
    let unchanged = |node: Option<&Node>| cures.iter().map(|cure| is_unchanged_by(node, cure)).collect::<Vec<_>>();
    let seen = each_node(planned, present, members, |node| unchanged(Some(node)));
    let standing = members.iter().zip(needed).zip(seen).map(|((member, (needs, _)), (seen, _))| Standing {
        labels: &member.workloads.node.labels,
        needs: needs.unwrap_or_default(),
        is_unchanged_by: seen.unwrap_or_else(|_| unchanged(None)),
    });
    let manifests = node_configs(&cures, &standing.collect::<Vec<_>>(), goal.to);

    let all = [planned, &parsed(&manifests)].concat();
    let answers = each_node(&all, present, members, |node| node.findings(goal)).into_iter().zip(members);
    let answers = answers.filter(|(_, member)| is_chosen(member)).map(|(answer, _)| answer).collect();
    Fix { manifests, rest: super::check(&[present, planned].concat(), answers, goal.to) }
}

/// For a node that stands alone, as an image does.
pub fn for_one(node: &Node, goal: Goal) -> Vec<Value> {
    let (cures, labels) = (needs(node, goal), Labels::new());
    node_configs(&cures, &[Standing { labels: &labels, needs: cures.clone(), is_unchanged_by: Vec::new() }], goal.to)
}

pub fn parsed(manifests: &[Value]) -> Vec<NodeConfig> {
    manifests.iter().filter_map(|manifest| serde_json::from_value(manifest.clone()).ok()).collect()
}

//! Carries out a decision. Every write names the version that it was decided on, so a stale
//! decision fails instead of acting.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jiff::Timestamp;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::runtime::events::{Event, EventType, Recorder};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;
use tracing::{info, warn};

use super::cache::Cluster;
use super::{drain, leases};
use crate::api::conditions::{self, Reason};
use crate::api::node_config::{NodeConfig, NodeConfigStatus};
use crate::api::state::{NodeConfigState, NodeConfigStateSpec};
use crate::cluster::promptly;
use crate::rollout::{self, FINALIZER};
use crate::text::one_line;
use crate::workloads::NodeRecord;

const BETWEEN_EVICTIONS: Duration = Duration::from_secs(2);
const BETWEEN_LEASE_READS: Duration = Duration::from_secs(4);

pub struct Writer {
    client: Client,
    configs: Api<NodeConfig>,
    states: Api<NodeConfigState>,
    events: Recorder,
    /// The node whose spec may or may not have been written.
    unsure: Option<String>,
    /// When each node's pods were last asked to go.
    evicted: BTreeMap<String, Instant>,
    /// Which Leases were last read, and when.
    leases_read: Option<(BTreeSet<String>, Instant)>,
}

/// `None` where the object has moved on, which the watch will tell of.
fn unless_stale<T>(answer: kube::Result<T>) -> kube::Result<Option<T>> {
    match answer {
        Err(kube::Error::Api(status)) if status.code == 409 || status.code == 404 => Ok(None),
        answer => answer.map(Some),
    }
}

impl Writer {
    pub fn new(client: Client) -> Self {
        let events = Recorder::new(client.clone(), "nodeconfig.dev/controller".into());
        Self {
            configs: Api::all(client.clone()),
            states: Api::all(client.clone()),
            client,
            events,
            unsure: None,
            evicted: BTreeMap::new(),
            leases_read: None,
        }
    }

    /// Whether to decide again at once.
    pub async fn reconcile(&mut self, cluster: &mut Cluster) -> Result<bool> {
        if let Some(node) = &self.unsure {
            let state = promptly(self.states.get_opt(node))
                .await
                .with_context(|| format!("cannot read the state of {node}"))?;
            state.into_iter().for_each(|state| _ = cluster.states.put(state));
            self.unsure = None;
        }
        self.read_leases(cluster).await;
        let Some(decision) = cluster.world(Timestamp::now()).as_ref().map(rollout::decide) else { return Ok(false) };
        let mut again = false;
        for (name, wanted) in &decision.finalizers {
            again |= self
                .set_finalizer(cluster, name, *wanted)
                .await
                .with_context(|| format!("cannot update NodeConfig {name}"))?;
        }
        if again {
            return Ok(true);
        }
        let mut outcome = Ok(false);
        for (node, spec) in decision.specs {
            if let Err(error) = self.write_spec(cluster, &node, spec).await {
                outcome = Err(error).with_context(|| format!("cannot write the state of {node}"));
                self.unsure = Some(node);
                break;
            }
        }
        for (name, status) in decision.statuses {
            self.write_status(cluster, &name, status)
                .await
                .with_context(|| format!("cannot write the status of {name}"))?;
        }
        for (node, on) in decision.cordons {
            self.set_cordon(cluster, &node, on).await.with_context(|| format!("cannot cordon or uncordon {node}"))?;
        }
        let progressed = self.drain(cluster, &decision.drains).await?;
        outcome.map(|again| again || progressed)
    }

    async fn read_leases(&mut self, cluster: &mut Cluster) {
        let providers =
            cluster.configs.objects.values().filter_map(|config| config.spec.kubelet.cloud_provider.as_ref());
        let named: BTreeSet<String> = providers.filter_map(|provider| provider.awaited_lease()).collect();
        if self.leases_read.as_ref().is_none_or(|(read, at)| *read != named || at.elapsed() > BETWEEN_LEASE_READS) {
            cluster.leases = leases::held(&self.client, &named).await;
            self.leases_read = Some((named, Instant::now()));
        }
    }

    async fn set_cordon(&self, cluster: &mut Cluster, name: &str, on: bool) -> kube::Result<()> {
        let resource_version =
            cluster.nodes.objects.get(name).and_then(ResourceExt::resource_version).unwrap_or_default();
        let node = NodeRecord { name: name.to_owned(), resource_version, ..NodeRecord::default() };
        if let Some(written) = unless_stale(drain::set_cordon(&self.client, &node, on).await)? {
            info!("node {name}: {}", if on { "cordoned" } else { "uncordoned" });
            cluster.nodes.put(written.into());
        }
        Ok(())
    }

    /// Whether any drain has come further.
    async fn drain(&mut self, cluster: &mut Cluster, nodes: &BTreeMap<String, i64>) -> Result<bool> {
        cluster.drains.retain(|node, _| nodes.contains_key(node));
        self.evicted.retain(|_, at| at.elapsed() < BETWEEN_EVICTIONS);
        let mut progressed = false;
        for (node, release) in nodes {
            let is_cordoned = cluster.nodes.objects.get(node).is_some_and(|node| node.record.unschedulable);
            if is_cordoned && !self.evicted.contains_key(node) {
                self.evicted.insert(node.clone(), Instant::now());
                let progress =
                    drain::evict_pods(&self.client, node).await.with_context(|| format!("cannot drain {node}"))?;
                progressed |=
                    cluster.drains.insert(node.clone(), (*release, progress.clone())) != Some((*release, progress));
            }
        }
        Ok(progressed)
    }

    async fn set_finalizer(&self, cluster: &mut Cluster, name: &str, wanted: bool) -> kube::Result<bool> {
        let Some(config) = cluster.configs.objects.get(name) else { return Ok(false) };
        let others = config.finalizers().iter().map(String::as_str).filter(|finalizer| *finalizer != FINALIZER);
        let finalizers: Vec<&str> = others.chain(wanted.then_some(FINALIZER)).collect();
        let patch = json!({"metadata": {"resourceVersion": config.resource_version(), "finalizers": finalizers}});
        let answer = promptly(self.configs.patch(name, &PatchParams::default(), &Patch::Merge(patch))).await;
        Ok(unless_stale(answer)?.is_some_and(|config| cluster.configs.put(config)))
    }

    async fn write_spec(&self, cluster: &mut Cluster, node: &str, spec: NodeConfigStateSpec) -> kube::Result<()> {
        let written = match cluster.states.objects.get(node) {
            Some(old) if cluster.is_stale(node, old) => {
                let preconditions = Some(Preconditions { uid: old.uid(), resource_version: None });
                let params = DeleteParams { preconditions, ..DeleteParams::default() };
                return unless_stale(promptly(self.states.delete(node, &params)).await).map(drop);
            }
            Some(old) => {
                if spec.release > old.spec.release {
                    info!("node {node}: release {}", spec.release);
                }
                let state = NodeConfigState { metadata: old.metadata.clone(), spec, status: None };
                promptly(self.states.replace(node, &PostParams::default(), &state)).await
            }
            None => {
                let mut state = NodeConfigState::new(node, spec);
                state
                    .owner_references_mut()
                    .extend(cluster.nodes.objects.get(node).and_then(|node| node.owner_ref(&())));
                promptly(self.states.create(&PostParams::default(), &state)).await
            }
        };
        // After a conflict the state is read anew: it may be busy with a release that we have not seen.
        let current = match unless_stale(written)? {
            Some(state) => Some(state),
            None => promptly(self.states.get_opt(node)).await?,
        };
        current.into_iter().for_each(|state| _ = cluster.states.put(state));
        Ok(())
    }

    async fn write_status(&self, cluster: &mut Cluster, name: &str, status: NodeConfigStatus) -> kube::Result<()> {
        let Some(old) = cluster.configs.objects.get(name).filter(|old| old.status.as_ref() != Some(&status)) else {
            return Ok(());
        };
        let news: Vec<Event> =
            event(old.status.as_ref(), &status).into_iter().chain(caution(old.status.as_ref(), &status)).collect();
        let config = NodeConfig { status: Some(status), ..old.clone() };
        let answer = promptly(self.configs.replace_status(name, &PostParams::default(), &config)).await;
        let Some(written) = unless_stale(answer)? else { return Ok(()) };
        cluster.configs.put(written);
        for event in news {
            info!("NodeConfig {name}: {}: {}", event.reason, event.note.as_deref().unwrap_or_default());
            let (events, reference) = (self.events.clone(), config.object_ref(&()));
            tokio::spawn(async move {
                if let Err(error) = promptly(events.publish(&event, &reference)).await {
                    warn!("cannot record an Event: {error}");
                }
            });
        }
        Ok(())
    }
}

/// One for each new reason, and for each new cause of a stall.
fn event(old: Option<&NodeConfigStatus>, new: &NodeConfigStatus) -> Option<Event> {
    let is_stalled = |status: &NodeConfigStatus| conditions::holds(&status.conditions, "Stalled");
    let gist = |status: &NodeConfigStatus| {
        let ready = conditions::ready(&status.conditions)?;
        Some((ready.reason.clone(), is_stalled(status).then(|| ready.message.clone())))
    };
    let ready = conditions::ready(&new.conditions).filter(|_| old.and_then(gist) != gist(new))?;
    let is_trouble = Reason::parse(&ready.reason).is_some_and(|reason| reason < Reason::Pending);
    Some(Event {
        type_: if is_trouble { EventType::Warning } else { EventType::Normal },
        reason: ready.reason.clone(),
        note: Some(ready.message.clone()),
        // The recorder folds Events with one action into a series that keeps the first note.
        action: format!("Generation{}{}", new.observed_generation, if is_stalled(new) { "Stalled" } else { "" }),
        secondary: None,
    })
}

/// One for the warnings that are new.
fn caution(old: Option<&NodeConfigStatus>, new: &NodeConfigStatus) -> Option<Event> {
    let fresh = new.warnings.iter().filter(|warning| old.is_none_or(|old| !old.warnings.contains(warning)));
    let fresh: Vec<&str> = fresh.map(String::as_str).collect();
    (!fresh.is_empty()).then(|| Event {
        type_: EventType::Warning,
        reason: "Caution".to_owned(),
        note: Some(one_line(&fresh.join(". "), conditions::MAX_MESSAGE)),
        action: format!("Generation{}Warning{}", new.observed_generation, new.warnings.len()),
        secondary: None,
    })
}

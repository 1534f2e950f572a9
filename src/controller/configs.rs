//! Writes a NodeConfig's finalizer, status and annotation, and its Events. Never its spec.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use kube::api::{Patch, PatchParams, PostParams};
use kube::runtime::events::{Event, EventType, Recorder};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::{Value, json};
use tracing::{info, warn};

use super::cache::Cluster;
use super::{revisions, unless_stale};
use crate::api::conditions::{self, Reason};
use crate::api::node_config::{NodeConfig, NodeConfigStatus};
use crate::cluster::promptly;
use crate::rollout::{FINALIZER, LAST_GOOD};
use crate::text::one_line;

/// How often a status is written for its counts alone.
pub const BETWEEN_COUNTS: Duration = Duration::from_secs(2);

pub struct Configs {
    api: Api<NodeConfig>,
    events: Recorder,
    /// When each status was last written.
    written: BTreeMap<String, Instant>,
}

impl Configs {
    pub fn new(client: &Client) -> Self {
        let events = Recorder::new(client.clone(), "nodeconfig.dev/controller".into());
        Self { api: Api::all(client.clone()), events, written: BTreeMap::new() }
    }

    /// Whether it was written.
    async fn patch(&self, cluster: &mut Cluster, name: &str, mut metadata: Value) -> kube::Result<bool> {
        let Some(config) = cluster.config(name) else { return Ok(false) };
        metadata["resourceVersion"] = config.resource_version().into();
        let patch = Patch::Merge(json!({"metadata": metadata}));
        let written = unless_stale(promptly(self.api.patch(name, &PatchParams::default(), &patch)).await)?;
        Ok(written.map(|config| cluster.configs.put(config)).is_some())
    }

    /// Whether it was written. `unfinished` says what its going leaves undone.
    pub async fn set_finalizer(
        &self,
        cluster: &mut Cluster,
        name: &str,
        wanted: bool,
        unfinished: Option<&String>,
    ) -> kube::Result<bool> {
        let Some(config) = cluster.config(name).cloned() else { return Ok(false) };
        let others = config.finalizers().iter().map(String::as_str).filter(|finalizer| *finalizer != FINALIZER);
        let finalizers: Vec<&str> = others.chain(wanted.then_some(FINALIZER)).collect();
        let is_written = self.patch(cluster, name, json!({"finalizers": finalizers})).await?;
        if let Some(note) = unfinished.filter(|_| is_written).cloned() {
            let (reason, action) = ("RestoreUnfinished".to_owned(), "Delete".to_owned());
            self.publish(
                &config,
                Event { type_: EventType::Warning, reason, note: Some(note), action, secondary: None },
            );
        }
        Ok(is_written)
    }

    pub async fn set_last_good(&self, cluster: &mut Cluster, name: &str, text: &Option<String>) -> kube::Result<()> {
        self.patch(cluster, name, json!({"annotations": {LAST_GOOD: text}})).await.map(drop)
    }

    /// Whether it was put off.
    pub async fn set_status(
        &mut self,
        cluster: &mut Cluster,
        name: &str,
        mut status: NodeConfigStatus,
    ) -> kube::Result<bool> {
        let Some(old) = cluster.config(name).filter(|old| old.status.as_ref() != Some(&status)) else {
            return Ok(false);
        };
        let (client, history) = (self.api.clone().into_client(), old.status.clone().unwrap_or_default().history);
        // The conditions matter more, and the entry is tried again with the next decision.
        let stored =
            revisions::store(&client, old, &cluster.resolved.get(name).unwrap_or(old).spec, &status.history).await;
        if stored.is_err() {
            status.history.clone_from(&history);
        }
        if old.status.as_ref() == Some(&status) {
            return stored.map(|()| false);
        }
        self.written.retain(|_, at| at.elapsed() < BETWEEN_COUNTS);
        if self.written.contains_key(name) && old.status.as_ref().is_some_and(|old| is_mere_progress(old, &status)) {
            return Ok(true);
        }
        let news: Vec<Event> =
            event(old.status.as_ref(), &status).into_iter().chain(caution(old.status.as_ref(), &status)).collect();
        let mut config = NodeConfig { status: Some(status), ..old.clone() };
        config.metadata.managed_fields = None;
        let answer = promptly(self.api.replace_status(name, &PostParams::default(), &config)).await;
        let Some(written) = unless_stale(answer)? else { return Ok(false) };
        cluster.configs.put(written);
        self.written.insert(name.to_owned(), Instant::now());
        news.into_iter().for_each(|event| self.publish(&config, event));
        stored.and(revisions::prune(&client, &history, &config).await).map(|()| false)
    }

    fn publish(&self, config: &NodeConfig, event: Event) {
        info!(config = config.name_any(), reason = event.reason, "{}", event.note.as_deref().unwrap_or_default());
        let (events, reference) = (self.events.clone(), config.object_ref(&()));
        tokio::spawn(async move {
            if let Err(error) = promptly(events.publish(&event, &reference)).await {
                warn!("cannot record an Event: {error}");
            }
        });
    }
}

/// Whether no condition has a new status or reason.
fn is_mere_progress(old: &NodeConfigStatus, new: &NodeConfigStatus) -> bool {
    let gist = |status: &NodeConfigStatus| -> Vec<[String; 2]> {
        status.conditions.iter().map(|it| [it.status.clone(), it.reason.clone()]).collect()
    };
    old.observed_generation == new.observed_generation
        && (&old.halt, &old.step, &old.history) == (&new.halt, &new.step, &new.history)
        && gist(old) == gist(new)
        && conditions::holds(&new.conditions, "Reconciling")
}

/// One for each new reason, and for each new cause of a stall.
fn event(old: Option<&NodeConfigStatus>, new: &NodeConfigStatus) -> Option<Event> {
    let is_stalled = |status: &NodeConfigStatus| conditions::holds(&status.conditions, "Stalled");
    let gist = |status: &NodeConfigStatus| {
        let ready = conditions::ready(&status.conditions)?;
        Some((ready.reason.clone(), is_stalled(status).then(|| ready.message.clone())))
    };
    let ready = conditions::ready(&new.conditions).filter(|_| old.and_then(gist) != gist(new))?;
    let reason = Reason::parse(&ready.reason);
    let is_trouble = reason.is_some_and(Reason::is_trouble)
        || is_stalled(new) && !matches!(reason, Some(Reason::Suspended | Reason::WaitingForPromotion));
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

//! `rollout`: steers one NodeConfig, and tells of its revisions.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::future::{OptionFuture, try_join_all};
use k8s_openapi::api::apps::v1::ControllerRevision;
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{read, show};
use crate::api::history::{PROMOTE, RevisionEntry};
use crate::api::node_config::{NodeConfig, NodeConfigSpec};
use crate::api::nulls::LAST_APPLIED;
use crate::cli::arguments::{Format, Rollout, Steer};
use crate::cli::output;
use crate::cluster::promptly;
use crate::fleet::history;
use crate::rollout::revision;
use crate::yaml;

const MANAGER: &str = "nodeconfig-rollout";
const TO_BE_RECORDED: Duration = Duration::from_secs(5);

struct Subject {
    client: Client,
    config: NodeConfig,
    name: String,
}

pub async fn run(Rollout { action, name, to_revision, cluster, output }: Rollout) -> Result<()> {
    ensure!(to_revision.is_none() || action == Steer::Undo, "--to-revision is only for `nodeconfig rollout undo`");
    ensure!(
        output.format == Format::Text || action == Steer::History,
        "--output is only for `nodeconfig rollout history`"
    );
    let client = read::connect(&cluster).await?;
    let found = promptly(Api::<NodeConfig>::all(client.clone()).get(&name)).await;
    let config = found.map_err(|error| read::explain(&format!("read NodeConfig {name}"), &error))?;
    let it = Subject { client, config, name };
    match action {
        Steer::Pause => {
            it.patch(json!({"spec": {"suspend": true}}), "is paused. Nodes that have begun will finish").await
        }
        Steer::Resume => it.patch(json!({"spec": {"suspend": false}}), "is resumed").await,
        Steer::Retry => it.retry().await,
        Steer::Promote => it.promote().await,
        Steer::History => it.history(output.format).await,
        Steer::Undo => it.undo(to_revision).await,
    }
}

impl Subject {
    fn api(&self) -> Api<NodeConfig> {
        Api::all(self.client.clone())
    }

    fn entries(&self) -> &[RevisionEntry] {
        self.config.status.as_ref().map_or(&[], |status| &status.history)
    }

    fn say(&self, written: kube::Result<NodeConfig>, done: &str) -> Result<()> {
        written.map_err(|error| read::explain(&format!("change NodeConfig {}", self.name), &error))?;
        output::print(&format!("NodeConfig {} {done}.\n", self.name))
    }

    async fn patch(&self, patch: Value, done: &str) -> Result<()> {
        let params = PatchParams { field_manager: Some(MANAGER.to_owned()), ..PatchParams::default() };
        self.say(promptly(self.api().patch(&self.name, &params, &Patch::Merge(patch))).await, done)
    }

    async fn retry(&self) -> Result<()> {
        let (name, spec) = (&self.name, &self.config.spec);
        ensure!(!spec.suspend, "NodeConfig {name} is paused; `nodeconfig rollout resume {name}` retries too");
        let retry = spec.rollout.retry.unwrap_or_default().wrapping_add(1);
        self.patch(json!({"spec": {"rollout": {"retry": retry}}}), "is tried again, first on the nodes that failed")
            .await
    }

    async fn promote(&self) -> Result<()> {
        let (name, generation) = (&self.name, self.config.metadata.generation.unwrap_or_default());
        let status = self.config.status.as_ref().filter(|status| status.observed_generation == generation);
        let Some(step) = status.and_then(|status| status.step.as_ref()).filter(|step| step.reached_at.is_some()) else {
            bail!("NodeConfig {name} is not holding at a step; see `nodeconfig status {name}`");
        };
        let past = if step.number == 0 { "its canaries".to_owned() } else { format!("step {}", step.number) };
        let patch = json!({"metadata": {"annotations": {PROMOTE: step.promotion(generation)}}});
        self.patch(patch, &format!("goes on past {past}")).await
    }

    /// `None` if it has been deleted, or is not what the entry says.
    async fn spec_of(&self, entry: &RevisionEntry) -> Result<Option<NodeConfigSpec>> {
        let Some((namespace, name)) = entry.stored_in.split_once('/') else { return Ok(None) };
        let found = promptly(Api::<ControllerRevision>::namespaced(self.client.clone(), namespace).get_opt(name)).await;
        let found =
            found.map_err(|error| read::explain(&format!("read ControllerRevision {}", entry.stored_in), &error))?;
        let spec = found.and_then(|found| serde_json::from_value(found.data?.0.get("spec")?.clone()).ok());
        Ok(spec.filter(|spec| self.revision_of(spec) == entry.revision))
    }

    fn revision_of(&self, spec: &NodeConfigSpec) -> String {
        revision(&self.config.uid().unwrap_or_default(), Some(spec))
    }

    async fn history(&self, format: Format) -> Result<()> {
        let specs = try_join_all(self.entries().iter().map(|entry| self.spec_of(entry))).await?;
        let revisions = history::revisions(self.entries(), &specs);
        match format {
            Format::Json => output::print_json(&json!({"revisions": revisions})),
            Format::Text => output::print(&show::history(&revisions)),
        }
    }

    async fn undo(&self, number: Option<i64>) -> Result<()> {
        let Self { config, name, .. } = self;
        // Only the controller knows what the files hold.
        let last = self.entries().last().filter(|_| !config.spec.files.is_empty());
        let present = last.map_or_else(|| self.revision_of(&config.spec), |last| last.revision.clone());
        let entry = history::target(self.entries(), &present, number);
        let entry @ RevisionEntry { number, stored_in, .. } = entry.with_context(|| format!("NodeConfig {name}"))?;
        let earlier = self.spec_of(entry).await?.with_context(|| {
            format!("ControllerRevision {stored_in} no longer has revision {number}; apply those settings yourself")
        })?;
        if let Some(now) = OptionFuture::from(last.map(|last| self.spec_of(last))).await.transpose()?.flatten()
            && let Some(path) = history::edited_sources(&now, &earlier).first()
        {
            bail!("the ConfigMap or Secret of {path} has been edited since revision {number}; put that back first");
        }
        let spec = history::undone(&config.spec, &earlier);
        if let Some(tool) = history::owner(config) {
            output::print(&yaml::to_string(&history::manifest(config, &spec))?)?;
            bail!(
                "{tool} owns NodeConfig {name} and would put its settings back, so nothing was changed; commit the \
                 manifest above, which has those of revision {number}"
            );
        }
        let paused = if spec.suspend { ", once it is resumed" } else { "" };
        let params = PostParams { field_manager: Some(MANAGER.to_owned()), ..PostParams::default() };
        // A merge patch cannot set a null, which means something under `kubelet.config`. The version guards the rest.
        let mut undone = NodeConfig { spec, ..config.clone() };
        let applied = history::last_applied(config, &undone.spec);
        undone.annotations_mut().extend(applied.map(|text| (LAST_APPLIED.to_owned(), text)));
        let written = promptly(self.api().replace(name, &params, &undone)).await;
        self.say(written, &format!("goes back to revision {number}{paused}"))?;
        self.hand_back()
            .await
            .map_err(|error| read::explain(&format!("give NodeConfig {name} back to its field manager"), &error))
    }

    async fn hand_back(&self) -> kube::Result<()> {
        let (api, deadline) = (self.api(), Instant::now() + TO_BE_RECORDED);
        loop {
            let config = promptly(api.get(&self.name)).await?;
            let Some(managers) = history::handed_back(&config, MANAGER) else { return Ok(()) };
            let is_late = Instant::now() > deadline;
            // The history names whoever owns the change when the controller first sees it.
            if is_late || config.status.as_ref().map(|it| it.observed_generation) == config.metadata.generation {
                let patch =
                    json!({"metadata": {"resourceVersion": config.resource_version(), "managedFields": managers}});
                match promptly(api.patch(&self.name, &PatchParams::default(), &Patch::Merge(patch))).await {
                    Err(kube::Error::Api(status)) if status.code == 409 && !is_late => {}
                    outcome => return outcome.map(drop),
                }
            }
            sleep(Duration::from_millis(200)).await;
        }
    }
}

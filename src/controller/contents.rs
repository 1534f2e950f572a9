//! Keeps the content of every file that a node has or may get, by its digest, in Secrets that the agents may read. So an
//! edit to a ConfigMap reaches a node only in its turn, and the content before it is still there for a revert.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DeleteParams, ObjectMeta, PostParams, Preconditions};
use kube::{Api, Client, ResourceExt};
use tracing::warn;

use super::cache::Cluster;
use super::unless_stale;
use crate::api::contents::{self, Contents, SourceKind, is_a_store, store_of};
use crate::api::node_config::NodeConfig;
use crate::cluster::promptly;
use crate::rollout::LAST_GOOD;
use crate::text::{causes, one_line};

/// Helm's own are large, and no file's.
pub const SECRETS: &str = "type!=helm.sh/release.v1";
/// For so long a new leader waits for the ConfigMaps and Secrets before it decides without them.
const TO_LIST: Duration = Duration::from_secs(30);
const BEFORE_RETRY: Duration = Duration::from_secs(10);

pub struct Store<'a> {
    api: Api<Secret>,
    namespace: &'a str,
    since: Instant,
    /// By Secret: why its last write failed, and when.
    failures: BTreeMap<String, (String, Instant)>,
}

fn stored(cluster: &Cluster, name: &str) -> Contents {
    let entries = cluster.secrets.objects.get(name).into_iter().flat_map(|known| &known.facts.0);
    entries.filter_map(|(digest, entry)| Some((digest.clone(), entry.as_ref()?.1.clone()))).collect()
}

impl<'a> Store<'a> {
    pub fn new(client: &Client, namespace: &'a str) -> Self {
        let api = Api::namespaced(client.clone(), namespace);
        Self { api, namespace, since: Instant::now(), failures: BTreeMap::new() }
    }

    /// Sets the cluster's `resolved`. False if no decision can be made just yet.
    pub async fn follow(&mut self, cluster: &mut Cluster) -> bool {
        let configs = cluster.configs.objects.values().map(|known| &known.facts);
        let mut resolved: Vec<NodeConfig> = configs.filter(|it| !it.spec.files.is_empty()).cloned().collect();
        let is_listed = cluster.secrets.has_been_listed && cluster.config_maps.has_been_listed;
        if !is_listed && !resolved.is_empty() && self.since.elapsed() < TO_LIST {
            return false;
        }
        let find = |kind: SourceKind, name: &str| match kind {
            SourceKind::ConfigMap => cluster.config_maps.objects.get(name).map(|known| &known.facts),
            SourceKind::Secret => cluster.secrets.objects.get(name).map(|known| &known.facts),
        };
        let place = format!("in namespace {}", self.namespace);
        let present: Contents =
            resolved.iter_mut().flat_map(|config| contents::resolve(&mut config.spec.files, &place, find)).collect();
        if is_listed && !self.write_all(cluster, &present).await {
            return false;
        }
        for file in resolved.iter_mut().flat_map(|config| &mut config.spec.files) {
            let Some((digest, name)) = file.digest.as_ref().map(|digest| (digest, store_of(digest))) else { continue };
            if cluster.secrets.objects.get(&name).is_none_or(|known| !known.facts.0.contains_key(digest)) {
                let why = self.failures.get(&name).map_or("the controller may not list Secrets", |(why, _)| why);
                file.fault = Some(format!("cannot be kept in Secret {name} {place}: {why}"));
            }
        }
        cluster.resolved = resolved.into_iter().map(|config| (config.name_any(), config)).collect();
        true
    }

    /// False if one has moved on, which the watch will tell of.
    async fn write_all(&mut self, cluster: &mut Cluster, present: &Contents) -> bool {
        self.failures.retain(|_, (_, at)| at.elapsed() < BEFORE_RETRY);
        let existing = cluster.secrets.objects.keys().filter(|name| is_a_store(name)).cloned();
        let names: BTreeSet<String> = existing.chain(present.keys().map(|digest| store_of(digest))).collect();
        if names.is_empty() {
            return true;
        }
        let states = cluster.states.objects.values().flat_map(|known| &known.facts.state.spec.files);
        let given: BTreeSet<String> = states.filter_map(|file| file.digest.clone()).collect();
        let good = cluster.configs.objects.values().filter_map(|known| known.facts.annotations().get(LAST_GOOD));
        let good: Vec<String> = good.filter(|text| text.contains("digest")).cloned().collect();
        let mut is_settled = true;
        for name in names {
            let old = stored(cluster, &name);
            let mut new = old.clone();
            new.retain(|digest, _| given.contains(digest) || good.iter().any(|text| text.contains(digest)));
            let own = present.iter().filter(|(digest, _)| store_of(digest) == name);
            new.extend(own.map(|(digest, bytes)| (digest.clone(), bytes.clone())));
            if new.keys().eq(old.keys()) || self.failures.contains_key(&name) {
                continue;
            }
            match unless_stale(self.write(cluster, &name, new).await) {
                Ok(written) => is_settled &= written.is_some(),
                Err(error) => {
                    let why =
                        if let kube::Error::Api(status) = &error { status.message.clone() } else { causes(&error) };
                    warn!("cannot write Secret {name}: {why}");
                    self.failures.insert(name, (one_line(&why, 300), Instant::now()));
                }
            }
        }
        is_settled
    }

    async fn write(&self, cluster: &mut Cluster, name: &str, contents: Contents) -> kube::Result<()> {
        let resource_version = cluster.secrets.objects.get(name).map(|known| known.version.clone());
        if contents.is_empty() {
            let preconditions = Some(Preconditions { resource_version, uid: None });
            promptly(self.api.delete(name, &DeleteParams { preconditions, ..DeleteParams::default() })).await?;
            cluster.secrets.objects.remove(name);
            return Ok(());
        }
        let data = contents.into_iter().map(|(digest, bytes)| (digest, ByteString(bytes.0.to_vec()))).collect();
        let metadata = ObjectMeta { name: Some(name.to_owned()), resource_version, ..ObjectMeta::default() };
        let (secret, params) = (Secret { metadata, data: Some(data), ..Secret::default() }, PostParams::default());
        cluster.secrets.put(match secret.metadata.resource_version {
            Some(_) => promptly(self.api.replace(name, &params, &secret)).await?,
            None => promptly(self.api.create(&params, &secret)).await?,
        });
        Ok(())
    }
}

//! Which controller leads, by a Lease.
//!
//! A Lease alone lets a leader that was paused write once more when it wakes. So a leader first notes in the Lease the
//! nodes that it is about to release, which fails once it is deposed, and its successor touches those nodes' states,
//! which fails any write that was still on its way. No clock has to be right for that.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client, ResourceExt};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::metrics::Metrics;
use super::pace::jittered;
use crate::cluster::promptly;
use crate::text::causes;

const NAME: &str = "nodeconfig-controller";
const RELEASING: &str = "nodeconfig.dev/releasing";
const DURATION: Duration = Duration::from_secs(15);
const BETWEEN_RENEWALS: Duration = Duration::from_secs(5);
const BETWEEN_LOOKS: Duration = Duration::from_secs(2);

pub struct Leadership {
    api: Api<Lease>,
    lease: Mutex<Lease>,
    renewed: Cell<Instant>,
    is_deposed: Cell<bool>,
    /// Whether a release that the Lease names may still be on its way.
    is_releasing: Cell<bool>,
}

fn holder(lease: &Lease) -> &str {
    lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()).unwrap_or_default()
}

fn taken(mut lease: Lease, identity: &str) -> Lease {
    let now = Some(MicroTime(Timestamp::now()));
    lease.spec = Some(LeaseSpec {
        holder_identity: Some(identity.to_owned()),
        lease_duration_seconds: DURATION.as_secs().try_into().ok(),
        lease_transitions: Some(
            lease.spec.and_then(|spec| spec.lease_transitions).map_or(0, |count| count.wrapping_add(1)),
        ),
        acquire_time: now.clone(),
        renew_time: now,
        ..LeaseSpec::default()
    });
    lease
}

impl Leadership {
    /// Waits until nobody else has renewed the Lease for its duration, by this process's own clock.
    pub async fn acquire(client: &Client, namespace: &str, identity: &str, metrics: &Metrics) -> Result<Self> {
        let api: Api<Lease> = Api::namespaced(client.clone(), namespace);
        let (mut seen, params) = ((None, Instant::now()), PostParams::default());
        loop {
            let attempt = async {
                let Some(lease) = api.get_opt(NAME).await? else {
                    let metadata = ObjectMeta { name: Some(NAME.to_owned()), ..ObjectMeta::default() };
                    return api.create(&params, &taken(Lease { metadata, spec: None }, identity)).await.map(Some);
                };
                if seen.0 != lease.resource_version() {
                    seen = (lease.resource_version(), Instant::now());
                }
                match ["", identity].contains(&holder(&lease)) || seen.1.elapsed() > DURATION {
                    true => api.replace(NAME, &params, &taken(lease, identity)).await.map(Some),
                    false => Ok(None),
                }
            };
            match promptly(attempt).await {
                Ok(Some(lease)) => {
                    metrics.reached_the_api();
                    return Ok(Self {
                        api,
                        lease: lease.into(),
                        renewed: Instant::now().into(),
                        is_deposed: false.into(),
                        is_releasing: true.into(),
                    });
                }
                Ok(None) => metrics.reached_the_api(),
                Err(kube::Error::Api(status)) if status.code == 409 => {}
                Err(kube::Error::Api(status)) if status.code == 401 => bail!("the API server rejects our credentials"),
                Err(error) => {
                    metrics.api_errors.inc();
                    warn!("cannot take the Lease {namespace}/{NAME} (does the namespace exist?): {}", causes(&error));
                }
            }
            sleep(jittered(BETWEEN_LOOKS)).await;
        }
    }

    /// The nodes whose release may still be on its way.
    pub async fn releasing(&self) -> Vec<String> {
        let lease = self.lease.lock().await;
        lease
            .annotations()
            .get(RELEASING)
            .iter()
            .flat_map(|names| names.split_whitespace())
            .map(str::to_owned)
            .collect()
    }

    /// Whether no other controller can have taken over by now.
    pub fn is_fresh(&self) -> bool {
        !self.is_deposed.get() && self.renewed.get().elapsed() < DURATION
    }

    async fn write(&self, edit: impl Fn(&mut Lease)) -> Result<()> {
        let (mut lease, began) = (self.lease.lock().await, Instant::now());
        let put = async |mut lease: Lease| {
            edit(&mut lease);
            if !self.is_releasing.get() {
                lease.annotations_mut().remove(RELEASING);
            }
            lease.metadata.managed_fields = None;
            lease.spec.get_or_insert_default().renew_time = Some(MicroTime(Timestamp::now()));
            promptly(self.api.replace(NAME, &PostParams::default(), &lease)).await
        };
        *lease = match put(lease.clone()).await {
            // An earlier write of ours may have come through after it timed out.
            Err(kube::Error::Api(status)) if status.code == 409 || status.code == 404 => {
                match promptly(self.api.get_opt(NAME)).await?.filter(|now| holder(now) == holder(&lease)) {
                    Some(now) => put(now).await?,
                    None => {
                        self.is_deposed.set(true);
                        bail!("another controller has taken over");
                    }
                }
            }
            answer => answer?,
        };
        self.renewed.set(began);
        Ok(())
    }

    /// Every earlier release must have been answered or fenced off, since this takes the place of their names.
    pub async fn announce(&self, nodes: &[&str]) -> Result<()> {
        self.is_releasing.set(true);
        let note = |lease: &mut Lease| _ = lease.annotations_mut().insert(RELEASING.to_owned(), nodes.join(" "));
        self.write(note).await.context("cannot confirm that this controller still leads")
    }

    /// Every release has been answered or fenced off. The next renewal drops their names, so that a successor in a
    /// quiet cluster writes nothing.
    pub fn settle(&self) {
        self.is_releasing.set(false);
    }

    /// Renews the Lease, and returns once another controller has it.
    pub async fn keep(&self, metrics: &Metrics) {
        while !self.is_deposed.get() {
            sleep(if self.is_fresh() { BETWEEN_RENEWALS } else { jittered(BETWEEN_LOOKS) }).await;
            match self.write(|_| {}).await {
                Ok(()) => metrics.reached_the_api(),
                Err(error) => {
                    metrics.api_errors.inc();
                    warn!("cannot renew the Lease: {}", causes(error.as_ref()));
                }
            }
        }
    }

    /// Lets the standby take over at once.
    pub async fn resign(&self) {
        let resign = self.write(|lease| lease.spec.get_or_insert_default().holder_identity = None);
        let _ = tokio::time::timeout(BETWEEN_RENEWALS, resign).await;
    }
}

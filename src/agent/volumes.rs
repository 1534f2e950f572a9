//! Looks for pods that cannot mount a volume: for a while after each change and each start of the kubelet, and then
//! for as long as there are any.

use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use tokio::time::Instant;

use crate::api::conditions::MAX_MESSAGE;
use crate::api::state::NodeConfigStateStatus;
use crate::apply::NodeReconciler;
use crate::host::machine::Machine;
use crate::host::probe::Probe;
use crate::kubelet::effective::Effective;
use crate::kubelet::secrets::Secrets;
use crate::text::one_line;
use crate::workloads::volumes;

const WINDOW: Duration = Duration::from_secs(600);
const BETWEEN_LOOKS: Duration = Duration::from_secs(20);
/// The kubelet tries a mount again after 122 seconds at the latest.
const LOG_SPAN: Duration = Duration::from_secs(150);

pub struct VolumeWatch {
    /// The release and the run of the kubelet that the window is for.
    occasion: (i64, Option<String>),
    until: Instant,
    next: Instant,
}

impl VolumeWatch {
    pub fn new() -> Self {
        Self { occasion: (-1, None), until: Instant::now(), next: Instant::now() }
    }

    pub async fn update(
        &mut self,
        node: &NodeReconciler<impl Machine, impl Probe>,
        kubelet: &Effective,
        status: &mut NodeConfigStateStatus,
    ) {
        let (occasion, now) = ((status.release, status.kubelet.as_ref().map(|it| it.instance.clone())), Instant::now());
        if occasion != self.occasion {
            *self = Self { occasion, until: now + WINDOW, next: now + BETWEEN_LOOKS };
        }
        if now < self.next || now > self.until && status.volume_failures.is_empty() {
            return;
        }
        self.next = now + BETWEEN_LOOKS;
        let Ok(Some(workloads)) = node.workloads().await else { return };
        let log = match workloads.pods.iter().any(volumes::may_be_stuck) {
            true => node.machine.log(&kubelet.launch, SystemTime::now() - LOG_SPAN, SystemTime::now()).await,
            false => String::new(),
        };
        let secrets = Secrets::of(&[], [kubelet]);
        status.volume_failures = volumes::failures(&workloads.pods, &log, Timestamp::now());
        for failure in &mut status.volume_failures {
            failure.message = one_line(&secrets.hide(&failure.message), MAX_MESSAGE);
        }
    }
}

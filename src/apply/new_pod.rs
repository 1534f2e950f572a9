//! Has a new pod started on the node, and sees what it could do. An agent may not create pods, since one that could would
//! be root on every node. So it asks the controller, through its status.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tracing::debug;

use super::NodeReconciler;
use crate::files::{self, Files};
use crate::host::machine::Machine;
use crate::host::probe::Probe;
use crate::kubelet::effective::Effective;
use crate::workloads::new_pod::{self, LOG_LINE, NewPod, Outcome, Sighting};

const POLL: Duration = Duration::from_millis(300);
/// A new leader may have to take over first.
const TO_APPEAR: Duration = Duration::from_secs(45);

impl<M: Machine, P: Probe> NodeReconciler<M, P> {
    /// `kubelet` is the one that runs.
    pub(super) async fn run_a_new_pod(&self, kubelet: &Effective, deadline: Instant) -> Outcome {
        if self.workloads().await.is_ok_and(|found| found.is_some_and(|found| !new_pod::has_room(&found))) {
            return Outcome::NoRoom;
        }
        let (request, asked) = (format!("{:016x}", fastrand::u64(..)), Instant::now());
        self.wanted_pod.send_replace(Some(request.clone()));
        loop {
            sleep(POLL).await;
            let so_far = match self.probe.new_pod(&self.machine, &request).await {
                Ok(Sighting::Pod(pod)) => match pod.outcome() {
                    Ok(outcome) => {
                        debug!("a new pod has ended");
                        return self.with_its_log(outcome, &pod, kubelet);
                    }
                    Err(state) => Outcome::Failed(format!("after {} s {state}", asked.elapsed().as_secs())),
                },
                Ok(Sighting::Refused(why)) => return Outcome::Refused(why),
                Ok(Sighting::NotYet) => Outcome::Unseen("the controller has made none; see its log".to_owned()),
                Err(fault) => {
                    self.lost_the_api.set(true);
                    Outcome::Unseen(format!("it cannot be read: {fault}"))
                }
            };
            if Instant::now() >= deadline || matches!(so_far, Outcome::Unseen(_)) && asked.elapsed() > TO_APPEAR {
                return so_far;
            }
        }
    }

    fn with_its_log(&self, outcome: Outcome, pod: &NewPod, kubelet: &Effective) -> Outcome {
        let Outcome::Ran(mut attempts) = outcome else { return outcome };
        let directory = kubelet.get(&["podLogsDir"]).and_then(|path| path.as_str()).unwrap_or("/var/log/pods");
        let directory = kubelet.launch.locate(directory);
        let log = self.machine.disk().read_text(&files::join(&directory, &pod.log_file()));
        let has_logged = log.is_ok_and(|log| log.is_some_and(|log| log.contains(LOG_LINE)));
        attempts.insert("log".to_owned(), (!has_logged).then(|| format!("what it printed is not in {directory}")));
        Outcome::Ran(attempts)
    }
}

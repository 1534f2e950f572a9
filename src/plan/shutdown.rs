//! How long logind waits for the kubelet at a shutdown. The kubelet raises that itself, in a file that loses to a
//! vendor's such as Ubuntu's, and then gives up on `shutdownGracePeriod` with a line in its log.

use std::time::Duration;

use jiff::SignedDuration;

use super::check::Subject;
use super::facts::Origin;
use super::kubelet::FilePlan;
use super::undo::without_our_files;
use super::{Edit, Input, Kind, Need, Plan};
use crate::error::{Result, refuse};
use crate::files::{Files, Os};
use crate::kubelet::effects::{self, Effect};
use crate::kubelet::launch::OWN_FILE_HEADER;
use crate::kubelet::settings::Setting;
use crate::launch::systemd::conf_files;

const MAIN: &str = "/etc/systemd/logind.conf";
/// Named to sort last, since the last file wins.
const OURS: &str = "/etc/systemd/logind.conf.d/zz-nodeconfig.conf";
const DEFAULT: Duration = Duration::from_secs(5);

fn time_span(text: &str) -> Option<Duration> {
    let with_units = || text.parse::<SignedDuration>().ok()?.try_into().ok();
    (text == "infinity").then_some(Duration::MAX).or(text.parse().ok().map(Duration::from_secs)).or_else(with_units)
}

/// With the file that gives it.
fn delay(files: &dyn Files) -> Result<(Duration, String)> {
    let mut found = (DEFAULT, MAIN.to_owned());
    let main = (MAIN.to_owned(), conf_files::text_of(files, MAIN)?);
    for (path, text) in [main].into_iter().chain(conf_files::read(files, "systemd/logind.conf.d")?) {
        let values = text.lines().filter_map(|line| line.split_once('='));
        let values = values.filter(|(key, _)| key.trim() == "InhibitDelayMaxSec");
        found = values.rev().find_map(|(_, value)| time_span(value.trim())).map_or(found, |span| (span, path));
    }
    Ok(found)
}

pub struct ShutdownDelay;

impl Kind for ShutdownDelay {
    /// It follows from the kubelet's own settings.
    fn has(&self, _: &Setting) -> bool {
        false
    }

    fn owns(&self, _: Os, path: &str, _: &Edit) -> bool {
        path.ends_with(OURS.trim_start_matches("/etc"))
    }

    fn plan(&self, input: &Input, plan: &mut Plan) -> Result<()> {
        let FilePlan { base, target, .. } = &plan.kubelet.files;
        let is_asked =
            effects::of(&plan.kubelet.asked, target).iter().any(|it| matches!(it, Effect::DelaysShutdown(_)));
        let period =
            effects::shutdown_period(target).filter(|it| is_asked || effects::shutdown_period(base) != Some(*it));
        let has_logind = input.files.os() == Os::Linux && !matches!(input.facts.origin, Origin::Inventory);
        if !has_logind || period.is_none() && input.owned.is_empty() {
            return Ok(());
        }
        plan.rechecks.extend(period.filter(|_| is_asked).map(|it| Subject::Effect(Effect::DelaysShutdown(it))));
        let original = without_our_files(input.files, &input.owned)?;
        let (own, mut draft) = (delay(&original)?.0, original.clone());
        if let Some(period) = period.filter(|period| own < *period) {
            let seconds = period.as_secs();
            draft.write(OURS, format!("{OWN_FILE_HEADER}[Login]\nInhibitDelayMaxSec={seconds}\n"))?;
            let (outcome, winner) = delay(&draft)?;
            if outcome < period {
                refuse!("shutdownGracePeriod: {winner} has logind wait for less than {seconds} s; change that file");
            }
        }
        if plan.write_own_file(input.files, &original, &draft)? {
            // A kubelet that has given up tries again only when it starts.
            let has_given_up = input.owned.is_empty() && input.facts.live().is_some();
            plan.require(if has_given_up { Need::Restart } else { Need::Change }, format!("{OURS} is to change"));
            plan.kubelet.preconditions.retain(|effect| !matches!(effect, Effect::DelaysShutdown(_)));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::{ApplyOptions, Request};
    use crate::testing::from_yaml;
    use crate::testing::simulated::Simulated;

    const UBUNTU: &str = "/usr/lib/systemd/logind.conf.d/unattended-upgrades-logind-maxdelay.conf";

    #[tokio::test(start_paused = true)]
    async fn logind_is_made_to_wait_unless_it_does_already_or_a_later_file_forbids_it() {
        for (path, value, outcome) in [
            (UBUNTU, "30", Ok(true)),
            (UBUNTU, " 2min 30s\r", Ok(false)),
            (MAIN, "infinity", Ok(false)),
            ("/etc/systemd/logind.conf.d/zzz.conf", "1min", Err(true)),
        ] {
            let host = Simulated::new();
            host.disk.set(path, &format!("[Login]\n#InhibitDelayMaxSec=999\nInhibitDelayMaxSec={value}\n"));
            let (node, original, options) = (host.node(), host.disk.all(), ApplyOptions::default());
            let done = node.converge(&Request::Local(from_yaml("config: {shutdownGracePeriod: 2m}")), &options).await;
            let done = done.map(|_| host.disk.read(OURS).unwrap().is_some_and(|it| it.ends_with(b"Sec=120\n")));
            assert_eq!(done.map_err(|failure| failure.to_string().contains(path)), outcome, "{value}");
            assert_eq!(host.restarts.get(), u32::from(outcome.is_ok()));
            node.converge(&Request::Restore, &options).await.unwrap();
            assert_eq!(host.disk.all(), original);
        }
    }
}

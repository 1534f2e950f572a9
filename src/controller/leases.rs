//! Finds out which cloud controller managers are alive, by the Leases that NodeConfigs name.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube::{Api, Client};
use tracing::warn;

use crate::cluster::promptly;
use crate::text::causes;

/// The holder writes the time by its own clock.
const SKEW: SignedDuration = SignedDuration::from_secs(15);

fn is_held(lease: &LeaseSpec, now: Timestamp) -> bool {
    let duration = SignedDuration::from_secs(lease.lease_duration_seconds.unwrap_or_default().into());
    lease.holder_identity.as_ref().is_some_and(|holder| !holder.is_empty())
        && lease.renew_time.as_ref().is_some_and(|renewed| now.duration_since(renewed.0) < duration + SKEW)
}

/// Those of the `leases`, each `namespace/name`, that are held. One that cannot be read is not.
pub async fn held(client: &Client, leases: &BTreeSet<String>) -> BTreeSet<String> {
    let mut held = BTreeSet::new();
    for lease in leases {
        let Some((namespace, name)) = lease.split_once('/') else { continue };
        match promptly(Api::<Lease>::namespaced(client.clone(), namespace).get_opt(name)).await {
            Ok(found)
                if found.as_ref().and_then(|it| it.spec.as_ref()).is_some_and(|it| is_held(it, Timestamp::now())) =>
            {
                held.insert(lease.clone());
            }
            Ok(_) => {}
            Err(error) => warn!("cannot read the Lease {lease}: {}", causes(&error)),
        }
    }
    held
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::from_yaml;

    #[test]
    fn a_lease_is_held_only_while_somebody_renews_it() {
        let now = "2030-01-01T00:01:00Z".parse().unwrap();
        for (holder, second, expected) in [("a", 40, true), ("a", 20, false), ("''", 59, false)] {
            let lease = format!(
                "{{holderIdentity: {holder}, leaseDurationSeconds: 15, renewTime: '2030-01-01T00:00:{second}.000000Z'}}"
            );
            assert_eq!(is_held(&from_yaml(&lease), now), expected, "{lease}");
        }
    }
}

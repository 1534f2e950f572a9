//! What GKE, EKS and AKS reserve for the kubelet and the runtime, by the formulas in their documentation.

/// The kubelet's default, for a formula that is given no other.
pub const MAX_PODS: i64 = 110;
const GIB: i64 = 1024;

#[derive(Clone, Copy)]
pub struct Size {
    pub cpus: i64,
    pub mebibytes: i64,
}

/// From a node's size and its `maxPods` to millicores and mebibytes.
type Formula = fn(Size, i64) -> (i64, i64);

pub const FORMULAS: [(&str, Formula); 3] = [("reserved.gke", gke), ("reserved.eks", eks), ("reserved.aks", aks)];

/// Each tier is where it ends, and how many ten-thousandths it takes of the amount within it.
fn tiered(amount: i64, tiers: &[(i64, i64)]) -> i64 {
    let starts = [0].into_iter().chain(tiers.iter().map(|(end, _)| *end));
    let shares =
        tiers.iter().zip(starts).map(|((end, rate), start)| (amount.clamp(start, *end) - start).saturating_mul(*rate));
    shares.fold(0, i64::saturating_add) / 10_000
}

fn shared_by_gke_and_eks(size: Size) -> i64 {
    tiered(size.cpus.saturating_mul(1000), &[(1000, 600), (2000, 100), (4000, 50), (i64::MAX, 25)])
}

fn gke(size: Size, _: i64) -> (i64, i64) {
    let tiers = [(4 * GIB, 2500), (8 * GIB, 2000), (16 * GIB, 1000), (128 * GIB, 600), (i64::MAX, 200)];
    (shared_by_gke_and_eks(size), if size.mebibytes < GIB { 255 } else { tiered(size.mebibytes, &tiers) })
}

fn eks(size: Size, pods: i64) -> (i64, i64) {
    (shared_by_gke_and_eks(size), pods.saturating_mul(11).saturating_add(255))
}

/// As from Kubernetes 1.29.
fn aks(size: Size, pods: i64) -> (i64, i64) {
    let millicores = tiered(size.cpus.saturating_mul(1000), &[(1000, 600), (2000, 400), (4000, 200), (i64::MAX, 100)]);
    (millicores, pods.saturating_mul(20).saturating_add(50).min(size.mebibytes / 4))
}

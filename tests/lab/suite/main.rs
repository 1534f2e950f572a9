//! Tests on the lab: a real control plane, and real kubelets under systemd and containerd. They share
//! one cluster, so they run one at a time, and each begins by putting it back as it was.

mod api;
mod cluster;
mod failures;
mod hosts;
mod rollouts;

//! Tests on the lab: a real control plane, and real kubelets under systemd and containerd. They share
//! one cluster, so they run one at a time, and each begins by restoring it from a snapshot. Those named `at_length`
//! have tasks of their own in the Makefile.

mod argocd;
mod checks;
mod cloud;
mod cluster;
mod commands;
mod controller;
mod differential;
mod drains;
mod drift;
mod failures;
mod faults;
mod files;
mod guests;
mod harm;
mod hosts;
mod launchers;
mod managers;
mod mounts;
mod names;
mod pace;
mod recipes;
mod rollouts;
mod services;
mod shipping;
mod shutdown;
mod sysctls;
mod upgrade;
mod windows;
mod workloads;

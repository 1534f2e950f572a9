//! Stands in for the programs of a Windows node, none of which can be had for Wine. Its file's name says which:
//! `kubelet`, `kube-log-runner`, `nssm`, `powershell`, or any other service.

#[cfg(windows)]
mod kubelet;
#[cfg(windows)]
mod programs;

fn main() {
    #[cfg(windows)]
    programs::run();
}

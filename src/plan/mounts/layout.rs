//! Decides from the files alone what is mounted in the kubelet's container, and what the host mounts and creates.

use super::{DEVICE_PLUGINS, Kind};
use crate::api::paths::{HostPath, HostPathType};
use crate::error::{Result, refusal, refuse};
use crate::files::{self, Files, Os};
use crate::kubelet::container::{Container, HostStep, Mount, Sharing, covering};
use crate::kubelet::effective::Effective;
use crate::kubelet::flags::CommandLine;
use crate::kubelet::launch::Launch;
use crate::kubelet::settings::{GATES, PathSetting, Setting};
use crate::kubelet::values;

/// Nothing is mounted over these, or over a directory that holds one.
const PROGRAMS: &str = "/bin /boot /etc /lib /lib64 /opt /proc /sbin /usr/bin /usr/lib /usr/lib64 /usr/sbin /var/lib";
/// Nor over these, but for the host's own in a container.
const STATE: &str = "/etc/kubernetes /home /root /run /tmp /var/log /var/run /var/tmp";
/// As for those, and nothing is mounted beneath them either.
const TREES: &str = "/dev /etc/nodeconfig /etc/systemd /opt/nodeconfig /proc /sys /var/lib/containerd /var/lib/containers \
    /var/lib/docker /var/lib/kubelet/pki /var/lib/kubelet/pods /var/lib/nodeconfig /var/lib/nodeconfig-guard \
    /var/lib/google/nodeconfig";
/// The kubelet writes to these, beside its own directory and what that holds.
const WORKED_IN: &str =
    "/run /sys/fs/cgroup /var/lib/kubelet/device-plugins /var/log/containers /var/log/pods /var/run";

/// Each part with the name of the setting that it is for.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    pub inside: Vec<(String, Mount)>,
    pub steps: Vec<(String, HostStep)>,
    /// The mounts, as the kubelet will see them, that must not hide any data.
    pub covers: Vec<(String, Mount)>,
}

fn as_on_the_host(path: &str, sharing: Sharing) -> Mount {
    Mount { source: Some(path.to_owned()), target: path.to_owned(), read_only: false, sharing }
}

/// A mounted file goes stale when it is replaced, so it is always a directory that is mounted.
pub(super) fn directory_for(entry: &HostPath) -> &str {
    match Kind::from(entry.r#type) {
        _ if files::is_within("/dev", &entry.path) => "/dev",
        Kind::Directory => &entry.path,
        _ => files::parent(&entry.path),
    }
}

fn mount_for(setting: &PathSetting, container: Option<&Container>) -> Option<Mount> {
    let lacks = |path: &str| container.is_some_and(|container| container.on_the_host(path).as_deref() != Some(path));
    match setting {
        PathSetting::Socket { exposed } => {
            (*exposed && lacks(DEVICE_PLUGINS)).then(|| as_on_the_host(DEVICE_PLUGINS, Sharing::Private))
        }
        PathSetting::Host(entry) => lacks(&entry.path).then(|| as_on_the_host(directory_for(entry), Sharing::Slave)),
        PathSetting::Bind(bind) => {
            let (mount, whole_host) = (Mount::from(bind), [as_on_the_host("/", Sharing::Shared)]);
            let is_there =
                covering(container.map_or(&whole_host[..], |it| &it.mounts), &mount.target).is_some_and(|old| {
                    old.on_the_host(&mount.target) == mount.source
                        && old.read_only == mount.read_only
                        && old.sharing >= mount.sharing
                });
            (!is_there).then_some(mount)
        }
    }
}

fn require_no_system_directory(target: &str, is_the_hosts_own: bool) -> Result<()> {
    let hides = |list: &str| list.split_whitespace().any(|directory| files::is_within(target, directory));
    let is_inside = TREES.split_whitespace().any(|directory| files::is_within(directory, target));
    if hides(PROGRAMS) || !is_the_hosts_own && (hides(STATE) || hides(TREES) || is_inside) {
        refuse!("a mount at {target} would hide a system directory; choose another path");
    }
    Ok(())
}

/// A container's mount takes the place of what was there, and must leave the kubelet all that it had to work with.
fn require_no_loss(mount: &Mount, container: &Container, root: &str) -> Result<()> {
    let own = ["", "pki", "plugins", "plugins_registry", "pods"].map(|name| files::clean(&files::join(root, name)));
    for directory in own.iter().map(String::as_str).chain(WORKED_IN.split_whitespace()) {
        let replaces =
            |old: &&Mount| files::is_within(&mount.target, directory) && files::is_within(&old.target, &mount.target);
        let Some(old) = covering(&container.mounts, directory).filter(replaces) else { continue };
        let is_another = old.source.is_some() && old.on_the_host(directory) != mount.on_the_host(directory);
        let holds_volumes = files::is_within(root, directory);
        if mount.read_only && !old.read_only || holds_volumes && (is_another || mount.sharing < old.sharing) {
            refuse!(
                "the kubelet works in {directory}, and {mount} would take the place of {old} there; keep its source, \
                 access and propagation, or choose another path"
            );
        }
    }
    Ok(())
}

impl Layout {
    pub fn of(settings: &[PathSetting], launch: &Launch, files: &dyn Files) -> Result<Self> {
        let (mut this, mut container) = (Self::default(), launch.container.clone());
        let mut ordered: Vec<&PathSetting> = settings.iter().collect();
        // A bind may give the kubelet what another setting needs, or hold another bind's mount point.
        ordered.sort_by_key(|setting| (!matches!(setting, PathSetting::Bind(_)), setting.name()));
        ordered.dedup();
        let root = CommandLine::parse(&launch.argv).value("root-dir").unwrap_or("/var/lib/kubelet".to_owned());
        for setting in ordered.into_iter().filter(|setting| **setting != PathSetting::Socket { exposed: false }) {
            if launch.os != Os::Linux {
                refuse!("{}: works only on Linux; select nodes by the label kubernetes.io/os", setting.name());
            }
            this.add(setting, container.as_mut(), &root, files)
                .map_err(|fault| refusal!("{}: {fault}", setting.name()))?;
        }
        Ok(this)
    }

    fn add(
        &mut self,
        setting: &PathSetting,
        container: Option<&mut Container>,
        root: &str,
        files: &dyn Files,
    ) -> Result<()> {
        let (name, mount) = (setting.name(), mount_for(setting, container.as_deref()));
        let mut step = |step: HostStep| self.steps.push((name.clone(), step));
        match setting {
            PathSetting::Socket { .. } if mount.is_some() => step(HostStep::CreateDirectory(DEVICE_PLUGINS.to_owned())),
            PathSetting::Bind(bind) if bind.create => step(HostStep::CreateDirectory(bind.host_path.clone())),
            PathSetting::Host(HostPath { path, r#type: HostPathType::DirectoryOrCreate }) => {
                step(HostStep::CreateDirectory(path.clone()));
            }
            PathSetting::Host(HostPath { path, r#type: HostPathType::FileOrCreate }) => {
                step(HostStep::CreateFile(path.clone()))
            }
            _ => {}
        }
        let Some(mount @ Mount { source: Some(source), target, .. }) = &mount else { return Ok(()) };
        // A container's mount beneath a shared one would leak to the host, once more with every start.
        let on_the_host = match container.as_deref().map(|container| covering(&container.mounts, target)) {
            None => Some(target.clone()),
            Some(above) => above
                .filter(|above| above.sharing == Sharing::Shared && above.target != *target)
                .and_then(|above| above.on_the_host(target)),
        };
        match (on_the_host, container) {
            (Some(place), _) => {
                let place = files::join(&files.resolve(files::parent(&place))?, files::file_name(&place));
                require_no_system_directory(&place, false)?;
                if files::is_within(&place, source) {
                    refuse!("the host would have to mount {source} over itself; give kubeletPath a path of its own");
                }
                step(HostStep::Bind(Mount { target: place, ..mount.clone() }));
            }
            (None, Some(container)) => {
                require_no_system_directory(target, source == target)?;
                require_no_loss(mount, container, root)?;
                if target != "/dev" {
                    step(HostStep::Wait(source.clone()));
                    step(HostStep::StandIn(source.clone()));
                }
                // runc makes private the mount that the root lies on, and with it every source on that mount.
                let propagates = matches!(setting, PathSetting::Bind(_)) && mount.sharing > Sharing::Private;
                if let Some(root) = container.root.as_ref().filter(|_| propagates) {
                    step(HostStep::Bind(as_on_the_host(&files.resolve(root)?, Sharing::Private)));
                }
                container.mounts.push(mount.clone());
                self.inside.push((name.clone(), mount.clone()));
            }
            (None, None) => {}
        }
        // The kubelet makes its sockets anew, and the host's devices take the place of a container's own.
        if !matches!(setting, PathSetting::Socket { .. }) && target != "/dev" {
            self.covers.push((name, mount.clone()));
        }
        Ok(())
    }
}

/// The gate that an exposed socket needs. From 1.10 it is on by default, and from 1.28 a kubelet exits on it.
pub fn gate(settings: &[PathSetting], kubelet: &Effective, minor: Option<u32>) -> Option<Setting> {
    let is_needed = settings.contains(&PathSetting::Socket { exposed: true }) && !kubelet.has_device_plugins(minor);
    is_needed.then(|| Setting::Config { path: values::path(&[GATES, "DevicePlugins"]), value: true.into() })
}

/// Something beneath `directory` that is not an empty directory.
pub fn first_file(files: &dyn Files, directory: &str) -> Option<String> {
    const MAX_DIRECTORIES: usize = 1000;
    let mut pending = vec![directory.to_owned()];
    for _ in 0..MAX_DIRECTORIES {
        let directory = pending.pop()?;
        let Ok(entries) = files.list(&directory) else { return Some(directory) };
        for entry in entries.unwrap_or_default() {
            match entry.is_dir {
                true => pending.push(files::join(&directory, &entry.name)),
                false => return Some(files::join(&directory, &entry.name)),
            }
        }
    }
    pending.pop()
}

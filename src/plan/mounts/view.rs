//! Compares what the host and the running kubelet see.

use std::collections::BTreeMap;

use self::Kind::Directory;
use super::DEVICE_PLUGINS;
use super::layout::directory_for;
use crate::api::paths::HostPathType::{DirectoryOrCreate, FileOrCreate};
use crate::api::state::SettingEvidence;
use crate::error::{Result, refuse};
use crate::files;
use crate::kubelet::container::{Mount, Sharing, covering};
use crate::kubelet::settings::PathSetting;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Directory,
    /// What `HostStep::StandIn` leaves.
    StandIn,
    File,
    Socket,
    CharDevice,
    BlockDevice,
    Pipe,
}

fn described(kind: Option<Kind>) -> &'static str {
    match kind {
        None => "nothing",
        Some(Kind::Directory) => "a directory",
        Some(Kind::StandIn) => "only the empty stand-in, of mode 0, that lets the kubelet start without it",
        Some(Kind::File) => "a file",
        Some(Kind::Socket) => "a socket",
        Some(Kind::CharDevice) => "a character device",
        Some(Kind::BlockDevice) => "a block device",
        Some(Kind::Pipe) => "a pipe",
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inode {
    /// Its path with every link followed.
    pub real: String,
    pub kind: Kind,
    /// Equal for the same file, and for two nodes of one device.
    pub id: (u64, u64),
    /// A file beneath it, if one was looked for.
    pub data: Option<String>,
}

/// One mount namespace's table, and those of the paths asked for that exist there.
#[derive(Clone, Debug, Default)]
pub struct MountView {
    pub files: BTreeMap<String, Inode>,
    /// None is `Shared` in itself: that takes a peer on the other side.
    mounts: Vec<Mount>,
    /// By mount point.
    peer_groups: BTreeMap<String, Option<String>>,
}

impl MountView {
    /// From the text of `/proc/PID/mountinfo`.
    pub fn of_table(text: &str) -> Self {
        let mut this = Self::default();
        for line in text.lines() {
            let fields: Vec<&str> = line.split(' ').skip(4).take_while(|field| *field != "-").collect();
            let [target, options, tags @ ..] = &fields[..] else { continue };
            let tag = |name: &str| tags.iter().find_map(|tag| tag.strip_prefix(name));
            let options = options.split(',').chain(tag("master:").map(|_| Sharing::Slave.option()));
            let mount = Mount::new(None, &target.replace("\\040", " "), options);
            this.peer_groups.insert(mount.target.clone(), tag("shared:").map(str::to_owned));
            this.mounts.push(mount);
        }
        this
    }

    fn kind(&self, path: &str) -> Option<Kind> {
        self.files.get(path).map(|inode| inode.kind)
    }

    /// The mount that `path` lies on, and its peer group.
    fn mount_of(&self, path: &str) -> Option<(&Mount, Option<&String>)> {
        let mount = covering(&self.mounts, &self.files.get(path)?.real)?;
        Some((mount, self.peer_groups.get(&mount.target)?.as_ref()))
    }
}

#[derive(Clone, Debug, Default)]
pub struct MountViews {
    pub host: MountView,
    /// `None` while a containerized kubelet is down.
    pub kubelet: Option<MountView>,
    /// Whether a connection to the host's socket reaches this kubelet.
    pub socket_answers: bool,
}

impl MountViews {
    /// The paths to look at on the host, and as the kubelet.
    pub fn paths_for(settings: &[PathSetting]) -> (Vec<String>, Vec<String>) {
        let pairs = settings.iter().flat_map(|setting| match setting {
            PathSetting::Socket { .. } => Vec::new(),
            PathSetting::Bind(bind) => vec![(bind.host_path.as_str(), bind.target())],
            PathSetting::Host(entry) => [&entry.path, directory_for(entry)].map(|path| (path, path)).to_vec(),
        });
        pairs.map(|(host, kubelet)| (host.to_owned(), kubelet.to_owned())).unzip()
    }

    /// Refuses what no mount could give the kubelet, since the host lacks it.
    pub fn require_on_the_host(&self, setting: &PathSetting) -> Result<()> {
        let (path, wanted, is_created) = match setting {
            PathSetting::Socket { .. } => return Ok(()),
            PathSetting::Bind(bind) => (&bind.host_path, Directory, bind.create),
            PathSetting::Host(it) => {
                (&it.path, it.r#type.into(), matches!(it.r#type, DirectoryOrCreate | FileOrCreate))
            }
        };
        let found = self.host.kind(path);
        if found.map_or(!is_created, |kind| kind != wanted) {
            let [wanted, found] = [Some(wanted), found].map(described);
            refuse!(
                "{}: {path} must be {wanted}, and the host has {found} there; check the path, and that its file system is \
                 mounted",
                setting.name()
            );
        }
        Ok(())
    }

    /// The kubelet's `target`, if it is the host's `source`.
    fn same(&self, source: &str, target: &str) -> Result<&Inode, String> {
        let (host, kubelet) = (self.host.files.get(source), self.kubelet.as_ref().and_then(|it| it.files.get(target)));
        match (host, kubelet) {
            (Some(host), Some(kubelet)) if (host.kind, host.id) == (kubelet.kind, kubelet.id) => Ok(kubelet),
            _ => {
                let [host, kubelet] = [host, kubelet].map(|inode| inode.map(|inode| inode.kind));
                let other = if host == kubelet && host.is_some() { "another" } else { described(kubelet) };
                Err(format!("the host sees {} at {source}, and the kubelet {other} at {target}", described(host)))
            }
        }
    }

    fn evidence(&self, setting: &PathSetting) -> Result<&'static str, String> {
        self.require_on_the_host(setting).map_err(|_| "the host lacks it".to_owned())?;
        match setting {
            PathSetting::Socket { .. } if self.socket_answers => Ok("connection"),
            PathSetting::Socket { .. } => {
                Err(format!("the kubelet does not answer on the host's {DEVICE_PLUGINS}/kubelet.sock"))
            }
            PathSetting::Host(entry) => self.same(&entry.path, &entry.path).map(|_| "fileType"),
            PathSetting::Bind(bind) => {
                self.same(&bind.host_path, bind.target())?;
                let found = self.kubelet.as_ref().and_then(|kubelet| kubelet.mount_of(bind.target()));
                let (found, group) = found.ok_or("the kubelet's mount table lacks it")?;
                let is_peer =
                    group.is_some() && self.host.mount_of(&bind.host_path).is_some_and(|host| host.1 == group);
                let (sharing, wanted) = (if is_peer { Sharing::Shared } else { found.sharing }, Mount::from(bind));
                match found.read_only == wanted.read_only && sharing >= wanted.sharing {
                    true => Ok("mountTable"),
                    false => Err(format!("the kubelet has it mounted {} and {}", found.access(), sharing.option())),
                }
            }
        }
    }

    pub fn prove(&self, setting: &PathSetting) -> Result<SettingEvidence, String> {
        match (self.evidence(setting), setting.name()) {
            (Ok(evidence), name) => Ok(SettingEvidence { name, evidence: vec![evidence.to_owned()] }),
            (Err(fault), name) => Err(format!("{name}: {fault}")),
        }
    }

    /// What `mount` would hide from the kubelet. `was_ours` if nodeconfig had a mount there already.
    pub fn hidden_by(&self, mount: &Mount, was_ours: bool) -> Option<String> {
        let kubelet = self.kubelet.as_ref()?;
        let inode = kubelet.files.get(&mount.target)?;
        let is_mount_point = kubelet.mounts.iter().any(|old| old.target == inode.real);
        match inode.kind {
            _ if was_ours && is_mount_point || self.same(mount.source.as_deref()?, &mount.target).is_ok() => None,
            Directory | Kind::StandIn => {
                let on_the_host = self.host.mounts.iter().any(|old| old.target == inode.real);
                inode.data.clone().or((is_mount_point && on_the_host).then(|| "another mount".to_owned()))
            }
            kind => Some(described(Some(kind)).to_owned()),
        }
    }

    /// A mount beneath one of the `targets`, which would go with it.
    pub fn mount_beneath(&self, targets: &[&str], ours: &[&str]) -> Option<&str> {
        let all = self.kubelet.as_ref().unwrap_or(&self.host).mounts.iter().map(|mount| mount.target.as_str());
        all.filter(|path| !ours.contains(path))
            .find(|path| targets.iter().any(|target| files::beneath(target, path).is_some()))
    }
}

//! What the kubelet must see of its host's files: which mounts give it that, and whether it does see it. Pure.

mod kind;
mod layout;
#[cfg(test)]
mod tests;
mod view;

pub use kind::{Mounts, SOCKET, is_seen_without_a_mount};
pub use layout::{Layout, first_file, gate};
pub use view::{Inode, Kind, MountView, MountViews};

use crate::api::paths::{BindMount, HostPathType, MountPropagation};
use crate::kubelet::container::{Mount, Sharing};

/// The kubelet keeps its socket here whatever its `--root-dir`.
pub const DEVICE_PLUGINS: &str = "/var/lib/kubelet/device-plugins";

impl From<&BindMount> for Mount {
    fn from(bind: &BindMount) -> Self {
        let sharing = match bind.propagation {
            MountPropagation::None => Sharing::Private,
            MountPropagation::HostToContainer => Sharing::Slave,
            MountPropagation::Bidirectional => Sharing::Shared,
        };
        Self {
            source: Some(bind.host_path.clone()),
            target: bind.target().to_owned(),
            read_only: bind.read_only,
            sharing,
        }
    }
}

impl From<HostPathType> for Kind {
    fn from(kind: HostPathType) -> Self {
        match kind {
            HostPathType::Directory | HostPathType::DirectoryOrCreate => Self::Directory,
            HostPathType::File | HostPathType::FileOrCreate => Self::File,
            HostPathType::Socket => Self::Socket,
            HostPathType::CharDevice => Self::CharDevice,
            HostPathType::BlockDevice => Self::BlockDevice,
        }
    }
}

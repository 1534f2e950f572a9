//! What a Linux kubelet must see of its host's files. Doc comments here become the CRD's descriptions.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What device plugins on the node need.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct DevicePlugins {
    /// Whether the host's `/var/lib/kubelet/device-plugins/kubelet.sock` must be the running kubelet's socket.
    pub expose_socket: bool,
}

/// A directory of the host that the kubelet must see.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct BindMount {
    /// The directory's absolute path on the host, with no quote or backslash.
    #[schemars(length(max = 1024), pattern(r#"^/([^\x00-\x1f\x7f-\x9f\\"']*[^\x00-\x20\x7f-\x9f\\"'])?$"#))]
    pub host_path: String,
    /// Where the kubelet sees it. Unset, at the same path.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024), pattern(r#"^/([^\x00-\x1f\x7f-\x9f\\"']*[^\x00-\x20\x7f-\x9f\\"'])?$"#))]
    pub kubelet_path: Option<String>,
    /// Whether the kubelet may only read there.
    #[serde(default)]
    pub read_only: bool,
    /// Which later mounts beneath the directory cross over, as for a pod's volume.
    #[serde(default)]
    pub propagation: MountPropagation,
    /// Whether `hostPath` is created when it is missing, now and after each boot.
    #[serde(default)]
    pub create: bool,
}

/// With `HostToContainer` the kubelet sees the host's mounts. With `Bidirectional` the host also sees the kubelet's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum MountPropagation {
    #[default]
    None,
    HostToContainer,
    Bidirectional,
}

/// A path that must be the same, and of this type, for the host and for the kubelet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct HostPath {
    /// An absolute path, with no quote or backslash.
    #[schemars(length(max = 1024), pattern(r#"^/([^\x00-\x1f\x7f-\x9f\\"']*[^\x00-\x20\x7f-\x9f\\"'])?$"#))]
    pub path: String,
    /// As for a pod's hostPath volume. The `OrCreate` types are created, now and after each boot.
    pub r#type: HostPathType,
}

/// The type of a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum HostPathType {
    #[default]
    Directory,
    DirectoryOrCreate,
    File,
    FileOrCreate,
    Socket,
    CharDevice,
    BlockDevice,
}

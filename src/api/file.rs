//! A file on the node. Doc comments here become the CRD's descriptions.

use std::fmt;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::json;

use super::service::{Download, stem};
use crate::files::{self, Os};

pub const MAX_FILES: usize = 32;
/// Of any content but a download.
pub const MAX_BYTES: usize = 256 << 10;
pub const ONE_SOURCE: &str = "needs exactly one of content, configMap, secret and download";

/// A file that the node must have, whole. It has one of `content`, `configMap`, `secret` and `download`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct File {
    /// Its absolute path on the node. Missing directories are made.
    #[schemars(length(max = 1024), pattern(r"^(/|[A-Za-z]:[/\\])[^\x00-\x1f\x7f-\x9f]*[^/\\\x00-\x20\x7f-\x9f]$"))]
    pub path: String,
    /// Its text, of at most 256 KiB.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 262_144))]
    pub content: Option<String>,
    /// An entry of at most 256 KiB in a ConfigMap in nodeconfig's namespace. An edit to it is a new revision.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config_map: Option<KeyReference>,
    /// The same in a Secret. Its content is shown nowhere.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<KeyReference>,
    /// Where each node fetches it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub download: Option<Download>,
    /// Its permissions in octal. Unset, a Secret's file has "0600", an existing one keeps its own, and a new one has "0644".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("^0?[0-7]{3}$"))]
    pub mode: Option<String>,
    /// The services that read it only when they start, such as `kubelet` or `containerd`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), inner(length(max = 128), pattern(r"^[A-Za-z0-9][-A-Za-z0-9_@]*(\.service)?$")))]
    pub restart: Vec<String>,
    /// The name under which the controller keeps its content for the agents.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// What that name stands for. Only a node fills it in, and only its journal stores it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub(crate) data: Option<Bytes>,
    /// Why its content cannot be had.
    #[serde(skip)]
    pub(crate) fault: Option<String>,
}

/// One entry of a ConfigMap or a Secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct KeyReference {
    /// The object's name.
    #[schemars(length(max = 253), pattern(r"^[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*$"))]
    pub name: String,
    /// The entry's key.
    #[schemars(length(max = 253), pattern("^[-._A-Za-z0-9]+$"))]
    pub key: String,
}

/// A NodeConfig's `files`, in which no user gives a `digest`.
pub(super) fn declared(generator: &mut SchemaGenerator) -> Schema {
    let mut file = File::json_schema(generator);
    file.get_mut("properties").and_then(|fields| fields.as_object_mut()?.shift_remove("digest"));
    let rule = "[has(self.content), has(self.configMap), has(self.secret), has(self.download)].exists_one(it, it)";
    file.insert("x-kubernetes-validations".to_owned(), json!([{"rule": rule, "message": ONE_SOURCE}]));
    schemars::json_schema!({
        "type": "array", "items": file, "maxItems": MAX_FILES,
        "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["path"],
    })
}

/// One spelling for each path.
pub fn normal_path(path: &str) -> String {
    let os = if path.starts_with('/') { Os::Linux } else { Os::Windows };
    os.native(&files::clean(&os.locate("/", path)))
}

impl File {
    /// As one of a node's settings, which names its content where that has a name.
    pub(crate) fn normal(&self) -> Self {
        let content = self.content.as_ref().filter(|_| self.digest.is_none()).cloned();
        let restart = self.restart.iter().map(|name| stem(name).to_owned()).collect();
        let download = self.download.clone().map(|it| Download { sha256: it.sha256.to_lowercase(), ..it });
        Self { path: normal_path(&self.path), content, restart, download, ..self.clone() }
    }

    pub(crate) fn name(&self) -> String {
        format!("files.{}", self.path)
    }

    pub(crate) fn bytes(&self) -> Option<&[u8]> {
        self.data.as_ref().map(|data| &*data.0).or(self.content.as_deref().map(str::as_bytes))
    }

    /// Whether both come from one entry of a ConfigMap or a Secret.
    pub(crate) fn has_the_source_of(&self, other: &Self) -> bool {
        (self.config_map.is_some() || self.secret.is_some())
            && (&self.config_map, &self.secret) == (&other.config_map, &other.secret)
    }

    pub(crate) fn declared_mode(&self) -> Option<u32> {
        let given = self.mode.as_deref().and_then(|mode| u32::from_str_radix(mode, 8).ok());
        given.or(self.secret.as_ref().map(|_| 0o600))
    }
}

/// A file's content, which no log shows. It is stored as base64.
#[derive(Clone, PartialEq)]
pub struct Bytes(pub Arc<[u8]>);

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Bytes")
    }
}

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        STANDARD.encode(&self.0).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = STANDARD.decode(String::deserialize(deserializer)?);
        bytes.map(|bytes| Self(bytes.into())).map_err(|_| serde::de::Error::custom("not base64"))
    }
}

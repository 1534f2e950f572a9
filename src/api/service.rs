//! A companion of the kubelet. Doc comments here become the CRD's descriptions.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A systemd unit or a Windows service that runs beside the kubelet, as root or LocalSystem.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Service {
    /// The service's name. One that the node has already is left alone, and must match.
    #[schemars(length(max = 63), pattern("^[a-z][a-z0-9-]*$"))]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self != 'kubelet' && !self.startsWith('nodeconfig')",
        "message": "kubelet and names that begin with nodeconfig are taken",
    }]))]
    pub name: String,
    /// The program's absolute path, then its arguments. No shell reads them. `$(NODE_NAME)` in an
    /// argument becomes the node's name, and `$$(NODE_NAME)` stays that text.
    #[schemars(length(min = 1, max = 64), inner(length(max = 4096), pattern(r"^[^\x00-\x1f\x7f-\x9f]*$")))]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": r"size(self) == 0 || self[0].matches(r'^(/|[A-Za-z]:[/\\]).')",
        "message": "the program must be an absolute path",
    }]))]
    pub command: Vec<String>,
    /// Where to get the program. Unset, it must be on the node already.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub download: Option<Download>,
}

/// A service's name, without what systemd adds to it.
pub fn stem(service: &str) -> &str {
    service.trim_end_matches(".service")
}

/// A program or a file to fetch, of at most 512 MiB and within `rollout.timeoutSeconds`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Download {
    /// An `https` or `http` URL. Everyone who may read NodeConfigs can read it.
    #[schemars(length(max = 4096), pattern("^https?://[!-~]+$"))]
    pub url: String,
    /// Its SHA-256 in hexadecimal. Nothing on the node changes unless it matches.
    #[schemars(pattern("^[0-9a-fA-F]{64}$"))]
    pub sha256: String,
    /// An HTTP proxy's URL. Unset, the agent's `HTTPS_PROXY` and `NO_PROXY` apply.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 4096), pattern("^https?://[!-~]+$"))]
    pub proxy: Option<String>,
}

//! Plain requests to the API server, as its administrator or as a node.

use std::time::Duration;

use anyhow::Result;
use http::Method;
use kube::Client;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub const STATES: &str = "/apis/nodeconfig.dev/v1alpha1/nodeconfigstates";
pub const CONFIG: &str = "/apis/nodeconfig.dev/v1alpha1/nodeconfigs/fleet";

#[derive(Clone)]
pub struct Api(pub Client);

impl Api {
    /// Tries again while it is throttled.
    pub async fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        node: Option<&str>,
        kind: &str,
        body: Option<&Value>,
    ) -> Result<T> {
        loop {
            let mut request = http::Request::builder().method(&method).uri(path).header("content-type", kind);
            if let Some(node) = node {
                request = request.header("impersonate-user", format!("system:node:{node}"));
                request = request.header("impersonate-group", "system:nodes");
            }
            match self.0.request(request.body(body.map(Value::to_string).unwrap_or_default().into_bytes())?).await {
                Err(kube::Error::Api(status)) if status.code == 429 => tokio::time::sleep(Duration::from_secs(1)).await,
                answer => return Ok(answer?),
            }
        }
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        self.send(Method::GET, path, None, "application/json", None).await
    }

    pub async fn create(&self, path: &str, object: &Value) -> Result<Value> {
        self.send(Method::POST, path, None, "application/json", Some(object)).await
    }

    /// A JSON patch if it is a list, else a merge patch.
    pub async fn patch(&self, path: &str, node: Option<&str>, patch: &Value) -> Result<()> {
        let kind = if patch.is_array() { "application/json-patch+json" } else { "application/merge-patch+json" };
        self.send(Method::PATCH, path, node, kind, Some(patch)).await.map(|serde::de::IgnoredAny| ())
    }

    pub async fn apply(&self, path: &str, object: &Value) -> Result<Value> {
        let path = format!("{path}?fieldManager=bench");
        self.send(Method::PATCH, &path, None, "application/apply-patch+yaml", Some(object)).await
    }
}

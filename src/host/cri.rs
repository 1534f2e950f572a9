//! Asks a container runtime questions through CRI, which is gRPC. The messages have only the fields that are read.

use std::error::Error;
use std::io;
use std::time::Duration;

use h2::client::SendRequest;
use prost::Message;
use prost::bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;

use crate::kubelet::runtime::RuntimeStatus;

const TIME_LIMIT: Duration = Duration::from_secs(15);
/// As much as the kubelet takes.
const MAX_BYTES: usize = 16 << 20;
/// A gRPC message begins with a flag and its length. These are those of an empty one.
const EMPTY: [u8; 5] = [0; 5];

#[derive(Message)]
struct StatusResponse {
    #[prost(message, tag = "1")]
    status: Option<Conditions>,
}

#[derive(Message)]
struct Conditions {
    #[prost(message, repeated, tag = "1")]
    conditions: Vec<Condition>,
}

#[derive(Message)]
struct Condition {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(bool, tag = "2")]
    holds: bool,
}

#[cfg(target_os = "linux")]
#[derive(Message)]
struct VersionResponse {
    #[prost(string, tag = "2")]
    name: String,
    #[prost(string, tag = "3")]
    version: String,
}

#[derive(Message)]
struct Sandboxes {
    #[prost(message, repeated, tag = "1")]
    items: Vec<Sandbox>,
}

#[derive(Message)]
struct Sandbox {
    #[prost(string, tag = "1")]
    id: String,
    /// Zero while it is ready.
    #[prost(int32, tag = "3")]
    state: i32,
}

async fn call<T: Message + Default>(client: &SendRequest<Bytes>, method: &str) -> Result<T, Box<dyn Error>> {
    let request = http::Request::post(format!("http://localhost/runtime.v1.RuntimeService/{method}"));
    let request = request.header("content-type", "application/grpc").header("te", "trailers").body(())?;
    let (response, mut sending) = client.clone().ready().await?.send_request(request, false)?;
    // It may have answered already that it has no such method.
    let _ = sending.send_data(Bytes::from_static(&EMPTY), true);
    let (head, mut body) = response.await?.into_parts();
    let mut bytes = Vec::new();
    while let Some(chunk) = body.data().await.transpose()?.filter(|_| bytes.len() < MAX_BYTES) {
        body.flow_control().release_capacity(chunk.len())?;
        bytes.extend(chunk);
    }
    let ending = body.trailers().await?.unwrap_or(head.headers);
    if ending.get("grpc-status").is_none_or(|status| status != "0") {
        return Err(ending.get("grpc-message").and_then(|text| text.to_str().ok()).unwrap_or("it fails").into());
    }
    Ok(T::decode(bytes.get(EMPTY.len()..).unwrap_or_default())?)
}

async fn exchange<T>(
    stream: io::Result<impl AsyncRead + AsyncWrite + Unpin>,
    ask: impl AsyncFnOnce(&SendRequest<Bytes>) -> Result<T, Box<dyn Error>>,
) -> Result<T, String> {
    let exchange = async {
        let (client, connection) = h2::client::handshake(stream?).await?;
        tokio::select! {
            answer = ask(&client) => answer,
            _ = connection => Err("it has closed the connection".into()),
        }
    };
    timeout(TIME_LIMIT, exchange).await.map_err(|_| "it does not answer".to_owned())?.map_err(|error| error.to_string())
}

pub async fn status(stream: io::Result<impl AsyncRead + AsyncWrite + Unpin>) -> Result<RuntimeStatus, String> {
    let ask = async |client: &SendRequest<Bytes>| {
        let StatusResponse { status } = call(client, "Status").await?;
        let Sandboxes { items } = call(client, "ListPodSandbox").await?;
        let conditions = status.into_iter().flat_map(|status| status.conditions);
        Ok(RuntimeStatus {
            conditions: conditions.filter(|it| it.holds).map(|it| it.name).collect(),
            pods: items.into_iter().filter(|it| it.state == 0).map(|it| it.id).collect(),
        })
    };
    exchange(stream, ask).await
}

/// As the kubelet reports it.
#[cfg(target_os = "linux")]
pub async fn version(stream: io::Result<impl AsyncRead + AsyncWrite + Unpin>) -> Result<String, String> {
    let VersionResponse { name, version } = exchange(stream, async |client| call(client, "Version").await).await?;
    Ok(format!("{name}://{}", version.trim_start_matches('v')))
}

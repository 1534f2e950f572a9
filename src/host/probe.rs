//! Asks a running kubelet about itself over HTTP, and the API server about the node.

use std::cell::RefCell;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::Request;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Secret;
use kube::client::ConfigExt;
use kube::{Api, Client, Config, ResourceExt};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{DigitallySignedStruct, SignatureScheme};
use serde_json::Value;
use tokio::time::timeout;

use super::credentials;
use super::machine::Machine;
use crate::api::contents::store_of;
use crate::api::file::Bytes;
use crate::api::state::NodeConfigState;
use crate::cluster;
use crate::files::{self, Files};
use crate::kubelet::effective::Effective;
use crate::plan::check::Caller;
use crate::text::causes;
use crate::workloads::new_pod::{REFUSAL, REQUEST_LABEL, Sighting};
use crate::workloads::{NodeRecord, PodList, Workloads};

const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
const NO_CLUSTER: &str = "there is no cluster";
const SILENT_API: &str = "the API server does not answer";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Body(String),
    /// Asking again will not help: the page is off, or we may not read it.
    Closed,
    /// It does not know who we are, which is also how it answers while it cannot reach the API server.
    Unauthenticated,
    /// It may yet answer.
    Silent(String),
}

/// The kubelet's pages and its Lease. The tests of transactions simulate them.
pub trait Probe {
    async fn healthz(&self, kubelet: &Effective) -> Answer;

    /// A page on the kubelet's authenticated port.
    async fn page(&self, files: &dyn Files, kubelet: &Effective, path: &str) -> Answer;

    /// When the node's Lease was last renewed, by the node's clock. `None` if it has none, or there
    /// is no cluster to ask.
    async fn lease_renewed(&self) -> Result<Option<SystemTime>, String>;

    /// Whether the API server answers on a new connection.
    async fn connects(&self, machine: &impl Machine, caller: Caller) -> Result<(), String>;

    /// The Node and its pods. `None` if there is no cluster to ask.
    async fn workloads(&self, machine: &impl Machine) -> Result<Option<Workloads>, String>;

    async fn node_alone(&self) -> Result<NodeRecord, String>;

    /// What the controller keeps under this digest, if anything.
    async fn content(&self, namespace: &str, digest: &str) -> Result<Option<Bytes>, String>;

    /// What there is of the pod that the agent's status asks for under this name.
    async fn new_pod(&self, machine: &impl Machine, request: &str) -> Result<Sighting, String>;

    /// The Node and its pods where there is no cluster to ask, with the kubelet's own credentials.
    async fn workloads_as_the_kubelet(&self, machine: &impl Machine, node: &str) -> Result<Workloads, String>;
}

/// A way into the cluster, whose credentials also open the kubelet.
pub struct Access {
    config: Config,
    client: Client,
    node: String,
    /// The one that last read the node's pods. At first that is tried with our own credentials.
    for_pods: RefCell<Client>,
}

impl Access {
    pub fn new(config: Config, client: Client, node: &str) -> Self {
        Self { config, for_pods: RefCell::new(client.clone()), client, node: node.to_owned() }
    }

    async fn pods<T>(
        &self,
        machine: &impl Machine,
        read: impl AsyncFn(&Client) -> kube::Result<T>,
    ) -> Result<T, String> {
        let known = self.for_pods.borrow().clone();
        match read(&known).await {
            Err(kube::Error::Api(status)) if matches!(status.code, 401 | 403) => {}
            // An expired certificate may also end the connection.
            Err(error) if is_tls_failure(&error) => {}
            answer => return answer.map_err(|error| causes(&error)),
        }
        let client = as_the_kubelet(machine).await.map_err(|why| {
            format!("{why}; see the chart's value agent.readAllPods for a node where that cannot be mended")
        })?;
        self.for_pods.replace(client.clone());
        read(&client).await.map_err(|error| causes(&error))
    }
}

async fn as_the_kubelet(machine: &impl Machine) -> Result<Client, String> {
    let client = credentials::of_the_kubelet(machine).await;
    client.map_err(|error| format!("the kubelet's credentials cannot be used: {error:#}"))
}

pub struct NetworkProbe(pub Option<Access>);

/// Where the kubelet listens, unless the port is turned off.
fn endpoint(kubelet: &Effective, address: &str, port: &str, default_port: u64) -> Option<SocketAddr> {
    let port = kubelet.get(&[port]).and_then(Value::as_u64).unwrap_or(default_port);
    let address = match kubelet.get(&[address]).and_then(|value| value.as_str()?.parse().ok()) {
        Some(IpAddr::V6(Ipv6Addr::UNSPECIFIED)) => Ipv6Addr::LOCALHOST.into(),
        Some(IpAddr::V4(Ipv4Addr::UNSPECIFIED)) | None => Ipv4Addr::LOCALHOST.into(),
        Some(address) => address,
    };
    Some(SocketAddr::new(address, u16::try_from(port).ok().filter(|port| *port != 0)?))
}

async fn get(client: Client, url: String) -> Answer {
    let fetch = async {
        let request = Request::get(url).body(Vec::new().into()).map_err(kube::Error::HttpError)?;
        let response = client.send(request).await?;
        let status = response.status();
        let body = kube::client::Body::collect_bytes(response.into_body()).await?;
        Ok::<_, kube::Error>(match status.as_u16() {
            200 => Answer::Body(String::from_utf8_lossy(&body).into_owned()),
            401 => Answer::Unauthenticated,
            403..=405 => Answer::Closed,
            _ => Answer::Silent(format!("it answers {status}")),
        })
    };
    match timeout(PROBE_TIMEOUT, fetch).await {
        Ok(Ok(answer)) => answer,
        Ok(Err(error)) if is_tls_failure(&error) => Answer::Closed,
        Ok(Err(error)) => Answer::Silent(causes(&error)),
        Err(_) => Answer::Silent("it does not answer".to_owned()),
    }
}

fn is_tls_failure(error: &(dyn std::error::Error + 'static)) -> bool {
    // `source` skips the error that an io::Error wraps.
    let inner = match error.downcast_ref::<std::io::Error>() {
        Some(io) => io.get_ref().map(|inner| inner as &dyn std::error::Error),
        None => error.source(),
    };
    error.is::<rustls::Error>() || inner.is_some_and(is_tls_failure)
}

fn http_client() -> hyper_util::client::legacy::Builder {
    hyper_util::client::legacy::Client::builder(TokioExecutor::new())
}

/// Nagle's algorithm would hold each request for a delayed acknowledgement.
fn connector() -> HttpConnector {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    connector.enforce_http(false);
    connector
}

/// The serving certificates on the node's disk.
fn own_certificates(files: &dyn Files, kubelet: &Effective) -> Vec<CertificateDer<'static>> {
    let directory = kubelet.certificate_directory();
    let mut paths = ["kubelet.crt", "kubelet-server-current.pem"].map(|name| files::join(&directory, name)).to_vec();
    if let Some(path) = kubelet.get(&["tlsCertFile"]).and_then(Value::as_str) {
        let beside = kubelet.main.as_ref().map_or("/", |main| files::parent(&main.path));
        paths.extend([kubelet.launch.os.locate(beside, path), kubelet.launch.locate(path)]);
    }
    let first = |path: &String| CertificateDer::from_pem_slice(&files.read(path).ok()??).ok();
    paths.iter().filter_map(first).collect()
}

fn secure_client(config: &Config, certificates: Vec<CertificateDer<'static>>) -> Result<Client, kube::Error> {
    let mut tls = config.rustls_client_config()?;
    let algorithms = tls.crypto_provider().signature_verification_algorithms;
    tls.dangerous().set_certificate_verifier(Arc::new(Pinned { certificates, algorithms }));
    let builder = hyper_rustls::HttpsConnectorBuilder::new().with_tls_config(tls);
    let https = builder.https_only().enable_http1().wrap_connector(connector());
    let service = tower::ServiceBuilder::new()
        .option_layer(config.auth_layer()?)
        .map_err(tower::BoxError::from)
        .service(http_client().build(https));
    Ok(Client::new(service, "default"))
}

impl Probe for NetworkProbe {
    async fn healthz(&self, kubelet: &Effective) -> Answer {
        let Some(address) = endpoint(kubelet, "healthzBindAddress", "healthzPort", 10248) else {
            return Answer::Closed;
        };
        // Most tries come before the kubelet listens, and must not take its CPU.
        match timeout(PROBE_TIMEOUT, tokio::net::TcpStream::connect(address)).await {
            Ok(Ok(_)) => {}
            Ok(Err(error)) => return Answer::Silent(error.to_string()),
            Err(_) => return Answer::Silent("it takes no connection".to_owned()),
        }
        get(Client::new(http_client().build(connector()), "default"), format!("http://{address}/healthz")).await
    }

    async fn page(&self, files: &dyn Files, kubelet: &Effective, path: &str) -> Answer {
        let serves = kubelet.get(&["enableServer"]) != Some(&Value::Bool(false));
        let address = endpoint(kubelet, "address", "port", 10250).filter(|_| serves);
        let (Some(access), Some(address)) = (&self.0, address) else { return Answer::Closed };
        match secure_client(&access.config, own_certificates(files, kubelet)) {
            Ok(client) => get(client, format!("https://{address}{path}")).await,
            Err(error) => Answer::Silent(causes(&error)),
        }
    }

    async fn lease_renewed(&self) -> Result<Option<SystemTime>, String> {
        let Some(access) = &self.0 else { return Ok(None) };
        let leases: Api<Lease> = Api::namespaced(access.client.clone(), "kube-node-lease");
        let lease = from_the_api(leases.get_opt(&access.node)).await?;
        Ok(lease.and_then(|lease| Some(lease.spec?.renew_time?.0.into())))
    }

    async fn connects(&self, machine: &impl Machine, caller: Caller) -> Result<(), String> {
        let client = match caller {
            Caller::Agent => {
                Client::try_from(self.0.as_ref().ok_or(NO_CLUSTER)?.config.clone()).map_err(|error| causes(&error))?
            }
            Caller::Kubelet => as_the_kubelet(machine).await?,
        };
        from_the_api(client.apiserver_version()).await.map(drop)
    }

    async fn workloads(&self, machine: &impl Machine) -> Result<Option<Workloads>, String> {
        let Some(access) = &self.0 else { return Ok(None) };
        let pods = access.pods(machine, async |client| cluster::pods_on(client, &access.node).await);
        let pods = async { timeout(2 * PROBE_TIMEOUT, pods).await.map_err(|_| SILENT_API.to_owned())? };
        let (node, pods) = tokio::try_join!(from_the_api(cluster::node(&access.client, &access.node)), pods)?;
        Ok(Some(Workloads { node, pods }))
    }

    async fn node_alone(&self) -> Result<NodeRecord, String> {
        let access = self.0.as_ref().ok_or(NO_CLUSTER)?;
        from_the_api(cluster::node(&access.client, &access.node)).await
    }

    async fn content(&self, namespace: &str, digest: &str) -> Result<Option<Bytes>, String> {
        let secrets: Api<Secret> = Api::namespaced(self.0.as_ref().ok_or(NO_CLUSTER)?.client.clone(), namespace);
        let store = from_the_api(secrets.get_opt(&store_of(digest))).await?;
        Ok(store.and_then(|store| Some(Bytes(store.data?.remove(digest)?.0.into()))))
    }

    async fn new_pod(&self, machine: &impl Machine, request: &str) -> Result<Sighting, String> {
        let Some(access) = &self.0 else { return Ok(Sighting::Refused(NO_CLUSTER.to_owned())) };
        let path = format!("/api/v1/pods?labelSelector={REQUEST_LABEL}%3D{request}&{}", cluster::on_node(&access.node));
        let read = async |client: &Client| cluster::get(client, path.clone()).await;
        let PodList { mut items } = access.pods(machine, read).await?;
        if let Some(pod) = items.pop() {
            return Ok(Sighting::Pod(pod));
        }
        let state = from_the_api(Api::<NodeConfigState>::all(access.client.clone()).get_metadata(&access.node)).await?;
        let refusal = state.annotations().get(REFUSAL).and_then(|text| text.strip_prefix(request)?.strip_prefix(": "));
        Ok(refusal.map_or(Sighting::NotYet, |why| Sighting::Refused(why.to_owned())))
    }

    async fn workloads_as_the_kubelet(&self, machine: &impl Machine, node: &str) -> Result<Workloads, String> {
        let client = as_the_kubelet(machine).await?;
        let both = async { tokio::try_join!(cluster::node(&client, node), cluster::pods_on(&client, node)) };
        from_the_api(both).await.map(|(node, pods)| Workloads { node, pods })
    }
}

async fn from_the_api<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, String> {
    let answer = timeout(PROBE_TIMEOUT, request).await.map_err(|_| SILENT_API.to_owned())?;
    answer.map_err(|error| causes(&error))
}

/// A kubelet's certificate is usually self-signed and for a name, so no CA vouches for it. Trusting
/// exactly the one on disk keeps our token from any other program that has taken the port.
#[derive(Debug)]
struct Pinned {
    certificates: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match self.certificates.iter().any(|own| own == presented) {
            true => Ok(ServerCertVerified::assertion()),
            false => Err(rustls::CertificateError::UnknownIssuer.into()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

//! Fetches a program over HTTP. A URL may hold a token, so no message shows more of it than its host.

use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

use ureq::config::ConfigBuilder;
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::typestate::AgentScope;
use ureq::{Agent, Error as HttpError, Proxy};

use crate::api::service::Download;
use crate::error::{Error, Result, io_error};

const MAX_BYTES: u64 = 512 << 20;

fn explain(download: &Download, error: &HttpError, time_limit: Duration) -> Error {
    let host = download.url.parse::<http::Uri>().ok().and_then(|url| url.host().map(str::to_owned)).unwrap_or_default();
    let cause = match error {
        HttpError::StatusCode(code) => format!("it answers {code}; check the URL"),
        HttpError::Timeout(_) => {
            format!("it takes over {} s; check the network, or raise rollout.timeoutSeconds", time_limit.as_secs())
        }
        HttpError::BodyExceedsLimit(_) => {
            format!("it is larger than the limit of {} MiB; check the URL", MAX_BYTES >> 20)
        }
        HttpError::BadUri(_) | HttpError::Http(_) | HttpError::InvalidProxyUrl => {
            "the URL or the proxy is malformed; correct it".to_owned()
        }
        other => format!("{other}; check that the node can reach it, or set download.proxy"),
    };
    io_error!("cannot download from {host}: {cause}")
}

pub fn http_agent(authorities: Vec<Certificate<'static>>, time_limit: Duration) -> ConfigBuilder<AgentScope> {
    #[allow(deprecated, reason = "ring is the provider that builds for static and Windows binaries")]
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .root_certs(RootCerts::Specific(Arc::new(authorities)));
    Agent::config_builder().tls_config(tls.build()).timeout_global(Some(time_limit))
}

/// Hands the body to `store`. `authorities` are the certificates that the node trusts.
pub fn fetch(
    download: &Download,
    time_limit: Duration,
    authorities: Vec<Certificate<'static>>,
    store: impl FnOnce(&mut dyn Read) -> io::Result<()>,
) -> Result<()> {
    let explain = |error: HttpError| explain(download, &error, time_limit);
    let proxy = download.proxy.as_deref().map(Proxy::new).transpose().map_err(explain)?.or_else(Proxy::try_from_env);
    let agent = http_agent(authorities, time_limit).proxy(proxy).build().new_agent();
    let body = agent.get(&download.url).call().map_err(explain)?.into_body();
    if body.content_length().is_some_and(|length| length > MAX_BYTES) {
        return Err(explain(HttpError::BodyExceedsLimit(MAX_BYTES)));
    }
    match store(&mut body.into_with_config().limit(MAX_BYTES + 1).reader()) {
        Err(error) if error.kind() == io::ErrorKind::StorageFull => {
            Err(io_error!("cannot store the download: {error}; free some space"))
        }
        stored => stored.map_err(|error| explain(error.into())),
    }
}

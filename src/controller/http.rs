//! Serves `/healthz`, `/readyz` and `/metrics`.

use std::convert::Infallible;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use anyhow::{Context, Result};
use futures::StreamExt;
use http::{Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};

use super::metrics::Metrics;

const MAX_CONNECTIONS: usize = 32;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn listen(port: u16) -> Result<TcpListener> {
    let listener = match TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)).await {
        Err(_) => TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await,
        both_families => both_families,
    };
    listener.with_context(|| format!("cannot listen on port {port}; choose another with --port"))
}

fn answer(path: &str, metrics: &Metrics) -> http::Result<Response<String>> {
    let (status, body) = match path {
        "/metrics" => {
            let kind = "application/openmetrics-text; version=1.0.0; charset=utf-8";
            return Response::builder().header("content-type", kind).body(metrics.text());
        }
        "/readyz" if !metrics.is_ready() => (StatusCode::SERVICE_UNAVAILABLE, "cannot reach its Lease\n"),
        "/healthz" | "/readyz" => (StatusCode::OK, "ok\n"),
        _ => (StatusCode::NOT_FOUND, "try /healthz, /readyz or /metrics\n"),
    };
    Response::builder().status(status).body(body.to_owned())
}

pub async fn serve(listener: Option<TcpListener>, metrics: &Metrics) -> Infallible {
    if let Some(listener) = &listener {
        let accepted = futures::stream::repeat(()).then(|()| listener.accept());
        let converse = async |stream: Option<TcpStream>| {
            let Some(stream) = stream else { return tokio::time::sleep(REQUEST_TIMEOUT).await };
            let service = service_fn(|request| std::future::ready(answer(request.uri().path(), metrics)));
            let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
            let _ = tokio::time::timeout(REQUEST_TIMEOUT, connection).await;
        };
        accepted.for_each_concurrent(MAX_CONNECTIONS, |it| converse(it.ok().map(|(stream, _)| stream))).await;
    }
    std::future::pending().await
}

//! Asks a Prometheus whether a query returns anything. A URL may hold a password, so no message shows it.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::Value;
use ureq::Agent;
use ureq::tls::{Certificate, PemItem, parse_pem};

use crate::api::checks::PrometheusCheck;
use crate::host::download::http_agent;
use crate::rollout::checks::Verdict;
use crate::text::one_line;

/// No decision is made meanwhile, so a server that has not answered is left alone for a while.
const TIMEOUT: Duration = Duration::from_secs(5);
const BEFORE_ASKING_AGAIN: Duration = Duration::from_secs(15);
const MAX_BYTES: u64 = 1 << 20;
const CLUSTER_AUTHORITY: &str = "/var/run/secrets/kubernetes.io/serviceaccount/ca.crt";

#[derive(Default)]
pub struct Prometheus {
    agent: OnceCell<Agent>,
    /// By URL: why a server could not be reached, and when.
    silent: RefCell<BTreeMap<String, (String, Instant)>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Answer {
    status: String,
    error: String,
    warnings: Vec<String>,
    data: Data,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Data {
    result_type: String,
    result: Vec<Value>,
}

fn judge(code: u16, body: &[u8]) -> Verdict {
    let Answer { status, error, warnings, data } = serde_json::from_slice(body).unwrap_or_default();
    let unknown = |why: String| Verdict::Unknown(one_line(&why, 300));
    match (&*status, data.result.first()) {
        ("error", _) => unknown(format!("Prometheus says: {error}")),
        ("success", _) if !["vector", "matrix"].contains(&&*data.result_type) => {
            unknown(format!("the query gives a {}, and must give series", data.result_type))
        }
        ("success", Some(first)) => {
            let alert = first["metric"]["alertname"].as_str().map(|name| format!(", such as the alert {name}"));
            Verdict::Fail(one_line(
                &format!("the query returns {} series{}", data.result.len(), alert.unwrap_or_default()),
                300,
            ))
        }
        // A querier that has lost one of its stores says so here.
        ("success", None) => {
            warnings.first().map_or(Verdict::Pass, |it| unknown(format!("the answer is partial: {it}")))
        }
        _ => unknown(format!("the server answers {code}, and not as Prometheus does")),
    }
}

fn agent() -> Agent {
    let bundle = std::fs::read(CLUSTER_AUTHORITY).unwrap_or_default();
    let own = parse_pem(&bundle).flatten();
    let own = own.filter_map(|item| if let PemItem::Certificate(it) = item { Some(it) } else { None });
    let system = rustls_native_certs::load_native_certs().certs;
    let authorities = own.chain(system.iter().map(|der| Certificate::from_der(der).to_owned())).collect();
    http_agent(authorities, TIMEOUT).proxy(None).max_redirects(0).http_status_as_error(false).build().new_agent()
}

impl Prometheus {
    pub async fn ask(&self, check: &PrometheusCheck, node: &str) -> Verdict {
        self.silent.borrow_mut().retain(|_, (_, at)| at.elapsed() < BEFORE_ASKING_AGAIN);
        if let Some((why, _)) = self.silent.borrow().get(&check.url) {
            return Verdict::Unknown(why.clone());
        }
        let Some(query) = check.query_for(node) else { return Verdict::Unknown("the query is malformed".to_owned()) };
        let url = format!("{}/api/v1/query", check.url.trim_end_matches('/'));
        let agent = self.agent.get_or_init(agent).clone();
        let ask = move || {
            let mut response = agent.post(url).send_form([("query", query)])?;
            Ok(judge(response.status().as_u16(), &response.body_mut().with_config().limit(MAX_BYTES).read_to_vec()?))
        };
        let why = match tokio::task::spawn_blocking(ask).await {
            Ok(Ok(verdict)) => return verdict,
            Ok(Err(ureq::Error::BodyExceedsLimit(_))) => {
                return Verdict::Unknown("the answer is over 1 MiB".to_owned());
            }
            Ok(Err(ureq::Error::BadUri(_) | ureq::Error::Http(_))) => "the URL is malformed".to_owned(),
            Ok(Err(error)) => format!("the server cannot be reached: {error}"),
            Err(error) => error.to_string(),
        };
        self.silent.borrow_mut().insert(check.url.clone(), (why.clone(), Instant::now()));
        Verdict::Unknown(why)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_and_empty_answer_passes() {
        let empty = r#""status": "success", "data": {"resultType": "vector", "result": []}"#;
        assert_eq!(judge(200, format!("{{{empty}}}").as_bytes()), Verdict::Pass);
        for body in [
            &format!(r#"{{{empty}, "warnings": ["a store is down"]}}"#),
            "{}",
            "<html>",
            "",
            r#"{"status": "success"}"#,
        ] {
            assert!(matches!(judge(200, body.as_bytes()), Verdict::Unknown(_)), "{body}");
        }
    }
}

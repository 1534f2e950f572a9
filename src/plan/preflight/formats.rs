//! The small languages within a kubelet's values: addresses, endpoints, labels, sysctls, ciphers and images.

use std::net::IpAddr;

use super::Target;
use super::fault::{Checked, Fault, lists, require};
use crate::api::validate::{is_label_value, is_object_name};
use crate::kubelet::values;
use crate::text::did_you_mean;

/// Go's names. The kubelet has the two for ChaCha20 without their hash as well.
const CIPHERS: &str = "TLS_AES_128_GCM_SHA256 TLS_AES_256_GCM_SHA384 TLS_CHACHA20_POLY1305_SHA256 \
    TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA256 TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256 \
    TLS_ECDHE_ECDSA_WITH_AES_256_CBC_SHA TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384 TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305 \
    TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256 TLS_ECDHE_ECDSA_WITH_RC4_128_SHA TLS_ECDHE_RSA_WITH_3DES_EDE_CBC_SHA \
    TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA256 TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256 \
    TLS_ECDHE_RSA_WITH_AES_256_CBC_SHA TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384 TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305 \
    TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256 TLS_ECDHE_RSA_WITH_RC4_128_SHA TLS_RSA_WITH_3DES_EDE_CBC_SHA \
    TLS_RSA_WITH_AES_128_CBC_SHA TLS_RSA_WITH_AES_128_CBC_SHA256 TLS_RSA_WITH_AES_128_GCM_SHA256 \
    TLS_RSA_WITH_AES_256_CBC_SHA TLS_RSA_WITH_AES_256_GCM_SHA384 TLS_RSA_WITH_RC4_128_SHA";

const IPC_SYSCTLS: &str = "kernel.sem kernel.shm kernel.shmall kernel.shmmax kernel.shmmni kernel.shm_rmid_forced \
    kernel.msg kernel.msgmax kernel.msgmnb kernel.msgmni";

const RELATIVE: &str =
    "only where the main config file holds it, and beneath that file's directory; give an absolute path";

pub fn address(text: &str) -> Result<IpAddr, Fault> {
    text.trim().parse().map_err(|_| format!("{text:?} is not an IP address").into())
}

pub fn quantity(text: &str) -> Result<f64, Fault> {
    values::quantity(text).ok_or_else(|| format!("{text:?} is not a quantity such as 500m, 200Mi or 1Gi").into())
}

pub fn amount(text: &str) -> Checked {
    require(quantity(text)? >= 0.0, || format!("{text:?} must not be negative"))
}

/// The kubelet takes only a quantity that Go holds as a whole number, which `1.5G` is and `1.5Gi` is not.
pub fn log_size(text: &str) -> Checked {
    let is_binary_fraction = text.ends_with('i') && text.contains('.');
    let is_whole = quantity(text)?.fract() == 0.0 && !text.ends_with(['m', 'u', 'n']) && !is_binary_fraction;
    require(is_whole, || format!("{text:?} is not a whole number of bytes, Ki, Mi or Gi; write it like 50Mi"))
}

/// `None` for a text that is not meant as one.
pub fn percentage(text: &str) -> Option<Result<f64, Fault>> {
    let number = text.strip_suffix('%')?.trim_end_matches('%').parse().ok();
    let number = number.filter(|number| (0.0..=100.0).contains(number));
    Some(number.ok_or_else(|| format!("{text:?} is not a percentage from 0% to 100%").into()))
}

fn has_plain_ends(text: &str) -> bool {
    text.trim_matches(|c: char| !c.is_ascii_alphanumeric()) == text
}

/// The key and the value of a label or a taint.
pub fn is_label(key: &str, value: &str) -> bool {
    let is_value = |text| is_label_value(text) && has_plain_ends(text);
    let (domain, name) = key.split_once('/').map_or((None, key), |(domain, name)| (Some(domain), name));
    domain.is_none_or(is_object_name) && !name.is_empty() && is_value(name) && is_value(value)
}

pub fn cipher(name: &str, target: Target) -> Checked {
    require(lists(CIPHERS, name) || !target.is_in_the_tables(), || {
        let like_gos = format!("TLS_{}", name.replace('-', "_").replace("AES", "WITH_AES_"));
        let hint = did_you_mean(&like_gos, CIPHERS.split_whitespace());
        format!("{name:?} is not a cipher suite as Go names them{hint}")
    })
}

pub fn sysctl(pattern: &str, target: Target) -> Checked {
    let name = pattern.replace('/', ".");
    let (stem, is_prefix) = name.strip_suffix('*').map_or((&*name, false), |stem| (stem, true));
    // A letter stands in for whatever the star matches.
    let whole = if is_prefix { format!("{stem}a") } else { stem.to_owned() };
    let is_step = |step: &str| {
        !step.is_empty() && has_plain_ends(step) && step.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '_'))
    };
    require(pattern.len() <= 253 && whole.split('.').all(is_step), || {
        format!("{pattern:?} is not a sysctl's name, or the start of one and a *")
    })?;
    let begins = |prefixes: &[&str]| prefixes.iter().any(|prefix| stem.starts_with(prefix));
    let is_namespaced = begins(&["net.", "fs.mqueue."])
        || lists(IPC_SYSCTLS, stem)
        || target.may_be(..29) && begins(&["kernel.shm", "kernel.msg"])
        || target.may_be(35..) && begins(&["user.", "kernel.domainname"]);
    require(is_namespaced, || {
        format!("{pattern} belongs to the whole node, so the kubelet exits on it; set it in /etc/sysctl.d instead")
    })
}

/// Of a container runtime. A path alone is a Unix socket.
pub fn runtime_endpoint(text: &str) -> Checked {
    let scheme = text.split_once("://").map(|(scheme, _)| scheme.to_lowercase());
    require(!text.is_empty() && scheme.is_none_or(|scheme| lists("unix npipe tcp", &scheme)), || {
        format!("{text:?} is not an endpoint such as unix:///run/containerd/containerd.sock")
    })
}

pub fn tracing_endpoint(text: &str) -> Checked {
    let (scheme, rest) = text.split_once("//").unwrap_or(("dns:", text));
    let host = rest.split(['/', '?', '#']).next().unwrap_or_default();
    let port = host.rsplit(']').next().and_then(|tail| tail.rsplit_once(':')).map_or("", |(_, port)| port);
    let is_url = !host.contains(' ') && port.bytes().all(|byte| byte.is_ascii_digit());
    require(is_url && lists("dns: unix: unix-abstract:", &scheme.to_lowercase()), || {
        format!(
            "{text:?} is not a gRPC address such as localhost:4317; it takes no scheme but dns, unix and unix-abstract"
        )
    })
}

/// An image's whole name with no tag, or the start of one and `/*`.
pub fn image_pattern(text: &str) -> Checked {
    let is_name = |(registry, path): (&str, &str)| {
        let is_step = |step: &str| {
            !step.is_empty()
                && has_plain_ends(step)
                && step.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '.' | '-' | '_'))
        };
        (registry.contains(['.', ':']) || registry == "localhost") && path.split('/').all(is_step)
    };
    let stem = text.strip_suffix("/*");
    let is_plain = text.trim() == text && !stem.unwrap_or(text).contains('*');
    require(is_plain && stem.map_or_else(|| text.split_once('/').is_some_and(is_name), |stem| !stem.is_empty()), || {
        format!(
            "{text:?} is not an image with its registry and no tag or digest, or a prefix such as example.com/team/*"
        )
    })
}

fn without_its_drive(text: &str) -> String {
    let on_a_drive = text.split_once(':').filter(|(drive, _)| crate::files::is_drive(drive));
    on_a_drive.map_or(text, |(_, path)| path).replace('\\', "/")
}

pub fn absolute(text: &str) -> Checked {
    const VARIES: &str =
        "a relative path means another file in a drop-in than in the main config; give an absolute one";
    require(text.is_empty() || without_its_drive(text).starts_with('/'), || Fault::Harmful(VARIES.to_owned()))
}

pub fn log_directory(text: &str) -> Checked {
    let path = without_its_drive(text);
    require(path.starts_with('/'), || Fault::Harmful(RELATIVE.to_owned()))?;
    require(text.is_ascii(), || "must have only ASCII characters")?;
    require(
        crate::files::clean(&path) == path,
        || "must have no . or .. in it, no doubled slash and no slash at its end",
    )
}

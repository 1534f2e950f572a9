//! Gives the content of each declared file a name, its digest, so that a revision stands for one content and a
//! NodeConfigState holds none. The controller keeps what the digests stand for in a few Secrets of its own.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::ResourceExt;

use super::file::{Bytes, File, MAX_BYTES};
use crate::text::sha256;

const STORE: &str = "nodeconfig-files-";

/// By digest.
pub type Contents = BTreeMap<String, Bytes>;

/// The Secret that holds this digest's content. There are 16, so that a Role can name them all.
pub fn store_of(digest: &str) -> String {
    format!("{STORE}{}", digest.get(..1).unwrap_or_default())
}

pub fn is_a_store(name: &str) -> bool {
    name.strip_prefix(STORE).is_some_and(|rest| matches!(rest.as_bytes(), [b'0'..=b'9' | b'a'..=b'f']))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SourceKind {
    ConfigMap,
    Secret,
}

/// A ConfigMap's or a Secret's entries with their digests, by key. One that is too large is `None`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Source(pub BTreeMap<String, Option<(String, Bytes)>>);

fn named(salt: &str, bytes: &[u8]) -> Option<(String, Bytes)> {
    (bytes.len() <= MAX_BYTES).then(|| (sha256(&[salt.as_bytes(), bytes].concat()), Bytes(bytes.into())))
}

impl Source {
    fn of(salt: &str, text: Option<BTreeMap<String, String>>, binary: Option<BTreeMap<String, Vec<u8>>>) -> Self {
        let text = text.into_iter().flatten().map(|(key, text)| (key, text.into_bytes()));
        Self(binary.into_iter().flatten().chain(text).map(|(key, bytes)| (key, named(salt, &bytes))).collect())
    }
}

fn plain(entries: BTreeMap<String, k8s_openapi::ByteString>) -> BTreeMap<String, Vec<u8>> {
    entries.into_iter().map(|(key, bytes)| (key, bytes.0)).collect()
}

impl From<ConfigMap> for Source {
    fn from(map: ConfigMap) -> Self {
        Self::of("", map.data, map.binary_data.map(plain))
    }
}

impl From<Secret> for Source {
    /// Anyone may see a digest, and without the Secret's uid it is of no use for trying out passwords.
    fn from(secret: Secret) -> Self {
        Self::of(&secret.uid().unwrap_or_default(), secret.string_data, secret.data.map(plain))
    }
}

/// Gives each file its `digest` or its `fault`, and returns the contents. `place` says where `find` looks.
pub fn resolve<'a>(files: &mut [File], place: &str, find: impl Fn(SourceKind, &str) -> Option<&'a Source>) -> Contents {
    let too_large = || format!("is larger than the limit of {} KiB; use download", MAX_BYTES >> 10);
    let mut contents = Contents::new();
    for file in files {
        let found = match (&file.content, &file.config_map, &file.secret) {
            (Some(text), ..) => named("", text.as_bytes()).ok_or_else(too_large),
            (_, Some(wanted), _) | (_, _, Some(wanted)) => {
                let kind = if file.config_map.is_some() { SourceKind::ConfigMap } else { SourceKind::Secret };
                let (name, key) = (&wanted.name, &wanted.key);
                match find(kind, name).filter(|_| !is_a_store(name)).map(|source| source.0.get(key)) {
                    None => Err(format!("there is no {kind:?} {name} {place}; create it, or correct the name")),
                    Some(None) => Err(format!("{kind:?} {name} has no key {key}; add it, or correct the key")),
                    Some(Some(entry)) => entry.clone().ok_or_else(too_large),
                }
            }
            _ => continue,
        };
        (file.digest, file.fault) = (found.as_ref().ok().map(|(digest, _)| digest.clone()), found.clone().err());
        contents.extend(found.ok());
    }
    contents
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::from_yaml;

    #[test]
    fn a_digest_follows_the_content_and_tells_nothing_of_a_secret() {
        let secret = |uid: &str| -> Source {
            from_yaml::<Secret>(&format!("{{metadata: {{uid: {uid}}}, data: {{k: YQ==}}}}")).into()
        };
        let map: Source = from_yaml::<ConfigMap>("{data: {k: a}, binaryData: {b: /w==}}").into();
        let resolved = |secret: &Source| {
            let mut files: Vec<File> = from_yaml(
                "[{path: /a, content: a}, {path: /b, configMap: {name: m, key: k}}, {path: /c, secret: {name: s, key: k}},
                  {path: /d, configMap: {name: m, key: b}}, {path: /e, configMap: {name: m, key: x}},
                  {path: /f, secret: {name: nodeconfig-files-0, key: k}}]",
            );
            let contents =
                resolve(&mut files, "here", |kind, _| Some(if kind == SourceKind::Secret { secret } else { &map }));
            (files, contents)
        };
        let (files, contents) = resolved(&secret("one"));
        let content = |index: usize| contents[files[index].digest.as_ref().unwrap()].0.to_vec();
        assert_eq!([0, 1, 2, 3].map(content), [b"a", b"a", b"a", b"\xff"]);
        assert_eq!(files[0].digest, files[1].digest);
        assert!(files[2].digest != files[0].digest && files[2].digest != resolved(&secret("two")).0[2].digest);
        assert!(files[4].fault.as_ref().unwrap().contains("no key x") && files[5].fault.is_some());
    }
}

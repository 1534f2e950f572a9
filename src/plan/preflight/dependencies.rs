//! The files that settings name: whether they are on the node, hold what the kubelet needs, and are seen by it.

use rustls::crypto::ring::sign::any_supported_type;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use super::credentials;
use crate::api::paths::HostPathType::{DirectoryOrCreate, FileOrCreate};
use crate::files::{self, Files, Os};
use crate::kubelet::key::{Key, key, keys};
use crate::kubelet::launch::Launch;
use crate::kubelet::providers::EXTERNAL;
use crate::kubelet::settings::PathSetting;
use crate::kubelet::view::View;
use crate::text::Encoding;
use crate::yaml::{self, DuplicateKeys};

const PLUGINS: Key = key!("--image-credential-provider-bin-dir");
const PROVIDERS: Key = key!("--image-credential-provider-config");
const DROP_IN_SWITCH: &str = "KUBELET_CONFIG_DROPIN_DIR_ALPHA";

/// A kubelet on a node's files.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub files: &'a dyn Files,
    pub launch: &'a Launch,
    pub view: &'a View,
    /// The mounts and paths that will be made before it starts.
    pub paths: &'a [PathSetting],
}

/// A path that a setting names, as it is written and as the host has it.
struct Place {
    setting: Key,
    written: String,
    path: String,
}

impl Place {
    fn fault(&self, cause: &str) -> String {
        format!("{}: {} {cause}", self.setting, self.written)
    }

    fn fatal(&self, cause: &str) -> String {
        self.fault(&format!("{cause}, so the kubelet exits; put that right on the node first"))
    }
}

impl Node<'_> {
    /// What the kubelet exits on.
    pub fn faults(self) -> Vec<String> {
        let made = keys!["--root-dir", "--cert-dir", "podLogsDir"].map(|name| self.can_be_made(name));
        let sockets = keys!["containerRuntimeEndpoint", "imageServiceEndpoint"].map(|name| self.socket(name));
        let others = [
            self.client_authority(),
            self.serving_pair(),
            self.kubeconfig(),
            self.providers(),
            self.lock(),
            self.cloud(),
        ];
        others.into_iter().chain(made).chain(sockets).filter_map(Result::err).collect()
    }

    /// What it starts with, and its pods then suffer from.
    pub fn harms(self) -> Vec<String> {
        let resolver =
            self.place(key!("resolvConf")).filter(|it| it.written.starts_with('/') && self.is_missing(&it.path));
        let resolver = resolver.map(|it| it.fault("does not exist, and no new pod could start; create it first"));
        let unshared = keys!["podLogsDir", "--root-dir"].into_iter().filter_map(|name| {
            let path = files::clean(&self.view.declared_text(name).filter(|path| path.starts_with('/'))?);
            (self.launch.container.is_some() && self.on_the_host(&path).as_ref() != Some(&path)).then(|| {
                format!(
                    "{name}: {path} is not the host's in the kubelet's container, so the kubelet and the runtime would \
                     use different directories; add it to bindMounts"
                )
            })
        });
        resolver.into_iter().chain(unshared).collect()
    }

    pub fn warnings(self) -> Vec<String> {
        let names =
            keys!["authentication.x509.clientCAFile", "tlsCertFile", "tlsPrivateKeyFile", "--kubeconfig", "resolvConf"];
        let unseen = names.into_iter().chain([key!("staticPodPath"), key!("--cert-dir"), PROVIDERS, PLUGINS]).filter_map(|name| {
            let path = self.view.declared_text(name).filter(|path| !path.is_empty() && self.on_the_host(path).is_none())?;
            Some(format!("{name}: no mount brings the host's {path} into the kubelet's container; if you mean that, add it to bindMounts"))
        });
        let manifests = self.place(key!("staticPodPath")).filter(|it| self.is_missing(&it.path));
        unseen.chain(manifests.map(|it| it.fault("does not exist, so the node will have no static pods"))).collect()
    }

    /// 1.28 and 1.29 take `--config-dir` only with a variable in their environment.
    pub fn drop_in_switch(self) -> Option<String> {
        let text = |path: &str| Some(Encoding::decode(&self.files.read(path).ok()??)?.0);
        let sets_it = |line: &str| line.contains(DROP_IN_SWITCH) && !line.trim_start().starts_with(['#', ';']);
        let needs_it = matches!(self.view.minor, Some(28 | 29)) && self.view.is_set(key!("--config-dir"))?;
        (needs_it && !self.launch.files.iter().filter_map(|file| text(&file.path)).any(|text| text.lines().any(sets_it)))
            .then(|| format!("before 1.30 the kubelet exits on --config-dir unless {DROP_IN_SWITCH} is in its environment; add that to its service first"))
    }

    fn on_the_host(self, written: &str) -> Option<String> {
        let path = self.launch.os.locate(&self.launch.working_directory, written);
        let binds = self.paths.iter().filter_map(|setting| match setting {
            PathSetting::Bind(bind) => {
                Some((bind.target().len(), files::moved(&path, bind.target(), &bind.host_path)?))
            }
            _ => None,
        });
        binds.max().map(|(_, path)| path).or_else(|| self.launch.on_the_host(written))
    }

    /// `None` where the setting names nothing, or nothing that can be looked at now.
    fn place(self, setting: Key) -> Option<Place> {
        let is_hidden = setting.flag().is_some_and(|flag| self.launch.hides(flag));
        let written = self.view.declared_text(setting).filter(|path| !path.is_empty() && !is_hidden)?;
        let path = written.strip_prefix("unix://").unwrap_or(&written);
        // A field's relative path may be meant from its file's directory or from the working directory.
        let is_certain = setting.flag().is_some() || path.starts_with(['/', '\\']) || path.get(1..2) == Some(":");
        let path = self.on_the_host(path).filter(|_| is_certain)?;
        let will_be_made = self.paths.iter().any(|setting| match setting {
            PathSetting::Host(entry) => entry.path == path && matches!(entry.r#type, DirectoryOrCreate | FileOrCreate),
            PathSetting::Bind(bind) => bind.host_path == path && bind.create,
            PathSetting::Socket { .. } => false,
        });
        (!will_be_made).then_some(Place { setting, written, path })
    }

    fn is_directory(self, path: &str) -> Option<bool> {
        self.files.list(path).ok().map(|entries| entries.is_some())
    }

    /// Whether it is known that nothing of any kind is there.
    fn is_missing(self, path: &str) -> bool {
        matches!(self.files.read(path), Ok(None)) && self.is_directory(path) == Some(false)
    }

    /// `None` for a file that is there and cannot be read, as the kubelet may be able to.
    fn content(self, place: &Place) -> Result<Option<Vec<u8>>, String> {
        match self.files.read(&place.path) {
            _ if self.is_directory(&place.path) == Some(true) => Err(place.fatal("is a directory")),
            Ok(None) => Err(place.fatal("does not exist")),
            read => Ok(read.ok().flatten()),
        }
    }

    fn certificates(self, place: &Place) -> Result<Option<Vec<CertificateDer<'static>>>, String> {
        let Some(bytes) = self.content(place)? else { return Ok(None) };
        let all: Vec<_> = CertificateDer::pem_slice_iter(&bytes).flatten().collect();
        if all.is_empty() { Err(place.fatal("holds no certificate in PEM")) } else { Ok(Some(all)) }
    }

    fn client_authority(self) -> Result<(), String> {
        self.place(key!("authentication.x509.clientCAFile")).map_or(Ok(()), |place| self.certificates(&place).map(drop))
    }

    fn serving_pair(self) -> Result<(), String> {
        let Some((certificate, key)) = self.place(key!("tlsCertFile")).zip(self.place(key!("tlsPrivateKeyFile")))
        else {
            return Ok(());
        };
        if self.view.is_set(key!("enableServer")) == Some(false) {
            return Ok(());
        }
        let Some((chain, bytes)) = self.certificates(&certificate)?.zip(self.content(&key)?) else { return Ok(()) };
        let private = PrivateKeyDer::from_pem_slice(&bytes).map_err(|_| key.fatal("holds no private key in PEM"))?;
        // Go takes kinds of keys that this library does not, so only a plain mismatch counts.
        match any_supported_type(&private).and_then(|private| CertifiedKey::new(chain, private).keys_match()) {
            Err(rustls::Error::InconsistentKeys(rustls::InconsistentKeys::KeyMismatch)) => {
                Err(key.fatal(&format!("is not the key of {}", certificate.written)))
            }
            _ => Ok(()),
        }
    }

    /// With a bootstrap kubeconfig, the kubelet writes its own where that is missing or of no use.
    fn kubeconfig(self) -> Result<(), String> {
        let names_a_server = |place: Place| {
            let Some(bytes) = self.content(&place)? else { return Ok(()) };
            let text = Encoding::decode(&bytes).map(|(text, _)| text).unwrap_or_default();
            let document = yaml::documents("", &text, DuplicateKeys::LastWins).unwrap_or_default().into_iter().next();
            let has_one = document.is_some_and(|it| it["clusters"][0]["cluster"].is_object());
            if has_one { Ok(()) } else { Err(place.fatal("is not a kubeconfig with a cluster")) }
        };
        let Some(Err(fault)) = self.place(key!("--kubeconfig")).map(names_a_server) else { return Ok(()) };
        match self.view.is_set(key!("--bootstrap-kubeconfig")) {
            Some(true) => self.place(key!("--bootstrap-kubeconfig")).map_or(Ok(()), names_a_server),
            _ => Err(fault),
        }
    }

    fn providers(self) -> Result<(), String> {
        let (Some(config), minor) = (self.place(PROVIDERS), self.view.minor) else { return Ok(()) };
        let mut parts = Vec::new();
        if minor.is_none_or(|minor| minor >= 34) && self.is_directory(&config.path) == Some(true) {
            for ending in [".json", ".yaml", ".yml"] {
                parts.extend(self.files.list_ending(&config.path, ending).unwrap_or_default().iter().map(|name| {
                    Place {
                        setting: PROVIDERS,
                        written: files::join(&config.written, name),
                        path: files::join(&config.path, name),
                    }
                }));
            }
        }
        let mut plugins = Vec::new();
        for place in if parts.is_empty() { std::slice::from_ref(&config) } else { &parts } {
            let Some(bytes) = self.content(place)? else { continue };
            let text = Encoding::decode(&bytes).map(|(text, _)| text).unwrap_or_default();
            plugins.extend(credentials::plugins(&text, minor).map_err(|cause| place.fatal(&cause))?);
        }
        if let Some(name) = credentials::repeated(&plugins, minor) {
            return Err(config.fatal(&format!("names the plugin {name:?} twice")));
        }
        let Some(directory) = self.place(PLUGINS) else { return Ok(()) };
        plugins.iter().try_for_each(|name| self.plugin(&directory, name))
    }

    /// A plugin is too large to be read, so it is looked for in its directory.
    fn plugin(self, directory: &Place, name: &str) -> Result<(), String> {
        let Ok(entries) = self.files.list(&directory.path) else { return Ok(()) };
        let is_it = |file: &str| match self.launch.os {
            Os::Linux => file == name,
            Os::Windows => ["", ".exe", ".com", ".bat", ".cmd"]
                .iter()
                .any(|end| file.eq_ignore_ascii_case(&format!("{name}{end}"))),
        };
        if !entries.unwrap_or_default().iter().any(|entry| !entry.is_dir && is_it(&entry.name)) {
            return Err(directory.fatal(&format!("lacks the plugin {name:?}")));
        }
        match self.files.mode(&files::join(&directory.path, name)).map(|mode| mode & 0o111 != 0) {
            Some(false) if self.view.minor.is_some_and(|minor| minor < 30) => Err(directory.fault(&format!(
                "has the plugin {name:?} with no permission to run it; the kubelet would start, but pull no image with \
                 it, so put that right on the node first"
            ))),
            Some(false) => Err(directory.fatal(&format!("has the plugin {name:?} with no permission to run it"))),
            _ => Ok(()),
        }
    }

    fn lock(self) -> Result<(), String> {
        match self.place(key!("--lock-file")) {
            Some(lock) if self.is_directory(&lock.path) == Some(true) => Err(lock.fatal("is a directory")),
            Some(lock) if self.is_directory(files::parent(&lock.path)) == Some(false) => {
                Err(lock.fatal("is in a directory that does not exist"))
            }
            _ => Ok(()),
        }
    }

    fn cloud(self) -> Result<(), String> {
        let is_in_tree =
            self.view.text(key!("--cloud-provider")).is_some_and(|name| !name.is_empty() && name != EXTERNAL);
        self.place(key!("--cloud-config")).filter(|_| is_in_tree).map_or(Ok(()), |place| self.content(&place).map(drop))
    }

    /// The kubelet makes this directory itself, unless a file is in the way.
    fn can_be_made(self, name: Key) -> Result<(), String> {
        let Some(place) = self.place(name) else { return Ok(()) };
        let mut steps = std::iter::successors(Some(&*place.path), |path| (*path != "/").then(|| files::parent(path)));
        match steps.find(|path| !self.is_missing(path)).filter(|path| self.is_directory(path) == Some(false)) {
            Some(file) => {
                Err(place.fatal(&format!("cannot be a directory while {} is a file", self.launch.os.native(file))))
            }
            None => Ok(()),
        }
    }

    fn socket(self, name: Key) -> Result<(), String> {
        let is_a_socket =
            |it: &Place| self.launch.os == Os::Linux && it.written.trim_start_matches("unix://").starts_with('/');
        let missing = self.place(name).filter(|it| is_a_socket(it) && self.is_missing(&it.path));
        missing.map_or(Ok(()), |place| Err(place.fatal("does not exist")))
    }
}

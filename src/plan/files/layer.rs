//! Each file that is declared, or was: as it is, as it was without nodeconfig and as it must be. And the kubelet's own
//! settings, drafted on top of that.

use serde::{Deserialize, Serialize};

use super::paths;
use crate::api::file::File;
use crate::error::{Result, refusal, refuse};
use crate::files::{self, Files, Os, Overlay};
use crate::kubelet::effective::Effective;
use crate::kubelet::launch::Launch;
use crate::kubelet::settings::Setting;
use crate::launch::Launcher;
use crate::plan::kubelet::{self, FilePlan};
use crate::plan::undo::without_our_changes;
use crate::plan::{Input, Record, is_for_the_kubelet};

pub const DEFAULT_MODE: u32 = 0o644;

/// What the journal keeps of such a file, beside its bytes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Placed {
    /// The original's.
    mode: Option<u32>,
    pub restart: Vec<String>,
    is_secret: bool,
}

#[derive(Clone)]
pub(super) struct Version {
    pub content: Option<Vec<u8>>,
    /// `None` where there is no file, or files have no modes.
    pub mode: Option<u32>,
}

impl Version {
    pub fn is_met_by(&self, other: &Self) -> bool {
        self.content == other.content && self.mode.zip(other.mode).is_none_or(|(ours, theirs)| ours == theirs)
    }
}

pub(super) struct Entry {
    /// Its setting's.
    pub name: String,
    /// Resolved.
    pub path: String,
    /// As the journal has it, which for a download is by its checksum.
    pub key: String,
    /// `None` once it is withdrawn.
    pub declared: Option<File>,
    pub now: Version,
    pub original: Version,
    pub wanted: Version,
    pub restart: Vec<String>,
    pub is_secret: bool,
    pub was_secret: bool,
    /// Whether nodeconfig has changed it before, for these same services.
    pub is_established: bool,
}

#[derive(Default)]
pub struct Layer {
    pub(super) entries: Vec<Entry>,
    pub(super) warnings: Vec<String>,
}

/// Its resolved path, its key and the content to be found under that.
fn whereabouts(files: &dyn Files, file: &File) -> Result<(String, String, Vec<u8>)> {
    let os = files.os();
    if file.path.starts_with('/') != (os == Os::Linux) {
        refuse!("is no path on {os:?}; select nodes by the label kubernetes.io/os");
    }
    let path = files::resolve_to_write(files, &os.locate("/", &file.path))?;
    paths::require_writable(&os.native(&path))?;
    Ok(match (&file.download, file.bytes()) {
        (Some(download), _) => (path.clone(), files::by_checksum(&path), download.sha256.clone().into()),
        (None, Some(bytes)) => (path.clone(), path, bytes.to_vec()),
        (None, None) => refuse!("{}", file.fault.as_deref().unwrap_or("its content is not at hand; try again")),
    })
}

pub(super) fn is_there(files: &dyn Files, file: &File) -> Result<bool> {
    let (_, key, content) = whereabouts(files, file)?;
    Ok(files.read(&key)? == Some(content))
}

impl Entry {
    fn declared(files: &dyn Files, record: &Record, file: &File) -> Result<Self> {
        let (path, key, content) = whereabouts(files, file)?;
        let other_key = if key == path { files::by_checksum(&path) } else { path.clone() };
        if record.files.contains_key(&other_key) {
            refuse!("cannot turn from a download into another kind of file, or back; withdraw it first");
        }
        let (now, placed) = (Version { content: files.read(&key)?, mode: files.mode(&path) }, record.placed.get(&key));
        let original = match (record.files.get(&key), placed) {
            (None, _) => now.clone(),
            (Some(edit), Some(placed)) => Version { content: edit.before.clone(), mode: placed.mode },
            (Some(edit), None)
                if edit.before.is_some() && now.content == edit.after && is_for_the_kubelet(files.os(), &key, edit) =>
            {
                Version { content: edit.before.clone(), mode: now.mode }
            }
            (Some(_), None) => refuse!("nodeconfig has changed it for another setting; withdraw that first"),
        };
        if file.download.is_some() && original.content.as_ref().is_some_and(|own| *own != content) {
            refuse!("the node has another file there, and a download keeps no copy; choose another path, or remove it");
        }
        let (is_secret, was_secret) = (file.secret.is_some(), placed.is_some_and(|placed| placed.is_secret));
        let keeps_its_access_list = files.os() == Os::Windows && now.content.as_ref().is_some_and(|it| *it != content);
        if is_secret && !was_secret && keeps_its_access_list {
            refuse!("the node has another file there, which others may read; choose another path, or remove it");
        }
        let mode = file.declared_mode().or(original.mode).unwrap_or(DEFAULT_MODE);
        let restart = paths::readers(file);
        Ok(Self {
            name: file.name(),
            declared: Some(file.clone()),
            wanted: Version { content: Some(content), mode: Some(mode) },
            is_established: placed.is_some_and(|placed| placed.restart == restart),
            restart,
            path,
            key,
            now,
            original,
            is_secret,
            was_secret,
        })
    }

    pub fn to_record(&self) -> Placed {
        Placed { mode: self.original.mode, restart: self.restart.clone(), is_secret: self.is_secret }
    }

    /// No plan may rest on its content, since a plan is shown, and comes before any download.
    fn is_opaque(&self) -> bool {
        self.is_secret || self.key != self.path
    }

    /// Whether the kubelet's arguments or its config come from it.
    pub fn is_read_by(&self, files: &dyn Files, kubelet: &Effective) -> bool {
        let launch = kubelet.launch.files.iter().map(|file| &file.path);
        let mut all = launch.chain(kubelet.config_files().map(|file| &file.path));
        all.any(|path| files.resolve(path).is_ok_and(|real| real == self.path))
    }
}

impl Layer {
    pub fn of(files: &dyn Files, record: &Record, wanted: &[Setting]) -> Result<Self> {
        let mut this = Self::default();
        for file in wanted.iter().filter_map(Setting::file) {
            let entry = Entry::declared(files, record, file).map_err(|fault| fault.about(file.name()))?;
            if let Some(twin) = this.entries.iter().find(|other| other.path == entry.path) {
                refuse!("{} and {} are one file on this node; keep one", twin.name, entry.name);
            }
            this.entries.push(entry);
        }
        for (key, placed) in &record.placed {
            let Some(edit) = record.files.get(key).filter(|_| !this.covers(key)) else { continue };
            let path = files::own_path(key).to_owned();
            let name = format!("files.{}", files.os().native(&path));
            let now = Version { content: files.read(key)?, mode: files.mode(&path) };
            if now.content != edit.after || files.resolve(key)? != *key {
                let warning = format!("{name}: somebody has changed it since nodeconfig did, so it stays as it is");
                this.warnings.extend((now.content != edit.before).then_some(warning));
                continue;
            }
            let original = Version { content: edit.before.clone(), mode: placed.mode };
            this.entries.push(Entry {
                key: key.clone(),
                declared: None,
                wanted: original.clone(),
                restart: placed.restart.clone(),
                is_secret: false,
                was_secret: placed.is_secret,
                is_established: true,
                name,
                path,
                now,
                original,
            });
        }
        Ok(this)
    }

    pub fn covers(&self, key: &str) -> bool {
        self.entries.iter().any(|entry| entry.key == key)
    }

    /// Whether the node is to have a declared file at this path.
    pub fn provides(&self, files: &dyn Files, path: &str) -> bool {
        let real = files.resolve(path).unwrap_or_default();
        self.entries.iter().any(|entry| entry.path == real && entry.declared.is_some())
    }

    fn over<'a>(&self, files: &'a dyn Files, side: impl Fn(&Entry) -> &Version) -> Result<Overlay<'a>> {
        let mut overlay = Overlay::new(files);
        for entry in self.entries.iter().filter(|entry| !entry.is_opaque()) {
            let Version { content, mode } = side(entry).clone();
            match entry.declared {
                Some(_) => overlay.place(&entry.path, content, mode.unwrap_or(DEFAULT_MODE)),
                None => overlay.put(&entry.path, content)?,
            }
        }
        Ok(overlay)
    }

    /// The kubelet's settings on top of the files as they must be.
    pub(in crate::plan) fn draft(
        &self,
        input: &Input,
        launcher: &dyn Launcher,
        launch: &Launch,
        current: Option<&Effective>,
    ) -> Result<FilePlan> {
        if self.entries.is_empty() {
            return kubelet::draft(input, launcher, launch, current);
        }
        let version = input.facts.version.as_ref();
        let read = |files: &dyn Files| {
            let launch = launcher.observe(files)?.ok_or_else(|| refusal!("found no {}", launcher.looks_for()))?;
            Effective::read(files, launch, version)
        };
        let with_them = self.over(input.files, |entry| &entry.wanted)?;
        self.require_opaque_files_unread(&with_them, current, read)?;
        let on_top = Input { files: &with_them, ..input.clone() };
        let mut draft = kubelet::draft(&on_top, launcher, launch, read(&with_them).ok().as_ref())?;

        let without_them = self.over(input.files, |entry| &entry.original)?;
        let own = without_our_changes(&without_them, launcher, version, &input.owned).and_then(|files| read(&files));
        draft.base = own.or_else(|fault| current.cloned().ok_or(fault))?;
        if draft.base.cloud_provider() != draft.beneath.cloud_provider() {
            refuse!("files: one of them changes --cloud-provider; declare that in kubelet.cloudProvider instead");
        }
        if let Some(current) = current {
            draft.changes = kubelet::between(current, &draft.target);
            draft.restarts |= !draft.changes.is_empty();
        }
        Ok(draft)
    }

    fn require_opaque_files_unread(
        &self,
        files: &Overlay,
        current: Option<&Effective>,
        read: impl Fn(&dyn Files) -> Result<Effective>,
    ) -> Result<()> {
        let opaque = || self.entries.iter().filter(|entry| entry.is_opaque() && entry.declared.is_some());
        let mut with_stand_ins = files.clone();
        opaque().for_each(|entry| with_stand_ins.place(&entry.path, Some(b"#\n".to_vec()), DEFAULT_MODE));
        let then = opaque().next().map(|_| read(&with_stand_ins));
        let kubelets = || current.into_iter().chain(then.as_ref().and_then(|then| then.as_ref().ok()));
        if let Some(entry) = opaque().find(|entry| kubelets().any(|kubelet| entry.is_read_by(files, kubelet))) {
            refuse!(
                "{}: the kubelet's settings come from it, and those are judged and shown, so it can be neither a \
                 Secret nor a download; use content or configMap",
                entry.name
            );
        }
        match then {
            Some(Err(fault)) if read(files).is_ok() => Err(fault),
            _ => Ok(()),
        }
    }
}

impl FilePlan {
    /// What the declared files give the kubelet, where no setting of its own overrides that.
    pub(in crate::plan) fn given_by_files(&self, wanted: &[Setting]) -> Vec<Setting> {
        let is_set = |setting: &Setting| match setting {
            Setting::Config { path, .. } => self.target.config.get(path).is_some_and(|leaf| !leaf.source.is_default()),
            Setting::Flag { value, .. } => value.is_some(),
            _ => false,
        };
        if self.base == self.beneath {
            return Vec::new();
        }
        let changed = kubelet::between(&self.base, &self.beneath).into_iter().map(|change| change.setting);
        changed.filter(|it| is_set(it) && self.target.has(it) && wanted.iter().all(|own| !own.overlaps(it))).collect()
    }
}

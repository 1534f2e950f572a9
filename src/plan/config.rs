//! Puts config values and feature gates where they take effect, and holds still the defaults that
//! would otherwise move with them.

use serde_json::{Map, Value, json};

use super::changes;
use super::draft::Draft;
use crate::files::{self, Files, Os};
use crate::kubelet::config_file::{API_VERSION, KIND};
use crate::kubelet::defaults::{self, EVICTION_HARD};
use crate::kubelet::effective::Effective;
use crate::kubelet::fields::{self, Field, Kind};
use crate::kubelet::launch::OWN_FILE_HEADER;
use crate::kubelet::settings::{GATES, Setting, config_name};
use crate::kubelet::tables::FLAGS;
use crate::kubelet::values::{self, Path};
use crate::kubelet::version::CONFIG_DIR_SINCE;
use crate::kubelet::{config_edit, config_file, flags};
use crate::refusal::{Refusal, refuse};
use crate::yaml;

const OWN_DIRECTORY: &str = "kubelet.conf.d";
/// Named to sort last, since the last drop-in wins.
const OWN_DROP_IN: &str = "zz-nodeconfig.conf";
const OWN_MAIN: &str = "kubelet.yaml";
const GATES_FLAG: &str = "feature-gates";

type Leaf = (Path, Value);

pub fn place(draft: &mut Draft, base: &Effective, settings: &[Setting]) -> Result<(), Refusal> {
    for (path, _) in lacking(draft, settings).iter().filter(|(_, value)| value.is_null()) {
        unset(draft, path)?;
    }
    place_gates(draft, settings)?;
    for (path, value) in lacking(draft, settings) {
        place_past_flag(draft, &path, &value)?;
    }
    if prefers_flags(&draft.effective) {
        for (path, value) in lacking(draft, settings) {
            place_in_flag(draft, &path, &value)?;
        }
    }
    // Each round can move defaults, declared or not: a first --config moves several.
    for _ in 0..3 {
        let leaves = [lacking(draft, settings), moved_defaults(draft, base, settings)].concat();
        if leaves.is_empty() {
            break;
        }
        write(draft, &leaves, settings)?;
    }
    Ok(())
}

fn lacking(draft: &Draft, settings: &[Setting]) -> Vec<Leaf> {
    let leaf = |setting: &Setting| match setting {
        Setting::Config { path, value } if !draft.effective.has(setting) => Some((path.clone(), value.clone())),
        _ => None,
    };
    settings.iter().filter_map(leaf).collect()
}

/// The undeclared defaults that have moved, with the values that they had.
fn moved_defaults(draft: &Draft, base: &Effective, settings: &[Setting]) -> Vec<Leaf> {
    let serialize = values::path(&["serializeImagePulls"]);
    let is_default = |side: &Effective, path: &Path| side.config.get(path).is_some_and(|leaf| leaf.source.is_default());
    let mut leaves: Vec<Leaf> = changes::between(base, &draft.effective)
        .into_iter()
        .filter(|change| !change.is_asked_for(settings))
        .filter_map(|change| Some((change.setting.config_path()?, change.from)))
        .filter(|(path, _)| is_default(base, path) && *path != serialize)
        .collect();
    // The kubelet exits on parallel pulls that are serialized, and derives one from the other only
    // within its main config.
    let parallel = draft.effective.get(&["maxParallelImagePulls"]).and_then(Value::as_i64).is_some_and(|n| n > 1);
    let serialized = draft.effective.get(&["serializeImagePulls"]) == Some(&Value::Bool(true));
    let declared = settings.iter().any(|setting| setting.config_path().is_some_and(|at| at == serialize));
    let asked = settings.iter().any(|setting| setting.name() == "config.maxParallelImagePulls");
    if asked && parallel && serialized && !declared && is_default(&draft.effective, &serialize) {
        leaves.push((serialize, false.into()));
    }
    leaves
}

/// Gates merge across files and flags, so they go on the command line only where a flag would beat
/// the files, or there are none.
fn place_gates(draft: &mut Draft, settings: &[Setting]) -> Result<(), Refusal> {
    let mut gates = lacking(draft, settings);
    gates.retain(|(path, _)| path.first().is_some_and(|first| first == GATES));
    let effective = &draft.effective;
    let by_flag = |(path, _): &Leaf| effective.config.get(path).is_some_and(|gate| gate.source.flag.is_some());
    let no_files = effective.main.is_none() && effective.config_dir.is_none() || prefers_flags(effective);
    match fields::by_flag(GATES_FLAG) {
        Some(field) if gates.iter().any(by_flag) || no_files && !gates.is_empty() => {
            draft.append_flag(GATES_FLAG, &flags::encode_map(field, gates.iter().map(|(path, on)| (path, on))))
        }
        _ => Ok(()),
    }
}

/// A flag beats every config file, so the value goes into the flag, or the flag goes.
fn place_past_flag(draft: &mut Draft, path: &Path, value: &Value) -> Result<(), Refusal> {
    let Some(field @ Field { flag: Some(flag), .. }) = fields::containing(path) else { return Ok(()) };
    match field.kind {
        _ if !draft.has_flag(flag) || field.name == GATES => Ok(()),
        Kind::TextMap | Kind::BoolMap => {
            draft.append_flag(flag, &flags::encode_map(field, [(path, value)].into_iter()))
        }
        Kind::TextList | Kind::List => draft.set_flag(flag, None),
        Kind::ListMap => Err(overridden_whole(draft, path, flag)),
        _ => draft.set_flag(flag, Some(&flags::encode_scalar(field, value))),
    }
}

/// Built-in flags would beat a file, and a kubelet that is embedded or contained may not see a new one.
fn prefers_flags(Effective { launch, main, config_dir, .. }: &Effective) -> bool {
    let is_enclosed = launch.embedding.is_some() || launch.container.is_some();
    launch.built_in().is_some() || is_enclosed && main.is_none() && config_dir.is_none()
}

/// Does nothing for a value that this kubelet has no flag for.
fn place_in_flag(draft: &mut Draft, path: &Path, value: &Value) -> Result<(), Refusal> {
    let Some(field @ Field { flag: Some(flag), .. }) = fields::containing(path) else { return Ok(()) };
    if draft.version.zip(FLAGS.row(flag)).is_some_and(|(version, row)| row.is_absent_in(version.minor)) {
        return Ok(());
    }
    let text = match (field.kind, value) {
        (Kind::List | Kind::ListMap, _) | (_, Value::Null) => return Ok(()),
        // The flag takes the place of the whole map.
        (Kind::TextMap | Kind::BoolMap, _) => {
            let (map, is_first) = (field.path(), !draft.has_flag(flag));
            let others = draft.effective.within(&map).filter(|(key, _)| is_first && *key != path);
            flags::encode_map(field, others.map(|(key, leaf)| (key, &leaf.value)).chain([(path, value)]))
        }
        (_, Value::Array(items)) => {
            items.iter().map(|item| flags::encode_scalar(field, item)).collect::<Vec<_>>().join(",")
        }
        _ => flags::encode_scalar(field, value),
    };
    draft.append_flag(flag, &text)
}

fn overridden_whole(draft: &Draft, path: &[String], flag: &str) -> Refusal {
    let source = draft.effective.flag_source(flag);
    Refusal(format!("{}: --{flag} in {source} overrides it; add {flag} to removeArgs", config_name(path)))
}

/// Takes a key out of every flag and file that sets it.
fn unset(draft: &mut Draft, path: &Path) -> Result<(), Refusal> {
    for field in fields::overlapping(path) {
        let Some((flag, text)) = field.flag.and_then(|flag| Some((flag, draft.effective.command_line.value(flag)?)))
        else {
            continue;
        };
        if path.len() <= field.path().len() {
            draft.set_flag(flag, None)?;
        } else if field.kind == Kind::ListMap {
            return Err(overridden_whole(draft, path, flag));
        } else {
            let entries = flags::decode(field, &text).unwrap_or_default();
            let rest = flags::encode_map(field, entries.iter().filter(|(at, _)| at != path).map(|(at, v)| (at, v)));
            // Other than for gates, even an empty flag hides the files' entries, and must go on doing so.
            draft.set_flag(flag, Some(rest.as_str()).filter(|rest| !rest.is_empty() || field.name != GATES))?;
        }
    }
    let sets_it = |file: &&crate::kubelet::effective::ConfigFile| values::get(&file.settings, path).is_some();
    for file in draft.effective.config_files().filter(sets_it).map(|file| file.path.clone()).collect::<Vec<_>>() {
        edit_in_place(draft, &file, path, None)?;
    }
    draft.read_config_back()
}

fn edit_in_place(draft: &mut Draft, file: &str, path: &[String], value: Option<&Value>) -> Result<(), Refusal> {
    if !files::may_edit(&draft.files, file)? {
        let hint = if draft.version.is_none() { ", or pass --kubelet-version if it is 1.30 or later" } else { "" };
        refuse!(
            "{}: needs an edit to {file}, in a directory that nodeconfig never edits; point the kubelet at a copy \
             under /etc{hint}",
            config_name(path)
        );
    }
    let text = draft.files.read_text(file)?.unwrap_or_default();
    draft.files.write(file, config_edit::edit(file, &text, path, value)?)
}

/// Writes the leaves into a file of our own if the kubelet can be made to read one.
fn write(draft: &mut Draft, leaves: &[Leaf], settings: &[Setting]) -> Result<(), Refusal> {
    let effective = draft.effective.clone();
    let (launch, os) = (&effective.launch, effective.launch.os);
    let [own_directory, own_main] = [OWN_DIRECTORY, OWN_MAIN].map(|name| files::join(os.own_directory(), name));
    let is_declared = |flag: &str| settings.iter().flat_map(Setting::flags).any(|(name, _)| name == flag);
    match (&effective.main, &effective.config_dir) {
        (_, Some(directory)) if files::may_edit(&draft.files, &files::join(directory, OWN_DROP_IN))? => {
            let own = files::join(directory, OWN_DROP_IN);
            let later: Vec<&str> = effective.drop_ins.iter().map(|file| file.path.as_str()).collect();
            let sorts_later = |file: &&str| later.contains(file) && file.split('/').gt(own.split('/'));
            for (path, value) in leaves {
                match effective.config.get(path).and_then(|leaf| leaf.source.file.as_deref()).filter(sorts_later) {
                    Some(file) => edit_in_place(draft, file, path, Some(value))?,
                    None => write_own(draft, &own, &[(path.clone(), value.clone())])?,
                }
            }
        }
        // On Windows a new flag means an edit to the service itself, which is the larger change.
        (Some(main), None)
            if os == Os::Linux
                && launch.container.is_none()
                && launch.embedding.is_none()
                && draft.version.is_some_and(|version| version.minor >= CONFIG_DIR_SINCE)
                && main.path != own_main
                && !is_declared("config-dir")
                && defaults::lost_to_config_dir(&main.settings).is_none() =>
        {
            write_own(draft, &files::join(&own_directory, OWN_DROP_IN), leaves)?;
            draft.set_flag("config-dir", Some(&own_directory))?;
        }
        (Some(main), _) if main.path == own_main => write_own(draft, &own_main, leaves)?,
        (Some(main), _) => {
            for (path, value) in leaves {
                edit_in_place(draft, &main.path, path, Some(value))?;
            }
        }
        (None, _) => {
            let name = leaves.first().map(|(path, _)| config_name(path)).unwrap_or_default();
            if launch.embedding.as_ref().is_some_and(|embedding| !embedding.takes_config) {
                refuse!("{name}: has no flag, and this node's kubelet takes nothing but flags; leave it out");
            }
            if launch.container.is_some() && launch.locate(&own_main) != own_main {
                refuse!(
                    "{name}: needs a config file, and the kubelet's container has none; add a bind mount of {} with create",
                    os.own_directory()
                );
            }
            // A config file that names no threshold brings in the default ones.
            let no_thresholds = launch.built_in().is_none()
                && defaults::under(None, draft.version, os)
                    .iter()
                    .all(|(at, _)| at.first().is_none_or(|key| key != EVICTION_HARD));
            let none = no_thresholds.then(|| (values::path(&[EVICTION_HARD]), json!({})));
            write_own(draft, &own_main, &[none.as_slice(), leaves].concat())?;
            draft.set_flag("config", Some(&os.native(&own_main)))?;
        }
    }
    draft.read_config_back()
}

fn write_own(draft: &mut Draft, file: &str, leaves: &[Leaf]) -> Result<(), Refusal> {
    if !files::may_edit(&draft.files, file)? {
        refuse!("{file}: is a link into a directory that nodeconfig never edits; remove the link");
    }
    let mut document = match draft.files.read_text(file)? {
        Some(text) => config_file::document(file, &text)?,
        None => Map::from_iter([("apiVersion".to_owned(), API_VERSION.into()), ("kind".to_owned(), KIND.into())]),
    };
    for (path, value) in leaves {
        values::put(&mut document, path, Some(value.clone()));
    }
    draft.files.write(file, format!("{OWN_FILE_HEADER}{}", yaml::to_string(&document)?))
}

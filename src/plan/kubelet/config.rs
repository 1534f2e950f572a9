//! Puts config values and feature gates where they take effect, and holds still the defaults that
//! would otherwise move with them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};

use super::draft::Draft;
use super::{changes, rewritten};
use crate::error::{Error, Result, refuse};
use crate::files::{self, Files, Os};
use crate::kubelet::config_file::{API_VERSION, KIND};
use crate::kubelet::defaults::{self, EVICTION_HARD, MERGE_THRESHOLDS};
use crate::kubelet::effective::Effective;
use crate::kubelet::fields::{self, Field, Kind};
use crate::kubelet::launch::OWN_FILE_HEADER;
use crate::kubelet::settings::{GATES, Setting, config_name};
use crate::kubelet::tables::FLAGS;
use crate::kubelet::values::{self, Path};
use crate::kubelet::version::CONFIG_DIR_SINCE;
use crate::kubelet::{config_edit, config_file, drop_ins, flags};
use crate::yaml;

const OWN_DIRECTORY: &str = "kubelet.conf.d";
/// Named to sort last, since the last drop-in wins.
const OWN_DROP_IN: &str = "zz-nodeconfig.conf";
const OWN_MAIN: &str = "kubelet.yaml";
const GATES_FLAG: &str = "feature-gates";

/// Each use of a flag costs a reading of all the files, so more entries than this share one.
const MAX_USES_OF_A_FLAG: usize = 16;

type Leaf = (Path, Value);

pub fn place(draft: &mut Draft, base: &Effective, settings: &[Setting]) -> Result<()> {
    drop_copies(draft, base)?;
    let nulls = lacking(draft, settings).into_iter().filter(|(_, value)| value.is_null());
    unset(draft, &nulls.map(|(path, _)| path).collect::<Vec<_>>(), settings)?;
    place_in_main(draft, settings)?;
    place_gates(draft, settings)?;
    for leaves in by_use_of_a_flag(&lacking(draft, settings)) {
        place_past_flag(draft, leaves, settings)?;
    }
    if prefers_flags(draft) {
        for leaves in by_use_of_a_flag(&lacking(draft, settings)) {
            place_in_flag(draft, leaves)?;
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
    require_merged_thresholds(draft, settings)?;
    make_copies(draft, base)
}

/// k3s and RKE2 go on loading the copy of a config file after the flag that named it is gone.
fn drop_copies(draft: &mut Draft, base: &Effective) -> Result<()> {
    let gone: Vec<&String> = base.copies.keys().filter(|copy| !draft.effective.copies.contains_key(*copy)).collect();
    gone.iter().try_for_each(|copy| draft.files.put(copy, None))?;
    if gone.is_empty() { Ok(()) } else { draft.read_config_back() }
}

/// A copy that the restart would make is made here first, so that the journal has it and any undo removes it.
fn make_copies(draft: &mut Draft, base: &Effective) -> Result<()> {
    for (copy, source) in draft.effective.copies.iter().filter(|(copy, new)| base.copies.get(*copy) != Some(new)) {
        let content = draft.files.read(source)?;
        draft.files.put(copy, content)?;
    }
    Ok(())
}

fn is_merge((path, _): &Leaf) -> bool {
    *path == [MERGE_THRESHOLDS]
}

/// The one field that the kubelet acts on only in its main config.
fn place_in_main(draft: &mut Draft, settings: &[Setting]) -> Result<()> {
    let leaf = lacking(draft, settings).into_iter().find(is_merge);
    let (Some((path, value)), Some(main)) = (leaf, draft.effective.main.clone()) else { return Ok(()) };
    let can_be_edited = files::may_edit(&draft.files, &main.path)? || rewritten::may_be_copied(draft, &main.path);
    if can_be_edited && main.settings.get(MERGE_THRESHOLDS) != Some(&value) {
        edit_in_place(draft, &main.path, &[(path, Some(value))])?;
    }
    draft.read_config_back()
}

fn require_merged_thresholds(draft: &Draft, settings: &[Setting]) -> Result<()> {
    if !lacking(draft, settings).iter().any(is_merge) {
        return Ok(());
    }
    if draft.has_flag("eviction-hard") {
        return Err(overridden_whole(draft, &values::path(&[MERGE_THRESHOLDS]), "eviction-hard"));
    }
    refuse!(
        "config.{MERGE_THRESHOLDS}: would do nothing here, since the kubelet acts on it only in the file of its --config, \
         before any drop-in; declare each threshold under {EVICTION_HARD} instead"
    )
}

/// The leaves in the groups that one use of a flag carries: each alone, or all the entries of a large map.
fn by_use_of_a_flag(leaves: &[Leaf]) -> impl Iterator<Item = &[Leaf]> {
    let map_of = |(path, _): &Leaf| fields::containing(path).filter(|field| field.kind.is_map());
    let maps = leaves.chunk_by(move |a, b| map_of(a).is_some() && map_of(a) == map_of(b));
    maps.flat_map(|entries| entries.chunks(if entries.len() > MAX_USES_OF_A_FLAG { entries.len() } else { 1 }))
}

fn pairs(leaves: &[Leaf]) -> impl Iterator<Item = (&Path, &Value)> {
    leaves.iter().map(|(path, value)| (path, value))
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
    let merges = |side: &Effective| side.get(&[MERGE_THRESHOLDS]) == Some(&Value::Bool(true));
    let stops_merging = merges(base) && !merges(&draft.effective);
    let is_held = |path: &Path| {
        let follows_the_merge = stops_merging && path.first().is_some_and(|field| field == EVICTION_HARD);
        is_default(base, path) && *path != serialize && !follows_the_merge
    };
    let mut leaves: Vec<Leaf> = changes::unasked(base, &draft.effective, settings)
        .into_iter()
        .filter_map(|change| Some((change.setting.config_path().filter(is_held)?, change.from)))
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
fn place_gates(draft: &mut Draft, settings: &[Setting]) -> Result<()> {
    let mut gates = lacking(draft, settings);
    gates.retain(|(path, _)| path.first().is_some_and(|first| first == GATES));
    let effective = &draft.effective;
    let by_flag = |(path, _): &Leaf| effective.config.get(path).is_some_and(|gate| gate.source.flag.is_some());
    let no_files = effective.main.is_none() && effective.config_dir.is_none() || prefers_flags(draft);
    match fields::by_flag(GATES_FLAG) {
        Some(field) if gates.iter().any(by_flag) || no_files && !gates.is_empty() => {
            draft.append_flag(GATES_FLAG, &flags::encode_map(field, pairs(&gates)))
        }
        _ => Ok(()),
    }
}

/// A flag beats every config file, so the value goes into the flag, or the flag goes.
fn place_past_flag(draft: &mut Draft, leaves: &[Leaf], settings: &[Setting]) -> Result<()> {
    let [(path, value), ..] = leaves else { return Ok(()) };
    let Some(field @ Field { flag: Some(flag), .. }) = fields::containing(path) else { return Ok(()) };
    let placed = match field.kind {
        _ if !draft.has_flag(flag) || field.name == GATES => return Ok(()),
        Kind::TextMap | Kind::BoolMap => draft.append_flag(flag, &flags::encode_map(field, pairs(leaves))),
        Kind::TextList | Kind::List => return draft.set_flag(flag, None),
        Kind::ListMap => return Err(overridden_whole(draft, path, flag)),
        _ => draft.set_flag(flag, Some(&flags::encode_scalar(field, value))),
    };
    match placed {
        // Windows has text that a flag cannot carry.
        Err(cause) if draft.files.os() == Os::Windows => {
            move_to_config(draft, field, flag, settings).map_err(|_| cause)
        }
        placed => placed,
    }
}

/// Takes a flag away, and leaves its field with just the entries that it had, besides those that are declared.
fn move_to_config(draft: &mut Draft, field: &Field, flag: &str, settings: &[Setting]) -> Result<()> {
    let map = field.path();
    let entries = |draft: &Draft| -> Vec<Leaf> {
        let all = draft.effective.within(&map).filter(|(path, _)| path.len() > map.len());
        all.map(|(path, leaf)| (path.clone(), leaf.value.clone())).collect()
    };
    let is_declared = |path: &Path| settings.iter().any(|setting| setting.config_path().as_ref() == Some(path));
    let mut kept = entries(draft);
    kept.retain(|(path, _)| !is_declared(path));
    draft.set_flag(flag, None)?;
    let declared = settings.iter().filter_map(|setting| match setting {
        Setting::Config { path, value } if path.starts_with(&map) && !value.is_null() => {
            Some((path.clone(), value.clone()))
        }
        _ => None,
    });
    kept.extend(declared);
    write(draft, &kept, settings)?;
    let uncovered = entries(draft).into_iter().map(|(path, _)| path).filter(|path| kept.iter().all(|it| it.0 != *path));
    unset(draft, &uncovered.collect::<Vec<_>>(), settings)
}

/// Built-in flags would beat a file, and a kubelet that is embedded or contained may not see a new one.
/// Nor does an edit last in a config file that the node writes anew.
fn prefers_flags(draft: &Draft) -> bool {
    let Effective { launch, main, config_dir, .. } = &draft.effective;
    let is_enclosed = launch.embedding.is_some() || launch.container.is_some();
    let has_no_place = match main {
        None => is_enclosed,
        Some(main) => draft.files.is_closed(&main.path) && !may_gain_drop_ins(draft),
    };
    launch.built_in().is_some() || has_no_place && config_dir.is_none()
}

/// Whether the kubelet can be given a `--config-dir`. On Windows a new flag means an edit to the service itself, which
/// is the larger change.
fn may_gain_drop_ins(draft: &Draft) -> bool {
    let Effective { launch, main: Some(main), .. } = &draft.effective else { return false };
    launch.os == Os::Linux
        && launch.container.is_none()
        && (launch.embedding.is_none() || draft.files.is_closed(&main.path))
        && draft.version.is_some_and(|version| version.minor >= CONFIG_DIR_SINCE)
        && main.path != files::join(launch.os.own_directory(), OWN_MAIN)
        && defaults::lost_to_config_dir(&main.settings).is_none()
}

/// Does nothing for a value that this kubelet has no flag for.
fn place_in_flag(draft: &mut Draft, leaves: &[Leaf]) -> Result<()> {
    let [(path, value), ..] = leaves else { return Ok(()) };
    let Some(field @ Field { flag: Some(flag), .. }) = fields::containing(path) else { return Ok(()) };
    if draft.version.zip(FLAGS.row(flag)).is_some_and(|(version, row)| row.is_absent_in(version.minor)) {
        return Ok(());
    }
    let text = match (field.kind, value) {
        (Kind::List | Kind::ListMap, _) | (_, Value::Null) => return Ok(()),
        // The flag takes the place of the whole map, where a drop-in leaves the site its own entries.
        (Kind::TextMap | Kind::BoolMap, _) if draft.effective.managed.is_some() => return Ok(()),
        (Kind::TextMap | Kind::BoolMap, _) => {
            let (map, is_first, ours) = (field.path(), !draft.has_flag(flag), BTreeMap::from_iter(pairs(leaves)));
            let others = draft.effective.within(&map).filter(|(key, _)| is_first && !ours.contains_key(key));
            flags::encode_map(field, others.map(|(key, leaf)| (key, &leaf.value)).chain(pairs(leaves)))
        }
        (_, Value::Array(items)) => {
            items.iter().map(|item| flags::encode_scalar(field, item)).collect::<Vec<_>>().join(",")
        }
        _ => flags::encode_scalar(field, value),
    };
    draft.append_flag(flag, &text)
}

fn overridden_whole(draft: &Draft, path: &[String], flag: &str) -> Error {
    let source = draft.effective.flag_source(flag);
    Error::Refused(format!("{}: --{flag} in {source} overrides it; add {flag} to removeArgs", config_name(path)))
}

/// Takes keys out of every flag and file that sets them.
fn unset(draft: &mut Draft, paths: &[Path], settings: &[Setting]) -> Result<()> {
    if paths.is_empty() {
        return Ok(());
    }
    let mut by_field: BTreeMap<&str, (&Field, BTreeSet<&Path>)> = BTreeMap::new();
    for path in paths {
        for field in fields::overlapping(path) {
            by_field.entry(field.name).or_insert((field, BTreeSet::new())).1.insert(path);
        }
    }
    for (field, paths) in by_field.into_values() {
        unset_in_flag(draft, field, &paths)?;
    }
    let mut masked = Vec::new();
    for file in draft.effective.config_files().cloned().collect::<Vec<_>>() {
        let set_here = paths.iter().filter(|path| values::get(&file.settings, path).is_some());
        let has_drop_ins = draft.effective.config_dir.is_some() || may_gain_drop_ins(draft);
        match draft.files.is_closed(&file.path) && has_drop_ins {
            true => masked.extend(set_here.map(|path| (path.clone(), Value::Null))),
            false => edit_in_place(draft, &file.path, &set_here.map(|path| (path.clone(), None)).collect::<Vec<_>>())?,
        }
    }
    // A drop-in is a merge patch, in which a null takes a key out.
    if !masked.is_empty() {
        write(draft, &masked, settings)?;
    }
    draft.read_config_back()
}

fn unset_in_flag(draft: &mut Draft, field: &Field, paths: &BTreeSet<&Path>) -> Result<()> {
    let in_use = field.flag.and_then(|flag| Some((flag, draft.effective.command_line.value(flag)?)));
    let (Some((flag, text)), Some(first)) = (in_use, paths.first()) else { return Ok(()) };
    if first.len() <= field.path().len() {
        return draft.set_flag(flag, None);
    }
    if field.kind == Kind::ListMap {
        return Err(overridden_whole(draft, first, flag));
    }
    let entries = flags::decode(field, &text).unwrap_or_default();
    let rest = flags::encode_map(field, pairs(&entries).filter(|(at, _)| !paths.contains(at)));
    // Other than for gates, even an empty flag hides the files' entries, and must go on doing so.
    draft.set_flag(flag, Some(rest.as_str()).filter(|rest| !rest.is_empty() || field.name != GATES))
}

fn edit_in_place(draft: &mut Draft, file: &str, changes: &[(Path, Option<Value>)]) -> Result<()> {
    let [(first, _), ..] = changes else { return Ok(()) };
    let own_main = files::join(draft.files.os().own_directory(), OWN_MAIN);
    let copy = rewritten::lasting_copy(draft, file, &own_main).map_err(|fault| fault.about(config_name(first)))?;
    let file = copy.as_deref().unwrap_or(file);
    if !files::may_edit(&draft.files, file)? {
        let hint = if draft.version.is_none() { ", or pass --kubelet-version if it is 1.30 or later" } else { "" };
        refuse!(
            "{}: needs an edit to {file}, in a directory that nodeconfig never edits; point the kubelet at a copy \
             under /etc{hint}",
            config_name(first)
        );
    }
    let text = draft.files.read_text(file)?.unwrap_or_default();
    draft.files.write(file, config_edit::edit_all(file, &text, changes)?)
}

fn set_in_place(draft: &mut Draft, file: &str, leaves: &[Leaf]) -> Result<()> {
    edit_in_place(
        draft,
        file,
        &pairs(leaves).map(|(path, value)| (path.clone(), Some(value.clone()))).collect::<Vec<_>>(),
    )
}

/// Writes each leaf into our `own` drop-in, or into the one that is loaded later and would win.
fn write_drop_ins(draft: &mut Draft, own: &str, leaves: &[Leaf]) -> Result<()> {
    let Effective { drop_ins: loaded, copies, config, .. } = &draft.effective;
    let is_later = |file: &&String| {
        let stands_for_a_copy = copies.values().any(|source| source == *file);
        !stands_for_a_copy && loaded.iter().any(|it| it.path == **file) && drop_ins::order(file, own).is_gt()
    };
    let mut by_file: BTreeMap<Option<String>, Vec<Leaf>> = BTreeMap::new();
    for leaf in leaves {
        let winner = config.get(&leaf.0).and_then(|set| set.source.file.as_ref()).filter(is_later);
        by_file.entry(winner.cloned()).or_default().push(leaf.clone());
    }
    by_file.into_iter().try_for_each(|(file, leaves)| match file {
        Some(file) => set_in_place(draft, &file, &leaves),
        None => write_own(draft, own, &leaves),
    })
}

/// Writes the leaves into a file of our own if the kubelet can be made to read one.
fn write(draft: &mut Draft, leaves: &[Leaf], settings: &[Setting]) -> Result<()> {
    let effective = draft.effective.clone();
    let (launch, os) = (&effective.launch, effective.launch.os);
    let [own_directory, own_main] = [OWN_DIRECTORY, OWN_MAIN].map(|name| files::join(os.own_directory(), name));
    let is_declared = |flag: &str| settings.iter().flat_map(Setting::flags).any(|(name, _)| name == flag);
    match (&effective.main, effective.drop_in_directory().map(|directory| files::join(directory, OWN_DROP_IN))) {
        (_, Some(own)) if effective.managed.is_some() || files::may_edit(&draft.files, &own)? => {
            write_drop_ins(draft, &own, leaves)?;
        }
        (_, None) if may_gain_drop_ins(draft) && !is_declared("config-dir") => {
            let directory = rewritten::drop_in_directory(draft)?.unwrap_or(own_directory);
            write_own(draft, &files::join(&directory, OWN_DROP_IN), leaves)?;
            draft.set_flag("config-dir", Some(&directory))?;
        }
        (Some(main), _) if main.path == own_main => write_own(draft, &own_main, leaves)?,
        (Some(main), _) => set_in_place(draft, &main.path, leaves)?,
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

fn write_own(draft: &mut Draft, file: &str, leaves: &[Leaf]) -> Result<()> {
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

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use crate::plan::kubelet::tests::Tree;
    use crate::testing::settings;

    const CONFIG: &str = "/var/lib/kubelet/config.yaml";
    const MERGE: &str = "config: {mergeDefaultEvictionSettings: true}";

    fn with_one_threshold(more: &str) -> Tree {
        let node = Tree::new("kubeadm", "1.33");
        node.disk.set(CONFIG, &format!("{}evictionHard: {{memory.available: 1Gi}}\n{more}", node.disk.text(CONFIG)));
        node
    }

    #[test]
    fn merging_the_default_thresholds_is_turned_on_and_off_in_the_main_config() {
        let mut node = with_one_threshold("");
        assert_eq!(Vec::from_iter(node.apply(MERGE).writes.keys()), [CONFIG]);
        assert_eq!(node.value(&["evictionHard", "nodefs.available"]), "10%");

        let mut node = with_one_threshold("mergeDefaultEvictionSettings: true\n");
        node.apply("config: {mergeDefaultEvictionSettings: false}");
        assert_eq!(node.value(&["evictionHard", "nodefs.available"]), Value::Null);
    }

    #[test]
    fn merging_the_default_thresholds_is_refused_where_it_would_do_nothing() {
        let overridden = with_one_threshold("");
        overridden.disk.set("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=--eviction-hard=pid.available<1%\n");
        for (mut node, step) in [
            (overridden, "add eviction-hard to removeArgs"),
            (Tree::new("yaml-list", "1.33"), "declare each threshold"),
        ] {
            let refusal = node.try_apply(&settings(MERGE)).unwrap_err().to_string();
            assert!(refusal.starts_with("config.mergeDefaultEvictionSettings") && refusal.contains(step), "{refusal}");
        }
    }

    #[test]
    fn the_many_entries_of_a_map_share_one_flag() {
        let mut node = Tree::new("yaml-list", "1.31");
        let entries: Vec<String> = (0..40).map(|number| format!("o{number}: a")).collect();
        node.apply(&format!("config: {{cpuManagerPolicyOptions: {{{}}}}}", entries.join(", ")));
        assert_eq!(node.effective().unwrap().command_line.named("cpu-manager-policy-options").count(), 1);
    }
}

//! Mounts and paths as units that the kubelet's unit wants and never requires, so that the kubelet starts
//! after them whatever becomes of them.

use super::edit::append_own;
use super::service::find_unit;
use super::supervisor::UNITS;
use super::{unit_file, words};
use crate::error::{Result, refuse};
use crate::files::{self, Files, Overlay};
use crate::kubelet::container::{HostStep, Mount};
use crate::kubelet::launch::OWN_FILE_HEADER;

const DROP_IN: &str = "zz-nodeconfig-mounts.conf";
const CREATE: &str = "nodeconfig-create-";
const STAND_IN: &str = "nodeconfig-standin-";
/// A file's name has 255 bytes, and an atomic write adds to it.
const MAX_NAME: usize = 230;

/// As `systemd-escape --path` gives it.
fn escape(path: &str) -> String {
    let escape = |(index, byte): (usize, u8)| match byte {
        b'/' => "-".to_owned(),
        _ if byte.is_ascii_alphanumeric() || b":_".contains(&byte) || byte == b'.' && index > 0 => {
            char::from(byte).into()
        }
        _ => format!("\\x{byte:02x}"),
    };
    path.trim_matches('/').bytes().enumerate().map(escape).collect()
}

/// The mounts that `path` may lie on. systemd ignores those that do not exist.
fn mounts_for(path: &str) -> String {
    let above = std::iter::successors(Some(path), |path| Some(files::parent(path))).take_while(|path| *path != "/");
    let names = above.map(|path| format!("{}.mount", escape(path)));
    names.filter(|name| name.len() <= MAX_NAME).collect::<Vec<_>>().join(" ")
}

fn literal(path: &str) -> String {
    path.replace('%', "%%")
}

pub fn step_of(path: &str) -> Option<Option<String>> {
    let name = files::beneath(UNITS, path)?;
    let is_unit = name.ends_with(".mount") || name.starts_with(CREATE) || name.starts_with(STAND_IN);
    (is_unit || files::file_name(name) == DROP_IN).then(|| is_unit.then(|| name.to_owned()))
}

pub fn prepare(files: &mut Overlay, service: &str, step: &HostStep) -> Result<Option<String>> {
    let create = |path: &str| format!("{CREATE}{}.service", escape(path));
    let (name, text) = match step {
        HostStep::Wait(path) => (mounts_for(path), None),
        HostStep::Bind(mount) => {
            let (name, source) =
                (format!("{}.mount", escape(&mount.target)), mount.source.as_deref().unwrap_or_default());
            let is_new = name.len() > MAX_NAME || !is_declared(files, &name, source, &mount.target)?;
            (name, is_new.then(|| bind(mount, source, &create(source))))
        }
        HostStep::CreateDirectory(path) => (create(path), Some(maker(path, &requires(path), &[("mkdir -p", path)]))),
        HostStep::CreateFile(path) => {
            (create(path), Some(maker(path, &requires(path), &[("mkdir -p", files::parent(path)), ("touch", path)])))
        }
        HostStep::StandIn(path) => {
            let order = format!("After={} {}", create(path), mounts_for(path));
            (format!("{STAND_IN}{}.service", escape(path)), Some(maker(path, &order, &[("mkdir -p -m 0", path)])))
        }
    };
    if text.is_some() && name.len() > MAX_NAME {
        refuse!("the path is too long for the name of a systemd unit; choose a shorter one");
    }
    if !name.is_empty() {
        append_own(files, &format!("{UNITS}/{service}.d/{DROP_IN}"), "[Unit]", &format!("Wants={name}\nAfter={name}"))?;
    }
    let Some(text) = text else { return Ok(None) };
    files.write(&format!("{UNITS}/{name}"), format!("{OWN_FILE_HEADER}{text}"))?;
    Ok(Some(name))
}

/// Whether the node declares this mount itself.
fn is_declared(files: &dyn Files, name: &str, source: &str, target: &str) -> Result<bool> {
    let table = super::conf_files::text_of(files, "/etc/fstab")?;
    let in_table = table.lines().find_map(|line| {
        let mut fields = line.split_whitespace().map(|field| field.replace("\\040", " "));
        let (what, place) = fields.next().zip(fields.next())?;
        (!what.starts_with('#') && files::clean(&place) == target).then(|| ("/etc/fstab".to_owned(), what))
    });
    let (path, what) = match find_unit(files, name)? {
        Some((_, path)) if in_table.is_none() => {
            let directives = unit_file::parse(&path, &files.read_text(&path)?.unwrap_or_default())?;
            let what = directives.into_iter().rfind(|directive| directive.key == "What");
            (path, what.map(|directive| directive.value.replace("%%", "%")).unwrap_or_default())
        }
        _ => match in_table {
            Some(found) => found,
            None => return Ok(false),
        },
    };
    if files::clean(&what) != source {
        refuse!("{path} mounts something else at {target}; remove that, or choose another kubeletPath");
    }
    Ok(true)
}

/// systemd makes the mount point, and orders a bind after its source's file system. By default it would also come
/// before the local file systems, which for a source on the network is a cycle.
fn bind(mount: &Mount, source: &str, creator: &str) -> String {
    let (source, target) = (literal(source), literal(&mount.target));
    format!(
        "[Unit]
Description={source} at {target}, for the kubelet
DefaultDependencies=no
Wants={creator}
After={creator} systemd-remount-fs.service
Before=umount.target
Conflicts=umount.target
ConditionPathExists={source}

[Mount]
What={source}
Where={target}
Type=none
Options=bind,{},{}
LazyUnmount=yes
",
        mount.access(),
        mount.sharing.option()
    )
}

fn requires(path: &str) -> String {
    format!("RequiresMountsFor={}", words::for_command(path, false))
}

fn maker(path: &str, order: &str, commands: &[(&str, &str)]) -> String {
    let line = |(program, path): &(&str, &str)| {
        format!("ExecStart=/usr/bin/env {program} {}\n", words::for_command(path, true))
    };
    let (path, lines) = (literal(path), commands.iter().map(line).collect::<String>());
    format!(
        "[Unit]
Description=Create {path} for the kubelet
DefaultDependencies=no
After=systemd-remount-fs.service
{order}
ConditionPathExists=!{path}
StartLimitIntervalSec=0

[Service]
Type=oneshot
TimeoutStartSec=90
{lines}"
    )
}

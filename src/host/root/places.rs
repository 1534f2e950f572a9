//! Where a live Linux node lets programs be written and run.

use rustix::fs::{PROC_SUPER_MAGIC, StatVfsMountFlags as Flags, statfs, statvfs};

use super::Root;
use crate::error::{Result, refusal};
use crate::files::{self, Files};

/// The first that will do holds nodeconfig's programs. Container-Optimized OS allows them only in the third. The
/// last is often in memory.
pub const HOMES: [&str; 4] =
    ["/opt/nodeconfig", "/var/lib/nodeconfig-guard", "/var/lib/google/nodeconfig", "/etc/nodeconfig"];

impl Root {
    /// Those of the mount that `path` is on, or would be on.
    fn mount_flags(&self, path: &str) -> Option<Flags> {
        self.locate(path).ok()?.ancestors().find_map(|place| statvfs(place).ok()).map(|mount| mount.f_flag)
    }

    pub fn home(&self) -> Result<&'static str> {
        first_home(|path| self.mount_flags(path))
    }

    /// A path in our own directory, if this node could not write and run a download at `program`.
    pub(super) fn other_place_for(&self, program: &str) -> Result<Option<String>> {
        // A tree's mounts are not those of the node that it will become.
        if !statfs(self.place("/proc")).is_ok_and(|it| it.f_type == PROC_SUPER_MAGIC) {
            return Ok(None);
        }
        other_place(program, self.changed_at(program).is_some(), |path| self.mount_flags(path))
    }
}

fn first_home(flags: impl Fn(&str) -> Option<Flags>) -> Result<&'static str> {
    let will_do = |home: &&str| flags(home).is_some_and(|it| !it.intersects(Flags::NOEXEC | Flags::RDONLY));
    HOMES.into_iter().find(will_do).ok_or_else(|| {
        refusal!("/opt, /var/lib and /etc are all read-only or noexec, so no program can go there; allow that in one")
    })
}

fn other_place(program: &str, exists: bool, flags: impl Fn(&str) -> Option<Flags>) -> Result<Option<String>> {
    let hindrances = if exists { Flags::NOEXEC } else { Flags::NOEXEC | Flags::RDONLY };
    Ok(match flags(program).is_some_and(|it| it.intersects(hindrances)) {
        true => Some(format!("{}/programs{}", first_home(flags)?, files::clean(program))),
        false => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const OPEN: Flags = Flags::empty();
    const FLATCAR: [(&str, Flags); 2] = [("/usr", Flags::RDONLY), ("/", OPEN)];
    const COS: [(&str, Flags); 4] =
        [("/var/lib/google", OPEN), ("/var", Flags::NOEXEC), ("/etc", OPEN), ("/", Flags::RDONLY)];

    fn mounted(mounts: &[(&str, Flags)]) -> impl Fn(&str) -> Option<Flags> {
        |path| mounts.iter().find(|(mount, _)| files::is_within(mount, path)).map(|(_, flags)| *flags)
    }

    #[test]
    fn programs_go_where_they_can_run_and_onto_a_disk_before_into_etc() {
        assert_eq!(first_home(mounted(&FLATCAR)), Ok("/opt/nodeconfig"));
        assert_eq!(first_home(mounted(&[("/opt", Flags::NOEXEC), ("/", OPEN)])), Ok("/var/lib/nodeconfig-guard"));
        assert_eq!(first_home(mounted(&COS)), Ok("/var/lib/google/nodeconfig"));
        assert_eq!(first_home(mounted(&COS[1..])), Ok("/etc/nodeconfig"));
        assert!(first_home(mounted(&COS[3..])).unwrap_err().to_string().contains("read-only or noexec"));
    }

    #[test]
    fn a_download_moves_only_where_it_could_not_be_written_or_run() {
        assert_eq!(other_place("/opt/a", false, mounted(&FLATCAR)), Ok(None));
        assert_eq!(other_place("/opt/a", true, mounted(&COS)), Ok(None));
        for (path, exists, moved) in [("/opt/a", false, "opt/a"), ("/var/a", true, "var/a"), ("/../../a", false, "a")] {
            let found = other_place(path, exists, mounted(&COS)).unwrap().unwrap();
            assert_eq!(found, format!("/var/lib/google/nodeconfig/programs/{moved}"));
        }
    }
}

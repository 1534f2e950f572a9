//! Files in the making, always beside what the kubelet would make of them, and the edits to flags.

use crate::error::{Result, refusal};
use crate::files::Overlay;
use crate::kubelet::effective::Effective;
use crate::kubelet::flags::{self, CommandLine};
use crate::kubelet::launch::Launch;
use crate::kubelet::version::KubeletVersion;
use crate::launch::{Launcher, Supervisor};
use crate::plan::mounts::Layout;

pub struct Draft<'a> {
    pub files: Overlay<'a>,
    pub version: Option<&'a KubeletVersion>,
    pub effective: Effective,
    launcher: &'a dyn Launcher,
}

fn launch(launcher: &dyn Launcher, files: &Overlay) -> Result<Launch> {
    launcher.observe(files)?.ok_or_else(|| refusal!("found no {}; check the node", launcher.looks_for()))
}

impl<'a> Draft<'a> {
    /// `known` is what the files give, if that has been worked out.
    pub fn new(
        mut files: Overlay<'a>,
        launcher: &'a dyn Launcher,
        version: Option<&'a KubeletVersion>,
        known: Option<&Effective>,
    ) -> Result<Self> {
        let effective = match known {
            Some(effective) => effective.clone(),
            None => Effective::read(&files, launch(launcher, &files)?, version)?,
        };
        files.close(effective.launch.rewritten.iter().flat_map(|rewritten| &rewritten.paths));
        Ok(Self { files, version, effective, launcher })
    }

    /// For after an edit to a config file, which leaves the launch as it is.
    pub fn read_config_back(&mut self) -> Result<()> {
        self.effective = Effective::read(&self.files, self.effective.launch.clone(), self.version)?;
        Ok(())
    }

    fn read_back(&mut self) -> Result<()> {
        self.effective = Effective::read(&self.files, launch(self.launcher, &self.files)?, self.version)?;
        Ok(())
    }

    /// Returns the units of ours, each after the name of its setting.
    pub fn lay_out(&mut self, layout: &Layout, supervisor: &dyn Supervisor) -> Result<Vec<(String, String)>> {
        let mut units = Vec::new();
        for (name, step) in &layout.steps {
            let unit = supervisor.prepare(&mut self.files, &self.effective.launch.service, step);
            units.extend(unit.map_err(|fault| refusal!("{name}: {fault}"))?.map(|unit| (name.clone(), unit)));
        }
        for (name, mount) in &layout.inside {
            self.launcher.mount(&mut self.files, mount).map_err(|fault| refusal!("{name}: {fault}"))?;
            self.read_back()?;
        }
        Ok(units)
    }

    pub fn has_flag(&self, name: &str) -> bool {
        self.effective.command_line.named(name).next().is_some()
    }

    /// Gives the flag this whole value, or with `None` removes it everywhere.
    pub fn set_flag(&mut self, name: &str, value: Option<&str>) -> Result<()> {
        let value = value.or(self.effective.launch.assumes(name).then_some(""));
        if self.effective.command_line.has(name, value) {
            return Ok(());
        }
        if value.is_none() || flags::accumulates(name) {
            let words: Vec<usize> =
                self.effective.command_line.named(name).flat_map(|flag| flag.words.clone()).collect();
            self.launcher.remove_all(&mut self.files, &words)?;
        }
        match value {
            Some(value) => self.append_flag(name, value),
            None => self.read_back(),
        }
    }

    /// Adds the flag after its last use, where it wins or adds to the earlier ones.
    pub fn append_flag(&mut self, name: &str, value: &str) -> Result<()> {
        let line = CommandLine::parse(&launch(self.launcher, &self.files)?.argv);
        let last = line.named(name).next_back().map(|flag| flag.words.clone());
        let not_before = last.as_ref().map_or(0, |words| words.end);
        let supersedes = last.filter(|_| !flags::accumulates(name));
        self.launcher.add(&mut self.files, &format!("--{name}={value}"), not_before, supersedes)?;
        self.read_back()
    }
}

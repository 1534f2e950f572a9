//! Finds the settings that decide the same thing as another one, without a look at each of them.

use std::collections::BTreeMap;

use super::settings::Setting;
use super::values::Path;

/// Each setting carries a `T`, such as who declared it.
pub struct SettingIndex<'a, T = ()> {
    all: Vec<(&'a Setting, T)>,
    /// Places in `all`, by the part of the config that they decide.
    by_path: BTreeMap<Path, Vec<usize>>,
    /// The same for flags by their names, and for services and paths by the setting's.
    by_name: BTreeMap<String, Vec<usize>>,
}

fn names(setting: &Setting) -> Vec<String> {
    match setting.is_the_kubelets() {
        false => vec![setting.name()],
        true => setting.subject().flags().into_iter().map(|(flag, _)| flag.to_owned()).collect(),
    }
}

impl<T> Default for SettingIndex<'_, T> {
    fn default() -> Self {
        Self { all: Vec::new(), by_path: BTreeMap::new(), by_name: BTreeMap::new() }
    }
}

impl<'a> SettingIndex<'a> {
    pub fn of(settings: impl IntoIterator<Item = &'a Setting>) -> Self {
        let mut this = Self::default();
        settings.into_iter().for_each(|setting| this.push(setting, ()));
        this
    }
}

impl<'a, T> SettingIndex<'a, T> {
    pub fn push(&mut self, setting: &'a Setting, label: T) {
        if let Some(path) = setting.subject().config_path() {
            self.by_path.entry(path).or_default().push(self.all.len());
        }
        for name in names(setting) {
            self.by_name.entry(name).or_default().push(self.all.len());
        }
        self.all.push((setting, label));
    }

    /// Those that `Setting::overlaps` holds for, in the order that they were added.
    pub fn overlapping(&self, setting: &Setting) -> Vec<&(&'a Setting, T)> {
        let mut places: Vec<usize> =
            names(setting).iter().filter_map(|name| self.by_name.get(name)).flatten().copied().collect();
        if let Some(path) = setting.subject().config_path() {
            let above = (0..path.len()).filter_map(|length| self.by_path.get(path.get(..length)?));
            let within = self.by_path.range(path.clone()..).take_while(|(other, _)| other.starts_with(&path));
            places.extend(above.chain(within.map(|(_, places)| places)).flatten());
        }
        places.sort_unstable();
        places.dedup();
        places.into_iter().filter_map(|place| self.all.get(place)).filter(|(it, _)| it.overlaps(setting)).collect()
    }

    pub fn overlaps(&self, setting: &Setting) -> bool {
        !self.overlapping(setting).is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::settings;

    #[test]
    fn it_finds_what_a_look_at_each_setting_finds() {
        let all = [
            "{cloudProvider: {mode: External}, args: {max-pods: '1', eviction-hard: 'a<1', cloud-config: /a}}",
            "{removeArgs: [max-pods], config: {maxPods: 2, evictionHard: {a: '1', b: '2'}, logging: {verbosity: 1}}}",
            "{args: {v: '1'}, config: {evictionHard: null, logging: null}, devicePlugins: {exposeSocket: true}}",
            "{computed: {args: {max-pods: '1'}, config: {evictionHard: {a: '1'}}}, files: [{path: /a, content: a}]}",
            "{services: [{name: v, command: [/v]}], bindMounts: [{hostPath: /a}], hostPaths: [{path: /a, type: File}]}",
        ]
        .map(settings)
        .concat();
        let index = SettingIndex::of(&all);
        for setting in &all {
            let found: Vec<&Setting> = index.overlapping(setting).into_iter().map(|(it, ())| *it).collect();
            assert_eq!(found, Vec::from_iter(all.iter().filter(|it| it.overlaps(setting))), "{}", setting.name());
        }
    }
}

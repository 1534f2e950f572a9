//! Brings the flags that we changed to what they must be, through the launcher that changed them. An undo leaves
//! no file of ours behind, so the launcher may touch only files that it has edited before.

use std::collections::BTreeSet;

use super::flag::{self, Entry, Shape, Wanted};
use super::items::{self, Counts};
use super::observe;
use crate::error::{Result, refuse};
use crate::files::{Files, Overlay};
use crate::kubelet::flags::{self, CommandLine, Flag};
use crate::kubelet::launch::Launch;
use crate::launch::Launcher;

pub struct Editor<'a> {
    pub launcher: &'a dyn Launcher,
    /// The files that may be edited, the likeliest first.
    pub open: &'a [String],
    pub original: &'a dyn Files,
}

/// How much of a flag is written anew. The least that works is taken.
#[derive(Clone, Copy, PartialEq)]
enum Reach {
    OurEntries,
    /// Also an original that has come back and would beat somebody's newer value.
    AllSurplus,
    WholeFlag,
}

impl Editor<'_> {
    /// Returns the launch as it is read back, or what stands in the way.
    pub fn undo(&self, draft: &mut Overlay, flags: &[Wanted], now: &Launch) -> Result<Launch, String> {
        let text = |path: &String| Some(String::from_utf8_lossy(&self.original.read(path).ok()??).into_owned());
        let original = self.open.iter().filter_map(text).collect::<Vec<_>>().join("\n");
        let read = |draft: &Overlay| {
            let launch = observe(self.launcher, draft).map_err(|fault| format!("undoing that gives: {fault}"))?;
            Ok::<_, String>((CommandLine::parse(&launch.argv), launch))
        };
        let (mut line, mut launch) = read(draft)?;
        let mut waived = BTreeSet::new();
        for flag in flags {
            if flag.is_on(&line, &original) {
                continue;
            }
            let attempt = |reach| {
                let mut trial = draft.clone();
                self.rewrite(&mut trial, flag, reach).ok()?;
                flag.is_on(&self.line(&trial).ok()?, &original).then_some(trial)
            };
            if let Some(undone) = [Reach::OurEntries, Reach::AllSurplus, Reach::WholeFlag].into_iter().find_map(attempt)
            {
                *draft = self.respelled(draft, &undone, flag, &original).unwrap_or(undone);
                (line, launch) = read(draft)?;
            } else if flag.is_homeless && flag.ours.is_empty() {
                waived.insert(flag.name.as_str());
            }
        }

        if let Some(flag) = flags.iter().find(|flag| !flag.is_on(&line, &original) && !waived.contains(&*flag.name)) {
            return Err(format!("no edit there undoes --{}; give that flag the value that it should have", flag.name));
        }
        let was = CommandLine::parse(&now.argv);
        let ours: BTreeSet<&str> = flags.iter().map(|flag| flag.name.as_str()).collect();
        let (old, new) = (flag::uses(&was), flag::uses(&line));
        let values = |uses: Option<&Vec<&Flag>>| Vec::from_iter(uses.into_iter().flatten().map(|it| it.value.clone()));
        let has_changed = |name: &&&str| !ours.contains(**name) && values(old.get(**name)) != values(new.get(**name));
        match old.keys().chain(new.keys()).find(has_changed) {
            Some(name) => Err(format!("undoing that would change --{name} too; move that flag to another line")),
            None if !line.strays.is_empty() => {
                Err("the kubelet would get a word that is not a flag; quote a value that has a space".to_owned())
            }
            None => Ok(launch),
        }
    }

    fn line(&self, files: &Overlay) -> Result<CommandLine> {
        Ok(CommandLine::parse(&observe(self.launcher, files)?.argv))
    }

    fn rewrite(&self, files: &mut Overlay, flag: &Wanted, reach: Reach) -> Result<()> {
        let launch = observe(self.launcher, files)?;
        let line = CommandLine::parse(&launch.argv);
        let all: Vec<&Flag> = line.named(&flag.name).collect();
        let file_of = |it: &Flag| launch.argv.get(it.words.start).and_then(|arg| arg.source.file.clone());
        let mut doomed = if reach == Reach::WholeFlag { all.clone() } else { Vec::new() };
        let mut changed = Vec::new();
        if reach != Reach::WholeFlag {
            let is_open = |it: &Flag| {
                file_of(it).and_then(|file| files.resolve(&file).ok()).is_some_and(|file| self.open.contains(&file))
            };
            for (old, entries) in revised(flag, flag.live(&all), reach, is_open) {
                if entries.is_empty() { doomed.push(old) } else { changed.push((old, entries)) }
            }
        }
        // From the last word to the first, so that the earlier ones keep their positions.
        let mut gone: Vec<usize> = doomed.iter().flat_map(|it| it.words.clone()).collect();
        gone.sort_unstable();
        changed.sort_by_key(|(old, _)| old.words.start);
        for (old, entries) in changed.into_iter().rev() {
            self.remove(files, &gone.split_off(gone.partition_point(|index| *index < old.words.start)))?;
            self.replace(files, old, &entries.join(flag.separator()), file_of(old))?;
        }
        self.remove(files, &gone)?;

        let line = self.line(files)?;
        let found = flag.entries_in(&line);
        let there: BTreeSet<&Entry> = flag.in_effect(&found).into_iter().collect();
        let mut needed: BTreeSet<&Entry> =
            flag.in_effect(&flag.entries).into_iter().filter(|it| !there.contains(it)).collect();
        let lacking: Vec<&str> = flag.entries.iter().filter(|entry| needed.remove(entry)).map(String::as_str).collect();
        if lacking.is_empty() {
            return Ok(());
        }
        let last = line.named(&flag.name).next_back().filter(|_| reach != Reach::OurEntries);
        self.add(
            files,
            &flag.name,
            &lacking.join(flag.separator()),
            last.map_or(0, |it| it.words.end),
            flag.home.clone(),
        )
    }

    fn remove(&self, files: &mut Overlay, words: &[usize]) -> Result<()> {
        if words.is_empty() {
            Ok(())
        } else {
            files.confined(self.open, |files| self.launcher.remove_all(files, words))
        }
    }

    /// Into the `home` file if that will take it.
    fn add(&self, files: &mut Overlay, name: &str, value: &str, not_before: usize, home: Option<String>) -> Result<()> {
        let home = home.map(|home| files.resolve(&home)).transpose()?.filter(|home| self.open.contains(home));
        let word = format!("--{name}={value}");
        for file in home.iter().chain(self.open) {
            let add = |files: &mut Overlay| self.launcher.add(files, &word, not_before, None);
            if files.confined(std::slice::from_ref(file), add).is_ok() {
                return Ok(());
            }
        }
        refuse!("--{name}: no file that nodeconfig has edited can take it")
    }

    /// Where it stands, if the launcher can do that.
    fn replace(&self, files: &mut Overlay, old: &Flag, value: &str, file: Option<String>) -> Result<()> {
        let word = format!("--{}={value}", old.name);
        let mut wanted = observe(self.launcher, files)?.words();
        wanted.splice(old.words.clone(), [word.clone()]);
        let mut trial = files.clone();
        let in_place = |files: &mut Overlay| self.launcher.add(files, &word, usize::MAX, Some(old.words.clone()));
        if trial.confined(self.open, in_place).is_ok() && observe(self.launcher, &trial)?.words() == wanted {
            *files = trial;
            return Ok(());
        }
        self.remove(files, &Vec::from_iter(old.words.clone()))?;
        self.add(files, &old.name, value, if flags::accumulates(&old.name) { 0 } else { old.words.start }, file)
    }

    /// A launcher writes values out. An original that named a variable names it again, or that value would be frozen.
    fn respelled<'a>(
        &self,
        draft: &Overlay,
        undone: &Overlay<'a>,
        flag: &Wanted,
        original: &str,
    ) -> Option<Overlay<'a>> {
        let line = self.line(undone).ok()?;
        let word = format!("--{}={}", flag.name, line.named(&flag.name).next_back()?.value);
        let holds_it =
            |files: &Overlay, path: &str| files.read_text(path).ok().flatten().filter(|text| text.contains(&word));
        let mut written = self.open.iter().filter(|path| holds_it(draft, path).is_none());
        let (path, text) = written.find_map(|path| Some((path, holds_it(undone, path)?)))?;
        let others = |line: &CommandLine| {
            let others = line.flags.iter().filter(|it| it.name != flag.name);
            (others.map(|it| (it.name.clone(), it.value.clone())).collect::<Vec<_>>(), line.strays.len())
        };
        flag.spellings(original).find_map(|spelling| {
            let mut trial = undone.clone();
            trial.write(path, text.replacen(&word, spelling, 1)).ok()?;
            let new = self.line(&trial).ok()?;
            (flag.is_on(&new, original) && others(&new) == others(&line)).then_some(trial)
        })
    }
}

/// The uses of the flag that hold an entry too many, each with the entries that it should hold.
fn revised<'a>(
    flag: &Wanted,
    uses: &[&'a Flag],
    reach: Reach,
    is_open: impl Fn(&Flag) -> bool,
) -> Vec<(&'a Flag, Vec<Entry>)> {
    let found: Vec<Entry> = uses.iter().flat_map(|it| flag.split(&it.value)).collect();
    let mut ours = Counts::of(&flag.ours);
    let surplus = items::beyond(&found, &flag.entries).into_iter();
    let mut surplus = Counts::of(surplus.filter(|entry| reach == Reach::AllSurplus || ours.take(entry)));
    let mut missing = items::beyond(&flag.entries, &found);
    let mut likeliest = uses.to_vec();
    likeliest.sort_by_cached_key(|it| std::cmp::Reverse((is_open(it), it.words.start)));
    let mut revised = Vec::new();
    for old in likeliest {
        let (mut entries, mut has_changed) = (Vec::new(), false);
        for entry in flag.split(&old.value) {
            if !surplus.take(&entry) {
                entries.push(entry);
                continue;
            }
            has_changed = true;
            // What ours had taken the place of goes back there. Of several single values, only the last counted.
            let originals = std::mem::take(&mut missing);
            let hidden = if flag.shape == Shape::Single { originals.len().saturating_sub(1) } else { 0 };
            entries.extend(originals.into_iter().skip(hidden).cloned());
        }
        if entries.len() > 1 {
            entries.retain(|entry| !entry.is_empty());
        }
        revised.extend(has_changed.then_some((old, entries)));
    }
    revised
}

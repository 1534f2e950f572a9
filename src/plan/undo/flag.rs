//! What each flag that we changed must be once that is undone. A flag that holds a map or a list is undone entry by
//! entry, so that somebody's own entries stay in it.

use std::collections::{BTreeMap, BTreeSet};

use super::items::{self, Counts};
use super::{Sides, document};
use crate::kubelet::effective::Effective;
use crate::kubelet::fields::{self, Kind};
use crate::kubelet::flags::{self, CommandLine, Flag};
use crate::kubelet::launch::Launch;
use crate::kubelet::settings::GATES;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// Each use is one entry, and the last wins.
    Single,
    /// The last entry of each key wins.
    Map,
    List,
}

/// A flag with an empty value has one empty entry.
pub type Entry = String;

#[derive(Clone)]
pub struct Wanted {
    pub name: String,
    pub shape: Shape,
    pub entries: Vec<Entry>,
    /// The entries of ours that are there now.
    pub ours: Vec<Entry>,
    /// The file that it stood in before.
    pub home: Option<String>,
    /// Whether somebody has taken away the variable or list that it stood in, so that it need not come back.
    pub is_homeless: bool,
    /// Whether nobody has touched it.
    is_untouched: bool,
}

/// Each flag's uses, in order.
pub fn uses(line: &CommandLine) -> BTreeMap<&str, Vec<&Flag>> {
    let mut uses: BTreeMap<&str, Vec<&Flag>> = BTreeMap::new();
    line.flags.iter().for_each(|flag| uses.entry(&flag.name).or_default().push(flag));
    uses
}

pub fn changed(launches: Sides<&Launch>, kubelets: Sides<Option<&Effective>>) -> Vec<Wanted> {
    let lines = launches.map(|launch| CommandLine::parse(&launch.argv));
    let all = lines.map(uses);
    let names: BTreeSet<&str> = all.before.keys().chain(all.after.keys()).copied().collect();
    let wanted = |name: &str| {
        let uses = all.map(|all| all.get(name).map_or(&[][..], Vec::as_slice));
        let texts = uses.map(|uses| uses.iter().map(|flag| flag.value.as_str()).collect::<Vec<_>>());
        (texts.before != texts.after && !launches.now.hides(name)).then(|| Wanted::new(name, uses, launches, kubelets))
    };
    names.into_iter().filter_map(wanted).collect()
}

fn shape(name: &str, uses: Sides<&[&Flag]>) -> Shape {
    match fields::by_flag(name).map(|field| field.kind) {
        _ if name == "node-labels" => Shape::Map,
        Some(Kind::TextMap | Kind::BoolMap) => Shape::Map,
        _ if flags::accumulates(name) => Shape::List,
        // Only the last use of this list counts, so it is one value until somebody has changed a part of ours.
        Some(Kind::List) => {
            let Sides { after, now, .. } = uses.map(|uses| uses.last().map_or("", |flag| &flag.value));
            let has_some_of_ours = after.split(',').any(|ours| !ours.is_empty() && now.split(',').any(|it| it == ours));
            if after != now && has_some_of_ours { Shape::List } else { Shape::Single }
        }
        _ => Shape::Single,
    }
}

impl Wanted {
    fn new(name: &str, uses: Sides<&[&Flag]>, launches: Sides<&Launch>, kubelets: Sides<Option<&Effective>>) -> Self {
        let home =
            uses.before.last().and_then(|flag| launches.before.argv.get(flag.words.start)).map(|arg| &arg.source);
        let from_home = |launch: &'_ Launch| -> Vec<String> {
            let is_there = |file, variable| home.is_some_and(|home| home.file == file && home.variable == variable);
            let there = launch.argv.iter().filter(|arg| is_there(arg.source.file.clone(), arg.source.variable.clone()));
            there.map(|arg| arg.text.clone()).collect()
        };
        let neighbours: BTreeSet<String> = from_home(launches.after).into_iter().collect();
        let was_a_place = !neighbours.is_empty() || home.is_some_and(|home| home.variable.is_some());
        let has_moved = launches.now.argv.iter().any(|arg| neighbours.contains(&arg.text));
        let mut this = Self {
            name: name.to_owned(),
            shape: shape(name, uses),
            entries: Vec::new(),
            ours: Vec::new(),
            home: home.and_then(|home| home.file.clone()),
            is_homeless: was_a_place && from_home(launches.now).is_empty() && !has_moved,
            is_untouched: false,
        };
        let mut lists = uses.map(|uses| this.entries_of(uses));
        let mut entries = this.undo(&lists);
        // Our flag hid what the files give for its field. It stays for somebody's entry, so it must carry those too.
        if lists.before.is_empty() && entries.iter().any(|entry| !entry.is_empty()) {
            lists.before = hidden_by(name, kubelets.before);
            entries = this.undo(&lists);
        }
        // We took the flag away, and somebody has set its field in a file since. Coming back, it would hide that.
        let is_overtaken = lists.after.is_empty() && lists.now.is_empty() && has_a_new_value(name, kubelets);
        if is_overtaken {
            let Sides { after, now, .. } = kubelets.map(|kubelet| hidden_by(name, *kubelet));
            entries = this.undo(&Sides { before: lists.before.clone(), after, now: now.clone() });
            if this.shape == Shape::Single || entries == now {
                entries.clear();
            }
        }
        this.ours = items::ours(lists.map(Vec::as_slice)).into_iter().cloned().collect();
        Self { entries, is_untouched: lists.now == lists.after && !is_overtaken, ..this }
    }

    fn undo(&self, lists: &Sides<Vec<Entry>>) -> Vec<Entry> {
        let lists = lists.map(Vec::as_slice);
        match self.shape {
            Shape::List if items::is_replaced(lists) => lists.now.to_vec(),
            _ => items::undo(lists, |entry| self.key(entry)),
        }
    }

    pub fn separator(&self) -> &'static str {
        if self.name == "reserved-memory" { ";" } else { "," }
    }

    pub fn key<'a>(&self, entry: &'a str) -> &'a str {
        match self.shape {
            Shape::Single => "",
            Shape::Map => entry.split(['=', '<']).next().unwrap_or_default().trim(),
            Shape::List => entry,
        }
    }

    pub fn split(&self, value: &str) -> Vec<Entry> {
        let parts = value.split(self.separator()).map(str::trim).filter(|part| !part.is_empty());
        match parts.map(str::to_owned).collect::<Vec<_>>() {
            entries if self.shape == Shape::Single || entries.is_empty() => vec![value.to_owned()],
            entries => entries,
        }
    }

    /// The uses that count.
    pub fn live<'a, T>(&self, uses: &'a [T]) -> &'a [T] {
        let only_the_last = self.shape == Shape::List && !flags::accumulates(&self.name);
        uses.get(if only_the_last { uses.len().saturating_sub(1) } else { 0 }..).unwrap_or_default()
    }

    fn entries_of(&self, uses: &[&Flag]) -> Vec<Entry> {
        self.live(uses).iter().flat_map(|flag| self.split(&flag.value)).collect()
    }

    pub fn entries_in(&self, line: &CommandLine) -> Vec<Entry> {
        self.entries_of(&line.named(&self.name).collect::<Vec<_>>())
    }

    /// The entries that the kubelet ends up with.
    pub fn in_effect<'a>(&self, entries: &'a [Entry]) -> Vec<&'a Entry> {
        let has_any = self.shape != Shape::Single && entries.iter().any(|entry| !entry.is_empty());
        let counted = entries.iter().filter(|entry| !has_any || !entry.is_empty());
        match self.shape {
            Shape::List => counted.collect(),
            _ => counted.map(|entry| (self.key(entry), entry)).collect::<BTreeMap<_, _>>().into_values().collect(),
        }
    }

    pub fn is_on(&self, line: &CommandLine, original: &str) -> bool {
        let found = self.entries_in(line);
        let mut ours = Counts::of(&self.ours);
        if items::beyond(&found, &self.entries).into_iter().any(|entry| ours.take(entry)) {
            return false;
        }
        let (found, wanted) = (self.in_effect(&found), self.in_effect(&self.entries));
        // An original that names a variable has whatever value that has by now.
        let follows_a_variable = |(found, wanted): (&&Entry, &&Entry)| {
            // An empty variable would leave the flag bare, or have it swallow the next one.
            let is_a_value = *found != "true" && !found.starts_with('-') && !found.is_empty();
            let is_one_word = is_a_value && !found.contains([' ', '"', '\'', '$']);
            let is_written_out = self.spellings(original).all(|spelling| spelling.contains(wanted.as_str()));
            self.key(found) == self.key(wanted) && is_one_word && !is_written_out && !self.entries.contains(found)
        };
        let is_alike = |pair: (&&Entry, &&Entry)| pair.0 == pair.1 || follows_a_variable(pair);
        found == wanted || found.len() == wanted.len() && self.is_untouched && found.iter().zip(&wanted).all(is_alike)
    }

    /// The ways that `text` writes this flag with a variable in its value.
    pub fn spellings<'a>(&self, text: &'a str) -> impl Iterator<Item = &'a str> {
        let head = format!("--{}", self.name);
        let starts: Vec<usize> = text.match_indices(&head).map(|(at, _)| at).collect();
        starts.into_iter().filter_map(move |start| {
            let rest = text.get(start..)?;
            let value = rest.get(head.len()..)?.strip_prefix(['=', ' '])?;
            let word = rest.get(..head.len() + 1 + value.find(char::is_whitespace).unwrap_or(value.len()))?;
            let is_open = |word: &str, quote: char| word.matches(quote).count() % 2 == 1;
            let word = ['\'', '"']
                .iter()
                .fold(word, |word, quote| word.strip_suffix(*quote).filter(|_| is_open(word, *quote)).unwrap_or(word));
            word.contains(['$', '%']).then_some(word)
        })
    }
}

/// Whether the flag's field has been given another value since our change. Gates are left out: a flag hides no others.
fn has_a_new_value(name: &str, kubelets: Sides<Option<&Effective>>) -> bool {
    let field =
        fields::by_flag(name).filter(|field| field.name != GATES && !matches!(field.kind, Kind::List | Kind::ListMap));
    let Some((field, kubelets)) = field.zip(kubelets.all()) else { return false };
    let path = field.path();
    let set = kubelets.map(|kubelet| {
        let leaves = kubelet.within(&path).filter(|(_, leaf)| !leaf.source.is_default());
        leaves.map(|(key, leaf)| (key, &leaf.value)).collect::<Vec<_>>()
    });
    set.after != set.now && !set.now.is_empty()
}

/// As entries of the flag, what its field is without it.
fn hidden_by(name: &str, base: Option<&Effective>) -> Vec<Entry> {
    let Some(field) = fields::by_flag(name).filter(|field| field.name != GATES) else { return Vec::new() };
    let path = field.path();
    match field.kind {
        Kind::TextMap | Kind::BoolMap => {
            let leaves = base.into_iter().flat_map(|base| base.within(&path));
            leaves.map(|(key, leaf)| flags::encode_map(field, [(key, &leaf.value)].into_iter())).collect()
        }
        Kind::TextList => {
            document::list_without_us(base, &path).iter().map(|item| flags::encode_scalar(field, item)).collect()
        }
        _ => Vec::new(),
    }
}

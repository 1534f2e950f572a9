//! Expands a script's words and decides its tests, as far as the files tell.

use wildmatch::WildMatch;

use super::reader::Reader;
use super::state::{Value, either, unknown};
use super::syntax::{self, Node};
use super::words::{Expansion, Piece, UNKNOWN, Word};
use crate::files;
use crate::launch::systemd::is_variable_name;

const MAX_VALUE: usize = 1 << 17;
/// What is in these when the script runs cannot be told from what is there now.
const FLEETING: [&str; 6] = ["/dev", "/proc", "/run", "/sys", "/tmp", "/var/run"];

/// `None` where only running the script would tell.
pub type Outcome = Option<bool>;

fn is_empty(text: &str) -> Outcome {
    let is_known = !text.contains(UNKNOWN) || !text.replace(UNKNOWN, "").is_empty() && !text.starts_with("--");
    is_known.then_some(text.is_empty())
}

#[derive(Default)]
struct Fields {
    done: Vec<String>,
    open: Option<String>,
}

impl Fields {
    fn push(&mut self, text: &str) {
        self.open.get_or_insert_default().push_str(text);
    }

    fn split(&mut self, text: &str) {
        for (index, part) in text.split([' ', '\t', '\n']).enumerate() {
            self.done.extend(self.open.take_if(|_| index > 0));
            (!part.is_empty()).then(|| self.push(part));
        }
    }
}

impl Reader<'_> {
    /// The words that a command gets for this one.
    pub fn fields(&mut self, word: &Word) -> Vec<String> {
        let mut fields = Fields::default();
        self.add_fields(word, false, &mut fields);
        fields.done.extend(fields.open);
        fields.done
    }

    fn add_fields(&mut self, word: &Word, splits_text: bool, fields: &mut Fields) {
        let is_all = |piece: &Piece| matches!(piece, Piece::Expansion { what: Expansion::Parameter(name, _), .. } if name.contains('@'));
        let may_vanish = word.iter().any(is_all);
        for piece in word {
            match piece {
                Piece::Quoted(text) if text.is_empty() && may_vanish => {}
                Piece::Bare(text) if splits_text => fields.split(text),
                Piece::Bare(text) if text.starts_with('~') && fields.open.is_none() => fields.push(UNKNOWN),
                // Bash would make several words of it.
                Piece::Bare(text) if text.contains('{') && text.contains(',') => fields.push(UNKNOWN),
                Piece::Bare(text) | Piece::Quoted(text) => fields.push(text),
                Piece::Array(_) => fields.push(UNKNOWN),
                Piece::Expansion { what, is_quoted } => match self.expansion(what) {
                    Err(word) => self.add_fields(word, true, fields),
                    Ok(_) if !is_quoted && self.state.variables.contains_key("IFS") => fields.push(UNKNOWN),
                    Ok(value) if !is_quoted => fields.split(&value.join(" ")),
                    Ok(value) if !is_all(piece) => fields.push(&value.join(" ")),
                    Ok(value) => value.iter().enumerate().for_each(|(index, item)| {
                        fields.done.extend(fields.open.take_if(|_| index > 0));
                        fields.push(item);
                    }),
                },
            }
        }
    }

    /// The word as an assignment takes it, unsplit.
    pub fn text(&mut self, word: &[Piece]) -> String {
        let mut text = String::new();
        for piece in word {
            match piece {
                Piece::Bare(more) | Piece::Quoted(more) => text += more,
                Piece::Array(_) => text += UNKNOWN,
                Piece::Expansion { what, .. } => match self.expansion(what) {
                    Ok(value) => text += &value.join(" "),
                    Err(word) => text += &self.text(word),
                },
            }
        }
        text
    }

    /// The value, or the word that takes its place.
    fn expansion<'w>(&mut self, what: &'w Expansion) -> Result<Value, &'w Word> {
        let value = match what {
            Expansion::Unknown => unknown(),
            Expansion::Parameter(name, _) if name.contains('*') && self.state.variables.contains_key("IFS") => {
                unknown()
            }
            Expansion::Output(text) => self.output(text).map_or_else(unknown, |text| [text].into()),
            Expansion::Parameter(name, None) => self.parameter(name).unwrap_or_default(),
            Expansion::Parameter(name, Some((operator, word))) => self.with_operator(name, operator, word)?,
        };
        Ok(if self.spend(value.iter().map(|item| 1 + item.len() / 64).sum()) { value } else { unknown() })
    }

    fn parameter(&mut self, written: &str) -> Option<Value> {
        let name = written.split('[').next().unwrap_or_default();
        let one = |text: &String| Value::from([text.clone()]);
        match name.parse::<usize>() {
            Ok(0) => Some(one(&self.state.name)),
            Ok(_) if self.state.arguments.iter().any(|word| word == UNKNOWN) => Some(unknown()),
            Ok(number) => self.state.arguments.get(number - 1).map(one),
            _ if name == "@" || name == "*" => Some(self.state.arguments.clone().into()),
            _ if !is_variable_name(name) => Some(unknown()),
            _ => {
                self.used.insert(name.to_owned(), self.used.len());
                let value = self.state.get(name)?;
                if name == written { value.first().map(one) } else { Some(value) }
            }
        }
    }

    fn with_operator<'w>(&mut self, name: &str, operator: &str, word: &'w Word) -> Result<Value, &'w Word> {
        let value = self.parameter(name);
        let is_lacking = match value.as_ref().map(|value| value.concat()) {
            None => Some(true),
            Some(text) if operator.starts_with(':') || text.contains(UNKNOWN) => is_empty(&text),
            Some(_) => Some(false),
        };
        let value = value.unwrap_or_default();
        match (operator.trim_start_matches(':'), is_lacking) {
            ("-", Some(true)) | ("+", Some(false)) => Err(word),
            ("+", Some(true)) => Ok(Value::default()),
            ("+", None) => {
                let words = self.text(word).split_whitespace().map(str::to_owned).collect::<Vec<_>>();
                Ok([either(&words, &[]).join(" ")].into())
            }
            ("=", Some(true)) => {
                let value = Value::from([self.text(word)]);
                self.state.set(name, value.clone());
                Ok(value)
            }
            ("-" | "=", None) => Ok(unknown()),
            _ => Ok(value),
        }
    }

    /// What a command prints, if that is only a file or a part of a path.
    fn output(&mut self, text: &str) -> Option<String> {
        let Node::Sequence(all) = syntax::parse(text).ok().filter(|_| self.spend(text.len() / 8))? else { return None };
        let [Node::Simple(simple)] = &all[..] else { return None };
        let words: Vec<String> = simple.words.iter().flat_map(|word| self.fields(word)).collect();
        let path = match (&words.iter().map(String::as_str).collect::<Vec<_>>()[..], &simple.redirections[..]) {
            (["dirname", path], []) if path.starts_with('/') => return Some(files::parent(path).to_owned()),
            (["cat" | "/bin/cat" | "/usr/bin/cat", path], []) => (*path).to_owned(),
            ([], [("<", path)]) => self.text(path),
            _ => return None,
        };
        let path = self.lasting(&path)?;
        let text = self.files.read_text(&path).ok()??;
        self.note_file(&path);
        Some(text.trim_end_matches('\n').to_owned())
    }

    /// The whole path of a file that will be as it is now when the script runs.
    fn lasting(&self, path: &str) -> Option<String> {
        let path = files::clean(&files::join(&self.state.directory, path));
        let is_fleeting = FLEETING.iter().any(|directory| files::is_within(directory, &path));
        (!is_fleeting && !path.contains(UNKNOWN) && !self.touched.contains(&path)).then_some(path)
    }

    /// False if the word is no assignment.
    pub fn assign(&mut self, word: &Word) -> bool {
        let Some((name, appends, head, rest)) = assignment(word) else { return false };
        let name_alone = name.split('[').next().unwrap_or_default();
        let mut items = if appends { self.state.get(name).unwrap_or_default().to_vec() } else { Vec::new() };
        match rest {
            _ if name_alone != name => items = unknown().to_vec(),
            [Piece::Array(words)] => items.extend(words.iter().flat_map(|word| self.fields(word))),
            _ => {
                let text = head.to_owned() + &self.text(rest);
                items.resize(items.len().max(1), String::new());
                items.first_mut().into_iter().for_each(|first| first.push_str(&text));
            }
        }
        let is_within_the_limit = items.iter().map(|item| 1 + item.len()).sum::<usize>() <= MAX_VALUE;
        self.state.set(name_alone, if is_within_the_limit { items.into() } else { unknown() });
        true
    }

    /// The words between the brackets of `[` or `[[`.
    pub fn test(&mut self, words: &[&str]) -> Outcome {
        match words {
            ["!", rest @ ..] if rest.len() < 4 => self.test(rest).map(|holds| !holds),
            ["-z", text] => is_empty(text),
            ["-n", text] | [text] => is_empty(text).map(|is_empty| !is_empty),
            _ if words.iter().any(|word| word.contains(UNKNOWN)) => None,
            [a, operator @ ("=" | "==" | "!="), b] if !b.contains(['*', '?', '[']) => {
                Some((a == b) != (*operator == "!="))
            }
            [kind @ ("-e" | "-f" | "-r" | "-s"), path] => {
                // One that is missing may be made before the next start, as a kubeconfig is by the kubelet itself.
                let content = self.files.read(&self.lasting(path)?).ok()??;
                Some(*kind != "-s" || !content.is_empty())
            }
            _ => None,
        }
    }

    /// Whether a pattern of `case` takes this text.
    pub fn matches(&mut self, pattern: &Word, text: &str) -> Outcome {
        let has_wildcard = |piece: &Piece| matches!(piece, Piece::Quoted(text) if text.contains(['*', '?']));
        let written = self.text(pattern);
        let is_clear = ![&written, text].iter().any(|it| it.contains(UNKNOWN))
            && !written.contains(['[', '('])
            && !pattern.iter().any(has_wildcard);
        (written == "*" || is_clear).then(|| WildMatch::new(&written).matches(text))
    }
}

/// The name, whether the value is added to the old one, and the value's first text and other pieces.
pub fn assignment(word: &Word) -> Option<(&str, bool, &str, &[Piece])> {
    let (Piece::Bare(first), rest) = word.split_first()? else { return None };
    let (target, head) = first.split_once('=').or_else(|| first.contains('[').then_some((first, "")))?;
    let name = target.trim_end_matches('+');
    is_variable_name(name.split('[').next()?).then_some((name, name != target, head, rest))
}

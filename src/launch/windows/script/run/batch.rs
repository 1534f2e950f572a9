//! A batch file that goes straight through: `set`, `cd`, `call`, `start` and programs. One that branches is refused.

use super::programs::is_a_batch;
use super::{LOCATION, Machine};
use crate::files::Os;
use crate::launch::windows::script::paths;
use crate::launch::windows::script::source::Language;
use crate::launch::windows::script::syntax::Jump;
use crate::launch::windows::script::text::{self, Char, Followed, Origin, Text, fault, made};
use crate::launch::windows::script::value::Value;

/// The batch file's own path, and its arguments.
struct Invocation<'a> {
    path: Text,
    line: &'a [Char],
}

/// The first word without its quotes, and what follows it.
fn first_word(line: &[Char]) -> (&[Char], &[Char]) {
    let (line, mut is_quoted) = (text::trim(line, (true, false), |c| c.is_whitespace() || c == '@'), false);
    let end = line.iter().position(|it| {
        is_quoted ^= it.c == '"';
        !is_quoted && it.c.is_whitespace()
    });
    let (word, rest) = line.split_at(end.unwrap_or(line.len()));
    (text::trim(word, (true, true), |c| c == '"'), text::trim(rest, (true, false), char::is_whitespace))
}

/// The commands of a line without their escapes, each with the files that it writes to.
fn commands(line: &[Char]) -> Followed<Vec<(Text, Vec<Text>)>> {
    let (mut all, mut command, mut files, mut is_quoted) = (Vec::new(), Text::new(), Vec::new(), false);
    let mut rest = line.iter().copied().peekable();
    while let Some(next) = rest.next() {
        is_quoted ^= next.c == '"';
        match next.c {
            _ if is_quoted => command.push(next),
            '^' => command.extend(rest.next()),
            '&' => {
                rest.next_if(|it| it.c == '&');
                all.push((std::mem::take(&mut command), std::mem::take(&mut files)));
            }
            '>' => {
                if matches!(command.as_slice(), [.., blank, digit] if blank.c == ' ' && digit.c.is_ascii_digit()) {
                    command.pop();
                }
                while rest.next_if(|it| ">& ".contains(it.c)).is_some() {}
                let mut is_quoted = false;
                let mut is_in_the_name = |it: &Char| {
                    is_quoted ^= it.c == '"';
                    is_quoted || !" &|<>".contains(it.c)
                };
                files.push(std::iter::from_fn(|| rest.next_if(&mut is_in_the_name)).filter(|it| it.c != '"').collect());
            }
            '|' | '<' => return fault(next.at, format!("nodeconfig does not follow a {} in a batch file", next.c)),
            _ => command.push(next),
        }
    }
    all.push((command, files));
    Ok(all)
}

impl Machine<'_> {
    /// What follows `cmd /c`.
    pub(super) fn command_prompt(&mut self, line: &[Char], at: Origin) -> Followed<()> {
        let mut line = self.with_variables(line);
        let quotes: Vec<usize> =
            line.iter().enumerate().filter(|(_, it)| it.c == '"').map(|(index, _)| index).collect();
        let name = paths::file_name(first_word(&line).0);
        let is_a_quoted_program = quotes.len() == 2 && [".exe", ".cmd", ".bat"].iter().any(|it| name.ends_with(it));
        if let ([0, .., last], false) = (quotes.as_slice(), is_a_quoted_program) {
            line.remove(*last);
            line.remove(0);
        }
        self.batch_line(&line, at)
    }

    pub(super) fn batch(&mut self, path: &[Char], line: &[Char], at: Origin) -> Followed<()> {
        let number = self.open(&path.into(), Language::Batch, at);
        let Some((number, source)) = number.and_then(|number| Some((number, self.findings.sources.get(number)?)))
        else {
            return fault(at, format!("{} cannot be read", text::string(path)));
        };
        let code = source.chars(number, true);
        let invocation = Invocation { path: made(&Os::Windows.native(&source.file.path), at), line };
        self.findings.dotted.insert(number);
        self.open_scripts += 1;
        let result = self.landing(Jump::Exit, at, |this| {
            let mut whole = Text::new();
            for line in text::lines(&code) {
                let name = text::lowercase(first_word(line).0);
                if whole.is_empty() && (name == "rem" || name.starts_with(':')) || !this.state.is_live {
                    continue;
                }
                whole.extend(this.expanded(line, &invocation));
                let at = line.first().map_or(at, |it| it.at);
                this.spend(whole.len(), at)?;
                let carets = whole.iter().rev().take_while(|it| it.c == '^').count();
                if carets % 2 == 1 && whole.iter().filter(|it| it.c == '"').count() % 2 == 0 {
                    // It goes on to escape the first character of the next line.
                    continue;
                }
                let at = whole.first().map_or(at, |it| it.at);
                this.batch_line(&std::mem::take(&mut whole), at)?;
            }
            Ok(())
        });
        self.open_scripts -= 1;
        result
    }

    fn expanded(&self, mut line: &[Char], invocation: &Invocation) -> Text {
        let mut expanded = Text::new();
        while let Some((next, rest)) = line.split_first().filter(|_| expanded.len() < 8192) {
            let (at, unknown) = (next.at, || Value::Unknown(next.at).text(next.at));
            let head = text::lowercase(rest.get(..4).unwrap_or(rest));
            let (value, length) = match (next.c, head.chars().next()) {
                ('%', Some('%')) => (vec![*next], 1),
                ('%', Some('*')) => (invocation.line.to_vec(), 1),
                ('%', _) if head == "~dp0" => {
                    (paths::join(&paths::split(&invocation.path).map_or_else(unknown, |it| it.0), &[], at), 4)
                }
                ('%', Some(c)) if c == '~' || c.is_ascii_digit() => (unknown(), 1),
                ('%', _) => match rest.iter().position(|it| it.c == '%') {
                    Some(end) => {
                        (self.variable(&format!("env:{}", text::lowercase(rest.split_at(end).0)), at).text(at), end + 1)
                    }
                    None => (Text::new(), 0),
                },
                _ => (vec![*next], 0),
            };
            expanded.extend(value);
            line = rest.get(length..).unwrap_or_default();
        }
        // That is more than cmd.exe takes.
        expanded.extend(line.first().map(|next| Char { c: '|', at: next.at }));
        expanded
    }

    fn batch_line(&mut self, line: &[Char], at: Origin) -> Followed<()> {
        for (command, files) in commands(line)? {
            files.into_iter().for_each(|file| self.writes(&file.into(), at));
            self.deeper(at, |this| this.batch_command(&command, at))?;
        }
        Ok(())
    }

    fn batch_command(&mut self, command: &[Char], at: Origin) -> Followed<()> {
        let (program, rest) = first_word(command);
        let name = text::lowercase(program);
        std::hash::Hash::hash(&name, &mut self.findings.trace);
        let is_an_option = |word: &[Char]| word.first().is_some_and(|it| it.c == '/');
        match name.as_str() {
            _ if !self.state.is_live => {}
            "" | "echo" | "echo." | "rem" | "title" => {}
            "setlocal" if !text::lowercase(rest).contains("enabledelayedexpansion") => {}
            "set" => self.batch_set(rest, at)?,
            "cd" | "chdir" | "pushd" => {
                let directory = if is_an_option(rest) { first_word(rest).1 } else { rest };
                self.go_to(&text::trim(directory, (true, true), |c| c == '"' || c == ' ').into(), at);
            }
            "popd" => self.state.set(LOCATION, Value::Unknown(at)),
            "exit" | "endlocal" if name == "exit" || !self.findings.starts.is_empty() => self.jump(Jump::Exit, at),
            "call" if is_a_batch(first_word(rest).0) => self.batch(first_word(rest).0, first_word(rest).1, at)?,
            "start" => {
                let mut rest = if rest.first().is_some_and(|it| it.c == '"') { first_word(rest).1 } else { rest };
                while is_an_option(rest) && text::lowercase(first_word(rest).0) != "/d" {
                    rest = first_word(rest).1;
                }
                self.launch(first_word(rest).0, first_word(rest).1, None, at)?;
            }
            // What comes after the kubelet has ended can at most start it again.
            "if" | "goto" if !self.findings.starts.is_empty() && !text::lowercase(rest).contains("kubelet") => {}
            "if" if text::lowercase(rest).split(' ').any(|word| word == "mkdir" || word == "md")
                && !rest.iter().any(|it| it.c == '(') => {}
            _ if ["if", "for", "goto", "call", "setlocal", "endlocal", "shift"].contains(&name.as_str())
                || name.starts_with('(') =>
            {
                return fault(at, format!("nodeconfig does not follow `{name}` in a batch file"));
            }
            _ => self.launch(program, rest, None, at)?,
        }
        Ok(())
    }

    fn batch_set(&mut self, rest: &[Char], at: Origin) -> Followed<()> {
        let last_quote = rest.iter().rposition(|it| it.c == '"').filter(|_| rest.first().is_some_and(|it| it.c == '"'));
        let assignment = last_quote.and_then(|end| rest.get(1..end)).unwrap_or(rest);
        let Some(equals) = assignment.iter().position(|it| it.c == '=') else { return Ok(()) };
        let (name, value) = assignment.split_at(equals);
        if name.first().is_some_and(|it| it.c == '/') {
            return fault(at, "nodeconfig does not follow `set` with an option");
        }
        self.set(&format!("env:{}", text::lowercase(name)), value.get(1..).unwrap_or_default().into(), at)
    }
}

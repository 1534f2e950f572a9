//! Starting a program: the command line that PowerShell makes of its arguments, and what the kubelet, kube-log-runner
//! and PowerShell itself make of theirs.

use std::mem::{replace, take};
use std::rc::Rc;

use super::call::{Call, Form, Given, bare_name};
use super::state::Scope;
use super::{Machine, Start};
use crate::launch::windows::script::syntax::Jump;
use crate::launch::windows::script::text::{self, Char, Followed, Indexed, Origin, Text, Word, fault, made};
use crate::launch::windows::script::value::Value;
use crate::launch::windows::script::{Edition, paths};
use crate::launch::windows::{self, command_line};

/// How PowerShell puts a program's command line together.
#[derive(Clone, Copy, PartialEq)]
enum Passing {
    /// Windows PowerShell 5.1: quotes around what has a blank outside quotes, and nothing escaped.
    Desktop,
    /// Up to 7.2. It differs from that only next to a backslash.
    Legacy,
    /// From 7.3: each argument arrives as it is.
    Standard,
}

pub fn is_named(path: &[Char], name: &str) -> bool {
    paths::file_name(path).trim_end_matches(".exe") == name
}

fn is_followed(path: &[Char]) -> bool {
    ["kubelet", "kube-log-runner", "powershell", "pwsh", "cmd"].iter().any(|name| is_named(path, name))
        || is_a_batch(path)
}

pub fn is_a_batch(path: &[Char]) -> bool {
    [".cmd", ".bat"].iter().any(|ending| paths::file_name(path).ends_with(ending))
}

fn passed(word: &[Char], passing: Passing, at: Origin) -> Text {
    if passing == Passing::Standard {
        // Quoting only ever adds characters.
        let mut rest = word.iter().peekable();
        let placed = |c| rest.next_if(|it| it.c == c).copied().unwrap_or(Char { c, at });
        return command_line::quote(&text::string(word)).chars().map(placed).collect();
    }
    let (mut is_quoted, mut needs_quotes, mut is_escaped) = (false, false, false);
    for Char { c, .. } in word {
        is_quoted ^= *c == '"' && !is_escaped;
        needs_quotes |= c.is_whitespace() && !is_quoted;
        is_escaped = *c == '\\' && passing == Passing::Legacy;
    }
    let slashes = word.iter().rev().take_while(|it| it.c == '\\' && passing == Passing::Legacy).count();
    match needs_quotes {
        true => [made("\"", at), word.to_vec(), made(&format!("{}\"", "\\".repeat(slashes)), at)].concat(),
        false => word.to_vec(),
    }
}

fn line_of(given: &[Given], passing: Passing, at: Origin) -> Text {
    let all = |value: &Value, separator: &str| {
        let items = value.items().iter().filter(|item| !item.is_null());
        items
            .map(|item| passed(&item.item_text(at), passing, at))
            .collect::<Vec<_>>()
            .join(made(separator, at).as_slice())
    };
    let one = |(form, value): &Given| match form {
        Form::Name(name) => name.clone(),
        Form::Pair { name, has_a_blank } => {
            [name.clone(), made(if *has_a_blank { " " } else { "" }, at), all(value, ",")].concat()
        }
        // The versions of PowerShell disagree on the comma beside an empty item.
        Form::List { .. } if value.items().iter().any(|it| it.text(at).is_empty()) => {
            [all(value, ","), Value::Unknown(at).text(at)].concat()
        }
        Form::List { .. } if passing == Passing::Standard => passed(&value.joined(&made(",", at), at), passing, at),
        Form::List { .. } => all(value, ","),
        Form::Verbatim => value.text(at),
        Form::Value | Form::Splat { .. } => all(value, " "),
    };
    given.iter().map(one).collect::<Vec<_>>().join(made(" ", at).as_slice())
}

impl Machine<'_> {
    /// With each `%NAME%` replaced.
    pub(super) fn with_variables(&self, text: &[Char]) -> Text {
        let (indexed, mut expanded, mut done) = (Indexed::new(text), Text::new(), 0);
        while let Some((before, name, _)) = indexed.string.get(done..).and_then(command_line::variable) {
            let start = done + before.len();
            let at = indexed.get(start..start + 1).first().map(|it| it.at).unwrap_or_default();
            expanded.extend(indexed.get(done..start));
            expanded.extend(self.variable(&format!("env:{}", name.to_lowercase()), at).text(at));
            done = start + name.len() + 2;
        }
        expanded.extend(indexed.get(done..indexed.string.len()));
        expanded
    }

    pub(super) fn program(&mut self, name: &[Char], call: Call) -> Followed<Value> {
        let at = call.at;
        if !is_followed(name) {
            return self.not_understood(&text::lowercase(name), call);
        }
        if call.given.iter().any(|(form, _)| matches!(form, Form::List { has_blanks: true })) {
            return fault(
                at,
                "it has a comma and a blank between arguments, which the versions of PowerShell pass on differently",
            );
        }
        let chosen = self.variable("psnativecommandargumentpassing", at).string().map(|it| it.to_lowercase());
        // Which version it is cannot be seen, so a flag is known where they agree.
        let passings: &[Passing] = match (self.edition, chosen.as_deref()) {
            (Edition::Desktop, _) => &[Passing::Desktop, Passing::Legacy],

            (_, Some("legacy")) => &[Passing::Legacy],
            _ if is_named(name, "cmd") || is_a_batch(name) => &[Passing::Legacy],
            _ => &[Passing::Legacy, Passing::Standard],
        };
        let mut lines: Vec<Text> = passings.iter().map(|passing| line_of(call.given, *passing, at)).collect();
        lines.dedup();
        lines.iter().try_for_each(|line| self.launch(name, line, None, at))?;
        Ok(Value::Unknown(at))
    }

    /// Starts what a `ProcessStartInfo` says.
    pub(super) fn start_with(&mut self, info: &Value, at: Origin) -> Followed<Value> {
        let Value::Table(info) = info else { return Ok(self.opaque("start", &[], at)) };
        let members = ["filename", "arguments", "argumentlist", "workingdirectory"]
            .map(|it| info.get(it).cloned().unwrap_or_default());
        self.each(&members, at, |this, members| {
            let [program, line, list, directory] = members else { return Ok(Value::Nothing) };
            let line = [line.text(at), line_of(&[(Form::Value, list.clone())], Passing::Standard, at)].concat();
            let directory = this.locate(directory).unwrap_or(this.directory.clone());
            this.launch(&program.text(at), &line, Some(&directory), at).map(|()| Value::Unknown(at))
        })
    }

    /// In `directory`, or else where the script is.
    pub(super) fn launch(
        &mut self,
        program: &[Char],
        line: &[Char],
        directory: Option<&str>,
        at: Origin,
    ) -> Followed<()> {
        self.spend(10 * line.len(), at)?;
        let words = text::words(line);
        let from = |word: Option<&Word>| word.and_then(|word| line.get(word.column..)).unwrap_or_default();
        let starts_nothing = |word: &Word| ["--version", "--help", "-h"].contains(&text::string(&word.text).as_str());
        if is_named(program, "kubelet") && !words.iter().any(starts_nothing) {
            let directory = directory.map(str::to_owned).or(self.location());
            self.findings.starts.push(Start { at, program: program.to_vec(), words, directory, log_file: None });
        } else if is_named(program, "kube-log-runner")
            && let Some((index, kubelet)) = words.iter().enumerate().find(|(_, word)| is_named(&word.text, "kubelet"))
        {
            let first = self.findings.starts.len();
            self.launch(&kubelet.text, from(words.get(index + 1)), directory, at)?;
            let own: Vec<String> = words.iter().take(index).map(|word| text::string(&word.text)).collect();
            let log_file = windows::log_file(&own).and_then(|path| self.locate(&made(&path, at).into()));
            self.findings.starts.iter_mut().skip(first).for_each(|start| start.log_file.clone_from(&log_file));
        } else if is_named(program, "powershell") || is_named(program, "pwsh") {
            let edition = if is_named(program, "pwsh") { Edition::Core } else { Edition::Desktop };
            self.process(edition, line, at, |this| this.powershell(&words, at))?;
        } else if is_named(program, "cmd") {
            let runs = |word: &&Word| ["/c", "/k"].contains(&text::lowercase(&word.text).as_str());
            let command = from(words.iter().skip_while(|word| !runs(word)).nth(1));
            self.process(self.edition, line, at, |this| this.command_prompt(command, at))?;
        } else if is_a_batch(program) {
            self.process(self.edition, line, at, |this| this.batch(program, line, at))?;
        } else {
            self.opaque(&text::lowercase(program), &[line.into()], at);
        }
        if self.open_tries > 0 {
            self.may_jump(Jump::Throw, at);
        }
        Ok(())
    }

    /// Runs a child process, which has only the environment of its parent and leaves that as it is.
    fn process(
        &mut self,
        edition: Edition,
        line: &[Char],
        at: Origin,
        run: impl FnOnce(&mut Self) -> Followed<()>,
    ) -> Followed<()> {
        let mut inherited =
            self.state.scopes.first().map(|it| Rc::unwrap_or_clone(it.variables.clone())).unwrap_or_default();
        inherited.retain(|name, _| name.starts_with("env:") || name.starts_with("location:"));
        let parent = (
            self.state.clone(),
            take(&mut self.pending),
            replace(&mut self.edition, edition),
            take(&mut self.open_tries),
        );
        self.state.scopes = vec![Scope { variables: inherited.into(), ..Scope::default() }];
        self.state.outputs.clear();
        let result = self.as_a_helper(self.findings.sources.len(), line, |this| this.deeper(at, run));
        (self.state, self.pending, self.edition, self.open_tries) = parent;
        if result?.is_none() {
            self.opaque("", &[line.into()], at);
        }
        Ok(())
    }

    fn powershell(&mut self, words: &[Word], at: Origin) -> Followed<()> {
        const SWITCHES: [&str; 7] = ["noprofile", "nologo", "noninteractive", "noexit", "sta", "mta", "login"];
        const WITH_A_VALUE: [&str; 6] =
            ["executionpolicy", "ep", "windowstyle", "version", "inputformat", "outputformat"];
        let (mut rest, mut is_a_file) = (words, self.edition == Edition::Core);
        while let Some((option, after)) =
            rest.split_first().filter(|(it, _)| it.text.first().is_some_and(|it| "-/".contains(it.c)))
        {
            let name = bare_name(&option.text);
            let is = |full: &str| full.starts_with(&name);
            rest = after;
            if is("file") || is("command") {
                is_a_file = is("file");
                break;
            } else if name != "e" && WITH_A_VALUE.into_iter().any(is) {
                rest = rest.get(1..).unwrap_or_default();
            } else if !SWITCHES.into_iter().any(is) {
                return fault(option.at, format!("nodeconfig does not follow PowerShell's -{name}"));
            }
        }
        let Some((script, arguments)) = rest.split_first().filter(|_| is_a_file) else {
            let code = rest.iter().map(|word| word.text.clone()).collect::<Vec<_>>().join(made(" ", at).as_slice());
            return self.interpret(&code, at).map(drop);
        };
        let given = |word: &Word| match word
            .text
            .split_at(word.text.iter().position(|it| it.c == ':').map_or(0, |at| at + 1))
        {
            _ if word.text.first().is_none_or(|first| first.c != '-') => (Form::Value, word.text.clone().into()),
            ([], name) => (Form::Name(name.to_vec()), Value::Nothing),
            (name, value) => {
                let truth = ["$false", "$true"].iter().position(|it| *it == text::lowercase(value));
                (
                    Form::Pair { name: name.to_vec(), has_a_blank: false },
                    truth.map_or(value.into(), |it| Value::Bool(it == 1)),
                )
            }
        };
        let given: Vec<Given> = arguments.iter().map(given).collect();
        // Its variables are the global ones.
        self.script(&script.text, Call { given: &given, input: None, is_dotted: true, at: script.at }).map(drop)
    }
}

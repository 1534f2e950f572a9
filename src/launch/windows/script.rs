//! Reads a PowerShell start script without running it: the data file that it takes the kubelet's
//! arguments from, and the flags that it adds itself.

use std::collections::BTreeSet;
use std::iter::Peekable;
use std::str::Chars;

use super::command_line;
use super::list::Syntax;
use crate::kubelet::flags::{self, CommandLine};

/// Stands in a text for what is known only when the script runs.
const UNKNOWN: char = '\0';
const WRITERS: [&str; 4] = ["set-content", "add-content", "out-file", "writeall"];
/// Without these, nothing else about the kubelet can be known.
const ESSENTIAL: [&str; 3] = ["config", "config-dir", "cloud-provider"];

pub struct Reading {
    pub data_file: String,
    pub syntax: Syntax,
    /// `None` where its path is worked out as the script runs.
    pub binary: Option<String>,
    /// The arguments that it always adds, each with its line.
    pub fixed: Vec<(String, usize)>,
    /// The flags that it adds only sometimes, or with a value that it works out.
    pub hidden: BTreeSet<String>,
}

/// A string, or a line's code outside its strings.
struct Piece {
    text: String,
    line: usize,
    is_code: bool,
    /// It is inside braces, and so may not run.
    is_nested: bool,
}

struct Scanner<'a> {
    rest: Peekable<Chars<'a>>,
    line: usize,
}

impl Scanner<'_> {
    fn next(&mut self) -> Option<char> {
        self.rest.next().inspect(|c| self.line += usize::from(*c == '\n'))
    }

    fn takes(&mut self, wanted: char) -> bool {
        self.rest.next_if_eq(&wanted).is_some()
    }

    fn skip_past(&mut self, end: &str) {
        let mut seen = String::new();
        while let Some(c) = (!seen.ends_with(end)).then(|| self.next()).flatten() {
            seen.push(c);
        }
    }

    /// What follows a `$`.
    fn variable(&mut self) -> String {
        let mut name = String::new();
        if self.takes('(') {
            let mut depth = 1_usize;
            while let Some(c) = (depth > 0).then(|| self.next()).flatten() {
                depth = depth + usize::from(c == '(') - usize::from(c == ')');
            }
        } else {
            let is_braced = self.takes('{');
            name.extend(std::iter::from_fn(|| self.rest.next_if(|c| c.is_alphanumeric() || "_:".contains(*c))));
            if is_braced {
                self.skip_past("}");
            }
        }
        if name.eq_ignore_ascii_case("env:SystemDrive") { "C:".to_owned() } else { UNKNOWN.to_string() }
    }

    fn string(&mut self, quote: char) -> String {
        let mut text = String::new();
        while let Some(c) = self.next() {
            match c {
                _ if c == quote && !self.takes(quote) => break,
                '`' if quote == '"' => text.extend(self.next()),
                '$' if quote == '"' => text += &self.variable(),
                _ => text.push(c),
            }
        }
        text
    }

    fn pieces(mut self) -> Vec<Piece> {
        let (mut pieces, mut code, mut depth, mut nested) = (Vec::new(), String::new(), 0_usize, false);
        loop {
            let (line, next) = (self.line, self.next());
            nested |= depth > 0;
            match next {
                None | Some('\n') => {
                    let (text, is_nested) = (std::mem::take(&mut code), std::mem::take(&mut nested));
                    pieces.push(Piece { text, line, is_code: true, is_nested });
                    if next.is_none() {
                        return pieces;
                    }
                }
                Some('<') if self.takes('#') => self.skip_past("#>"),
                Some('#') if code.chars().next_back().is_none_or(char::is_whitespace) => {
                    while self.rest.next_if(|c| *c != '\n').is_some() {}
                }
                Some('@') if self.takes('"') => self.skip_past("\n\"@"),
                Some('@') if self.takes('\'') => self.skip_past("\n'@"),
                Some('`') => _ = (self.takes('\r'), self.next(), code.push(' ')),
                Some('$') => code += &self.variable(),
                Some(quote @ ('"' | '\'')) => {
                    pieces.push(Piece { text: self.string(quote), line, is_code: false, is_nested: depth > 0 });
                    code.push(UNKNOWN);
                }
                Some(c) => {
                    depth = (depth + usize::from(c == '{')).saturating_sub(usize::from(c == '}'));
                    code.push(if c == '\r' { ' ' } else { c });
                }
            }
        }
    }
}

fn is_kubelet(word: &str) -> bool {
    word.to_lowercase().ends_with("kubelet.exe")
}

/// Fails with why the script cannot be followed.
pub fn read(script: &str) -> Result<Reading, String> {
    let pieces = Scanner { rest: script.chars().peekable(), line: 1 }.pieces();
    let (data_file, syntax) = data_file(&pieces)?;
    let mut reading = Reading { data_file, syntax, binary: None, fixed: Vec::new(), hidden: BTreeSet::new() };
    let mut starts_a_kubelet = false;
    for piece in &pieces {
        let mut words = command_line::words(&piece.text);
        if let Some(at) = words.iter().position(|word| is_kubelet(word)) {
            starts_a_kubelet = true;
            let binary = words.drain(..=at).next_back().filter(|path| !path.contains(UNKNOWN));
            reading.binary = binary.or(reading.binary.take());
        } else if piece.is_code || !piece.text.trim_start().starts_with("--") {
            continue;
        }
        for flag in CommandLine::parse(&words).flags {
            let own = words.get(flag.words.clone()).unwrap_or_default();
            let has_value = flags::is_bare(&flag.name) || own.len() == 2 || own.iter().any(|word| word.contains('='));
            match flag.name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
                false if flag.name.contains(UNKNOWN) => {
                    return Err(format!("line {} works out a flag's name", piece.line));
                }
                false => {}
                true if piece.is_nested || !has_value || flag.value.contains(UNKNOWN) => {
                    _ = reading.hidden.insert(flag.name)
                }
                true => reading.fixed.extend(own.iter().map(|word| (word.clone(), piece.line))),
            }
        }
    }
    match ESSENTIAL.iter().find(|flag| reading.hidden.contains(**flag)) {
        _ if !starts_a_kubelet => Err("it does not name kubelet.exe".to_owned()),
        Some(flag) => Err(format!("it works out --{flag} as it runs")),
        None => Ok(reading),
    }
}

fn data_file(pieces: &[Piece]) -> Result<(String, Syntax), String> {
    let mut found: Option<(String, Syntax)> = None;
    for piece in pieces {
        let names = if piece.is_code {
            command_line::words(&piece.text.replace(['(', ')', '|', ';'], " "))
        } else {
            vec![piece.text.clone()]
        };
        for (path, syntax) in
            names.into_iter().filter_map(|path| Syntax::of_data_file(&path).map(|syntax| (path, syntax)))
        {
            let code = pieces.iter().find(|code| code.is_code && code.line >= piece.line);
            let code = code.map(|code| code.text.to_lowercase()).unwrap_or_default();
            if path.contains(UNKNOWN) || found.as_ref().is_some_and(|(other, _)| !other.eq_ignore_ascii_case(&path)) {
                return Err(format!("line {} leaves it unclear which data file it reads", piece.line));
            }
            if code.contains('>') || WRITERS.iter().any(|writer| code.contains(writer)) {
                return Err(format!("line {} writes {path} anew at each start", piece.line));
            }
            found = Some((path, syntax));
        }
    }
    found.ok_or_else(|| "it reads neither kubeadm-flags.env nor kubeclusterconfig.json".to_owned())
}

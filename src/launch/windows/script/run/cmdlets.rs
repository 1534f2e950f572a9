//! The cmdlets that have a say in the kubelet's arguments. Any other gives something unknown, and changes nothing.

use std::collections::BTreeMap;

use super::call::{Call, Form, bare_name, bind};
use super::{LOCATION, Machine};
use crate::files::Os;

use crate::launch::windows::script::syntax::Parameter;
use crate::launch::windows::script::text::{self, Followed, Origin, Text, fault, made};
use crate::launch::windows::script::value::{Class, Value};
use crate::launch::windows::script::{Edition, json, members, paths};

/// Each with its aliases, and its parameters: by position, by name only, and switches. A `/` comes before an alias.
const CMDLETS: [(&str, [&str; 3]); 24] = [
    ("get-content gc cat type", ["path/literalpath", "encoding totalcount/first/head", "raw force"]),
    ("convertfrom-json", ["inputobject", "", ""]),
    ("convertfrom-stringdata", ["stringdata", "", ""]),
    ("out-string", ["", "inputobject", ""]),
    ("write-output echo write", ["inputobject", "", ""]),
    ("foreach-object foreach %", ["process", "", ""]),
    ("where-object where ?", ["filterscript", "", ""]),
    ("select-object select", ["property", "first last skip expandproperty", ""]),
    ("join-path", ["path childpath", "", ""]),
    ("split-path", ["path/literalpath", "", "parent leaf"]),
    ("test-path", ["path/literalpath", "", ""]),
    ("resolve-path convert-path", ["path/literalpath", "", ""]),
    ("set-location cd chdir sl", ["path/literalpath", "", ""]),
    ("push-location pushd", ["path/literalpath", "", ""]),
    ("pop-location popd", ["", "", ""]),
    ("get-location pwd", ["", "", ""]),
    ("get-command gcm", ["name", "", ""]),
    ("new-object", ["typename argumentlist/args", "property", ""]),
    ("invoke-expression iex", ["command", "", ""]),
    ("invoke-command icm", ["scriptblock", "argumentlist/args", ""]),
    ("import-module ipmo", ["name", "scope", "force global disablenamechecking"]),
    ("set-variable new-variable sv nv set", ["name value", "scope option description", "force"]),
    ("get-variable gv", ["name", "", "valueonly"]),
    (
        "start-process start saps",
        [
            "filepath/path argumentlist/args",
            "workingdirectory redirectstandarderror/rse redirectstandardoutput/rso windowstyle verb",
            "wait nonewwindow/nnw passthru",
        ],
    ),
];
const COMMON: [&str; 2] = ["erroraction/ea warningaction/wa", "verbose debug"];

/// They put nothing out, do not fail, and run none of what they are given.
const QUIET: &str =
    "write-host write-verbose write-warning write-debug write-information out-null out-host start-sleep sleep";
const WRITERS: &str = "set-content sc add-content ac out-file clear-content clc tee-object tee new-item ni mkdir md \
    remove-item rm del ri copy-item copy cp cpi move-item move mv mi rename-item ren set-item si";

type Arguments = BTreeMap<String, Value>;

fn is_among(name: &str, names: &str) -> bool {
    names.split_whitespace().any(|it| it == name)
}

/// `None` if it has an argument that these parameters do not take.
fn arguments([by_position, by_name, switches]: [&str; 3], call: Call) -> Option<Arguments> {
    let parameter = |names: &str, position: Option<usize>, kind: Option<&str>| {
        let mut names = names.split('/').map(str::to_owned);
        let name = names.next().unwrap_or_default();
        Parameter { name, aliases: names.collect(), position, kind: kind.map(str::to_owned), ..Parameter::default() }
    };
    let [common, common_switches] = COMMON;
    let by_position =
        by_position.split_whitespace().chain(["surplus"]).zip(0..).map(|(it, at)| parameter(it, Some(at), None));
    let by_name = [by_name, common].into_iter().flat_map(str::split_whitespace).map(|it| parameter(it, None, None));
    let switches = [switches, common_switches].into_iter().flat_map(str::split_whitespace);
    let all: Vec<Parameter> =
        by_position.chain(by_name).chain(switches.map(|it| parameter(it, None, Some("switch")))).collect();
    let (bound, rest) = bind(&all, call.given, call.at);
    let named: Arguments =
        bound.into_iter().filter_map(|(index, value)| Some((all.get(index)?.name.clone(), value))).collect();
    (rest.is_empty() && !named.contains_key("surplus")).then_some(named)
}

impl Machine<'_> {
    /// `None` if the name is that of a program, as far as can be told.
    pub(super) fn cmdlet(&mut self, name: &str, call: Call) -> Followed<Option<Value>> {
        if is_among(name, QUIET) {
            return Ok(Some(Value::Nothing));
        }
        let Some((names, parameters)) = CMDLETS.iter().find(|(names, _)| is_among(name, names)) else {
            return Ok(None);
        };
        let name = names.split(' ').next().unwrap_or_default();
        if let Some(arguments) = arguments(*parameters, call)
            && let Some(value) = self.understood(name, &arguments, call)?
        {
            return Ok(Some(value));
        }
        match name {
            "invoke-expression" | "set-variable" => {
                return fault(call.at, format!("nodeconfig does not understand this use of {name}"));
            }
            "set-location" | "push-location" => self.state.set(LOCATION, Value::Unknown(call.at)),
            _ => {}
        }
        self.not_understood(name, call).map(Some)
    }

    /// Gives up on whatever the command may change.
    pub(super) fn not_understood(&mut self, name: &str, call: Call) -> Followed<Value> {
        let (at, values) = (call.at, call.values());
        let sets_variables = is_among(name, "clear-variable clv remove-variable rv");
        let copies = is_among(name, "copy-item copy cp cpi");
        let (mut parameter, mut position) = (String::new(), 0);
        for (form, value) in call.given {
            if let Form::Name(name) | Form::Pair { name, .. } = form {
                parameter = bare_name(name);
            }
            if matches!(form, Form::Name(_)) {
                continue;
            }
            let parameter = std::mem::take(&mut parameter);
            let is_a_source = copies && (parameter.ends_with("path") || parameter.is_empty() && position == 0);
            position += 1;
            let is_written =
                is_among(name, WRITERS) && !is_a_source && !is_among(&parameter, "value inputobject target");
            if is_written || parameter == "outfile" {
                self.writes(value, at);
            }
            for named in value.items().iter().map(|item| text::lowercase(&item.text(at))) {
                let is_an_item = is_written && (named.starts_with("env:") || named.starts_with("variable:"));
                if sets_variables || is_an_item || parameter.ends_with("variable") || parameter == "ov" {
                    self.state.set(&named.trim_start_matches('+').replace(":\\", ":"), Value::Unknown(at));
                }
            }
        }
        if name == "add-member" {
            values.iter().try_for_each(|value| self.change(value, None, at).map(drop))?;
        }
        self.may_run(&values, at)?;
        Ok(self.opaque(name, &values, at))
    }

    fn understood(&mut self, name: &str, arguments: &Arguments, call: Call) -> Followed<Option<Value>> {
        let at = call.at;
        let piped = |name: &str| arguments.get(name).or(call.input);
        match (name, call.input) {
            ("get-content", _) => self.get_content(arguments, call),
            ("foreach-object", Some(input)) => match arguments.get("process") {
                Some(Value::Block(block)) => {
                    let round = |this: &mut Self, item: &Value| this.for_item(block, item, at);
                    self.output(at, |this| this.for_each(input, at, round)).map(Some)
                }
                _ => Ok(None),
            },
            ("where-object", Some(input)) => match arguments.get("filterscript") {
                Some(Value::Block(block)) => {
                    let round = |this: &mut Self, item: &Value| {
                        let truth = this.output(at, |this| this.for_item(block, item, at))?.truth();
                        let kept =
                            this.either(truth, at, |_, is_kept| Ok(Value::list(is_kept.then(|| item.clone()))))?;
                        this.put_out(&kept, at)
                    };
                    self.output(at, |this| this.for_each(input, at, round)).map(Some)
                }
                _ => Ok(None),
            },
            ("invoke-expression", _) => {
                let run = |this: &mut Self, code: &Value| {
                    let value = this.interpret(&code.text(at), at)?;
                    this.put_out(&value, at)
                };
                let all = piped("command").map(Value::items).filter(|all| all.len() == 1 || call.input.is_some());
                all.map(|all| self.output(at, |this| all.iter().try_for_each(|code| run(this, code)))).transpose()
            }
            ("invoke-command", None) => match arguments.get("scriptblock") {
                Some(Value::Block(block)) => {
                    self.invoke_with(block, arguments.get("argumentlist").map_or(&[], Value::items), at).map(Some)
                }
                _ => Ok(None),
            },
            ("import-module", _) => {
                let file = piped("name").filter(|it| paths::file_name(&it.text(at)).ends_with(".psm1"));
                file.map(|file| self.import(file, at).map(|()| Value::Nothing)).transpose()
            }
            ("start-process", None) => self.start_process(arguments, at),
            ("set-variable", _) => self.set_variable(arguments, call),
            _ => Ok(self.of_the_state(name, arguments, call).or_else(|| worked_out(name, arguments, call))),
        }
    }

    fn get_content(&mut self, arguments: &Arguments, call: Call) -> Followed<Option<Value>> {
        let Some(path) = arguments.get("path") else { return Ok(None) };
        let encoding = arguments.get("encoding").map(|it| text::lowercase(&it.text(call.at)));
        let is_whole = arguments.get("raw").map_or(Some(false), Value::truth);
        let Some(is_whole) =
            is_whole.filter(|_| encoding.as_deref().is_none_or(|it| is_among(it, "utf8 ascii default")))
        else {
            return Ok(None);
        };
        let content = self.content(path, is_whole, encoding.as_deref() == Some("utf8"), call.at)?;
        let Some(most) = arguments.get("totalcount") else { return Ok(Some(content)) };
        Ok(most
            .number()
            .and_then(|most| usize::try_from(most).ok())
            .map(|most| Value::output(content.items().iter().take(most).cloned().collect())))
    }

    fn set_variable(&mut self, arguments: &Arguments, call: Call) -> Followed<Option<Value>> {
        let lowercase = |name: &str| arguments.get(name).map(|it| text::lowercase(&it.text(call.at)));
        let scope = lowercase("scope").unwrap_or("local".to_owned());
        let name =
            lowercase("name").filter(|name| !name.contains(text::UNKNOWN) && is_among(&scope, "local script global"));
        let value = arguments.get("value").or(call.input).cloned().unwrap_or_default();
        name.map(|name| self.set(&format!("{scope}:{name}"), value, call.at).map(|()| Value::Nothing)).transpose()
    }

    fn start_process(&mut self, arguments: &Arguments, at: Origin) -> Followed<Option<Value>> {
        let Some(program) = arguments.get("filepath") else { return Ok(None) };
        let list = arguments.get("argumentlist");
        let has_a_gap =
            list.is_some_and(|list| list.items().is_empty() || list.items().iter().any(|it| it.text(at).is_empty()));
        if has_a_gap && self.edition == Edition::Desktop {
            // It fails on an empty argument, and starts nothing.
            return Ok(None);
        }
        let line = list.map(|list| list.joined(&made(" ", at), at)).unwrap_or_default();
        let outer = self.variable(LOCATION, at);
        if let Some(directory) = arguments.get("workingdirectory") {
            self.go_to(directory, at);
        }
        let first = self.findings.starts.len();
        self.launch(&program.text(at), &line, None, at)?;
        self.state.set(LOCATION, outer);
        let log_file = arguments.get("redirectstandarderror").and_then(|path| self.locate(path));
        for start in self.findings.starts.iter_mut().skip(first) {
            start.log_file = start.log_file.take().or(log_file.clone());
        }
        Ok(Some(if arguments.contains_key("passthru") { Value::Unknown(at) } else { Value::Nothing }))
    }

    pub(super) fn go_to(&mut self, directory: &Value, at: Origin) {
        let known = self.locate(directory).map(|it| made(&Os::Windows.native(&it), at).into());
        self.state.set(LOCATION, known.unwrap_or(Value::Unknown(at)));
    }

    fn of_the_state(&mut self, name: &str, arguments: &Arguments, call: Call) -> Option<Value> {
        const PUSHED: &str = "location:pushed";
        let (at, path) = (call.at, arguments.get("path").or(call.input));
        match name {
            "test-path" => return Some(self.exists(path?, at)),
            "resolve-path" => return Some(made(&Os::Windows.native(&self.locate(path?)?), at).into()),
            "get-location" => return Some(self.variable(LOCATION, at)),
            "get-variable" if arguments.contains_key("valueonly") => {
                return Some(self.variable(&arguments.get("name")?.string()?.to_lowercase(), at));
            }
            "set-location" => self.go_to(path?, at),
            "push-location" => {
                self.state.set(PUSHED, self.variable(LOCATION, at));
                self.go_to(path?, at);
            }
            "pop-location" => {
                self.state.set(LOCATION, self.variable(PUSHED, at));
                self.state.set(PUSHED, Value::Unknown(at));
            }
            _ => return None,
        }
        Some(Value::Nothing)
    }
}

/// The cmdlets that only work a value out.
fn worked_out(name: &str, arguments: &Arguments, call: Call) -> Option<Value> {
    let at = call.at;
    let piped = |name: &str| arguments.get(name).or(call.input);
    let one = |name: &str| piped(name).filter(|it| it.items().len() == 1).map(|it| it.text(at));
    let line_break = made("\r\n", at);
    Some(match name {
        "convertfrom-json" => json::parse(&piped("inputobject")?.joined(&line_break, at))?.0,
        "convertfrom-stringdata" => string_data(&one("stringdata")?)?,
        "out-string" => match piped("inputobject")? {
            Value::Nothing | Value::Null => Text::new().into(),
            lines => [lines.joined(&line_break, at), line_break.clone()].concat().into(),
        },
        "write-output" => piped("inputobject")?.clone(),
        // `'' | select A, B` is an old way to make an object.
        "select-object" if arguments.contains_key("property") => {
            let is_that_way = arguments.len() == 1 && matches!(call.input?, Value::Text(text) if text.is_empty());
            let is_a_name =
                |name: &String| name.chars().all(char::is_alphanumeric) && !name.eq_ignore_ascii_case("length");
            let entry = |name: &Value| Some((made(&name.string().filter(is_a_name)?, at), Value::Null));
            let names = arguments.get("property").filter(|_| is_that_way)?.items();
            Value::table(Class::Object, names.iter().map(entry).collect::<Option<_>>()?)
        }
        "select-object" => selected(call.input?, arguments, at)?,
        "join-path" => paths::join(&one("path")?, &arguments.get("childpath")?.text(at), at).into(),
        "split-path" if arguments.contains_key("leaf") => paths::split(&one("path")?)?.1.into(),
        "split-path" => paths::split(&one("path")?)?.0.into(),
        "get-command" => {
            let name = Some(one("name")?).filter(|name| super::programs::is_named(name, "kubelet"))?;
            let path = paths::join(&Value::Unknown(at).text(at), &made("kubelet.exe", at), at);
            let path = if name.iter().any(|it| it.c == ':') { name } else { path };
            Value::table(Class::Partial, ["Source", "Path"].map(|key| (made(key, at), path.clone().into())).into())
        }
        "new-object" => {
            let kind = arguments.get("typename")?.string()?.to_lowercase();
            let new = members::new(
                kind.trim_start_matches("system."),
                arguments.get("argumentlist").map_or(&[], Value::items),
                at,
            )?;
            match (new, arguments.get("property")) {
                (new, None) => new,
                (new, Some(Value::Table(more))) => {
                    more.entries.iter().try_fold(new, |new, (key, value)| match new {
                        Value::Table(table) => Some(table.with(key.clone(), value.clone())),
                        _ => None,
                    })?
                }
                _ => return None,
            }
        }
        _ => return None,
    })
}

fn selected(input: &Value, arguments: &Arguments, at: Origin) -> Option<Value> {
    let count =
        |name: &str, otherwise| arguments.get(name).map_or(Some(otherwise), |it| usize::try_from(it.number()?).ok());
    let (skip, first, last) = (count("skip", 0)?, count("first", usize::MAX)?, count("last", usize::MAX)?);
    let items =
        Some(input.items()).filter(|_| input.uncounted().is_none() && (last == usize::MAX || arguments.len() == 1))?;
    let kept =
        Value::output(items.iter().skip(skip.max(items.len().saturating_sub(last))).take(first).cloned().collect());
    arguments
        .get("expandproperty")
        .map_or(Some(kept.clone()), |name| members::property(&kept, &name.string()?.to_lowercase(), at))
}

/// Without the escapes, which a Windows path would set off.
fn string_data(text: &[text::Char]) -> Option<Value> {
    let lines =
        text::lines(text).into_iter().map(text::trim_blanks).filter(|line| line.first().is_some_and(|it| it.c != '#'));
    let entry = |line: &[text::Char]| {
        let (key, value) = line.split_at(line.iter().position(|it| it.c == '=')?);
        line.iter()
            .all(|it| it.c != '\\')
            .then_some((text::trim_blanks(key).to_vec(), text::trim_blanks(value.get(1..)?).into()))
    };
    Some(Value::table(Class::Hashtable, lines.map(entry).collect::<Option<_>>()?))
}

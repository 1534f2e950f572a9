//! Pipelines and calls: which command a name means, and how a function or a script gets its arguments.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::Machine;
use super::state::Scope;
use crate::files::Os;
use crate::launch::windows::script::source::Language;
use crate::launch::windows::script::syntax::{Argument, Block, Jump, Kind, Node, Parameter, Producer, Stage};
use crate::launch::windows::script::text::{self, Char, Followed, Origin, Text, fault, made};
use crate::launch::windows::script::value::Value;
use crate::launch::windows::script::{Edition, parse, paths};

/// How an argument is written, which matters as well as its value.
#[derive(Clone)]
pub enum Form {
    Value,
    List {
        has_blanks: bool,
    },
    /// `-Name`, which has no value.
    Name(Text),
    /// `-Name:value`
    Pair {
        name: Text,
        has_a_blank: bool,
    },
    /// Only an unknown one is left by the time that a command is called.
    Splat {
        is_args: bool,
    },
    Verbatim,
}

pub type Given = (Form, Value);

#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub given: &'a [Given],
    pub input: Option<&'a Value>,
    pub is_dotted: bool,
    pub at: Origin,
}

impl Call<'_> {
    pub fn values(&self) -> Vec<Value> {
        self.input.into_iter().chain(self.given.iter().map(|(_, value)| value)).cloned().collect()
    }
}

pub fn bare_name(name: &[Char]) -> String {
    text::lowercase(name).trim_matches(|c: char| !c.is_alphanumeric() && c != '_').to_owned()
}

/// The arguments by the index of their parameter, and those that are left over.
pub fn bind(parameters: &[Parameter], given: &[Given], at: Origin) -> (BTreeMap<usize, Value>, Vec<Value>) {
    let named = |name: &[Char]| {
        let name = bare_name(name);
        let with = |fits: &dyn Fn(&String) -> bool| {
            parameters.iter().enumerate().find(|(_, it)| fits(&it.name) || it.aliases.iter().any(fits))
        };
        with(&|it| *it == name).or_else(|| with(&|it| it.starts_with(&name)))
    };
    let is_a_switch = |parameter: &Parameter| parameter.kind.as_deref() == Some("switch");
    // Each with whether a parameter may take it by its position.
    let (mut bound, mut rest) = (BTreeMap::new(), Vec::new());
    let mut given = given.iter().peekable();
    while let Some((form, value)) = given.next() {
        let mut follower =
            || given.next_if(|(form, _)| matches!(form, Form::Value | Form::List { .. })).map(|it| it.1.clone());
        match form {
            Form::Name(name) => match named(name) {
                Some((index, parameter)) if is_a_switch(parameter) => _ = bound.insert(index, Value::Bool(true)),
                Some((index, _)) => _ = bound.insert(index, follower().unwrap_or(Value::Unknown(at))),
                None => rest.extend([name.clone().into()].into_iter().chain(follower()).map(|it| (it, false))),
            },
            Form::Pair { name, .. } => match named(name) {
                Some((index, _)) => _ = bound.insert(index, value.clone()),
                None => rest.push((Value::Unknown(at), false)),
            },
            Form::Splat { .. } | Form::Verbatim => {
                (0..parameters.len()).for_each(|index| _ = bound.entry(index).or_insert(Value::Unknown(at)));
                rest.push((Value::Unknown(at), false));
            }
            Form::Value | Form::List { .. } => rest.push((value.clone(), true)),
        }
    }
    let has_positions = parameters.iter().any(|it| it.position.is_some());
    let is_open = |(index, it): &(usize, &Parameter)| {
        !bound.contains_key(index) && !is_a_switch(it) && !it.takes_the_rest && it.position.is_some() == has_positions
    };
    let mut open: Vec<_> = parameters.iter().enumerate().filter(is_open).collect();
    open.sort_by_key(|(_, it)| it.position);
    let mut open = open.into_iter();
    rest.retain(|(value, may_go)| {
        may_go.then(|| open.next()).flatten().map(|(index, _)| bound.insert(index, value.clone())).is_none()
    });
    (bound, rest.into_iter().map(|(value, _)| value).collect())
}

fn spread((form, value): Given, at: Origin) -> Vec<Given> {
    match (&form, &value) {
        (Form::Splat { .. }, Value::Table(table)) => {
            let pair = |(key, value): &(Text, Value)| {
                (
                    Form::Pair { name: [made("-", at), key.clone(), made(":", at)].concat(), has_a_blank: false },
                    value.clone(),
                )
            };
            table.entries.iter().map(pair).collect()
        }
        // A string is splatted letter by letter.
        (Form::Splat { .. }, Value::Text(_)) => vec![(form, Value::Unknown(at))],
        (Form::Splat { is_args }, Value::List(_) | Value::Nothing | Value::Null) => {
            let one = |item: &Value| match item.text(at).as_slice() {
                name @ [dash, first, ..] if *is_args && dash.c == '-' && first.c.is_alphabetic() => {
                    (Form::Name(name.to_vec()), Value::Nothing)
                }
                _ => (Form::Value, item.clone()),
            };
            value.items().iter().map(one).collect()
        }
        _ => vec![(form, value)],
    }
}

impl Machine<'_> {
    pub(super) fn pipeline(&mut self, stages: &[Stage], at: Origin) -> Followed<Value> {
        let mut input = None;
        for Stage { source, redirections } in stages {
            let mut output = match source {
                Producer::Expression(node) => self.value(node)?,
                Producer::Command { name, arguments, is_dotted } => self.command(name, arguments, *is_dotted, input)?,
            };
            for (file, takes_the_output) in redirections {
                let file = self.value(file)?;
                self.writes(&file, at);
                if *takes_the_output {
                    self.opaque(">", if file.is_null() { &[] } else { std::slice::from_ref(&output) }, at);
                    output = Value::Nothing;
                }
            }
            input = Some(output);
        }
        Ok(input.unwrap_or_default())
    }

    fn command(
        &mut self,
        name: &Node,
        arguments: &[Argument],
        is_dotted: bool,
        input: Option<Value>,
    ) -> Followed<Value> {
        let (at, is_piped) = (name.at, input.is_some());
        let (mut forms, mut values) = (Vec::new(), vec![self.value(name)?, input.unwrap_or_default()]);
        for argument in arguments {
            let (form, node) = match argument {
                Argument::Value(node) => (Form::Value, Some(node)),
                Argument::List { items, has_blanks } => (Form::List { has_blanks: *has_blanks }, Some(items)),
                Argument::Name(name, None) => (Form::Name(name.clone()), None),
                Argument::Name(name, Some((node, blank))) => {
                    (Form::Pair { name: name.clone(), has_a_blank: *blank }, Some(node))
                }
                Argument::Splat(node) => {
                    (Form::Splat { is_args: matches!(&node.kind, Kind::Variable(name) if name == "args") }, Some(node))
                }
                Argument::Verbatim(_) => (Form::Verbatim, None),
            };
            forms.push(form);
            values.push(match (argument, node) {
                (Argument::Verbatim(text), _) => self.with_variables(text).into(),
                (_, Some(node)) => self.value(node)?,
                (_, None) => Value::Nothing,
            });
        }
        self.each(&values, at, |this, values| {
            let [name, input, values @ ..] = values else { return Ok(Value::Nothing) };
            let given = forms.iter().cloned().zip(values.iter().cloned()).flat_map(|given| spread(given, at));
            let (forms, values): (Vec<Form>, Vec<Value>) = given.unzip();
            this.each(&values, at, |this, values| {
                let given: Vec<Given> = forms.iter().cloned().zip(values.iter().cloned()).collect();
                this.call(name, Call { given: &given, input: is_piped.then_some(input), is_dotted, at })
            })
        })
    }

    pub(super) fn call(&mut self, command: &Value, call: Call) -> Followed<Value> {
        if !self.state.is_live {
            return Ok(Value::Nothing);
        }
        if let Value::Block(block) = command {
            return self.output(call.at, |this| this.invoke(block, call, false));
        }
        let name = command.text(call.at);
        let function = self.state.get(&format!("function:{}", text::lowercase(&name))).cloned().unwrap_or_default();
        self.each(&[function], call.at, |this, function| match function {
            [Value::Block(block)] => this.function(block, call),
            _ if call.is_dotted && !text::is_known(&name) => {
                fault(call.at, "it takes in a script whose path it works out as it runs")
            }
            _ if paths::file_name(&name).ends_with(".ps1") => this.script(&name, call),
            _ => match this.cmdlet(&text::lowercase(&name), call)? {
                Some(value) => Ok(value),
                None => this.program(&name, call),
            },
        })
    }

    pub(super) fn invoke(&mut self, block: &Block, call: Call, is_a_script: bool) -> Followed<()> {
        let at = call.at;
        if !call.is_dotted {
            self.state.scopes.push(Scope { is_a_script, ..Scope::default() });
        }
        let outer_arguments = self.state.get("args").cloned().filter(|_| call.is_dotted);
        let (mut bound, mut rest) = bind(&block.parameters, call.given, at);
        for (index, parameter) in block.parameters.iter().enumerate() {
            let value = match (bound.remove(&index), &parameter.default) {
                (Some(value), _) => value,
                (None, _) if call.input.is_some() => Value::Unknown(at),
                (None, _) if parameter.takes_the_rest && !rest.is_empty() => Value::list(std::mem::take(&mut rest)),
                (None, Some(default)) => self.value(default)?,
                (None, None) => Value::Null,
            };
            parameter.kind.iter().for_each(|kind| self.declare(&parameter.name, kind));
            self.set(&parameter.name, value, at)?;
        }
        self.state.set("args", Value::list(rest));
        let run = |this: &mut Self| this.landing(Jump::Return, at, |this| this.body(&block.body));
        match call.input {
            Some(_) => self.with_item(&Value::Unknown(at), |this| this.any_times(at, run))?,
            None => run(self)?,
        }
        if !call.is_dotted {
            self.state.scopes.pop();
        }
        outer_arguments.into_iter().for_each(|arguments| self.state.set("args", arguments));
        Ok(())
    }

    pub(super) fn invoke_with(&mut self, block: &Block, arguments: &[Value], at: Origin) -> Followed<Value> {
        let given: Vec<Given> = arguments.iter().map(|value| (Form::Value, value.clone())).collect();
        self.output(at, |this| this.invoke(block, Call { given: &given, input: None, is_dotted: false, at }, false))
    }

    /// Runs a block among the caller's variables, as `ForEach-Object` does.
    pub(super) fn for_item(&mut self, block: &Block, item: &Value, at: Origin) -> Followed<()> {
        self.with_item(item, |this| this.landing(Jump::Return, at, |this| this.body(&block.body)))
    }

    /// Something that is not understood has been given these, and may run the blocks among them.
    pub(super) fn may_run(&mut self, values: &[Value], at: Origin) -> Followed<()> {
        for value in values {
            if let Value::Block(block) = value {
                self.any_times(at, |this| {
                    block.parameters.iter().for_each(|it| this.state.set(&it.name, Value::Unknown(at)));
                    this.for_item(block, &Value::Unknown(at), at)
                })?;
            }
        }
        Ok(())
    }

    pub(super) fn compile(&mut self, code: &[Char]) -> Followed<Value> {
        self.spend(10 * code.len(), code.first().map(|it| it.at).unwrap_or_default())?;
        parse::parse(code, None).map(|(block, _)| Value::Block(Rc::new(block)))
    }

    /// As `Invoke-Expression`.
    pub(super) fn interpret(&mut self, code: &[Char], at: Origin) -> Followed<Value> {
        let Value::Block(block) = self.compile(code)? else { return Ok(Value::Unknown(at)) };
        self.output(at, |this| this.landing(Jump::Return, at, |this| this.body(&block.body)))
    }

    pub(super) fn script(&mut self, path: &[Char], call: Call) -> Followed<Value> {
        let (at, is_needed) = (call.at, call.is_dotted || self.open_scripts == 0);
        let Some(number) = self.open(&path.into(), Language::PowerShell, at) else {
            return match is_needed {
                true => fault(at, format!("{} cannot be read", text::string(path))),
                false => Ok(self.opaque("", &call.values(), at)),
            };
        };
        let Some(source) = self.findings.sources.get(number) else { return Ok(Value::Unknown(at)) };
        let code = source.chars(number, self.edition == Edition::Desktop);
        let own_path = Os::Windows.native(&crate::files::clean(&self.locate(&path.into()).unwrap_or_default()));
        self.findings.dotted.extend(call.is_dotted.then_some(number));
        let run = |this: &mut Self| {
            this.spend(10 * code.len(), at)?;
            let (block, _) = parse::parse(&code, Some(&own_path))?;
            this.open_scripts += 1;
            let output = this.output(at, |this| this.landing(Jump::Exit, at, |this| this.invoke(&block, call, true)));
            this.open_scripts -= 1;
            output
        };
        match if is_needed { Some(run(self)?) } else { self.as_a_helper(number, &[], run)? } {
            Some(output) => Ok(output),
            None => {
                self.distrust(number);
                self.opaque("", &call.values(), at);
                Ok(Value::Unknown(at))
            }
        }
    }
}

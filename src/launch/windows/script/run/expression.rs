//! The value of each kind of expression, and what an assignment or a method does to the variables.

use std::rc::Rc;

use super::{LOCATION, Machine, unknown};
use crate::launch::windows::script::syntax::{Kind, Node};
use crate::launch::windows::script::text::{self, Followed, Indexed, Origin, Text, fault, made};
use crate::launch::windows::script::value::{Class, List, Value};
use crate::launch::windows::script::{members, operators};

/// PowerShell sets these itself, as it does all that begin with `ps` or end in `preference`.
const AUTOMATIC: &str = "? error executioncontext foreach home host input iscoreclr islinux ismacos iswindows \
    lastexitcode matches myinvocation pid profile shellid switch this";

impl Machine<'_> {
    pub(super) fn value(&mut self, node: &Node) -> Followed<Value> {
        if !self.state.is_live {
            return Ok(Value::Nothing);
        }
        let value = self.deeper(node.at, |this| this.evaluate(node))?;
        match value.size() {
            Some(size) => self.spend(size, node.at).map(|()| value),
            None => fault(node.at, "a value is nested too deeply"),
        }
    }

    fn values<'n>(&mut self, nodes: impl IntoIterator<Item = &'n Node>) -> Followed<Vec<Value>> {
        nodes.into_iter().map(|node| self.value(node)).collect()
    }

    /// For what has no effect. `None` is unknown, and may be a failure.
    fn pure(&mut self, values: &[Value], at: Origin, work_out: &dyn Fn(&[Value]) -> Option<Value>) -> Followed<Value> {
        self.each(values, at, |this, values| {
            Ok(work_out(values).unwrap_or_else(|| {
                this.opaque("", &[], at);
                unknown(values, at)
            }))
        })
    }

    fn of<'n>(
        &mut self,
        nodes: impl IntoIterator<Item = &'n Node>,
        at: Origin,
        work_out: &dyn Fn(&[Value]) -> Option<Value>,
    ) -> Followed<Value> {
        let values = self.values(nodes)?;
        self.pure(&values, at, work_out)
    }

    fn evaluate(&mut self, node: &Node) -> Followed<Value> {
        let at = node.at;
        match &node.kind {
            Kind::Text(text) => Ok(text.as_slice().into()),
            Kind::Number(number) => Ok(Value::Number(*number)),
            Kind::Unknown => Ok(Value::Unknown(at)),
            Kind::Variable(name) => Ok(self.variable(name, at)),
            Kind::Invocation(path) => Ok(invocation(path, at)),
            Kind::Block(block) => Ok(Value::Block(block.clone())),
            Kind::Template(parts) => self.of(parts, at, &|values| {
                Some(values.iter().zip(parts).flat_map(|(value, part)| value.text(part.at)).collect::<Text>().into())
            }),
            Kind::List(items) => self.of(items, at, &|values| Some(Value::list(values.to_vec()))),
            Kind::Group(inner) => self.value(inner),
            Kind::Output(body) => self.output(at, |this| this.body(body)),
            Kind::Array(body) => self.collected(|this| this.body(body)),
            Kind::Table(entries) => self.table(entries),
            Kind::Cast(kind, inner) => {
                self.of([&**inner], at, &|values| operators::cast(kind, values.first()?, at)).inspect(|_| {
                    if let ("ref", Kind::Variable(name)) = (kind.as_str(), &inner.kind) {
                        self.distrusted.insert(self.state.place(name).1.to_owned());
                    }
                })
            }
            Kind::Unary(name, inner) => self.of([&**inner], at, &|values| operators::unary(name, values.first()?, at)),
            Kind::Chain(first, rest) => self.chain(first, rest),
            Kind::Member(target, name) => self.of([&**target, name], at, &|values| {
                members::property(values.first()?, &values.last()?.string()?.to_lowercase(), at)
            }),
            Kind::Index(target, index) => {
                self.of([&**target, index], at, &|values| members::element(values.first()?, values.last()?))
            }
            Kind::Method(target, name, arguments) => {
                let values = self.values([&**target, name].into_iter().chain(arguments))?;
                self.each(&values, at, |this, values| this.method(values, at))
            }
            Kind::Static(kind, name, None) => self.pure(&[], at, &|_| members::of_a_type(kind, name, None, at)),
            Kind::Static(kind, name, Some(arguments)) => {
                let values = self.values(arguments)?;
                self.each(&values, at, |this, values| this.static_method(kind, name, values, at))
            }
            Kind::Assign(target, operator, value) => self.assignment(target, operator.as_deref(), value),
            Kind::Pipeline(stages) => self.pipeline(stages, at),
            Kind::If(..)
            | Kind::Loop(_)
            | Kind::ForEach(..)
            | Kind::Switch(_)
            | Kind::Try(..)
            | Kind::Function(..)
            | Kind::Jump(..)
            | Kind::Sequence(_) => self.output(at, |this| this.statement(node)),
        }
    }

    fn table(&mut self, entries: &[(Node, Node)]) -> Followed<Value> {
        let entry = |(key, value): &(Node, Node)| Ok((self.value(key)?.text(key.at), self.value(value)?));
        let entries: Vec<(Text, Value)> = entries.iter().map(entry).collect::<Followed<_>>()?;
        let class = if entries.iter().all(|(key, _)| text::is_known(key)) { Class::Hashtable } else { Class::Partial };
        Ok(Value::table(class, entries))
    }

    pub(super) fn variable(&self, name: &str, at: Origin) -> Value {
        let own = self.state.place(name).1;
        let is_automatic = || {
            let is_listed = AUTOMATIC.split_whitespace().any(|it| it == own);
            is_listed || own.starts_with("ps") || own.ends_with("preference") || own.contains(':')
        };
        match name {
            "null" => Value::Null,
            "true" | "false" => Value::Bool(name == "true"),
            "psitem" => self.variable("_", at),
            "pwd" => self.variable(LOCATION, at),
            _ if self.distrusted.contains(own) => Value::Unknown(at),
            _ => self
                .state
                .get(name)
                .cloned()
                .unwrap_or_else(|| if is_automatic() { Value::Unknown(at) } else { Value::Null }),
        }
    }

    fn chain(&mut self, first: &Node, rest: &[(String, Node)]) -> Followed<Value> {
        let mut left = self.value(first)?;
        for (operator, right) in rest {
            let at = right.at;
            left = if operator == "and" || operator == "or" {
                self.either(left.truth(), at, |this, holds| match holds == (operator == "or") {
                    true => Ok(Value::Bool(holds)),
                    false => Ok(this.value(right)?.truth().map_or(Value::Unknown(at), Value::Bool)),
                })?
            } else {
                let right = self.value(right)?;
                self.operate(operator, left, right, at)?
            };
            self.spend(left.size().unwrap_or(usize::MAX), at)?;
        }
        Ok(left)
    }

    pub(super) fn operate(&mut self, operator: &str, left: Value, right: Value, at: Origin) -> Followed<Value> {
        if ["match", "replace", "split"].iter().any(|name| operator.ends_with(name)) {
            // Compiling a pattern is the dearest thing that a script can ask for.
            self.spend(5000 * left.ways().iter().map(|it| it.items().len()).sum::<usize>(), at)?;
        }
        self.each(&[left, right], at, |this, values| {
            let [left, right] = values else { return Ok(Value::Unknown(at)) };
            if operator.ends_with("match") && !matches!(left, Value::List(_)) {
                this.keep_groups(&left.text(at), right, operator.starts_with('c'), at);
            }
            Ok(operators::binary(operator, left, right, at).unwrap_or_else(|| unknown(values, at)))
        })
    }

    fn keep_groups(&mut self, text: &Text, pattern: &Value, minds_case: bool, at: Origin) {
        let indexed = Indexed::new(text);
        let pattern = pattern.string().filter(|_| text::is_known(text));
        let groups = match pattern.and_then(|pattern| operators::expression(&pattern, &indexed.string, minds_case)) {
            Some(it) => it.captures(&indexed.string).map(|found| operators::groups(&it, &found, &indexed, at)),
            None => Some(Value::Unknown(at)),
        };
        groups.into_iter().for_each(|groups| self.state.set("matches", groups));
    }

    fn assignment(&mut self, target: &Node, operator: Option<&str>, value: &Node) -> Followed<Value> {
        let mut new = self.value(value)?;
        if let Some(operator) = operator {
            let old = match &target.kind {
                // It adds to the variable of its own scope, even where an outer one is all there is.
                Kind::Variable(name) if !name.contains(':') && self.state.get(name).is_some() => {
                    self.variable(&format!("local:{name}"), target.at)
                }
                _ => self.value(target)?,
            };
            new = self.operate(operator, old, new, value.at)?;
        }
        self.assign(target, new.clone()).map(|()| new)
    }

    pub(super) fn declare(&mut self, name: &str, kind: &str) {
        if let Some((scope, name)) = self.state.home(name) {
            Rc::make_mut(&mut scope.types).insert(name.to_owned(), kind.to_owned());
        }
    }

    pub(super) fn set(&mut self, name: &str, mut value: Value, at: Origin) -> Followed<()> {
        let own = self.state.place(name).1;
        if own == "ofs" || own == "psdefaultparametervalues" {
            return fault(at, format!("nodeconfig does not follow what ${own} changes"));
        }
        let declared = self.state.home(name).and_then(|(scope, name)| scope.types.get(name).cloned());
        if let Some(kind) = declared.or(own.starts_with("env:").then(|| "string".to_owned())) {
            value = self.pure(&[value], at, &|values| operators::cast(&kind, values.first()?, at))?;
        }
        self.state.set(name, value);
        Ok(())
    }

    fn assign(&mut self, target: &Node, value: Value) -> Followed<()> {
        let at = target.at;
        match &target.kind {
            Kind::Variable(name) if name == "null" => Ok(()),
            Kind::Variable(name) => self.set(name, value, at),
            Kind::Cast(kind, inner) => {
                if let Kind::Variable(name) = &inner.kind {
                    self.declare(name, kind);
                }
                self.assign(inner, value)
            }
            Kind::List(targets) => targets.iter().enumerate().try_for_each(|(index, target)| {
                let share = self.pure(std::slice::from_ref(&value), at, &|values| {
                    let items = values.first().filter(|it| it.uncounted().is_none())?.items();
                    let most = if index + 1 == targets.len() { usize::MAX } else { 1 };
                    Some(Value::output(items.iter().skip(index).take(most).cloned().collect()))
                })?;
                self.assign(target, share)
            }),
            Kind::Member(owner, key) | Kind::Index(owner, key) => {
                let values = self.values([&**owner, key])?;
                let change = |this: &mut Self, values: &[Value]| match values {
                    [owner, key] => this.change(owner, with_member(owner, key, &value, at), at),
                    _ => Ok(Value::Nothing),
                };
                self.each(&values, at, change).map(drop)
            }
            Kind::Static(..) => Ok(()),
            _ => fault(at, "nodeconfig does not understand what is assigned to there"),
        }
    }

    /// Changes a list or a table in place. `None` leaves it unknown.
    pub(super) fn change(&mut self, old: &Value, new: Option<Value>, at: Origin) -> Followed<Value> {
        if let Some(identity) = old.identity() {
            let all = self.state.scopes.iter().flat_map(|scope| scope.variables.values());
            self.spend(all.map(|value| value.size().unwrap_or(usize::MAX)).fold(0, usize::saturating_add) / 8, at)?;
            self.state.update(identity, &new.unwrap_or(Value::Unknown(at)), at);
        }
        Ok(Value::Nothing)
    }

    fn method(&mut self, values: &[Value], at: Origin) -> Followed<Value> {
        let [target, name, arguments @ ..] = values else { return Ok(Value::Unknown(at)) };
        let name = text::lowercase(&name.text(at));
        if let Some(value) = members::method(target, &name, arguments, self.edition, at) {
            return Ok(value);
        }
        match (target, name.as_str(), arguments) {
            (Value::List(list), "add" | "addrange", [new]) if list.grows => {
                let new = if name == "add" { arguments } else { new.items() };
                let items = [&list.items, new].concat();
                self.change(target, Some(Value::List(List { items, ..List::clone(list) }.into())), at)?;
                Ok(if list.tells_index && name == "add" { Value::Unknown(at) } else { Value::Nothing })
            }
            (Value::Table(table), "add", [key, new]) if table.class == Class::Hashtable => {
                self.change(target, with_member(target, key, new, at), at)
            }
            (Value::Table(table), "start", []) if table.class == Class::Process => {
                self.start_with(table.get("startinfo").unwrap_or(&Value::Nothing), at)
            }
            (Value::Block(block), "invoke", _) => self.invoke_with(block, arguments, at),
            (_, "invokescript" | "newscriptblock", _) => {
                fault(at, "it runs code in a way that nodeconfig does not follow")
            }
            _ => {
                let only_reads = ["get", "to", "index", "wait"].iter().any(|start| name.starts_with(start));
                if !only_reads && !matches!(target, Value::Table(table) if table.class == Class::Process) {
                    self.change(target, None, at)?;
                }
                self.may_run(arguments, at)?;
                self.opaque(&name, arguments, at);
                Ok(unknown(values, at))
            }
        }
    }

    fn static_method(&mut self, kind: &str, name: &str, arguments: &[Value], at: Origin) -> Followed<Value> {
        if let Some(value) = members::of_a_type(kind, name, Some(arguments), at) {
            return Ok(value);
        }
        match (kind, name, arguments) {
            ("io.file", "readalltext", [path]) => return self.content(path, true, true, at),
            ("io.file", "readalllines", [path]) => {
                return self.content(path, false, true, at).map(|lines| Value::list(lines.items().to_vec()));
            }
            ("io.file", "exists", [path]) => return Ok(self.exists(path, at)),
            ("io.file", "copy" | "move", [_, path, ..]) => self.writes(path, at),
            ("io.file", _, [path, ..]) if name.starts_with("write") || name.starts_with("append") => {
                self.writes(path, at)
            }
            ("environment", "getenvironmentvariable", [name]) => {
                return Ok(self.variable(&format!("env:{}", text::lowercase(&name.text(at))), at));
            }
            ("environment", "setenvironmentvariable", [name, value, rest @ ..]) => {
                let name = format!("env:{}", text::lowercase(&name.text(at)));
                // With a target, it may be the machine's variable that it sets, and not its own.
                self.set(&name, if rest.is_empty() { value.clone() } else { Value::Unknown(at) }, at)?;
            }
            ("array", _, [list, ..]) if name != "indexof" => _ = self.change(list, None, at)?,
            ("scriptblock", "create", [code]) => return self.compile(&code.text(at)),
            ("diagnostics.process", "start", [info @ Value::Table(_)]) => return self.start_with(info, at),
            // The second is a helper of AKS's, which starts a process with a priority.
            ("diagnostics.process", "start", [program, line])
            | ("runprocess.exec", "runprocess", [program, line, ..]) => {
                let directory = self.directory.clone();
                self.launch(&program.text(at), &line.text(at), Some(&directory), at)?;
                return Ok(Value::Unknown(at));
            }
            _ => {}
        }
        Ok(self.opaque(name, arguments, at))
    }
}

fn with_member(owner: &Value, key: &Value, value: &Value, at: Origin) -> Option<Value> {
    match owner {
        Value::Table(table) => key.string().map(|_| table.with(key.text(at), value.clone())),
        Value::List(list) if owner.uncounted().is_none() && value.ways().len() == 1 => {
            let mut new = List::clone(list);
            *new.items.get_mut(members::position(key, list.items.len())?)? = value.clone();
            Some(Value::List(new.into()))
        }
        _ => None,
    }
}

fn invocation(path: &Text, at: Origin) -> Value {
    let command = ["Path", "Definition", "Source"].map(|name| (made(name, at), path.clone().into()));
    Value::table(Class::Partial, vec![(made("MyCommand", at), Value::table(Class::Partial, command.into()))])
}

//! Statements: conditions, loops, `switch` and `try`.

use std::hash::Hash;
use std::mem::{replace, take};

use super::{Machine, STEP};
use crate::launch::windows::script::syntax::{Jump, Kind, Loop, Node, Switch};
use crate::launch::windows::script::text::{Followed, Origin};
use crate::launch::windows::script::value::Value;

/// After so many rounds, what a loop still changes is unknown.
const MAX_ROUNDS: usize = 200;

impl Machine<'_> {
    pub(super) fn body(&mut self, statements: &[Node]) -> Followed<()> {
        statements.iter().try_for_each(|statement| self.statement(statement))
    }

    pub(super) fn statement(&mut self, node: &Node) -> Followed<()> {
        if !self.state.is_live {
            return Ok(());
        }
        ';'.hash(&mut self.findings.trace);
        let at = node.at;
        match &node.kind {
            Kind::If(branches, otherwise) => self.deeper(at, |this| this.conditional(branches, otherwise)),
            Kind::Loop(it) => self.deeper(at, |this| this.plain_loop(it, at)),
            Kind::ForEach(name, items, body) => self.deeper(at, |this| {
                let items = this.value(items)?;
                let ways = items.ways().iter().map(|way| if way.is_null() { Value::Nothing } else { way.clone() });
                let items = Value::one_of(ways, at);
                this.for_each(&items, at, |this, item| {
                    this.state.set(name, item.clone());
                    this.body(body)
                })
            }),
            Kind::Switch(it) => self.deeper(at, |this| this.switch(it, at)),
            Kind::Try(body, handlers, last) => self.deeper(at, |this| this.guarded(body, handlers, last, at)),
            Kind::Sequence(body) => self.deeper(at, |this| this.body(body)),
            Kind::Function(name, block) => {
                let (scope, name) = name.split_once(':').unwrap_or(("local", name));
                self.state.set(&format!("{scope}:function:{name}"), Value::Block(block.clone()));
                Ok(())
            }
            Kind::Jump(jump, value) => {
                match (jump, value) {
                    (Jump::Return, Some(value)) => self.statement(value)?,
                    (_, Some(value)) => _ = self.value(value)?,
                    (_, None) => {}
                }
                self.jump(*jump, at);
                Ok(())
            }
            Kind::Assign(..) => self.value(node).map(drop),
            _ => self.value(node).and_then(|value| self.put_out(&value, at)),
        }
    }

    fn conditional(&mut self, branches: &[(Node, Vec<Node>)], otherwise: &[Node]) -> Followed<()> {
        let Some(((condition, body), rest)) = branches.split_first() else { return self.body(otherwise) };
        let truth = self.value(condition)?.truth();
        let run = |this: &mut Self, holds| match holds {
            true => this.body(body),
            false => this.deeper(condition.at, |this| this.conditional(rest, otherwise)),
        };
        self.either(truth, condition.at, |this, holds| run(this, holds).map(|()| Value::Nothing)).map(drop)
    }

    /// Goes round until `round` has left by `Break`, or another would show nothing new.
    fn repeat(&mut self, at: Origin, mut round: impl FnMut(&mut Self) -> Followed<()>) -> Followed<()> {
        self.landing(Jump::Break, at, |this| {
            let (mut rounds, mut doubts) = (0, 0);
            while this.state.is_live {
                let before = this.state.clone();
                this.spend(STEP + 10 * before.size(), at)?;
                round(this)?;
                rounds += 1;
                doubts += usize::from(this.pending.get(&Jump::Break).is_some_and(|left| left.is_live));
                if doubts > 1 || rounds > MAX_ROUNDS {
                    this.state.widen(&before, at);
                }
                // It waits for something outside the script.
                if this.state == before {
                    this.jump(Jump::Break, at);
                }
            }
            Ok(())
        })
    }

    fn go_on_if(&mut self, condition: &Node, wanted: bool) -> Followed<()> {
        match self.value(condition)?.truth() {
            None => self.may_jump(Jump::Break, condition.at),
            Some(truth) if truth != wanted => self.jump(Jump::Break, condition.at),
            Some(_) => {}
        }
        Ok(())
    }

    fn plain_loop(&mut self, it: &Loop, at: Origin) -> Followed<()> {
        self.repeat(at, |this| {
            it.before.iter().try_for_each(|condition| this.go_on_if(condition, true))?;
            this.landing(Jump::Continue, at, |this| this.body(&it.body))?;
            it.step.iter().try_for_each(|step| this.statement(step))?;
            it.after.iter().try_for_each(|(condition, wanted)| this.go_on_if(condition, *wanted))
        })
    }

    /// Runs `round` any number of times, or never.
    pub(super) fn any_times(&mut self, at: Origin, mut round: impl FnMut(&mut Self) -> Followed<()>) -> Followed<()> {
        self.repeat(at, |this| {
            this.may_jump(Jump::Break, at);
            this.landing(Jump::Continue, at, &mut round)
        })
    }

    pub(super) fn for_each(
        &mut self,
        items: &Value,
        at: Origin,
        mut round: impl FnMut(&mut Self, &Value) -> Followed<()>,
    ) -> Followed<()> {
        let all = |this: &mut Self, items: &[Value]| {
            this.landing(Jump::Break, at, |this| {
                items.iter().flat_map(Value::items).try_for_each(|item| match item {
                    Value::Unknown(_) => this.any_times(at, |this| round(this, item)),
                    _ => this.spend(STEP, at).and_then(|()| this.landing(Jump::Continue, at, |this| round(this, item))),
                })
            })?;
            Ok(Value::Nothing)
        };
        self.each(std::slice::from_ref(items), at, all).map(drop)
    }

    pub(super) fn with_item(&mut self, item: &Value, run: impl FnOnce(&mut Self) -> Followed<()>) -> Followed<()> {
        let outer = self.state.get("_").cloned().unwrap_or_default();
        self.state.set("_", item.clone());
        run(self)?;
        self.state.set("_", outer);
        Ok(())
    }

    fn switch(&mut self, it: &Switch, at: Origin) -> Followed<()> {
        let one = |this: &mut Self, item: &Value| {
            let mut has_matched = Some(false);
            for (pattern, body) in &it.clauses {
                let truth = match this.value(pattern)? {
                    Value::Block(block) => this.output(at, |this| this.body(&block.body))?.truth(),
                    pattern => this.operate(it.operator, item.text(at).into(), pattern, at)?.truth(),
                };
                this.either(truth, at, |this, holds| {
                    this.body(if holds { body } else { &[] }).map(|()| Value::Nothing)
                })?;
                has_matched = if truth == Some(false) || has_matched == Some(true) { has_matched } else { truth };
            }
            let rest = |this: &mut Self, has| this.body(if has { &[] } else { &it.default }).map(|()| Value::Nothing);
            this.either(has_matched, at, rest).map(drop)
        };
        let subject = self.value(&it.subject)?;
        let all = |this: &mut Self, subject: &[Value]| {
            let items = if let [Value::List(list)] = subject { &list.items } else { subject };
            let round = |this: &mut Self, item| {
                this.landing(Jump::Continue, at, |this| this.with_item(item, |this| one(this, item)))
            };
            this.landing(Jump::Break, at, |this| items.iter().try_for_each(|item| round(this, item)))?;
            Ok(Value::Nothing)
        };
        self.each(&[subject], at, all).map(drop)
    }

    fn guarded(&mut self, body: &[Node], handlers: &[Vec<Node>], last: &[Node], at: Origin) -> Followed<()> {
        let outer = take(&mut self.pending);
        if handlers.is_empty() {
            self.body(body)?;
        } else {
            self.open_tries += 1;
            let thrown = self.intercept(Jump::Throw, |this| this.body(body))?;
            self.open_tries -= 1;
            if thrown.is_live {
                let done = replace(&mut self.state, thrown);
                let handle = |this: &mut Self, handler: &Vec<Node>| {
                    this.with_item(&Value::Unknown(at), |this| this.body(handler)).map(|()| Value::Nothing)
                };
                self.ways(handlers, at, handle)?;
                self.state.merge(done, at);
            }
        }
        for (jump, mut left) in replace(&mut self.pending, outer) {
            left.scopes.truncate(self.state.scopes.len());
            left.outputs.truncate(self.state.outputs.len());
            let done = replace(&mut self.state, left);
            self.body(last)?;
            self.jump(jump, at);
            self.state = done;
        }
        self.body(last)
    }
}

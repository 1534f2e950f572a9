//! The variables of a script at one point, and how two ways of getting there become one.

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::launch::windows::script::text::Origin;
use crate::launch::windows::script::value::{Identity, Value};

#[derive(Clone, Default, PartialEq)]
pub struct Scope {
    pub is_a_script: bool,
    /// A module sees its own variables and the global ones, and none of its caller's.
    pub is_a_module: bool,
    /// Also `function:NAME`, and in the first scope `env:NAME` and the current directory.
    pub variables: Rc<BTreeMap<String, Value>>,
    /// What each variable that was declared with a type casts its values to.
    pub types: Rc<BTreeMap<String, String>>,
}

#[derive(Clone, Default, PartialEq)]
pub struct State {
    /// False where the script cannot get here.
    pub is_live: bool,
    pub scopes: Vec<Scope>,
    /// What has been put out so far, as a list, for each expression that collects output.
    pub outputs: Vec<Value>,
}

impl State {
    /// The scope that a name says, if it says one, and the name within that.
    pub fn place<'a>(&self, name: &'a str) -> (Option<usize>, &'a str) {
        match name.split_once(':') {
            Some(("global", name)) => (Some(0), name),
            Some(("script", name)) => (Some(self.scopes.iter().rposition(|it| it.is_a_script).unwrap_or(0)), name),
            Some(("local" | "private", name)) => (Some(self.innermost()), name),
            Some(("variable", name)) => (None, name),
            Some(("env" | "location", _)) => (Some(0), name),
            _ => (None, name),
        }
    }

    pub fn innermost(&self) -> usize {
        self.scopes.len().saturating_sub(1)
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        match self.place(name) {
            (Some(scope), name) => self.scopes.get(scope)?.variables.get(name),
            (None, name) => self.seen_from(self.innermost(), name),
        }
    }

    fn seen_from(&self, innermost: usize, name: &str) -> Option<&Value> {
        let scopes = self.scopes.get(..=innermost)?;
        let (_, own) = scopes.split_at(scopes.iter().rposition(|it| it.is_a_module).unwrap_or(0));
        own.iter().rev().chain(scopes.first()).find_map(|scope| scope.variables.get(name))
    }

    /// The scope that an assignment to this name goes into, and the name within that.
    pub fn home<'a>(&mut self, name: &'a str) -> Option<(&mut Scope, &'a str)> {
        let (scope, name) = self.place(name);
        let scope = scope.unwrap_or(self.innermost());
        Some((self.scopes.get_mut(scope)?, name))
    }

    pub fn set(&mut self, name: &str, value: Value) {
        if let Some((scope, name)) = self.home(name) {
            Rc::make_mut(&mut scope.variables).insert(name.to_owned(), value);
        }
    }

    /// Changes a list or a table under every name that it has.
    pub fn update(&mut self, identity: &Identity, new: &Value, at: Origin) {
        let variables = self.scopes.iter_mut().flat_map(|scope| Rc::make_mut(&mut scope.variables).values_mut());
        for value in variables.chain(&mut self.outputs) {
            if let Some(updated) = value.updated(identity, new, at) {
                *value = updated;
            }
        }
    }

    pub fn size(&self) -> usize {
        self.scopes.iter().map(|scope| 1 + scope.variables.len()).sum()
    }

    pub fn merge(&mut self, other: Self, at: Origin) {
        match (self.is_live, other.is_live) {
            (_, false) => {}
            (false, true) => *self = other,
            (true, true) => self.combine(&other, at, |a, b| Value::one_of([a, b], at)),
        }
    }

    /// Gives up on whatever has changed since `before`, so that a loop that may go on for ever comes to an end.
    pub fn widen(&mut self, before: &Self, at: Origin) {
        self.combine(before, at, |_, _| Value::Unknown(at));
    }

    fn combine(&mut self, other: &Self, at: Origin, differing: impl Fn(Value, Value) -> Value) {
        for index in (0..self.scopes.len()).rev() {
            let Some((own, theirs)) = self.scopes.get(index).zip(other.scopes.get(index)) else { continue };
            if Rc::ptr_eq(&own.variables, &theirs.variables) {
                continue;
            }
            let seen = |state: &Self, name: &String| {
                state.seen_from(index, name).cloned().unwrap_or(if name.starts_with("env:") {
                    Value::Unknown(at)
                } else {
                    Value::Null
                })
            };
            let only_theirs = theirs.variables.keys().filter(|name| !own.variables.contains_key(*name));
            let combined = own.variables.keys().chain(only_theirs).map(|name| {
                let (a, b) = (seen(self, name), seen(other, name));
                (name.clone(), if a == b { a } else { differing(a, b) })
            });
            let variables = Rc::new(combined.collect());
            self.scopes.get_mut(index).into_iter().for_each(|scope| scope.variables = Rc::clone(&variables));
        }
        for (own, theirs) in self.outputs.iter_mut().zip(&other.outputs).filter(|(own, theirs)| **own != **theirs) {
            *own = differing(own.clone(), theirs.clone());
        }
    }
}

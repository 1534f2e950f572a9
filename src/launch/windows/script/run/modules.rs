//! Code beside the start script: its modules, and the helpers that it runs. Where that cannot be followed, and has
//! nothing to do with starting the kubelet, only what it gives is unknown.

use std::rc::Rc;

use super::Machine;
use super::call::Call;
use super::state::Scope;
use crate::files::Os;
use crate::launch::windows::script::source::Language;
use crate::launch::windows::script::syntax::{Block, Jump};
use crate::launch::windows::script::text::{self, Char, Followed, Origin};
use crate::launch::windows::script::value::Value;
use crate::launch::windows::script::{Edition, parse};

/// The names that `code` assigns to after this mark, such as `$global:`.
fn assigned<'a>(code: &'a str, mark: &'a str) -> impl Iterator<Item = &'a str> {
    code.split(mark).skip(1).filter_map(|rest| {
        let (name, rest) = rest.split_at(rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len()));
        rest.trim_start().trim_start_matches(['+', '-']).starts_with('=').then_some(name)
    })
}

impl Machine<'_> {
    pub(super) fn import(&mut self, path: &Value, at: Origin) -> Followed<()> {
        let Some(number) = self.open(path, Language::PowerShell, at) else { return Ok(()) };
        let Some(source) = self.findings.sources.get(number) else { return Ok(()) };
        let (code, text) = (source.chars(number, self.edition == Edition::Desktop), source.text.to_lowercase());
        let own_path = Os::Windows.native(&source.file.path);
        let load = |this: &mut Self| {
            this.spend(10 * code.len(), at)?;
            let (block, _) = parse::parse(&code, Some(&own_path))?;
            this.state.scopes.push(Scope { is_a_script: true, is_a_module: true, ..Scope::default() });
            this.collected(|this| this.landing(Jump::Return, at, |this| this.body(&block.body)))?;
            Ok(this.state.scopes.pop().unwrap_or_default())
        };
        let Some(mut scope) = self.as_a_helper(number, &[], load)? else {
            self.distrust(number);
            return Ok(());
        };
        for (name, function) in scope.variables.iter().filter(|(name, _)| name.starts_with("function:")) {
            self.state.set(&format!("global:{name}"), function.clone());
        }
        // Each call starts from this scope, so what one may leave in it for the next is unknown.
        for (name, value) in Rc::make_mut(&mut scope.variables) {
            if value.ways().iter().any(|it| it.identity().is_some()) && is_changed_in_place(&text, name) {
                *value = Value::Unknown(at);
            }
        }
        Rc::make_mut(&mut scope.variables)
            .extend(assigned(&text, "$script:").map(|name| (name.to_owned(), Value::Unknown(at))));
        self.modules.insert(number, scope);
        Ok(())
    }

    pub(super) fn function(&mut self, block: &Block, call: Call) -> Followed<Value> {
        let run = |this: &mut Self| this.output(call.at, |this| this.invoke(block, call, false));
        let source = block.body.first().map(|first| first.at.source).filter(|source| *source != call.at.source);
        let Some((number, scope)) = source.and_then(|source| Some((source, self.modules.get(&source)?.clone()))) else {
            return run(self);
        };
        self.state.scopes.push(scope);
        let output = self.as_a_helper(number, &[], run)?;
        self.state.scopes.pop();
        Ok(output.unwrap_or_else(|| {
            self.distrust(number);
            self.opaque("", &call.values(), call.at)
        }))
    }

    /// What only prepares the node need not be understood, and gives `None`. It has this command line, and the sources from
    /// `first` on.
    pub(super) fn as_a_helper<T>(
        &mut self,
        first: usize,
        line: &[Char],
        run: impl FnOnce(&mut Self) -> Followed<T>,
    ) -> Followed<Option<T>> {
        let (before, starts) =
            ((self.state.clone(), self.pending.clone(), self.open_tries), self.findings.starts.len());
        let fault = match run(self) {
            Ok(outcome) => return Ok(Some(outcome)),
            Err(fault) => fault,
        };
        let mut texts =
            self.findings.sources.iter().skip(first).map(|it| it.text.to_lowercase()).chain([text::lowercase(line)]);
        if self.open_scripts == 0 || self.findings.starts.len() > starts || texts.any(|it| it.contains("kubelet.exe")) {
            return Err(fault);
        }
        (self.state, self.pending, self.open_tries) = before;
        self.findings.passed_over = Some(fault);
        Ok(None)
    }

    /// Code that is not followed may set whatever it names outside its own scope.
    pub(super) fn distrust(&mut self, source: usize) {
        let code = self.findings.sources.get(source).map(|it| it.text.to_lowercase()).unwrap_or_default();
        self.distrusted.extend(assigned(&code, "$global:").map(str::to_owned));
        self.distrusted.extend(assigned(&code, "$env:").map(|name| format!("env:{name}")));
    }
}

/// Whether the code may reach into this list or table.
fn is_changed_in_place(code: &str, name: &str) -> bool {
    ['.', '['].iter().any(|mark| code.contains(&format!("{name}{mark}")))
}

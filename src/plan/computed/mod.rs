//! Kubelet settings whose values are CEL expressions. A node evaluates them before it plans, so nothing after that knows
//! of them.

mod reserved;
#[cfg(test)]
mod tests;
mod types;

use std::collections::{BTreeMap, HashMap};

use cel::extractors::Arguments;
use cel::parser::{Expression, PrattParser};
use cel::{Context, ExecutionError};
use serde_json::{Value, json};

use self::types::Type;
use crate::api::validate::is_plain_text;
use crate::error::{Result, refusal, refuse};
use crate::kubelet::fields::{self, Kind};
use crate::kubelet::settings::Setting;
use crate::kubelet::values::{self, Path};
use crate::text::one_line;
use crate::workloads::NodeRecord;

const MAX_LENGTH: usize = 1024;
const MAX_DEPTH: u16 = 32;
/// A longer annotation is left out, which bounds the size of a result.
const MAX_ANNOTATION: usize = 4096;

fn compile(inner: &Setting) -> Result<(Expression, Type)> {
    let source = match inner {
        Setting::Flag { value: Some(text), .. } | Setting::Config { value: Value::String(text), .. } => text,
        _ => refuse!("must be a CEL expression, as a string; put it in quotes"),
    };
    if source.chars().count() > MAX_LENGTH {
        refuse!("an expression may have at most {MAX_LENGTH} characters; shorten it");
    }
    let parser = PrattParser::new().max_recursion_depth(MAX_DEPTH);
    let expression = parser.enable_optional_syntax(true).parse(source).map_err(|errors| {
        let first = errors.errors.first().map(|it| format!(" at character {}: {}", it.pos.1, one_line(&it.msg, 200)));
        refusal!("cannot be read as CEL{}; correct it", first.unwrap_or_default())
    })?;
    let found = types::of(&expression).map_err(|fault| refusal!("{fault}"))?;
    Ok((expression, found))
}

/// Numbers and truth values become text where the kubelet wants that.
fn as_text(value: Value) -> Value {
    if value.is_number() || value.is_boolean() { value.to_string().into() } else { value }
}

fn config_leaves(path: &Path, result: Value) -> Vec<Setting> {
    let leaves = match result {
        Value::Object(map) => values::leaves(&map),
        leaf => vec![(Path::new(), leaf)],
    };
    let setting = |(rest, value): (Path, Value)| {
        let path = [&path[..], &rest].concat();
        let wants_text = fields::containing(&path).is_some_and(|it| matches!(it.kind, Kind::Text | Kind::TextMap));
        Setting::Config { value: if wants_text { as_text(value) } else { value }, path }
    };
    leaves.into_iter().map(setting).collect()
}

fn with_result(inner: &Setting, result: Value) -> Result<Vec<Setting>> {
    match (inner, result) {
        (Setting::Config { path, .. }, result) => Ok(config_leaves(path, result)),
        (Setting::Flag { name, .. }, result) => match as_text(result) {
            Value::String(text) if is_plain_text(&text) => {
                Ok(vec![Setting::Flag { name: name.clone(), value: Some(text) }])
            }
            _ => refuse!("a flag takes one line of at most 4096 characters, a number, or true or false"),
        },
        _ => Ok(Vec::new()),
    }
}

/// Type-checks the expression. Returns settings of the names and the types that it gives, for the rules on those.
pub fn samples(inner: &Setting) -> Result<Vec<Setting>> {
    let (_, found) = compile(inner)?;
    with_result(inner, found.sample())
}

/// Whether an expression may read what only the Node object has.
pub fn needs_the_node_object(inner: &Setting) -> bool {
    let text = json!(crate::kubelet::settings::assemble([inner])).to_string();
    ["labels", "annotations", "kubeletVersion"].iter().any(|field| text.contains(field))
}

fn context(node: &NodeRecord) -> Result<Context<'static, 'static>, Box<dyn std::error::Error>> {
    let [cpus, memory] = ["cpu", "memory"].map(|name| node.capacity.get(name).and_then(|it| values::quantity(it)));
    let (cpus, memory) = cpus.zip(memory).ok_or("the Node has no CPUs or memory in its capacity")?;
    let size = reserved::Size { cpus: cpus as i64, mebibytes: (memory as i64) >> 20 };
    let annotations: BTreeMap<_, _> = node.annotations.iter().filter(|(_, it)| it.len() <= MAX_ANNOTATION).collect();
    let mut fields: HashMap<&str, cel::Value> = HashMap::from([
        ("name", node.name.as_str().into()),
        ("cpus", size.cpus.into()),
        ("memoryBytes", (memory as i64).into()),
        ("os", node.os.as_str().into()),
        ("arch", node.arch.as_str().into()),
        ("kubeletVersion", node.kubelet_version.as_str().into()),
    ]);
    fields.extend([("labels", cel::to_value(&node.labels)?), ("annotations", cel::to_value(annotations)?)]);
    let mut context = Context::default();
    context.add_variable_from_value("node", fields);
    context.add_function("math.least", |a: i64, b: i64| a.min(b))?;
    context.add_function("math.greatest", |a: i64, b: i64| a.max(b))?;
    for (name, formula) in reserved::FORMULAS {
        context.add_function(name, move |Arguments(arguments): Arguments| -> Result<cel::Value, ExecutionError> {
            let pods = if let Some(cel::Value::Int(pods)) = arguments.get(1) { *pods } else { reserved::MAX_PODS };
            let (millicores, mebibytes) = formula(size, pods);
            Ok(HashMap::from([("cpu", format!("{millicores}m")), ("memory", format!("{mebibytes}Mi"))]).into())
        })?;
    }
    Ok(context)
}

/// The setting itself, or what it computes for this node.
pub fn evaluate(setting: &Setting, node: &NodeRecord) -> Result<Vec<Setting>> {
    let Setting::Computed(inner) = setting else { return Ok(vec![setting.clone()]) };
    let evaluated = || {
        let (expression, _) = compile(inner)?;
        let fails = |cause: String| {
            refusal!("the expression fails on this node: {}; correct it, or the Node", one_line(&cause, 300))
        };
        let context = context(node).map_err(|fault| fails(fault.to_string()))?;
        let result = context.resolve(&expression).map_err(|fault| fails(fault.to_string()))?;
        let result = result.json().ok().filter(|it| !it.is_null());
        with_result(inner, result.ok_or_else(|| fails("it gives no finite number".to_owned()))?)
    };
    evaluated().map_err(|fault| fault.about(setting.name()))
}

//! Type-checks an expression, which the CEL crate does not do. What has no rule here is refused, loops among it.

use std::fmt;

use cel::common::ast::{CallExpr, EntryExpr, Expr, IdedEntryExpr, LiteralValue, SelectExpr, operators as op};
use cel::parser::Expression;
use serde_json::{Value, json};

use self::Type::*;
use super::reserved::FORMULAS;
use crate::text::did_you_mean;

/// An expression has no loop, so this bounds its work.
const MAX_TERMS: usize = 128;

#[derive(Clone, Debug, PartialEq)]
pub enum Type {
    Bool,
    Int,
    Double,
    Text,
    List(Box<Type>),
    /// Its keys are strings.
    Map(Box<Type>),
    Optional(Box<Type>),
    Node,
    Reserved,
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Text => f.write_str("string"),
            List(item) => write!(f, "list({item})"),
            Map(item) => write!(f, "map(string, {item})"),
            Optional(item) => write!(f, "optional({item})"),
            other => f.write_str(&format!("{other:?}").to_lowercase()),
        }
    }
}

impl Type {
    /// A value of this type that as many fields as possible take.
    pub fn sample(&self) -> Value {
        match self {
            Bool => json!(true),
            Int => json!(1),
            Double => json!(0.5),
            // It is also a duration and a quantity.
            Text => json!("1m"),
            List(item) => json!([item.sample()]),
            Map(item) => json!({"cpu": item.sample()}),
            Reserved | Node | Optional(_) => json!({"cpu": "1m", "memory": "1Mi"}),
        }
    }

    fn fields(&self) -> Vec<(&'static str, Type)> {
        let texts = || Map(Box::new(Text));
        match self {
            Node => [("cpus", Int), ("memoryBytes", Int), ("labels", texts()), ("annotations", texts())]
                .into_iter()
                .chain(["name", "os", "arch", "kubeletVersion"].map(|name| (name, Text)))
                .collect(),
            Reserved => vec![("cpu", Text), ("memory", Text)],
            _ => Vec::new(),
        }
    }
}

/// Of a whole expression, whose result must be a setting's value.
pub fn of(expression: &Expression) -> Result<Type, String> {
    fn is_a_value(found: &Type) -> bool {
        if let List(item) | Map(item) = found { is_a_value(item) } else { !matches!(found, Node | Optional(_)) }
    }
    if terms(expression) > MAX_TERMS {
        return Err(format!("an expression may have at most {MAX_TERMS} values and operations; shorten it"));
    }
    let found = part(expression)?;
    is_a_value(&found)
        .then(|| found.clone())
        .ok_or_else(|| format!("gives {found}, which no setting takes; correct it"))
}

fn terms(expression: &Expression) -> usize {
    let within: Vec<&Expression> = match &expression.expr {
        Expr::Call(call) => call.target.as_deref().into_iter().chain(&call.args).collect(),
        Expr::Select(select) => vec![&select.operand],
        Expr::List(list) => list.elements.iter().collect(),
        Expr::Map(map) => map.entries.iter().flat_map(sides).flatten().collect(),
        _ => Vec::new(),
    };
    1 + within.into_iter().map(terms).sum::<usize>()
}

/// The key and the value of a plain entry.
fn sides(entry: &IdedEntryExpr) -> Option<[&Expression; 2]> {
    match &entry.expr {
        EntryExpr::MapEntry(it) if !it.optional => Some([&it.key, &it.value]),
        _ => None,
    }
}

fn part(expression: &Expression) -> Result<Type, String> {
    match &expression.expr {
        Expr::Literal(LiteralValue::Boolean(_)) => Ok(Bool),
        Expr::Literal(LiteralValue::Int(_)) => Ok(Int),
        Expr::Literal(LiteralValue::Double(_)) => Ok(Double),
        Expr::Literal(LiteralValue::String(_)) => Ok(Text),
        Expr::Ident(name) if name == "node" => Ok(Node),
        Expr::Ident(name) => Err(format!("there is no variable {name}; use node, and put text in quotes")),
        Expr::Select(select) => field(select),
        Expr::List(list) if list.optional_indices.is_empty() => Ok(List(alike(list.elements.iter())?)),
        Expr::Map(map) => {
            let mut values = Vec::new();
            for entry in &map.entries {
                match sides(entry) {
                    Some([key, value]) if part(key)? == Text => values.push(value),
                    _ => return Err("a map's keys must be strings".to_owned()),
                }
            }
            Ok(Map(alike(values.into_iter())?))
        }
        Expr::Call(call) => result_of(call),
        Expr::Comprehension(_) => Err("a macro that loops has no bounded cost; use in, or an index".to_owned()),
        _ => Err("only bool, int, double, string, and lists and maps of those can be used".to_owned()),
    }
}

fn alike<'a>(items: impl Iterator<Item = &'a Expression>) -> Result<Box<Type>, String> {
    let mut types = items.map(part).collect::<Result<Vec<_>, _>>()?;
    types.dedup();
    match &types[..] {
        [] => Ok(Box::new(Text)),
        [one] => Ok(Box::new(one.clone())),
        [one, other, ..] => Err(format!("a list or a map holds both {one} and {other}; give it one type")),
    }
}

fn field(SelectExpr { operand, field, test }: &SelectExpr) -> Result<Type, String> {
    let found = match part(operand)? {
        Map(item) => *item,
        whole => {
            let known = whole.fields();
            let hint = || did_you_mean(field, known.iter().map(|(name, _)| *name));
            let found = known.iter().find(|(name, _)| name == field).map(|(_, found)| found.clone());
            found.ok_or_else(|| format!("{whole} has no field {field}{}", hint()))?
        }
    };
    Ok(if *test { Bool } else { found })
}

fn result_of(CallExpr { func_name, target, args }: &CallExpr) -> Result<Type, String> {
    let (name, target) = match target.as_deref() {
        Some(Expression { expr: Expr::Ident(space), .. }) if space != "node" => (format!("{space}.{func_name}"), None),
        target => (func_name.clone(), target.map(part).transpose()?),
    };
    let arguments = args.iter().map(part).collect::<Result<Vec<_>, _>>()?;
    let found = match &target {
        Some(target) => method(target, &name, &arguments),
        None => function(&name, &arguments),
    };
    found.ok_or_else(|| {
        let types: Vec<String> = target.iter().chain(&arguments).map(ToString::to_string).collect();
        let name = name.replace(['_', '@'], "");
        format!(
            "there is no {name} for ({}); check the name, or convert with int(), double() or string()",
            types.join(", ")
        )
    })
}

fn method(target: &Type, name: &str, arguments: &[Type]) -> Option<Type> {
    Some(match (target, name, arguments) {
        (Text, "startsWith" | "endsWith" | "contains", [Text]) | (Optional(_), "hasValue", []) => Bool,
        (Text | List(_) | Map(_), "size", []) => Int,
        (Optional(item), "orValue", [other]) if **item == *other => other.clone(),
        _ => return None,
    })
}

fn function(name: &str, arguments: &[Type]) -> Option<Type> {
    let is_an_order = [op::LESS, op::LESS_EQUALS, op::GREATER, op::GREATER_EQUALS].contains(&name);
    Some(match (name, arguments) {
        (op::CONDITIONAL, [Bool, a, b]) if a == b => a.clone(),
        (op::LOGICAL_AND | op::LOGICAL_OR, [Bool, Bool]) | (op::LOGICAL_NOT, [Bool]) => Bool,
        (op::EQUALS | op::NOT_EQUALS, [a, b]) if a == b => Bool,
        (_, [Int | Double, Int | Double] | [Text, Text]) if is_an_order => Bool,
        (op::ADD, [a @ (Text | List(_)), b]) if a == b => a.clone(),
        (op::ADD | op::SUBSTRACT | op::MULTIPLY | op::DIVIDE, [a @ (Int | Double), b]) if a == b => a.clone(),
        (op::NEGATE, [a @ (Int | Double)]) => a.clone(),
        (op::MODULO | "math.least" | "math.greatest", [Int, Int]) => Int,
        (op::IN, [Text, Map(_)]) => Bool,
        (op::IN, [one, List(item)]) if **item == *one => Bool,
        (op::INDEX, [Map(item), Text] | [List(item), Int]) => (**item).clone(),
        (op::OPT_INDEX, [Map(item), Text] | [List(item), Int]) => Optional(item.clone()),
        ("size", [Text | List(_) | Map(_)]) | ("int", [Int | Double | Text]) => Int,
        ("double", [Int | Double | Text]) => Double,
        ("string", [Int | Double | Text | Bool]) => Text,
        (_, [Node] | [Node, Int]) if FORMULAS.iter().any(|(known, _)| *known == name) => Reserved,
        _ => return None,
    })
}

//! Holds a manifest's spec to the CRD's schema, and finds every unknown field, wrong type and harmful null in one pass.
//! It leaves a spec that can be read, so that the rules on values can go on to the rest.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::nulls;
use crate::error::{Error, refusal};
use crate::text::{did_you_mean, one_line};

/// Fields by their names in messages, such as `spec.services[0].name`.
#[derive(Default)]
pub struct Fields(BTreeSet<String>);

impl Fields {
    pub fn add(&mut self, field: &str) {
        self.0.insert(field.to_owned());
    }

    /// Whether `field` is one of them, or lies within one.
    pub fn covers(&self, field: &str) -> bool {
        let mut outer = field.match_indices(['.', '[']).filter_map(|(end, _)| field.get(..end));
        self.0.contains(field) || outer.any(|outer| self.0.contains(outer))
    }

    /// Whether they cover `field`, or one of them lies within it.
    pub fn touches(&self, field: &str) -> bool {
        let has_inner = |start: String| self.0.range(start.clone()..).next().is_some_and(|it| it.starts_with(&start));
        self.covers(field) || has_inner(format!("{field}.")) || has_inner(format!("{field}["))
    }
}

#[derive(Default)]
pub struct Repairs {
    pub faults: Vec<Error>,
    /// The fields that were dropped or hold a stand-in. No rule has anything true to say of them.
    pub spoiled: Fields,
}

/// What becomes of a value that has been looked at.
#[derive(PartialEq)]
enum Verdict {
    Keep,
    Drop,
}

pub fn repair(spec: &mut Value, schema: &Value) -> Repairs {
    let mut repairs = Repairs::default();
    repairs.keep_or_stand_in(spec, schema, "spec");
    repairs
}

/// The least that the schema takes.
fn stand_in(schema: &Value) -> Value {
    match schema["type"].as_str() {
        Some("object") => {
            required(schema).map(|name| (name.to_owned(), stand_in(&schema["properties"][name]))).collect()
        }
        Some("array") => json!([]),
        Some("string") => schema["enum"].get(0).cloned().unwrap_or(json!("")),
        Some("boolean") => json!(false),
        _ => json!(0),
    }
}

fn required(schema: &Value) -> impl Iterator<Item = &str> {
    schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str)
}

fn describe(value: &Value) -> &'static str {
    match value {
        Value::Null => "nothing",
        Value::Bool(_) => "true or false",
        Value::Number(number) if number.is_f64() => "a fraction",
        Value::Number(_) => "a whole number",
        Value::String(_) => "a string",
        Value::Array(_) => "a list",
        Value::Object(_) => "a map",
    }
}

/// Why the schema does not take the value itself, whatever is within it.
fn mismatch(value: &Value, schema: &Value) -> Option<String> {
    let (found, expected) = (describe(value), schema["type"].as_str().map(|_| describe(&stand_in(schema))));
    let fits = expected.map_or(value.is_string() || value.is_i64(), |expected| expected == found);
    if !fits {
        let hint = match (expected, value) {
            (_, Value::Null) => "; fill it in, or remove it",
            (_, Value::Bool(_) | Value::Number(_)) if schema["type"] == "string" => "; put the value in quotes",
            (_, Value::String(_)) if schema["type"] == "integer" || schema["type"] == "boolean" => {
                "; write it without quotes"
            }
            _ => "",
        };
        let expected = expected.unwrap_or("a count or a percentage");
        return Some(format!("invalid type: found {found}, expected {expected}{hint}"));
    }
    if value.is_number()
        && value.as_i64().is_none_or(|number| i32::try_from(number).is_err())
        && schema["format"] != "int64"
    {
        return Some(format!("must be from {} to {}", i32::MIN, i32::MAX));
    }
    let choices: Vec<&str> = schema["enum"].as_array()?.iter().filter_map(Value::as_str).collect();
    let text = value.as_str().filter(|text| !choices.contains(text))?;
    Some(format!(
        "{:?} is not one of {}{}",
        one_line(text, 80),
        choices.join(", "),
        did_you_mean(text, choices.clone())
    ))
}

impl Repairs {
    fn refuse(&mut self, field: &str, rule: String) -> Verdict {
        self.spoiled.add(field);
        self.faults.push(refusal!("{field}: {rule}"));
        Verdict::Drop
    }

    /// For a list's item, whose neighbours must keep their numbers, and for the spec itself.
    fn keep_or_stand_in(&mut self, value: &mut Value, schema: &Value, field: &str) {
        if self.visit(value, schema, field) == Verdict::Drop {
            *value = stand_in(schema);
        }
    }

    fn visit(&mut self, value: &mut Value, schema: &Value, field: &str) -> Verdict {
        if let Some(rule) = mismatch(value, schema) {
            return self.refuse(field, rule);
        }
        match value {
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.keep_or_stand_in(item, &schema["items"], &format!("{field}[{index}]"));
                }
            }
            Value::Object(fields) if schema["x-kubernetes-preserve-unknown-fields"] != true => {
                self.visit_fields(fields, schema, field);
            }
            _ => {}
        }
        Verdict::Keep
    }

    fn visit_fields(&mut self, fields: &mut Map<String, Value>, schema: &Value, parent: &str) {
        let given: Vec<&str> =
            required(schema).filter(|name| fields.get(*name).is_some_and(|it| !it.is_null())).collect();
        fields.retain(|key, value| {
            let field = format!("{parent}.{key}");
            let verdict = match schema["properties"].get(key).or(schema.get("additionalProperties")) {
                Some(_) if value.is_null() => {
                    nulls::objection(&field).map_or(Verdict::Drop, |rule| self.refuse(&field, rule.to_owned()))
                }
                Some(schema) => self.visit(value, schema, &field),
                None => {
                    let known = schema["properties"].as_object().into_iter().flat_map(Map::keys);
                    self.faults
                        .push(refusal!("unknown field {field:?}{}", did_you_mean(key, known.map(String::as_str))));
                    Verdict::Drop
                }
            };
            verdict == Verdict::Keep
        });
        for name in required(schema) {
            if fields.contains_key(name) {
                continue;
            }
            if !given.contains(&name) {
                self.refuse(&format!("{parent}.{name}"), "is missing or has no value; add it".to_owned());
            }
            // Its neighbours are judged by it, as a provider's name is by its mode.
            if parent != "spec" {
                self.spoiled.add(parent);
            }
            fields.insert(name.to_owned(), stand_in(&schema["properties"][name]));
        }
    }
}
